"""A card's predicted memory, held against what an H100 measured. It needs no card.

It takes about 30 minutes. The H100 ran k2 of July 2025, so give that with --python if you have it.
"""

from __future__ import annotations

import argparse
import csv
import statistics
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import k2scale
from k2scale.atlas import ATLAS
from k2scale.findings.answer import Answer
from k2scale.findings.memory import Prediction
from k2scale.findings.results import group_by
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.predict.memory import model_card
from k2scale.probe.catalog import builtin_workloads
from k2scale.probe.experiment import Build, Experiment, parse_settings
from k2scale.records import Budget, Outcome, Probe
from k2scale.records.store import Store
from k2scale.units import GIB, MIB

CLOSE, CLOSE_SHARE = 0.1, 0.9
CAP, WHOLE_CARD, LARGE_PASS = 6 * GIB, 80 * GIB, 16 * GIB
JUST_BELOW = 0.95
ROWS = Path(__file__).with_name("card_memory.csv")


class Trials:
    def __init__(self, build: Build, names: list[str], store: Store | None) -> None:
        self._build, self._names, self._store = build, names, store
        probes = (
            probe
            for probe in Store(ATLAS / "cards").read(Probe)
            if probe.conditions.device != "cpu" and probe.conditions.workload.name in names
        )
        self._lines = group_by(
            probes, lambda p: (p.conditions.workload.key, p.conditions.limits.gpu_memory_bytes)
        )

    def errors(self) -> Iterator[float]:
        for row in csv.DictReader(ROWS.read_text().splitlines()):
            if row["workload"] in self._names:
                options = parse_settings(row["options"].split())
                predicted = self._predict(row["workload"], options, int(row["size"]))
                error = predicted.operation_bytes / MIB / int(row["card_allocated_mib"]) - 1
                print(f"the operation's peak is off by {error:+.1%}", flush=True)
                yield error

    def walls(self) -> Iterator[tuple[Answer, Answer | None]]:
        """The answers for the least size that ran out of the cap, and for a pass just below."""
        for (_, cap), probes in self._lines.items():
            walls = [probe for probe in probes if probe.outcome is Outcome.OOM and cap == CAP]
            if wall := min(walls, key=lambda probe: probe.size, default=None):
                below = _largest_pass([probe for probe in probes if probe.size < wall.size])
                is_near = below and below.size >= JUST_BELOW * wall.size
                yield self._judge(wall, CAP), self._judge(below, CAP) if below and is_near else None

    def large_passes(self) -> Iterator[Answer]:
        for probe in filter(None, map(_largest_pass, self._lines.values())):
            if probe.gpu and probe.gpu["held_bytes"] >= LARGE_PASS:
                yield self._judge(probe, WHOLE_CARD)

    def _judge(self, probe: Probe, card_bytes: int) -> Answer:
        workload = probe.conditions.workload
        peak = self._predict(workload.name, workload.changed_options, probe.size).peak
        print(
            f"{probe.outcome} in {card_bytes // GIB} GiB, predicted to need "
            f"{peak.typical / card_bytes:.0%} of that "
            f"({peak.low / card_bytes:.0%} to {peak.high / card_bytes:.0%})",
            flush=True,
        )
        return peak.stays_within(card_bytes)

    def _predict(self, name: str, options: Mapping[str, object], size: int) -> Prediction:
        print(name, size, *(f"{key}={value}" for key, value in options.items()), end=": ")
        experiment = Experiment(name, Budget(2 * GIB), options, "cuda", self._store)
        workload, converted = load_declaration(self._build, experiment)
        space = Space.of(workload, converted, size)
        model = model_card(self._build, experiment, workload, space)
        return sys.exit(model) if isinstance(model, str) else model.at(space.point)


def _largest_pass(probes: list[Probe]) -> Probe | None:
    passes = (probe for probe in probes if probe.outcome is Outcome.OK)
    return max(passes, key=lambda probe: probe.size, default=None)


def main() -> None:
    on_k2 = [workload.name for workload in builtin_workloads() if "k2" in workload.preload]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=on_k2)
    parser.add_argument("--python", help="an interpreter with k2, in place of k2 1.23.4")
    parser.add_argument("--results", type=Path, help="keeps the replays, so that a run can resume")
    flags = parser.parse_args()
    build = k2scale.get_build(python=flags.python)
    trials = Trials(build, flags.workloads, flags.results and Store(flags.results))
    errors = list(map(abs, trials.errors()))
    walls, large = list(trials.walls()), list(trials.large_passes())
    close = sum(error <= CLOSE for error in errors)
    safe = sum(wall is Answer.PASS for wall, _ in walls)
    below = [answer for _, answer in walls if answer is not None]
    print(
        f"{close} of {len(errors)} peaks are within {CLOSE:.0%}, and the median error is "
        f"{statistics.median(errors or [0]):.1%}.\n"
        f"{safe} of {len(walls)} walls are called safe.\n"
        f"{below.count(Answer.FAIL)} of {len(below)} passes just below them are called too large.\n"
        f"{large.count(Answer.PASS)} of {len(large)} large passes are called safe."
    )
    is_wrong = safe or Answer.FAIL in below or large.count(Answer.PASS) < len(large)
    sys.exit(bool(is_wrong or close < CLOSE_SHARE * len(errors)))


if __name__ == "__main__":
    main()
