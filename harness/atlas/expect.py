"""Writes the predictions that `first-run` tests. It needs no card.

The limits come from the atlas. Those of configurations that no card has run, and the memory,
come from traces and replays, which `--results` keeps for the next time.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from plan import TRACING, PlannedWorkload

from k2scale import api
from k2scale.arguments import make_experiment
from k2scale.atlas import ATLAS
from k2scale.builds.env.own_python import own_build
from k2scale.findings.bugs import Occurrence, find_bugs
from k2scale.findings.card_limits import BY_NAME
from k2scale.findings.card_memory import CardPrediction
from k2scale.findings.cards import card_probes
from k2scale.findings.expectations import Expectation, ExpectedLimit, ExpectedMemory
from k2scale.findings.memory import Prediction
from k2scale.findings.results import group_by, group_records
from k2scale.findings.sites import limiting
from k2scale.first_run import PREDICTIONS
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.predict.memory import model_card, model_space
from k2scale.probe.catalog import builtin_workloads
from k2scale.probe.experiment import Build, Experiment
from k2scale.records import BuildInfo
from k2scale.records.store import Store
from k2scale.symbols import short_name
from k2scale.units import GIB

# No card has run both sides of these. The first three meet 2^21 + 1, 2^22 + 1 and 2^22 + 2 states.
UNTRIED_LIMITS = (
    "total-scores frames=77 states=5",
    "total-scores frames=79 states=5",
    "total-scores frames=193 states=4",
    "intersect-device matching=swapped words=10230",
    "total-scores direction=backward frames=30 states=1 arcs=1",
    "sort-ragged",
    "swoosh",
    "swoosh channels=256",
    "rnnt-loss loss=simple frames=1023 symbols=255 tokens=4",
)
# No card has measured their memory, so the model was not fitted to it.
MEMORY = {
    "cuda": {
        "compose-hlg tokens=300": 6_000_000,
        "index-ragged axes=3": 50_000_000,
        "intersect-device matching=swapped words=10230": 100_000,
        "total-scores direction=backward frames=30 states=1 arcs=1": 600_000,
        "sort-ragged": 200_000_000,
        "swoosh call=gradient": 200_000_000,
        "rnnt-loss loss=simple frames=1023 symbols=255 tokens=4": 200,
        "mmi-loss": 64,
    },
    "cpu": {"index-ragged": 10_000_000, "total-scores": 200},
}
# What docs/memory.md claims for the operation's peak, beside a replay's own error.
_MEMORY_ERROR = 0.1
_LONGEST_SECONDS = 30
_LARGEST_CARD_BYTES = 80 * GIB


def _name(build: BuildInfo) -> str:
    return f"k2 {build.commit[:8]}" if build.commit else build.label


def known_limits(predictor: Predictor) -> Iterator[ExpectedLimit]:
    """One example of each bug of the newest k2 on each device, the least in memory.

    Where no card has shown both sides of the CPU's bug, a trace must say that a card gets so far.
    """
    workloads = {workload.name: workload for workload in builtin_workloads()}
    results = group_records(Store(ATLAS).records())
    # A probe that is slow on a card would keep the steps after it waiting.
    slow = {
        (probe.conditions.workload.key, probe.size)
        for probe in card_probes(results.probes)
        if probe.wall_seconds > _LONGEST_SECONDS
    }
    for bug in find_bugs(results):
        cause = bug.card_limit.name if bug.card_limit else bug.named.function or "cause unknown"
        cases = [
            case
            for case in sorted(bug.occurrences, key=lambda case: case.memory_bytes or math.inf)
            if bug.is_current and case.history.workload.name in workloads
            if case.is_newest and case.is_first and case.failure.exact
            if (case.history.workload.key, case.failure.size) not in slow
        ]
        shown = group_by((case for case in cases if case.failure.follows_pass), lambda c: c.device)
        yield from (_measured(own[0], cause) for own in shown.values())
        if "cuda" in shown or bug.card_limit:
            continue
        portable = (
            case for case in cases if "cuda" in workloads[case.history.workload.name].devices
        )
        for case in itertools.islice(portable, 1):
            if (case.memory_bytes or math.inf) <= _LARGEST_CARD_BYTES:
                yield from predictor.limits(case.history.workload.label, case.failure.size)


def _measured(case: Occurrence, cause: str) -> ExpectedLimit:
    conditions, failure = case.standing.conditions, case.failure
    place = conditions.machine.gpu if case.device == "cuda" else "a CPU"
    return ExpectedLimit(
        conditions.workload.name,
        conditions.workload.changed_options,
        case.device,
        failure.size,
        f"measured on {place} with {_name(conditions.build)}",
        int(case.memory_bytes or 0),
        cause,
    )


@dataclass(frozen=True)
class Predictor:
    build: Build
    results: Path

    def limits(self, label: str, size: int | None = None) -> Iterator[ExpectedLimit]:
        """A card's first limit, if that is known to the element, and lies at any `size` given."""
        experiment = self._experiment(label, "cuda")
        (trace,) = api.trace_experiments(self.build, [experiment])
        first, *later = limiting(trace.sites)
        if first.exact and first.fails_from and size in (None, first.fails_from):
            expected, _ = self._at(experiment, first.fails_from)
            runs_on = any(site.fails_from == (first.until or 0) + 1 for site in later)
            cause = first.card_limit or short_name(first.function)
            until = None if runs_on else first.until
            yield ExpectedLimit(**vars(expected), cause=cause, until=until)

    def memory(self, label: str, device: str, size: int) -> ExpectedMemory:
        expected, prediction = self._at(self._experiment(label, device), size)
        whole = prediction.blocks if isinstance(prediction, CardPrediction) else prediction.peak
        typical = prediction.operation_bytes
        low = typical * (1 - _MEMORY_ERROR) - (whole.typical - whole.low)
        high = typical * (1 + _MEMORY_ERROR) + (whole.high - whole.typical)
        return ExpectedMemory(**vars(expected), low_bytes=max(0, int(low)), high_bytes=int(high))

    def _experiment(self, label: str, device: str) -> Experiment:
        print(f"Predicting {label} on {device}", flush=True)
        planned = PlannedWorkload(label)
        return make_experiment(
            planned.workload,
            options=planned.options,
            device=device,
            memory=TRACING.memory_bytes,
            results=self.results,
            on_this_machine=False,
        )

    def _at(self, experiment: Experiment, size: int) -> tuple[Expectation, Prediction]:
        workload, options = load_declaration(self.build, experiment)
        space = Space.along_size(workload, options, size, every_axis=False)
        device = experiment.device.partition(":")[0]
        model = (model_space if device == "cpu" else model_card)(
            self.build, experiment, workload, space
        )
        if isinstance(model, str):
            raise SystemExit(f"The memory of {workload.name} is not known. {model}")
        prediction, source = model.at(space.point), f"predicted for {_name(self.build.info)}"
        needed = int(prediction.peak.typical)
        return Expectation(workload.name, options, device, size, source, needed), prediction


def _is_the_cpus_too(limit: ExpectedLimit) -> bool:
    return limit.cause not in BY_NAME


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="an interpreter with the newest k2")
    parser.add_argument("--results", required=True, type=Path)
    flags = parser.parse_args()
    predictor = Predictor(own_build(flags.python, "k2"), flags.results)
    untried = [limit for label in UNTRIED_LIMITS for limit in predictor.limits(label)]
    sections: dict[str, list[Expectation]] = {
        "limits": [*untried, *sorted(known_limits(predictor), key=_is_the_cpus_too)],
        "memory": [
            predictor.memory(label, device, size)
            for device, sizes in MEMORY.items()
            for label, size in sizes.items()
        ],
    }
    parts = (
        f'"{name}": [\n' + ",\n".join(json.dumps(vars(entry)) for entry in entries) + "\n]"
        for name, entries in sections.items()
    )
    PREDICTIONS.write_text("{" + ",\n".join(parts) + "}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
