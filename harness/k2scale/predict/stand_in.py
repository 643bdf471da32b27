"""The run on the CPU from which a card's is predicted."""

from __future__ import annotations

import re
from dataclasses import replace

from k2scale.probe.catalog import is_shipped
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Experiment
from k2scale.worker.stand_in import OPTION

_CHOOSES_BY_DEVICE = re.compile(r"treat_epsilons_specially|remove_epsilon|\.sort_\(")


def why_no_stand_in(workload: Declaration) -> str | None:
    if "cuda" not in workload.devices:
        return "It does not run on a GPU."
    if isinstance(workload.constants.get("LIBRARY"), dict):
        return "On a GPU it runs another library, of which the CPU can say nothing."
    return None


def stand_in(workload: Declaration, experiment: Experiment) -> Experiment:
    """The experiment on the CPU that runs the algorithms which a card would run."""
    if experiment.device == "cpu":
        return experiment
    options = dict(experiment.options)
    if "device" in workload.choices.get("algorithm", ()):
        options["algorithm"] = "device"
    # Without the option, the CPU's own records serve. But a user's code may call anything.
    if not is_shipped(workload) or _CHOOSES_BY_DEVICE.search(workload.source):
        options[OPTION] = True
    limits = replace(experiment.limits, gpu_memory_bytes=None)
    return replace(experiment, options=options, device="cpu", limits=limits)
