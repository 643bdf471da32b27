"""Measures the atlas into results/atlas. What is already recorded is not run again.

The steps, in order:
  landmarks  trace every entry on the newest builds, the oldest, and the plan's landmarks
  costs      run a short ladder of each entry on the newest build, to learn what fits
  confirm    probe the first sites that fit, on the newest builds and the oldest
  core       trace the core entries on every other build
  changes    probe both sides wherever a first site moves
  rest       trace the remaining entries on every other build
  laws       find the laws in all axes, on the newest published build, for `check` and `explain`
  timings    time each realistic entry on the newest build; keep the machine quiet
  pack       make the records small
  publish    regenerate the summary that ships in the package, and the README's figure
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pack import pack, publish
from plan import CORE, ENTRIES, LANDMARKS, LARGE, OLDEST, SMALL, TIMED, WITH_LAWS, Entry, spread_out

from k2scale import api
from k2scale.errors import UnavailableError
from k2scale.limits.confirm import probe_sites
from k2scale.limits.memory_law import MemoryLaw, fit_memory
from k2scale.limits.standing import Standing
from k2scale.records import Budget, Laws, Outcome, Probe, Trace
from k2scale.report.changes import find_changes
from k2scale.report.survey import survey_records
from k2scale.runner.connection import with_huge_pages
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober
from k2scale.store import Store
from k2scale.tracing.runs import METHOD
from k2scale.units import MIB, parse_bytes

R = TypeVar("R", Probe, Trace)

ATLAS = Path(__file__).parents[2] / "results" / "atlas"
TRACING = Budget(2 * SMALL.memory_bytes)
# The prediction of memory comes from another build, and from small sizes.
HEADROOM = 1.2
ENOUGH_GROWTH, LARGEST_CLIMBED, LONGEST_CLIMBED = 200 * MIB, 2**30, 2.0


@dataclass
class Atlas:
    store: Store
    entries: list[Entry]
    wanted_builds: str
    wheel: Path | None
    largest: Budget

    def trace_landmarks(self) -> None:
        for build in self._builds([*self._newest, self._versions[0], *LANDMARKS]):
            self._trace(build, self.entries)

    def trace_core(self) -> None:
        for build in self._builds(spread_out(self._versions)):
            self._trace(build, [each for each in self.entries if each.label in CORE])

    def trace_rest(self) -> None:
        for build in self._builds(spread_out(self._versions)):
            self._trace(build, self.entries)

    def find_laws(self) -> None:
        for build in self._builds(self._newest[-1:]):
            known = self.store.read(Laws, build.info.key)
            for entry in (each for each in self.entries if each.label in WITH_LAWS):
                if not any(entry.is_of(each.conditions.workload) for each in known):
                    settings = api.RunSettings(options=entry.options, results=self.store)
                    found = api.find_headroom(entry.workload, 1, build=build, **settings)
                    print(f"{entry.label} on {build.info.label}: {len(found.axes)} axes")

    def measure_costs(self) -> None:
        for build in self._builds(self._newest[:1]):
            for entry in self.entries:
                if not self._memory_law(entry):
                    with Prober(build, self._experiment(entry, SMALL)) as prober:
                        last = climb(prober)
                    say(last, f"{last.outcome} at {last.size:,}")

    def take_timings(self) -> None:
        for build in self._builds(self._newest[:1]):
            for entry in (each for each in self.entries if each.timed):
                scaling = api.measure_scaling(
                    entry.workload,
                    build=build,
                    options=entry.options,
                    memory=TIMED.memory_bytes,
                    timeout=TIMED.timeout_seconds,
                    results=self.store,
                )
                for last in scaling.points[-1:]:
                    say(last, f"{last.seconds:.2f} s at {last.size:,}")

    def confirm_ends(self) -> None:
        for build in self._builds([*self._newest, self._versions[0]]):
            for entry in self.entries:
                self._confirm(build, entry)

    def confirm_changes(self) -> None:
        """Until none is left untried, as a site that passes uncovers the next."""
        tried: set[tuple[Entry, str]] = set()
        while sides := sorted(set(self._sides_of_changes()) - tried, key=str):
            tried.update(sides)
            for entry, version in sides:
                for build in self._builds([version]):
                    self._confirm(build, entry)

    def _sides_of_changes(self) -> Iterator[tuple[Entry, str]]:
        for change in find_changes(survey_records(self.store.records())):
            if change.row and change.previous and change.column:
                for entry in (each for each in self.entries if each.is_of(change.row.workload)):
                    yield entry, change.previous.build.version
                    yield entry, change.column.build.version

    @cached_property
    def _versions(self) -> list[str]:
        """Oldest first."""
        published = [str(each.version) for each in api.list_versions() if not each.problem]
        return published[published.index(OLDEST) :] + (
            [self.wheel.name.split("-")[1]] if self.wheel else []
        )

    @property
    def _newest(self) -> list[str]:
        """The hand-built wheel, and the newest that users can install."""
        return self._versions[::-1][: 2 if self.wheel else 1]

    def _builds(self, versions: Sequence[str]) -> Iterator[Build]:
        for version in filter(re.compile(self.wanted_builds).search, versions):
            own = self.wheel and version == self._versions[-1]
            try:
                yield api.get_build(
                    version, find_links=[self.wheel.parent] if self.wheel and own else []
                )
            except UnavailableError as error:
                print(f"Skipped: {error}")

    def _experiment(self, entry: Entry, budget: Budget) -> Experiment:
        return api.make_experiment(
            entry.workload,
            options=entry.options,
            memory=budget.memory_bytes,
            timeout=budget.timeout_seconds,
            results=self.store,
        )

    def _recorded(self, kind: type[R], entry: Entry, build: Build | None = None) -> list[R]:
        return [
            each
            for each in self.store.read(kind, f'"name":"{entry.workload}"')
            if entry.is_of(each.conditions.workload)
            and (build is None or each.conditions.build.key == build.info.key)
        ]

    def _trace(self, build: Build, entries: Sequence[Entry]) -> None:
        traces = (each for each in self.store.read(Trace, build.info.key) if each.method == METHOD)
        done = [each.conditions.workload for each in traces]
        missing = [entry for entry in entries if not any(map(entry.is_of, done))]
        experiments = [self._experiment(entry, TRACING) for entry in missing]
        for trace in api.trace_experiments(build, experiments):
            say(trace, f"{trace.wall_seconds:.1f} s. {trace.summary}")

    def _confirm(self, build: Build, entry: Entry) -> None:
        probes, traces = self._recorded(Probe, entry, build), self._recorded(Trace, entry, build)
        standing = Standing(traces[0].conditions, probes, traces=traces) if traces else None
        site = next(iter(standing.limiting), None) if standing else None
        if not standing or not site or not site.fails_from or site.failed_at:
            return
        budget = self._budget_for(entry, site.fails_from)
        tried = (p for p in probes if p.size == site.fails_from and p.outcome is not Outcome.OK)
        if any(p.conditions.limits.memory_bytes >= budget.memory_bytes for p in tried):
            return
        with Prober(with_huge_pages(build), self._experiment(entry, budget)) as prober:
            last = probe_sites(prober, standing, at_any_size=True).probes[-1]
        say(last, f"{last.outcome} at {last.size:,}")

    def _budget_for(self, entry: Entry, size: int) -> Budget:
        """A small one where `size` cannot fit, as many overflows come before any allocation."""
        law = self._memory_law(entry)
        needed = law.at(size) * HEADROOM if law else 0
        return self.largest if SMALL.memory_bytes < needed <= self.largest.memory_bytes else SMALL

    def _memory_law(self, entry: Entry) -> MemoryLaw | None:
        """On the newest build, with a user's allocator settings."""
        resident = {
            probe.size: probe.resident_bytes or 0
            for probe in self._recorded(Probe, entry)
            if probe.outcome is Outcome.OK
            and probe.conditions.build.version == self._newest[0]
            and not probe.conditions.huge_pages
        }
        return fit_memory(resident)


def climb(prober: Prober) -> Probe:
    """The last of a few long steps up, which end once memory has grown enough for a law."""
    first = last = prober.probe(prober.smallest)
    while last.outcome is Outcome.OK and last.size < LARGEST_CLIMBED:
        growth = (last.resident_bytes or 0) - (first.resident_bytes or 0)
        if growth > ENOUGH_GROWTH or (last.seconds or 0) - last.waited_seconds > LONGEST_CLIMBED:
            break
        last = prober.probe(last.size * (2 if growth > ENOUGH_GROWTH / 2 else 4))
    return last


def say(record: Probe | Trace, text: str) -> None:
    where = record.conditions
    print(f"{where.workload.label} on {where.build.label}: {text}", flush=True)


STEPS: dict[str, Callable[[Atlas], None]] = {
    "landmarks": Atlas.trace_landmarks,
    "costs": Atlas.measure_costs,
    "confirm": Atlas.confirm_ends,
    "core": Atlas.trace_core,
    "changes": Atlas.confirm_changes,
    "rest": Atlas.trace_rest,
    "laws": Atlas.find_laws,
    "timings": Atlas.take_timings,
    "pack": lambda atlas: pack(atlas.store),
    "publish": lambda atlas: publish(atlas.store),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--step", action="append", choices=STEPS)
    parser.add_argument("--only", default="", help="the entries whose label matches")
    parser.add_argument("--builds", default="", help="the builds whose version matches")
    parser.add_argument("--wheel", type=Path, help="a wheel of k2 that is newer than any published")
    parser.add_argument(
        "--memory",
        type=parse_bytes,
        default=LARGE.memory_bytes,
        help="the most that a confirming probe may take",
    )
    parser.add_argument("--results", type=Path, default=ATLAS)
    flags = parser.parse_args()
    if flags.wheel and not (flags.wheel.is_file() and flags.wheel.match("k2-*-*.whl")):
        parser.error(f"--wheel {flags.wheel} is not a wheel of k2.")
    entries = [entry for entry in ENTRIES if re.search(flags.only, entry.label)]
    largest = Budget(flags.memory, LARGE.timeout_seconds)
    atlas = Atlas(Store(flags.results), entries, flags.builds, flags.wheel, largest)
    for name in flags.step or STEPS:
        STEPS[name](atlas)


if __name__ == "__main__":
    main()
