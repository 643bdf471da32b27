"""Is build B worse than A? The one rule, for every command, the report and the atlas.

It looks at whole ranges of sizes: a new onset, a window that grew and a change of outcome all
count. What got better is what it finds with the two builds swapped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from k2scale.findings.change import Change, Kind
from k2scale.findings.failure import Failure
from k2scale.findings.margins import beyond_noise, likely_error
from k2scale.findings.missing import Missing, Remedy
from k2scale.findings.standing import Standing
from k2scale.findings.wording import describe_failure, describe_sizes
from k2scale.growth import MEMORY_NOISE
from k2scale.records import (
    Basis,
    BuildInfo,
    Limit,
    Onset,
    Outcome,
    Probe,
    Site,
    Trace,
    Verdict,
    WorkloadInfo,
)
from k2scale.symbols import short_name
from k2scale.units import MIB

Probing = tuple[Callable[[int], Probe], Callable[[int], Probe]]
"""Runs a size on the old build, and on the new one."""
Rehearsing = Callable[[Collection[int]], Trace]
"""Traces one build again, and rehearses its sites at these sizes."""

# A loop's last index can lag its bound by a few elements.
EXACT_MARGIN = 1.01
# A crash loses the process and says nothing. A wrong result is not even noticed.
_SEVERITY = {Outcome.OK: 0, Outcome.CRASH: 2, Outcome.WRONG: 3}
_HARMFUL = {Verdict.CONFIRMED, Verdict.REHEARSED}


def find_regressions(old: Standing, new: Standing, probing: Probing | None = None) -> list[Change]:
    """One for each onset of `new` that makes it worse somewhere, the gravest outcome first.

    With `probing`, both builds are run wherever the records suspect a regression or cannot tell.
    """
    found = [_judge(old, new, onset, probing) for onset in new.onsets]
    return sorted(
        filter(None, found), key=lambda change: (-_severity(change.outcome), change.is_of_budget)
    )


def find_earlier_site(
    old: Standing, new: Standing, accepted: Collection[str] = ()
) -> Change | None:
    """The first predicted overflow of `new`, if it comes sooner than that of `old`.

    Sites are matched by size and not by name, so a renamed or inlined function changes nothing. A
    harmless site does not count, nor an `accepted` function's, nor one at or behind a measured
    failure. For the sites behind the first, see `find_moved_sites`.
    """
    old, new = old.traced_like(new), new.traced_like(old)
    if not (old.traced and new.traced):
        return None
    before, after = _comparable_sites(old, new, accepted), _comparable_sites(new, old, accepted)
    later = next(iter(before), None)
    if not after or (later and not _is_sooner(after[0], later)):
        return None
    size = predicted_size(after[0])
    faults = (o for o in (*old.onsets, *new.onsets) if o.search and not o.outcome.is_wall)
    measured = (o for o in faults if o.measured and not is_accepted(o.onset.function, accepted))
    if any(o.size <= size <= (o.onset.until or size) for o in measured):
        return None
    return _site_change(new.conditions.workload, later, after[0])


@dataclass(frozen=True)
class MovedSite:
    """A site behind the first failure, which the other build has only later, or not at all."""

    site: Site
    was: Site | None
    """The other build's in that function: the next after this one, else one that is gone."""

    @property
    def is_harmful(self) -> bool:
        """An estimate may be an address, which varies with the heap, so both must do harm."""
        is_steady = self.site.exact or (self.was is not None and self.was.verdict in _HARMFUL)
        return is_steady and self.site.verdict in _HARMFUL

    @property
    def is_open(self) -> bool:
        """It surely comes sooner, but a rehearsal that would settle its harm is undecided."""
        if self.was is None or self.is_harmful:
            return False
        return self.site.exact or self.site.verdict in _HARMFUL

    def is_like(self, other: MovedSite) -> bool:
        site = other.site
        return _function(self.site) == _function(site) or _is_same_size(self.site, site)

    def as_change(self, workload: WorkloadInfo) -> Change:
        change = _site_change(workload, self.was, self.site)
        before = change.before if self.was else "no such overflow"
        return replace(change, before=before, after=f"{change.after} behind the first failure")

    def describe(self, workload: WorkloadInfo) -> str:
        change = self.as_change(workload)
        before = f"where the other build has {change.before}"
        return f"{change.workload}: {change.function} has an {change.after}, {before}."

    def as_missing(self, workload: WorkloadInfo) -> Missing:
        return Missing(f"{self.describe(workload)} No rehearsal could tell if it does harm.")


def find_moved_sites(
    old: Standing, new: Standing, rehearse_old: Rehearsing, rehearse_new: Rehearsing
) -> list[MovedSite]:
    """The sites behind the first failure of `new` that are new, or come sooner than in `old`.

    Only such a site costs a rehearsal.
    """
    if sizes := _sizes_to_rehearse(new, _moved_sites(old, new)):
        new = replace(new, traces=[rehearse_new(sizes)])
    failed = [own for own in _moved_sites(old, new) if own.site.failed_rehearsal]
    if sizes := _sizes_to_rehearse(old, failed):
        old = replace(old, traces=[rehearse_old(sizes)])
    return _moved_sites(old, new)


def _moved_sites(old: Standing, new: Standing) -> list[MovedSite]:
    old, new = old.traced_like(new), new.traced_like(old)
    if not (old.traced and new.traced):
        return []
    shared = set(map(_function, old.sites)) & set(map(_function, new.sites))

    def name_of(site: Site) -> str:
        """Functions that only one build has go by one name, as they may have been renamed."""
        return _function(site) if _function(site) in shared else ""

    def unmatched(own: Standing, other: Standing) -> Iterator[tuple[str, Site]]:
        for site in own.limiting:
            name = name_of(site)
            if not any(_stands_for(twin, site, name_of(twin) == name, own) for twin in other.sites):
                yield name, site

    first_of_old, first_of_new = _first_failure(old), _first_failure(new)
    gone, moved = list(unmatched(old, new)), []
    for name, site in unmatched(new, old):
        was = next((other for function, other in gone if function == name), None)
        if was:
            gone.remove((name, was))
        # The mending of a first failure may uncover new sites, but excuses none that has moved.
        first = min(first_of_old, first_of_new) if was else first_of_new
        if predicted_size(site) > first and (was is None or _is_sooner(site, was)):
            own = (other for other in old.limiting if _function(other) == name)
            was = next((other for other in own if _is_sooner(site, other)), was)
            moved.append(MovedSite(site, was if name else None))
    return [found for found in moved if found.site.exact or found.was]


def _first_failure(standing: Standing) -> float:
    measured = (failure.size for failure in standing.onsets if not failure.outcome.is_wall)
    predicted = (predicted_size(site) for site in standing.limiting if site.verdict in _HARMFUL)
    return min((*measured, *predicted), default=math.inf)


def _sizes_to_rehearse(standing: Standing, moved: Sequence[MovedSite]) -> set[int]:
    """The signed bounds of one build's sites where `moved` ones lie or lay, if any is untested."""
    twins = [twin for found in moved for twin in _twins(found.site, standing)]
    twins += (own.was for own in moved if own.was in standing.sites and not own.site.exact)
    untested = {twin.bounds[0] for twin in twins if twin.fails_from and not twin.rehearsal}
    # The new trace replaces the last, so it must repeat that one's rehearsals.
    return untested and untested | {site.bounds[0] for site in standing.sites if site.rehearsal}


def _function(site: Site) -> str:
    return short_name(site.function)


def _stands_for(twin: Site, site: Site, is_namesake: bool, own: Standing) -> bool:
    """Whether another build's `twin` is `site`, which is one of `own`."""
    margin, size = _margin(site, twin), predicted_size(site)
    bounds = [twin.fails_from] if twin.fails_from else twin.bounds
    if not any(1 / margin <= size / bound <= margin for bound in bounds):
        return False
    if twin.verdict is Verdict.HARMLESS:
        # Probes that cleared the twin would clear the site too.
        return is_namesake and (bool(twin.passed) or site.verdict not in _HARMFUL)
    if is_namesake:
        return True
    # A count that many functions share is blamed on one of them, once it has been rehearsed.
    is_tested = twin.verdict in _HARMFUL or twin.rehearsal is not None
    # An estimate's margin is so wide that it often holds another count, which both builds have.
    is_other_count = not (site.exact and twin.exact) and any(
        kept.fails_from and _function(kept) == _function(twin) for kept in _twins(twin, own)
    )
    return is_tested and _is_same_size(site, twin) and not is_other_count


def _site_change(workload: WorkloadInfo, was: Site | None, site: Site) -> Change:
    return Change(
        workload.label,
        workload.unit,
        predicted_size(site),
        Kind.PREDICTED_LIMIT,
        describe_site(was, workload.unit),
        describe_site(site, workload.unit),
        Outcome.OVERFLOW,
        site.function,
        onset=_predicted_onset(site),
        counterpart=_predicted_onset(was) if was else None,
    )


def missing_in_sites(old: Standing, new: Standing, accepted: Collection[str] = ()) -> list[Missing]:
    """A new estimate that was not rehearsed may be noise. It is no regression, and no pass."""
    if not old.traced:
        return []
    known = {site.function for site in old.limiting}
    subject, unit = new.conditions.label, new.conditions.workload.unit
    return [
        Missing(
            f"{subject} has a new {describe_site(site, unit)} in {site.function}, "
            "which was neither rehearsed nor probed.",
            Remedy.BUDGET,
        )
        for site in new.limiting
        if not (site.exact or site.rehearsal or site.failed_at or site.function in known)
        and not (is_accepted(site.function, accepted) or _twins(site, old))
        and all(_is_sooner(site, other) for other in old.limiting)
    ]


def find_random_failure(old: Limit, new: Limit) -> Change | None:
    """Failures that come at any size are no onset, and yet make a build worse."""
    if old.failure_rate or not new.failure_rate:
        return None
    workload, first = new.conditions.workload, min(new.flaky, default=new.smallest)
    after = f"fails at random, in {new.failure_rate:.0%} of runs"
    return Change(workload.label, workload.unit, first, Kind.LIMIT, "no random failure seen", after)


def describe_site(site: Site | None, unit: str) -> str:
    if site is None:
        return "no overflow predicted"
    where = f"{'' if site.exact else 'about '}{predicted_size(site):,} {unit}"
    harm = f", {describe_failure(site)}" if site.failed_rehearsal and not site.failed_at else ""
    return f"overflow at {where} ({site.verdict}: {site.law}{harm})"


def is_accepted(function: str | None, accepted: Collection[str]) -> bool:
    """A function may be named without its namespace, or without its template arguments."""
    spellings = (f"::{function}", f"::{short_name(function)}") if function else ()
    return any(spelling.endswith(f"::{name}") for spelling in spellings for name in accepted)


def first_new_size(old: Standing, new: Standing) -> int | None:
    """Where `new` first has a site and `old` has none. Sites below it may be hiding it."""
    fresh = (site for site in new.limiting if not _twins(site, old))
    return next(map(predicted_size, fresh), None) if old.traced else None


def predicted_size(site: Site) -> int:
    return site.fails_from or site.size


def describe_other_changes(old: BuildInfo, new: BuildInfo) -> str:
    """A sentence on what differs besides the library itself; empty if nothing does."""
    versions = {"torch": (old.torch, new.torch), "Python": (old.python, new.python)}
    changed = [
        f"{name} changed from {a} to {b}" for name, (a, b) in versions.items() if a and b and a != b
    ]
    return f"Besides {new.package}, {' and '.join(changed)}." if changed else ""


def is_worse(was: Outcome, now: Outcome) -> bool:
    """At one size. A budget that ran out hides what the library would have done."""
    return not was.is_wall and _severity(now) > _severity(was)


def has_verdict(other: Standing, onset: Failure) -> bool:
    """Whether a build's records say that it has, or is free of, another build's onset."""
    if onset.outcome.is_wall or not onset.measured:
        return bool(_same_outcome(other, onset)) or other.largest_pass(onset) >= beyond_noise(
            onset.onset
        )
    outcome = other.outcome_at(onset.size)
    return outcome is not None and not outcome.is_wall


def _severity(outcome: Outcome | None) -> int:
    return _SEVERITY.get(outcome or Outcome.OK, 1)


def _comparable_sites(own: Standing, other: Standing, accepted: Collection[str]) -> list[Site]:
    """Those of one build's limiting sites that count in a comparison with another."""

    def is_comparable(site: Site) -> bool:
        twins = _twins(site, other)
        if is_accepted(site.function, accepted):
            return False
        if site.failed_at:
            return True
        # Probes that cleared or moved the same site went further on one build than on the other.
        probed = (twin for twin in twins if twin.passed or twin.moved_by != site.moved_by)
        if any(twin.function == site.function for twin in probed):
            return False
        if site.failed_rehearsal or any(_shows_harm_of(twin, site) for twin in twins):
            return True
        # It may be harmless, so it must hide nothing. An unrehearsed estimate may be mere noise.
        is_steady = site.exact or site.rehearsal or site.function in functions
        return bool(is_steady) and not any(twin.fails_from for twin in twins)

    functions = {site.function for site in other.limiting}
    return list(filter(is_comparable, own.limiting))


def _shows_harm_of(tested: Site, site: Site) -> bool:
    """Whether another build's site has shown the harm of one that was not put to the test."""
    return (
        not site.rehearsal
        and tested.verdict in _HARMFUL
        and _function(tested) == _function(site)
        and not _is_sooner(site, tested)
    )


def _predicted_onset(site: Site) -> Onset:
    basis = Basis.MEASURED if site.failed_at else Basis.PREDICTED
    return Onset(Outcome.OVERFLOW, predicted_size(site), basis, function=site.function)


def _margin(one: Site, other: Site) -> float:
    return max(EXACT_MARGIN, 1 + likely_error(one), 1 + likely_error(other))


def _twins(site: Site, other: Standing) -> list[Site]:
    """The other build's sites of the same size, whatever their function."""
    return [twin for twin in other.sites if _is_same_size(site, twin)]


def _is_same_size(site: Site, other: Site) -> bool:
    return 1 / _margin(site, other) <= site.size / other.size <= _margin(site, other)


def _is_sooner(site: Site, other: Site) -> bool:
    return predicted_size(site) * _margin(site, other) < predicted_size(other)


def _size_to_pass(old: Standing, new: Standing, onset: Failure) -> int:
    """The size that the old build must pass to be surely better than `onset`.

    A memory wall also moves with what the process holds before it does any work. A few MiB of
    that are noise, and with another torch or Python none of it is the library's doing.
    """
    sure = beyond_noise(onset.onset)
    on_host = onset.outcome is Outcome.OOM and onset.conditions.device == "cpu"
    if not (on_host and old.idle_bytes and new.idle_bytes):
        return sure
    excused = max(0, new.idle_bytes - old.idle_bytes)
    if not describe_other_changes(old.conditions.build, new.conditions.build):
        excused = min(excused, MEMORY_NOISE)
    room = max(onset.conditions.limits.memory_bytes - new.idle_bytes, MIB)
    return math.ceil(sure * (1 + excused / room))


def _judge(old: Standing, new: Standing, onset: Failure, probing: Probing | None) -> Change | None:
    def is_regression(was: Outcome, now: Outcome, size: int) -> bool:
        hidden = was.is_wall and now is onset.outcome and not now.is_wall
        return _is_new_behind_wall(old, new, onset, size) if hidden else is_worse(was, now)

    first = _size_to_pass(old, new, onset)
    for size in _sizes_to_compare(old, new, onset, first):
        was, now = _recorded(old, onset, size), onset.outcome
        unchecked = any((search.unchecked_from or math.inf) <= size for search in old.searches)
        unknown = was is None and size == first
        if probing and onset.measured and (unknown or (was and is_regression(was, now, size))):
            probe = probing[0](size)
            was, unchecked = probe.outcome, probe.unchecked
            # A search that fails at its first size does not record how.
            if is_regression(was, now, size):
                now = probing[1](size).outcome
        # A result that was not checked may have been just as wrong.
        if was and is_regression(was, now, size) and not (unchecked and now is Outcome.WRONG):
            passed = max(old.largest_pass(onset), size if was is Outcome.OK else 0)
            moved = _counterpart(old, new, onset, size) if size == first or was.is_wall else None
            start = onset.size if onset.outcome.is_wall else size
            return _limit_change(onset, start, was, now, passed, moved)
    return None


def _limit_change(
    own: Failure, size: int, was: Outcome, now: Outcome, passed: int, moved: Onset | None
) -> Change:
    workload, onset = own.conditions.workload, own.onset

    def describe(start: Onset, outcome: Outcome) -> str:
        return f"{outcome} {describe_sizes(start)} {workload.unit} ({start.basis})"

    before = f"passes {passed:,}" if was is Outcome.OK else f"{was} at {size:,}"
    return Change(
        workload.label,
        workload.unit,
        size,
        before=describe(moved, moved.outcome) if moved else f"{before} {workload.unit}",
        after=describe(onset, now) + (f", and still at {size:,}" if size > onset.size else ""),
        outcome=now,
        function=onset.function,
        onset=onset,
        counterpart=moved,
        was=was,
        passed=passed,
    )


def _sizes_to_compare(old: Standing, new: Standing, onset: Failure, first: int) -> list[int]:
    """Where the onset's range begins, and wherever the old build changes within that range."""
    if onset.onset.basis is Basis.PREDICTED:
        return []
    if onset.outcome.is_wall or not onset.measured:
        return [first]
    last = new.last_size(onset)
    changes = {first, *old.passes, *(failure.size for failure in old.onsets)}
    return sorted(size for size in changes if first <= size <= last)


def _recorded(old: Standing, onset: Failure, size: int) -> Outcome | None:
    """The old build's outcome at `size`, if it can be compared with `onset`."""
    if onset.outcome.is_wall and old.largest_pass(onset) >= size:
        return Outcome.OK
    outcome = old.outcome_at(size)
    if (
        outcome is None
        and onset.outcome.is_wall
        and any(o.size < size for o in _same_outcome(old, onset))
    ):
        return onset.outcome
    if outcome is None and not onset.measured:
        return next((failure.outcome for failure in old.onsets if failure.outcome.is_wall), None)
    if outcome is not Outcome.OK or (old.passes_within(size, size) and not onset.outcome.is_wall):
        return outcome
    # That pass was under another budget, or is only implied: a search can step over a window
    # that a lone probe fell into.
    return outcome if onset.search and not onset.outcome.is_wall else None


def _is_new_behind_wall(old: Standing, new: Standing, onset: Failure, size: int) -> bool:
    """A build that merely needs less memory uncovers a failure too.

    So either the old build failed that way only later, or the wall has not moved.
    """
    if not onset.measured:
        derived = [failure.size for failure in _same_outcome(old, onset) if not failure.measured]
        return bool(derived) and min(failure.size for failure in _same_outcome(old, onset)) > size
    if alike := _same_outcome(old, onset):
        return not any(failure.size <= size <= (failure.onset.until or size) for failure in alike)
    return any(
        new.largest_pass(wall) < beyond_noise(wall.onset) < size
        and old.largest_pass(wall) < beyond_noise(same.onset)
        for wall in old.onsets
        # A larger budget uncovers a failure as well.
        if wall.outcome.is_wall and wall.conditions.limits == onset.conditions.limits
        for same in _same_outcome(new, wall)
    )


def _counterpart(old: Standing, new: Standing, onset: Failure, size: int) -> Onset | None:
    """The old build's next onset of this kind, unless the new build still has that one too."""
    kept = {failure.size for failure in _same_outcome(new, onset)}
    later = next((failure for failure in _same_outcome(old, onset) if failure.size > size), None)
    return later.onset if later and later.size not in kept else None


def _same_outcome(standing: Standing, onset: Failure) -> list[Failure]:
    kind = onset.outcome, onset.allowance
    return [failure for failure in standing.onsets if (failure.outcome, failure.allowance) == kind]
