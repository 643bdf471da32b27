"""Measures the atlas into results/atlas. What this machine has already recorded is not run again.

python harness/atlas/make.py [--step limits|timings|changes|pack] [--only REGEX]
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pack import pack
from plan import ENTRIES, LARGE, Entry

from k2scale.builds.select import open_history, select_builds
from k2scale.builds.sources import Sources
from k2scale.cli.output import ConsoleProgress, out
from k2scale.history.bisect import BisectRequest, bisect_history
from k2scale.history.compare import find_regressions
from k2scale.limits.find import Effort, find_limit
from k2scale.limits.scale import measure_scaling
from k2scale.limits.standing import Standing
from k2scale.records import Bisection, Limit, Onset
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.machine import available_memory, this_machine
from k2scale.store import Store
from k2scale.units import format_bytes

STORE = Store(Path(__file__).parents[2] / "results" / "atlas", subfolder="")
PROGRESS = ConsoleProgress()
# A wall says little more for being narrow, and a wide one holds for the next build too.
EFFORT = Effort(tolerance=0.1, patience=10, stage_limits=LARGE)
# Timings stop well short of the wall, where a ladder's last rungs would take most of the time.
TIMED_SHARE = 4
TIMED_DOUBLINGS = 5
LARGEST_TIMED = 2**25


def experiment(entry: Entry) -> Experiment:
    return Experiment(entry.workload, entry.limits, entry.options, store=STORE, progress=PROGRESS)


def builds(entry: Entry) -> Iterator[Build]:
    return select_builds(Sources(k2=entry.builds), PROGRESS)


def is_of(entry: Entry, record: Limit | Bisection) -> bool:
    own = record.conditions if isinstance(record, Limit) else record
    options = {key: own.workload.options[key] for key in own.workload.changed}
    found = own.workload.name, options, own.limits, own.machine.id
    return found == (entry.workload, entry.options, entry.limits, this_machine().id)


def recorded(entry: Entry) -> dict[str, Limit]:
    limits = (limit for limit in STORE.read(Limit, '"limit"') if is_of(entry, limit))
    return {limit.conditions.build.version: limit for limit in limits}


def find_limits(entry: Entry) -> None:
    done = recorded(entry)
    hints: Sequence[Onset] = ()
    for build in builds(entry):
        limit = done.get(build.info.version) or find_limit(
            build, experiment(entry), largest=entry.largest, hints=hints, effort=EFFORT
        )
        out.print(f"{entry.label} on {build.info.label}: {limit.summary}")
        hints = limit.onsets


def take_timings(entry: Entry) -> None:
    passed = [limit.largest_ok for limit in recorded(entry).values() if limit.largest_ok]
    if entry.timed and passed:
        largest = max(1, min(LARGEST_TIMED, max(passed) // TIMED_SHARE * 2))
        for build in builds(entry):
            measure_scaling(build, experiment(entry), max(1, largest >> TIMED_DOUBLINGS), largest)


def changes(entry: Entry) -> Iterator[BisectRequest]:
    """Where one build is worse than its neighbour, in a way that probes can follow."""
    done = {version: Standing.of(limit) for version, limit in recorded(entry).items()}
    for pair in pairwise(version for version in entry.builds if version in done):
        for good, bad in (pair, pair[::-1]):
            for found in find_regressions(done[good], done[bad]):
                if found.onset.measured and not found.was.is_wall:
                    yield BisectRequest(good, bad, size=found.clearest_size)


def bisect_changes(entry: Entry) -> None:
    done = {each.size for each in STORE.read(Bisection, '"bisection"') if is_of(entry, each)}
    questions = [each for each in changes(entry) if each.size not in done]
    if not questions:
        return
    history = open_history(Sources(), PROGRESS)
    for question in questions:
        if len(history.between(question.good, question.bad)) > 2:
            out.print(bisect_history(history, experiment(entry), question).summary)


def main() -> None:
    steps = {"limits": find_limits, "changes": bisect_changes, "timings": take_timings}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", action="append", choices=[*steps, "pack"])
    parser.add_argument("--only", default="", help="the entries whose label matches")
    parser.add_argument("--builds", default="", help="the builds whose version matches")
    flags = parser.parse_args()
    if not flags.step and available_memory() < LARGE.memory_bytes:
        parser.exit(3, f"The atlas needs {format_bytes(LARGE.memory_bytes)} of free memory.\n")
    entries = [
        replace(entry, builds=chosen)
        for entry in ENTRIES
        if re.search(flags.only, entry.label)
        and (chosen := tuple(each for each in entry.builds if re.search(flags.builds, each)))
    ]
    with PROGRESS:
        for name, step in steps.items():
            for entry in entries if name in (flags.step or steps) else ():
                step(entry)
    if "pack" in (flags.step or ["pack"]):
        pack(STORE)


if __name__ == "__main__":
    main()
