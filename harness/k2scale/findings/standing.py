"""Which results stand, over all the searches and probes of one workload on one build.

Results add up, and where two contradict each other the newer one stands.
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Callable, Hashable, Iterable, Iterator

from k2scale.findings.sites import best_trace, judge, judge_sites, limiting
from k2scale.probe.catalog import find_workload, is_shipped
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.reuse import Dependencies
from k2scale.records import Basis, Conditions, Limit, Onset, Outcome, Probe, Record, Site, Trace


@dataclass(frozen=True)
class StandingOnset:
    """An onset, with the conditions that it holds under."""

    onset: Onset
    conditions: Conditions
    search: Limit | None = None
    """None for a failing probe that no search accounts for."""

    @property
    def size(self) -> int:
        return self.onset.size

    @property
    def outcome(self) -> Outcome:
        return self.onset.outcome

    @property
    def measured(self) -> bool:
        return self.onset.basis is Basis.MEASURED

    @property
    def allowance(self) -> tuple[float, ...]:
        return _allowance(self.conditions, self.outcome)


def overrules(search: Limit, older: Onset) -> bool:
    """Whether a search replaces an older onset that no budget would move.

    It does so only where it looked: a short search erases nothing, and one that stepped over a
    window leaves it standing.
    """
    if older.basis is not Basis.MEASURED and any(o.basis is older.basis for o in search.onsets):
        return True
    for first, last, outcome in _stretches(search):
        if first <= older.size <= last:
            looked = any(older.size <= each <= (older.until or last) for each in search.tried)
            return not outcome.is_wall and (looked or last <= (older.until or last))
    return False


def _stretches(search: Limit) -> Iterator[tuple[int, int, Outcome]]:
    """The first and last size of each range that a search found to end alike."""
    ran = [size for size in search.tried if size < (search.setup_fails_at or math.inf)]
    onsets = [each for each in search.onsets if each.basis is Basis.MEASURED]

    def last_from(first: int) -> int:
        ceiling = min((each.size for each in onsets if each.size > first), default=math.inf)
        return max([first, *(size for size in ran if size < ceiling)])

    if search.largest_ok:
        yield search.smallest, search.largest_ok, Outcome.OK
    for onset in onsets:
        yield onset.size, min(last_from(onset.size), onset.until or search.largest), onset.outcome
    for until in {each.until for each in onsets if each.until and not each.outcome.is_wall}:
        yield until + 1, last_from(until + 1), Outcome.OK


@dataclass(eq=False)
class Standing:
    conditions: Conditions
    probes: list[Probe] = field(default_factory=list)
    searches: list[Limit] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    """All are oldest first, and complete before any property is read."""

    @staticmethod
    def of(search: Limit, first: Probe | None = None, trace: Trace | None = None) -> Standing:
        """What one search says. `first` is its smallest probe."""
        probes = [first] if first and first.outcome is Outcome.OK else []
        searches = [replace(search, onsets=search.failures)]
        return Standing(search.conditions, probes, searches, [trace] if trace else [])

    @staticmethod
    def of_trace(trace: Trace, build: Build, experiment: Experiment) -> Standing:
        """A trace with the stored probes that judge it: those of any budget and machine."""
        store = None if experiment.fresh else experiment.store
        stored = gather(store.read(Probe, containing=build.info.key) if store else [])
        probes = stored.get(trace.conditions.subject, Standing(trace.conditions)).probes
        workload = find_workload(experiment.workload)
        if not is_shipped(workload):
            # A user's file may load a library that is no part of the build, and was rebuilt since.
            inputs = Dependencies(build, workload, {})
            probes = [each for each in probes if inputs.unchanged(each.dependencies)]
        return Standing(trace.conditions, probes, traces=[trace])

    def add(self, record: Probe | Limit | Trace) -> None:
        if isinstance(record, Probe):
            self.probes.append(record)
        elif isinstance(record, Trace):
            self.traces.append(record)
        else:
            self.searches.append(record)

    def with_probes(self, probes: Iterable[Probe]) -> Standing:
        return replace(self, probes=[*self.probes, *probes])

    def traced_like(self, other: Standing) -> Standing:
        """With only the traces that can be held against one of `other`'s."""
        own, others = (
            {t.tracer_settings for t in s.traces if t.outcome is Outcome.OK} for s in (self, other)
        )
        newest = max(own & others, default=None)
        alike = [each for each in self.traces if each.tracer_settings == newest]
        return self if alike == self.traces else replace(self, traces=alike)

    @property
    def trace(self) -> Trace | None:
        return best_trace(self.traces)

    @property
    def traced(self) -> bool:
        return self.trace is not None

    @property
    def witnesses(self) -> list[Probe]:
        """The probes that judge its sites."""
        return self.probes

    @cached_property
    def sites(self) -> list[Site]:
        """The trace's sites, each with its verdict. Nothing else decides one."""
        since = self._rebuilt_at()
        searched = {
            (site.function, site.size): site
            for search in self.searches
            if search.time >= since
            for site in (*search.predicted, *search.sites)
        }

        def with_search(site: Site) -> Site:
            """A search remembers what its probes showed, also where those are not at hand."""
            other = searched.get((site.function, site.size))
            if not other or site.passed or site.failed_at:
                return site
            held = other.guard and other.guard.held
            guard = other.guard if held else site.guard
            failure = {"failed_at": other.failed_at, "failed_with": other.failed_with}
            return judge(site, passed=other.passed, guard=guard, **failure)

        witnesses = [probe for probe in self.witnesses if probe.time >= since]
        return list(
            map(with_search, judge_sites(self.trace.sites if self.trace else [], witnesses))
        )

    def _rebuilt_at(self) -> str:
        """When a trace first saw the libraries as they are, if an earlier one saw others."""
        now = {site.library: site.library_digest for site in self.trace.sites} if self.trace else {}
        for earlier, later in reversed(list(zip(self.traces, self.traces[1:]))):
            digests = ((now.get(site.library), site.library_digest) for site in earlier.sites)
            if any(len(set(pair) - {None}) > 1 for pair in digests):
                return later.time
        return ""

    @property
    def limiting(self) -> list[Site]:
        """Those that are not harmless, the first to fail first."""
        return limiting(self.sites)

    @cached_property
    def idle_bytes(self) -> int | None:
        """The least that a probe's process held."""
        return min(
            (p.resident_bytes for p in self.probes if p.operation_ran and p.resident_bytes),
            default=None,
        )

    @cached_property
    def onsets(self) -> list[StandingOnset]:
        """Every distinct onset that still stands, by size."""
        kinds: dict[tuple[Outcome, tuple[float, ...]], list[StandingOnset]] = defaultdict(list)
        for each in self._candidates():
            kinds[each.outcome, each.allowance].append(each)
        onsets: list[StandingOnset] = []
        for (outcome, _), found in kinds.items():
            onsets += self._wall(found) if outcome.is_wall else self._faults(found)
        return sorted(onsets, key=lambda each: each.size)

    @cached_property
    def passes(self) -> list[int]:
        """The sizes that passed under any budget, ascending."""
        return sorted({size for size, _ in self._passing})

    def largest_pass(self, onset: StandingOnset) -> int:
        """The largest size that passed under the budget that `onset` depends on, or 0."""
        given = onset.allowance
        alike = (size for size, under in self._passing if _allowance(under, onset.outcome) == given)
        return max(alike, default=0)

    def pass_below(self, size: int) -> int | None:
        place = bisect.bisect_left(self.passes, size)
        return self.passes[place - 1] if place else None

    def passes_within(self, smallest: int, largest: int) -> bool:
        return (self.pass_below(largest + 1) or 0) >= smallest

    def last_size(self, onset: StandingOnset) -> int:
        """The end of the range of sizes that are known to fail as `onset` does."""
        others = [*self.passes, *(each.size for each in self.onsets if each.measured)]
        ceiling = min((size for size in others if size > onset.size), default=math.inf)
        failed = [probe.size for probe in self.probes if probe.outcome is onset.outcome]
        for search in self.searches:
            failed += [last for _, last, outcome in _stretches(search) if outcome is onset.outcome]
        return max([onset.size, *(size for size in failed if size < ceiling)])

    def outcome_at(self, size: int) -> Outcome | None:
        """What a probe of `size` gave, or what the sizes around it imply. None if unknown."""
        failing = [outcome for first, last, outcome in self._failing if first <= size <= last]
        if faults := [outcome for outcome in failing if not outcome.is_wall]:
            return faults[-1]
        passed = self.passes_within(size, size) or any(
            first <= size <= last and outcome is Outcome.OK
            for search in self.searches
            for first, last, outcome in _stretches(search)
        )
        return Outcome.OK if passed else next(iter(failing), None)

    @cached_property
    def _failing(self) -> list[tuple[int, int, Outcome]]:
        return [(o.size, self.last_size(o), o.outcome) for o in self.onsets if o.measured]

    @cached_property
    def _passing(self) -> list[tuple[int, Conditions]]:
        """Each size that passed, unless a later probe or search took the pass back."""
        found: list[tuple[int, Probe | Limit]]
        found = [(probe.size, probe) for probe in self.probes if probe.outcome is Outcome.OK]
        for search in self.searches:
            for first, last, outcome in _stretches(search):
                ends = {last} if first == search.smallest else {first, last}
                found += [(size, search) for size in ends if outcome is Outcome.OK]
        return [
            (size, record.conditions)
            for size, record in found
            if self._newest.get(size, Outcome.OK) is Outcome.OK
            and not any(_fails_at(each, size, record) for each in self._searches_after(record))
        ]

    @cached_property
    def _newest(self) -> dict[int, Outcome]:
        """At each size, the last outcome that says something about the library itself."""
        return {
            probe.size: probe.outcome
            for probe in self.probes
            if not probe.outcome.is_wall and probe.operation_ran
        }

    def _searches_after(self, record: Probe | Limit) -> list[Limit]:
        if isinstance(record, Limit):
            return self.searches[self.searches.index(record) + 1 :]
        return [search for search in self.searches if search.time >= record.time]

    def _candidates(self) -> Iterator[StandingOnset]:
        """Newest first, and searches before single probes: the order that settles a tie."""
        found: list[tuple[Onset, Probe | Limit]]
        found = [(onset, search) for search in reversed(self.searches) for onset in search.onsets]
        # Failures at random are a rate, and no onset.
        by_chance = {
            size for search in self.searches if search.failure_rate for size in search.tried
        }
        for probe in reversed(self.probes):
            if (
                probe.outcome is not Outcome.OK
                and probe.operation_ran
                and probe.size not in by_chance
            ):
                counts = probe.expected_counts
                found.append(
                    (Onset(probe.outcome, probe.size, counts=counts, probe_id=probe.id), probe)
                )
        for onset, record in found:
            search = record if isinstance(record, Limit) else None
            extent = onset if search else replace(onset, until=self._window_end(record, onset.size))
            # A search speaks through its own probes, and so overrules none at a size that it tried.
            newer = [s for s in self._searches_after(record) if search or onset.size not in s.tried]
            if onset.outcome.is_wall or not any(overrules(each, extent) for each in newer):
                yield StandingOnset(onset, record.conditions, search)

    def _window_end(self, failure: Probe | Limit, size: int) -> int | None:
        """The end of the window that a failing probe lies in, as the search that ran it saw it."""
        own = next((s for s in self.searches if s.time >= failure.time and size in s.tried), None)
        if own is None:
            return size
        return next((o.until for o in reversed(own.onsets) if o.size <= size), None)

    def _wall(self, found: list[StandingOnset]) -> list[StandingOnset]:
        """One onset per budget, as whatever passed under it clears all smaller sizes."""
        cleared = self.largest_pass(found[0])
        searched = [each for each in found if each.search and each.measured][:1]
        # Near a budget the outcome is noisy, so the newest search's answer outranks the passes.
        if searched and searched[0].onset.beyond_noise() > cleared:
            return searched
        standing = [each for each in found if each.size > cleared] or searched
        return sorted(standing, key=lambda each: (not each.measured, each.size))[:1]

    def _faults(self, found: list[StandingOnset]) -> list[StandingOnset]:
        """The start of each run of failures that no pass interrupts."""
        starts: list[StandingOnset] = []
        for each in sorted((each for each in found if each.measured), key=lambda each: each.size):
            if self._newest.get(each.size, each.outcome) is not each.outcome:
                continue
            if not starts or self._has_recovered(starts[-1], each.size):
                starts.append(each)
        estimates = [
            each
            for each in found
            if not each.measured
            and not self.passes_within(each.size, each.onset.until or max(self.passes, default=0))
            and all(self._has_recovered(s, each.size) for s in starts if s.size <= each.size)
        ]
        estimates.sort(key=lambda each: each.onset.basis is Basis.PREDICTED)
        return starts + estimates[:1]

    def _has_recovered(self, start: StandingOnset, size: int) -> bool:
        until = start.onset.until
        return (until is not None and until < size) or self.passes_within(start.size + 1, size)


def gather(
    records: Iterable[Record], key: Callable[[Conditions], Hashable] = attrgetter("subject")
) -> dict[Hashable, Standing]:
    """A `Standing` for each subject. An overflow is the same under any budget, on any machine."""
    standings: dict[Hashable, Standing] = {}
    kept = (each for each in records if isinstance(each, (Probe, Limit, Trace)))
    # The version settles a tie, which the random names of files would do otherwise.
    for record in sorted(kept, key=lambda each: (each.time, each.conditions.build.version)):
        standings.setdefault(key(record.conditions), Standing(record.conditions)).add(record)
    return standings


def _allowance(conditions: Conditions, outcome: Outcome) -> tuple[float, ...]:
    """What must be equal for two such outcomes to be compared. The allocator moves walls too."""
    budget = conditions.limits.allowance(outcome)
    return (*budget, conditions.huge_pages) if budget else ()


def _fails_at(search: Limit, size: int, passed: Probe | Limit) -> bool:
    """Whether a search found that `size` fails, under the budget that it once passed with."""
    before, now = passed.conditions, search.conditions
    return any(
        first * outcome.noise <= size <= (search.largest if outcome.is_wall else last)
        for first, last, outcome in _stretches(search)
        if outcome is not Outcome.OK and _allowance(before, outcome) == _allowance(now, outcome)
    )
