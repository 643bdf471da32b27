"""Measures the atlas into results/atlas. What is already recorded is not run again.

The steps, in order:
  landmarks   trace every entry on the newest builds, and on the plan's landmarks
  core        trace the core entries on every other build
  timings     take times and memory on the newest builds; keep the machine quiet
  confirm     probe each first failure that fits
  changes     probe both sides wherever a first failure moves
  bisections  find the builds that changed the memory of some entries
  laws        find the laws in all axes, on the newest published build, for `check` and `explain`
  replays     record the allocations of icefall's main calls on the landmarks, for their memory
  cards       trace for a card what failed on one, if the newest build is of its commit
  pack        make the records small
  publish     regenerate the summary that ships in the package, and what the manual shows
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import plan
from pack import Filing, pack
from plan import LARGE, SMALL, PlannedWorkload
from publish import publish
from replays import record_replays

from k2scale import api, bisect
from k2scale.atlas import ATLAS
from k2scale.errors import UnavailableError
from k2scale.findings.cards import card_probes
from k2scale.findings.cost import fit_memory
from k2scale.findings.results import group_records
from k2scale.findings.sites import testing_sizes
from k2scale.findings.standing import Standing
from k2scale.findings.transitions import find_transitions
from k2scale.predict.runs import METHOD
from k2scale.probe.connection import with_huge_pages
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Bisection, Budget, Laws, Limit, Outcome, Probe, Trace
from k2scale.records.store import Store
from k2scale.search.climb import climb
from k2scale.search.confirm import probe_sites
from k2scale.search.find import Effort
from k2scale.units import MIB, parse_bytes

R = TypeVar("R", Limit, Probe, Trace)

# The prediction of memory comes from another build, and from small sizes.
HEADROOM = 1.2
# Many failures come well before an operation's peak. Trying is slow, so only the newest build does.
LONG_SHOT = 2.5
ENOUGH_GROWTH, LARGEST_CLIMBED, LONGEST_CLIMBED = 200 * MIB, 2**30, 2.0


@dataclass
class Atlas:
    store: Store
    wanted_entries: str
    wanted_builds: str
    wheel: Path | None
    largest: Budget

    @property
    def entries(self) -> list[PlannedWorkload]:
        entries = (*plan.ENTRIES, *plan.YARDSTICKS)
        return [entry for entry in entries if re.search(self.wanted_entries, entry.label)]

    def trace_landmarks(self) -> None:
        for build in self._builds(self._landmarks):
            self._trace(build, self._entries_of(build))

    def trace_core(self) -> None:
        for build in self._builds(self._versions):
            self._trace(build, self._named(plan.CORE))

    def take_timings(self) -> None:
        """A short ladder of the other entries is enough to learn which of their sizes fit."""
        for build in self._builds(self._landmarks):
            is_new = build.info.version in self._newest
            for entry in self._entries_of(build) if is_new else self._named(plan.FORECAST):
                if any(map(is_packed, self._ladder(entry, build))):
                    continue
                if entry.timed:
                    is_long = is_new and entry.label in plan.TIMED_LONGER
                    settings = self._settings(entry, plan.LONG if is_long else plan.TIMED)
                    points = api.measure_scaling(entry.workload, build=build, **settings).points
                    for last in points[-1:]:
                        say(last, f"{last.seconds:.2f} s at {last.size:,}")
                elif build.info.version == self._newest[0]:
                    with Prober(build, self._experiment(entry, SMALL)) as prober:
                        last = probe_until_memory_grows(prober)
                    say(last, f"{last.outcome} at {last.size:,}")

    def confirm(self) -> None:
        for build in self._builds(self._landmarks):
            for entry in self.entries:
                self._confirm(build, entry)
                if entry.probed_at:
                    self._probe_once(build, entry, entry.probed_at)
                if build.info.version in self._newest:
                    self._probe_further(with_huge_pages(build), entry)
        small = replace(self, largest=SMALL)
        for build in self._builds(
            [version for version in self._versions if version not in self._landmarks]
        ):
            for entry in self._named(plan.CORE):
                (self if entry.label in plan.LARGE_EVERYWHERE else small)._confirm(build, entry)

    def bisect_memory(self) -> None:
        known = [bisection.workload for bisection in self.store.read(Bisection)]
        for entry in self._named(plan.GREW_IN_MEMORY + plan.SHRANK_IN_MEMORY):
            if not any(map(entry.is_of, known)):
                good, bad = plan.OLDEST, self._newest[-1]
                if entry.label in plan.SHRANK_IN_MEMORY:
                    good, bad = bad, good
                settings = self._settings(entry, plan.TRACING)
                found = bisect(entry.workload, good, bad, metric="memory", **settings)
                print(f"{entry.label}: {found.summary}", flush=True)

    def find_laws(self) -> None:
        for build in self._builds(self._newest[-1:]):
            stored = self.store.read(Laws, build.info.key)
            known = [laws.conditions.workload for laws in stored if laws.method == METHOD]
            for entry in self._named(plan.WITH_LAWS):
                if not any(map(entry.is_of, known)):
                    settings = api.RunSettings(options=entry.options, results=self.store)
                    found = api.find_headroom(entry.workload, 1, build=build, **settings)
                    print(f"{entry.label} on {build.info.label}: {len(found.axes)} axes")

    def record_replays(self) -> None:
        for build in self._builds(self._landmarks):
            record_replays(build, self.store, self.wanted_entries)

    def trace_for_cards(self) -> None:
        commits = {probe.conditions.build.commit for probe in card_probes(self.store.records())}
        entries = [entry for entry in plan.FOR_CARDS if re.search(self.wanted_entries, entry.label)]
        for build in self._builds(self._newest[:1]):
            if build.info.commit in commits:
                self._trace(build, entries, "cuda:0")

    def confirm_changes(self) -> None:
        """Until none is left untried, as a site that passes uncovers the next."""
        tried: set[tuple[PlannedWorkload, str, int]] = set()
        while sides := sorted(set(self._sides_of_changes()) - tried, key=str):
            tried.update(sides)
            for entry, version, size in sides:
                for build in self._builds([version]):
                    self._confirm(build, entry)
                    self._probe_once(build, entry, size)

    def _sides_of_changes(self) -> Iterator[tuple[PlannedWorkload, str, int]]:
        """Each with the size at which the worse side fails."""
        for found in find_transitions(group_records(self.store.records())):
            if (seen := found.seen) and not found.of_budget:
                for entry in (e for e in self.entries if e.is_of(seen.history.workload)):
                    yield from (
                        (entry, side.info.version, seen.change.size) for side in seen.builds
                    )

    def _probe_once(self, build: Build, entry: PlannedWorkload, size: int) -> None:
        if all(probe.size != size for probe in self._recorded(Probe, entry, build)):
            experiment = self._experiment(entry, self._budgets_for(build, entry, size)[0])
            with Prober(with_huge_pages(build), experiment) as prober:
                probe = prober.probe(size)
            say(probe, f"{probe.outcome} in {probe.phase} at {size:,}")

    @cached_property
    def _versions(self) -> list[str]:
        """Oldest first."""
        published = [str(release.version) for release in api.list_versions() if not release.problem]
        return published[published.index(plan.OLDEST) :] + (
            [self.wheel.name.split("-")[1]] if self.wheel else []
        )

    @property
    def _newest(self) -> list[str]:
        """The hand-built wheel, and the newest that users can install."""
        return self._versions[::-1][: 2 if self.wheel else 1]

    @property
    def _landmarks(self) -> list[str]:
        return [*self._newest, *plan.LANDMARKS]

    def _named(self, labels: Sequence[str]) -> list[PlannedWorkload]:
        return [entry for entry in self.entries if entry.label in labels]

    def _entries_of(self, build: Build) -> list[PlannedWorkload]:
        is_published = build.info.version == self._newest[-1]
        return [entry for entry in self.entries if is_published or entry not in plan.YARDSTICKS]

    def _builds(self, versions: Sequence[str]) -> Iterator[Build]:
        for version in filter(re.compile(self.wanted_builds).search, versions):
            own = self.wheel and version == self._versions[-1]
            try:
                links = [self.wheel.parent] if self.wheel and own else []
                build = api.get_build(version, find_links=links)
            except UnavailableError as error:
                print(f"Skipped: {error}")
            else:
                yield replace(build, info=self._filing.build(build.info))

    @cached_property
    def _filing(self) -> Filing:
        return Filing(self.store.records())

    def _settings(self, entry: PlannedWorkload, budget: Budget) -> api.RunSettings:
        return api.RunSettings(
            options=entry.options,
            memory=budget.memory_bytes,
            timeout=budget.timeout_seconds,
            results=self.store,
        )

    def _experiment(
        self, entry: PlannedWorkload, budget: Budget, device: str = "cpu"
    ) -> Experiment:
        settings: api.RunSettings = {**self._settings(entry, budget), "device": device}
        return api.make_experiment(entry.reference, on_this_machine=device == "cpu", **settings)

    def _recorded(
        self, kind: type[R], entry: PlannedWorkload, build: Build | None = None
    ) -> list[R]:
        return [
            record
            for record in self.store.read(kind, f'"name":"{entry.workload}"')
            if entry.is_of(record.conditions.workload)
            and record.conditions.device == "cpu"
            and (build is None or record.conditions.build.key == build.info.key)
        ]

    def _trace(self, build: Build, entries: Sequence[PlannedWorkload], device: str = "cpu") -> None:
        traced = (
            t.conditions for t in self.store.read(Trace, build.info.key) if t.method == METHOD
        )
        done = [where.workload for where in traced if where.device == device]
        missing = [entry for entry in entries if not any(map(entry.is_of, done))]
        experiments = [self._experiment(entry, plan.TRACING, device) for entry in missing]
        for trace in api.trace_experiments(build, experiments):
            say(trace, f"{trace.wall_seconds:.1f} s. {trace.summary}")

    def _standing(self, build: Build, entry: PlannedWorkload) -> Standing | None:
        probes, traces = self._recorded(Probe, entry, build), self._recorded(Trace, entry, build)
        return Standing(traces[0].conditions, probes, traces=traces) if traces else None

    def _confirm(self, build: Build, entry: PlannedWorkload) -> None:
        """Probe the first site and, while they prove harmless, the next."""
        seen: set[int] = set()
        while (standing := self._standing(build, entry)) and standing.limiting:
            site = standing.limiting[0]
            size = site.fails_from or 0
            if site.failed_at or size in seen:
                return
            seen.add(size)
            for budget in self._budgets_for(build, entry, size):
                own = [p for p in standing.probes if p.size in testing_sizes(site)]
                final = (p for p in own if is_packed(p) or p.outcome.is_wall)
                is_tried = any(p.conditions.limits == budget for p in final)
                if is_tried or site not in standing.limiting:
                    continue
                with Prober(with_huge_pages(build), self._experiment(entry, budget)) as prober:
                    standing = probe_sites(prober, standing, size + 1, at_any_size=True)
                last = standing.probes[-1]
                say(last, f"{last.outcome} in {last.phase} at {last.size:,}")

    def _probe_further(self, build: Build, entry: PlannedWorkload) -> None:
        """What the plan asks for, and the sites behind the first failure."""
        standing, settings = self._standing(build, entry), self._settings(entry, SMALL)
        if not standing or not standing.traced:
            return
        if entry.searched_to and not self._recorded(Limit, entry, build):
            largest, effort = entry.searched_to, Effort(trace=False)
            api.find_limit(entry.workload, build=build, largest=largest, effort=effort, **settings)
        needed = {s.fails_from for s in standing.limiting if s.failed_rehearsal} | {entry.probed_at}
        exact = {s.fails_from for s in standing.limiting if s.exact}
        known, is_in_reach = {probe.size: probe for probe in standing.probes}, True
        with Prober(build, self._experiment(entry, SMALL)) as prober:
            # One may fail before memory fills. Beyond that, a set-up can still refuse its size.
            for size in sorted(filter(None, needed | exact)):
                if is_in_reach or size in needed:
                    probe = known.get(size) or prober.probe(size)
                    if probe.is_refused_in_setup:
                        break
                    is_in_reach &= probe.operation_ran and probe.outcome is not Outcome.TIMEOUT
                    is_fault = probe.outcome is not Outcome.OK and not probe.outcome.is_wall
                    if is_fault and size - 1 not in known:
                        known[size - 1] = prober.probe(size - 1)
                    known[size] = probe

    def _budgets_for(self, build: Build, entry: PlannedWorkload, size: int) -> list[Budget]:
        """A small one where `size` cannot fit, as many overflows come before any allocation."""
        version = self._newest[-1 if entry in plan.YARDSTICKS else 0]
        newest = [p for p in self._ladder(entry) if p.conditions.build.version == version]
        law = fit_memory({probe.size: probe.resident_bytes or 0 for probe in newest})
        if law is None:
            return [SMALL]
        last = max(newest, key=lambda probe: probe.size)
        memory, seconds = law.at(size), last.wall_seconds * (size / last.size) ** law.exponent

        def share_of(budget: Budget) -> float:
            return max(memory / budget.memory_bytes, seconds / budget.timeout_seconds)

        if share_of(SMALL) * HEADROOM <= 1:
            return [SMALL]
        if share_of(self.largest) * HEADROOM <= 1:
            return [self.largest]
        is_long_shot = build.info.version == version and share_of(self.largest) <= LONG_SHOT
        return [SMALL, self.largest] if is_long_shot else [SMALL]

    def _ladder(self, entry: PlannedWorkload, build: Build | None = None) -> list[Probe]:
        """The passes that had a user's allocator settings, as only timings do."""
        probes = self._recorded(Probe, entry, build)
        return [p for p in probes if p.outcome is Outcome.OK and not p.conditions.huge_pages]


def is_packed(probe: Probe) -> bool:
    """Its step has ended. One that was cut short runs again, and reuses the probes that it has."""
    return not probe.dependencies


def probe_until_memory_grows(prober: Prober) -> Probe:
    """The last of a few long steps up, which end once memory has grown enough for a law."""

    def growth(first: Probe, last: Probe) -> int:
        return (last.resident_bytes or 0) - (first.resident_bytes or 0)

    def is_last(first: Probe, last: Probe) -> bool:
        is_slow = (last.seconds or 0) - last.waited_seconds > LONGEST_CLIMBED
        return last.outcome is not Outcome.OK or is_slow or growth(first, last) > ENOUGH_GROWTH

    def step(first: Probe, last: Probe) -> int:
        return 2 if growth(first, last) > ENOUGH_GROWTH / 2 else 4

    probes = climb(prober.probe, prober.smallest, is_last, step, LARGEST_CLIMBED)
    return probes[max(probes)]


def say(record: Probe | Trace, text: str) -> None:
    where = record.conditions
    print(f"{where.workload.label} on {where.build.label}: {text}", flush=True)


STEPS: dict[str, Callable[[Atlas], None]] = {
    "landmarks": Atlas.trace_landmarks,
    "core": Atlas.trace_core,
    "timings": Atlas.take_timings,
    "confirm": Atlas.confirm,
    "changes": Atlas.confirm_changes,
    "bisections": Atlas.bisect_memory,
    "laws": Atlas.find_laws,
    "replays": Atlas.record_replays,
    "cards": Atlas.trace_for_cards,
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
    largest = Budget(flags.memory, LARGE.timeout_seconds)
    atlas = Atlas(Store(flags.results), flags.only, flags.builds, flags.wheel, largest)
    for name in flags.step or STEPS:
        STEPS[name](atlas)


if __name__ == "__main__":
    main()
