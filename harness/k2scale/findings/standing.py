"""What all the records of one workload on one build say together.

Results add up, and where two contradict each other the newer one stands.
"""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Callable, Hashable, Iterable, Iterator, Sequence

from k2scale.findings.crossings import outcome_of_onset
from k2scale.findings.failure import Failure, allowance
from k2scale.findings.margins import beyond_noise, noise_of
from k2scale.findings.missing import gaps
from k2scale.findings.sites import (
    ProbesBySize,
    best_trace,
    blame,
    derived_size,
    judge_sites,
    limiting,
    sites_at,
    with_search,
    wrapped_site,
)
from k2scale.findings.wording import describe_failure
from k2scale.probe.catalog import find_workload, is_shipped
from k2scale.probe.diagnose.ending import diagnose_again
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.reuse import Dependencies
from k2scale.records import Basis, Conditions, Limit, Onset, Outcome, Probe, Record, Site, Trace

_size = attrgetter("size")


@dataclass(eq=False)
class Standing:
    conditions: Conditions
    probes: list[Probe] = field(default_factory=list)
    searches: list[Limit] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    """All are oldest first, and complete before any property is read."""
    probes_elsewhere: Sequence[Probe] = ()
    """Those of other machines, where machines are kept apart. They judge its sites too."""
    siblings: Sequence[Standing] = ()
    """All workloads of this build and device. An overflow may be derived from one of theirs."""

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
            probes = [probe for probe in probes if inputs.unchanged(probe.dependencies)]
        return Standing(trace.conditions, probes, traces=[trace])

    def add(self, record: Probe | Limit | Trace) -> None:
        if isinstance(record, Probe):
            self.probes.append(diagnose_again(record))
        elif isinstance(record, Trace):
            self.traces.append(record)
        else:
            self.searches.append(self._as_probed(record))

    def _as_probed(self, search: Limit) -> Limit:
        """With each measured onset's outcome that of its probe. `_blamed` then judges it anew."""
        if search.conditions.device == "cpu":
            return search
        outcomes = {probe.id: probe.outcome for probe in self.probes}
        onsets = [
            replace(onset, outcome=outcomes.get(onset.probe_id or "", onset.outcome))
            if onset.basis is Basis.MEASURED
            else onset
            for onset in search.onsets
        ]
        return replace(search, onsets=onsets)

    def with_probes(self, probes: Iterable[Probe]) -> Standing:
        return replace(self, probes=[*self.probes, *probes])

    # What the trace says.

    def traced_like(self, other: Standing) -> Standing:
        """With only the traces that can be held against one of `other`'s."""
        own, others = (
            {t.tracer_settings for t in s.traces if t.outcome is Outcome.OK} for s in (self, other)
        )
        newest = max(own & others, default=None)
        alike = [trace for trace in self.traces if trace.tracer_settings == newest]
        return self if alike == self.traces else replace(self, traces=alike)

    @property
    def trace(self) -> Trace | None:
        return best_trace(self.traces)

    @property
    def traced(self) -> bool:
        return self.trace is not None

    @property
    def trace_doubts(self) -> list[str]:
        """A sentence for each reason that `sites` may lack an overflow."""
        if not self.traces:
            return ["It was not traced."]
        newest, trace = self.traces[-1], self.trace
        if trace and newest.outcome is not Outcome.OK:
            return [
                *gaps(trace),
                f"The trace may be stale: a later one failed. {newest.summary}",
            ]
        return gaps(trace or newest)

    @property
    def is_partly_traced(self) -> bool:
        return self.traced and bool(self.trace_doubts)

    @cached_property
    def all_probes(self) -> list[Probe]:
        """The probes that judge its sites, oldest first."""
        if not self.probes_elsewhere:
            return self.probes
        return sorted([*self.probes, *self.probes_elsewhere], key=attrgetter("time"))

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
        probes = [probe for probe in self.all_probes if probe.time >= since]
        trace = self.trace
        judged = judge_sites(trace.sites, probes, trace.traced_sizes) if trace else []
        return [with_search(site, searched.get((site.function, site.size))) for site in judged]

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
        """The sites that are not harmless, the first to fail first."""
        return limiting(self.sites)

    @cached_property
    def confirmed(self) -> list[Site]:
        return [site for site in self.sites if site.failed_at]

    def predicts(self, elsewhere: Sequence[int], own: Sequence[int]) -> list[int]:
        """Where its sites say that it fails as other builds did, and not at its `own` onsets."""
        found: dict[int, int] = {}
        for site in (site for site in self.limiting if site.exact or site.rehearsal):
            alike = [size for size in elsewhere if sites_at(size, [site])]
            if alike and not set(alike) & set(own):
                # An estimate differs a little on each build, and says no more than the onset does.
                found.setdefault(alike[0], site.fails_from or 0 if site.exact else alike[0])
        return list(found.values())

    # Where it fails.

    @cached_property
    def onsets(self) -> list[Failure]:
        """Every distinct onset of its searches and probes that still stands, by size."""
        kinds: dict[tuple[Outcome, tuple[float, ...]], list[Failure]] = defaultdict(list)
        for failure in self._candidates():
            kinds[failure.outcome, failure.allowance].append(failure)
        onsets: list[Failure] = []
        for (outcome, _), found in kinds.items():
            onsets += (
                self._wall(found) if outcome.is_wall else map(self._blamed, self._faults(found))
            )
        return sorted(onsets, key=_size)

    @cached_property
    def overflows(self) -> list[Failure]:
        """The failures that no budget would avoid, with those that the trace predicts, by size."""
        found = [failure for failure in self.onsets if not failure.outcome.is_wall]
        for site in self.limiting:
            listed = (failure for failure in found if failure.measured or not failure.from_trace)
            if any(site == failure.site or site.failed_at == failure.size for failure in listed):
                continue
            if site.failed_at:
                onset = Onset(site.failed_with or Outcome.OVERFLOW, site.failed_at)
                found.append(self._blamed(Failure(onset, self.conditions, from_trace=True)))
            else:
                predicted = Onset(Outcome.OVERFLOW, site.fails_from or 0, Basis.PREDICTED)
                onset = replace(derive(site, self.siblings) or predicted, until=site.until)
                found.append(Failure(onset, self.conditions, site=site, from_trace=True))
        return sorted(found, key=lambda failure: (failure.size, list(Basis).index(failure.basis)))

    @property
    def first_overflow(self) -> Failure | None:
        return next(iter(self.overflows), None)

    @property
    def fault(self) -> Failure | None:
        """The first of `onsets` that no larger budget would avoid."""
        return next((failure for failure in self.onsets if not failure.outcome.is_wall), None)

    @cached_property
    def ends(self) -> list[Failure]:
        """What ends `largest_ok`: the most generous budget that ran out, and the first fault."""
        passed, ceiling = self.largest_ok or 0, self.fault.size if self.fault else math.inf
        walls = [wall for wall in self.onsets if passed < wall.size < ceiling]
        farthest = max(walls, key=lambda wall: (wall.measured, wall.size), default=None)
        return [failure for failure in (farthest, self.fault) if failure]

    @cached_property
    def obstacle(self) -> Probe | None:
        """The smallest probe that never reached the operation, where nothing else ends it."""
        passed = self.largest_ok or 0
        stopped = (p for p in reversed(self.probes) if p.size > passed and not p.operation_ran)
        return None if self.ends else min(stopped, key=_size, default=None)

    def lacks_feature(self, failure: Failure) -> bool:
        """An error at every size is a missing feature, and no limit."""
        return failure.outcome is Outcome.ERROR and not self.pass_below(failure.size)

    def is_behind_failure(self, size: int) -> bool:
        return any(self.by_size.failures_before(size))

    def failed_probe(self, size: int) -> Probe | None:
        """The newest at `size` that no budget ended."""
        probe = self.by_size.newest.get(size)
        return probe if probe and probe.outcome.is_fault else None

    @cached_property
    def by_size(self) -> ProbesBySize:
        return ProbesBySize(self.all_probes)

    def last_size(self, failure: Failure) -> int:
        """The end of the range of sizes that are known to fail in the same way."""
        others = [*self.passes, *(other.size for other in self.onsets if other.measured)]
        ceiling = min((size for size in others if size > failure.size), default=math.inf)
        alike = {failure.outcome, (failure.probe or failure).outcome}
        failed = [probe.size for probe in self.probes if probe.outcome in alike]
        for search in self.searches:
            failed += [last for _, last, ending in _stretches(search) if ending in alike]
        return max([failure.size, *(size for size in failed if size < ceiling)])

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

    def contradicts(self, size: int | None, basis: Basis) -> bool:
        """Whether these records replace an overflow that older ones had at `size`."""
        if size is None:
            return False
        older = Onset(Outcome.OVERFLOW, size, basis)
        return any(_overrules(s, older) for s in self.searches) or self.passes_within(size, size)

    def would_show(self, size: int) -> bool:
        """Whether a failure at `size` would be on record: its trace is whole, or runs tell."""
        outcome = self.outcome_at(size)
        has_run = max(self.passes, default=0) >= size or (outcome and not outcome.is_wall)
        return bool(has_run) or not self.trace_doubts

    @cached_property
    def _failing(self) -> list[tuple[int, int, Outcome]]:
        return [(o.size, self.last_size(o), o.outcome) for o in self.onsets if o.measured]

    def _blamed(self, failure: Failure) -> Failure:
        """With its probe, the outcome that follows from where that lies, and its site."""
        probe = self.failed_probe(failure.size) if failure.measured else None
        failure = replace(failure, probe=probe)
        if probe and probe.outcome is failure.outcome:
            outcome = outcome_of_onset(probe, self.by_size.newest.get(failure.size - 1))
            failure = replace(failure, onset=replace(failure.onset, outcome=outcome))
        if not self.sites:
            return failure
        confirmed = [site for sibling in self.siblings for site in sibling.confirmed]
        sites = blame(failure.size, self.sites, self.by_size)
        site = sites[0] if sites else wrapped_site(failure.size, self.sites, confirmed)
        return replace(failure, site=site)

    def _candidates(self) -> Iterator[Failure]:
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
            # A search never overrides a probe at a size that it tried.
            newer = [s for s in self._searches_after(record) if search or onset.size not in s.tried]
            if onset.outcome.is_wall or not any(_overrules(later, extent) for later in newer):
                follows_pass = self.passes_within(onset.size - 1, onset.size - 1)
                yield Failure(onset, record.conditions, search, follows_pass=follows_pass)

    def _window_end(self, failure: Probe | Limit, size: int) -> int | None:
        """The end of the window that a failing probe lies in, as the search that ran it saw it."""
        own = next((s for s in self.searches if s.time >= failure.time and size in s.tried), None)
        if own is None:
            return size
        return next((o.until for o in reversed(own.onsets) if o.size <= size), None)

    def _wall(self, found: list[Failure]) -> list[Failure]:
        """One onset per budget, as whatever passed under it clears all smaller sizes."""
        cleared = self.largest_pass(found[0])
        searched = [wall for wall in found if wall.search and wall.measured][:1]
        # Near a budget the outcome is noisy, so the newest search's answer outranks the passes.
        if searched and beyond_noise(searched[0].onset) > cleared:
            return searched
        standing = [wall for wall in found if wall.size > cleared] or searched
        return sorted(standing, key=lambda wall: (not wall.measured, wall.size))[:1]

    def _faults(self, found: list[Failure]) -> list[Failure]:
        """The start of each run of failures that no pass interrupts."""
        starts: list[Failure] = []
        for fault in sorted((fault for fault in found if fault.measured), key=_size):
            if self._newest.get(fault.size, fault.outcome) is not fault.outcome:
                continue
            if not starts or self._has_recovered(starts[-1], fault.size):
                starts.append(fault)
        estimates = [
            fault
            for fault in found
            if not fault.measured
            and not self.passes_within(fault.size, fault.until or max(self.passes, default=0))
            and all(self._has_recovered(s, fault.size) for s in starts if s.size <= fault.size)
        ]
        estimates.sort(key=lambda fault: fault.basis is Basis.PREDICTED)
        return starts + estimates[:1]

    def _has_recovered(self, start: Failure, size: int) -> bool:
        return size > (start.until or size) or self.passes_within(start.size + 1, size)

    # Where it passes.

    @cached_property
    def passes(self) -> list[int]:
        """The sizes that finished under any budget, ascending. Not all need have been checked."""
        return sorted({size for size, _ in self._passing})

    @property
    def largest_ok(self) -> int | None:
        """The largest of `passes` below the first fault."""
        return self.pass_below(self.fault.size) if self.fault else max(self.passes, default=None)

    @cached_property
    def unchecked_from(self) -> int | None:
        """The smallest size whose check did not finish, where no larger one's did."""
        sizes = [probe.size for probe in self.probes if probe.unchecked]
        sizes += [search.unchecked_from for search in self.searches if search.unchecked_from]
        return min((size for size in sizes if size > self.largest_checked), default=None)

    @cached_property
    def largest_checked(self) -> int:
        """The largest size whose result passed a check, or 0."""
        checked = (p.size for p in self.probes if p.checked and p.outcome is Outcome.OK)
        return max(checked, default=0)

    @property
    def fails_at_random(self) -> bool:
        return any(search.failure_rate or search.flaky for search in self.searches)

    @cached_property
    def idle_bytes(self) -> int | None:
        """The least that a probe's process held."""
        return min(
            (p.resident_bytes for p in self.probes if p.operation_ran and p.resident_bytes),
            default=None,
        )

    def largest_pass(self, failure: Failure) -> int:
        """The largest size that passed under the budget that `failure` depends on, or 0."""
        given = failure.allowance
        alike = (n for n, under in self._passing if allowance(under, failure.outcome) == given)
        return max(alike, default=0)

    def pass_below(self, size: int) -> int | None:
        place = bisect.bisect_left(self.passes, size)
        return self.passes[place - 1] if place else None

    def passes_within(self, smallest: int, largest: int) -> bool:
        return (self.pass_below(largest + 1) or -1) >= smallest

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
            and not any(_fails_at(later, size, record) for later in self._searches_after(record))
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


def gather(
    records: Iterable[Record], key: Callable[[Conditions], Hashable] = attrgetter("subject")
) -> dict[Hashable, Standing]:
    """A `Standing` for each subject. An overflow is the same under any budget, on any machine."""
    standings: dict[Hashable, Standing] = {}
    kept = (record for record in records if isinstance(record, (Probe, Limit, Trace)))
    # The version settles a tie, which the random names of files would do otherwise.
    for record in sorted(kept, key=attrgetter("time", "conditions.build.version")):
        standings.setdefault(key(record.conditions), Standing(record.conditions)).add(record)
    return standings


def derive(site: Site, siblings: Iterable[Standing]) -> Onset | None:
    """Where a site must fail, as its instruction was measured to in a workload of this build."""
    for sibling in siblings:
        if found := sibling.confirmed and derived_size(site, sibling.confirmed):
            size, source = found
            label, probe = (
                sibling.conditions.workload.label,
                sibling.failed_probe(source.failed_at or 0),
            )
            note = (
                f"Its value is {site.law}, and the same instruction was measured to fail in "
                f"{label} at {source.failed_at:,}. Expect this: {describe_failure(site)}. "
                "Another might fail first."
            )
            onset = Onset(Outcome.OVERFLOW, size, Basis.DERIVED, size - 1, stage=label, note=note)
            return replace(onset, probe_id=probe.id if probe else None, function=site.function)
    return None


def _overrules(search: Limit, older: Onset) -> bool:
    """Whether a search replaces an older onset that no budget would move.

    It does so only where it looked: a short search erases nothing, and one that stepped over a
    window leaves it standing.
    """
    if older.basis is not Basis.MEASURED and any(o.basis is older.basis for o in search.onsets):
        return True
    for first, last, outcome in _stretches(search):
        if first <= older.size <= last:
            looked = any(older.size <= size <= (older.until or last) for size in search.tried)
            return not outcome.is_wall and (looked or last <= (older.until or last))
    return False


def _stretches(search: Limit) -> Iterator[tuple[int, int, Outcome]]:
    """The first and last size of each range that a search found to end alike."""
    ran = [size for size in search.tried if size < (search.setup_fails_at or math.inf)]
    onsets = [onset for onset in search.onsets if onset.basis is Basis.MEASURED]

    def last_from(first: int) -> int:
        ceiling = min((onset.size for onset in onsets if onset.size > first), default=math.inf)
        return max([first, *(size for size in ran if size < ceiling)])

    if search.largest_ok:
        yield search.smallest, search.largest_ok, Outcome.OK
    for onset in onsets:
        yield onset.size, min(last_from(onset.size), onset.until or search.largest), onset.outcome
    for until in {onset.until for onset in onsets if onset.until and not onset.outcome.is_wall}:
        yield until + 1, last_from(until + 1), Outcome.OK


def _fails_at(search: Limit, size: int, passed: Probe | Limit) -> bool:
    """Whether a search found that `size` fails, under the budget that it once passed with."""
    before, now = passed.conditions, search.conditions
    return any(
        first * noise_of(outcome) <= size <= (search.largest if outcome.is_wall else last)
        for first, last, outcome in _stretches(search)
        if outcome is not Outcome.OK and allowance(before, outcome) == allowance(now, outcome)
    )
