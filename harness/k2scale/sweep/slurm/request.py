"""What each job asks of Slurm."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from k2scale.errors import BadInputError
from k2scale.probe.experiment import Experiment, default_memory
from k2scale.sweep.slurm.commands import Partition, find_partition, parse_minutes, require_slurm
from k2scale.units import GIB, MIB

# Beside the probe run the search, and the worker that holds torch's imports.
HARNESS_BYTES = GIB
DEFAULT_MINUTES = 240

_OPTION = re.compile(r"(?:--)?([a-z][a-z_-]+)(?:=([^\n\r]+))?")
_FLAG_FOR = {"partition": "--slurm", "time": "--slurm-time"}
_OURS = ("array", "chdir", "clusters", "error", "output", "requeue", "test-only", "wait", "wrap")
_ASKS_FOR_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_ASKS_FOR_GPU = {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}

Parameters = dict[str, str | bool]
"""sbatch's long options, without their dashes. True stands for one that takes no value."""


@dataclass(frozen=True)
class Request:
    partition: Partition
    minutes: int
    options: Parameters

    @classmethod
    def checked(cls, partition_name: str, time: str | None, options: Sequence[str]) -> Request:
        parameters = dict(map(_parse_option, options))
        minutes = DEFAULT_MINUTES if time is None else parse_minutes(time)
        if not minutes:
            raise BadInputError(
                f"--slurm-time {time!r} is not a time limit. "
                "Give minutes, H:M:S or D-H, such as 90, 1:30:00 or 2-0."
            )
        require_slurm()
        partition = find_partition(partition_name)
        most = partition.most_minutes or minutes
        # Slurm itself would take such a job, and leave it pending for ever.
        if time is not None and minutes > most and "qos" not in parameters:
            raise BadInputError(
                f"--slurm-time {time} is above the limit of the partition {partition.name}. "
                f"Give --slurm-time {most} or less."
            )
        return cls(partition, min(minutes, most) if time is None else minutes, parameters)

    def default_memory(self) -> int:
        """A budget that every node of the partition can hold."""
        return default_memory(max(0, self.partition.node_bytes - HARNESS_BYTES))

    def parameters(self, experiment: Experiment) -> Parameters:
        if experiment.device not in ("cpu", "cuda:0"):
            raise BadInputError(
                f"Slurm chooses each job's card, so {experiment.device} cannot be asked for. "
                "Give --device cuda, and a model with --slurm-option gres=gpu:MODEL:1."
            )
        own: Parameters = {"partition": self.partition.name, "time": str(self.minutes)}
        if not _ASKS_FOR_MEMORY & self.options.keys():
            own["mem"] = f"{-(-(experiment.limits.memory_bytes + HARNESS_BYTES) // MIB)}M"
        if experiment.device != "cpu" and not _ASKS_FOR_GPU & self.options.keys():
            own["gres"] = "gpu:1"
        return {**own, **self.options}


def _parse_option(text: str) -> tuple[str, str | bool]:
    match = _OPTION.fullmatch(text)
    if not match:
        raise BadInputError(
            f"--slurm-option {text!r} needs the form KEY=VALUE or KEY, with a long option "
            "of sbatch as the key, as in account=speech."
        )
    key = match[1].replace("_", "-")
    if key in _FLAG_FOR or key in _OURS:
        fix = f"Use {_FLAG_FOR[key]}." if key in _FLAG_FOR else "Drop it."
        raise BadInputError(f"--slurm-option cannot set {key}, which k2scale relies on. {fix}")
    return key, match[2] or True
