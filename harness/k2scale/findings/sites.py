"""What probes say about the sites of a trace. They outrank its rehearsals.

A site is confirmed where a failure begins at one of its bounds. It is cleared at a bound by a pass
just beyond it, if that was checked. For an estimate, see estimates.py.
"""

from __future__ import annotations

import bisect
import math
import re
from dataclasses import replace
from typing import Any, Iterable, Iterator, Sequence

from k2scale.findings import estimates
from k2scale.findings.margins import error_of, interval, likely_error
from k2scale.records import Outcome, Probe, Rehearsal, Site, SiteStatus, Trace, Verdict

# Where a value that grows as the square has not yet wrapped a second time.
_SURELY_WRAPPED = 1.4
# Sites that lie close are cleared by one probe, on a ladder with such steps.
_RUNG = 1.05


_STATUS = {Verdict.CONFIRMED: SiteStatus.CONFIRMED, Verdict.HARMLESS: SiteStatus.REFUTED}


def judge(site: Site, **facts: Any) -> Site:
    """The site with these facts replaced, and with the verdict that follows."""
    site = replace(site, **facts)
    if site.passed and not (site.exact or site.observed_count):
        # Searches once cleared an estimate by the size alone, and stored that.
        site = estimates.move_beyond(replace(site, passed=[]), max(site.passed))
    verdict = _verdict(site)
    fails_from = None if verdict is Verdict.HARMLESS else site.failed_at or _due(site)[0]
    status = _STATUS.get(verdict, SiteStatus.PREDICTED)
    return replace(site, verdict=verdict, fails_from=fails_from, status=status)


def _due(site: Site) -> list[int]:
    """Its open bounds, where passing probes have left them."""
    return [_moved(site, bound) for bound in site.open_bounds]


def _moved(site: Site, bound: int) -> int:
    """A bound may have more digits than a float, and must keep them if it has not moved."""
    return math.ceil(bound * site.moved_by) if site.moved_by != 1 else bound


def _verdict(site: Site) -> Verdict:
    """A probe outranks a rehearsal."""
    rehearsal = site.rehearsal
    if site.failed_at:
        return Verdict.CONFIRMED
    if not site.open_bounds or (site.guard and site.guard.held):
        return Verdict.HARMLESS
    if site.card_limit:
        return Verdict.KNOWN
    if rehearsal and rehearsal.outcome is Outcome.OK:
        return Verdict.HARMLESS if rehearsal.checked else Verdict.UNDECIDED
    return Verdict.REHEARSED if rehearsal and not site.guard else Verdict.UNDECIDED


def limiting(sites: Iterable[Site]) -> list[Site]:
    """The sites that are not harmless, the first to fail first. Of equals, the surest leads."""
    left = [site for site in map(judge, sites) if site.fails_from]
    return sorted(left, key=lambda site: (site.fails_from, list(Verdict).index(site.verdict)))


def best_trace(traces: Sequence[Trace]) -> Trace | None:
    """Of one subject's traces, oldest first, the newest good one of the newest method."""
    good = (trace for trace in reversed(traces) if trace.outcome is Outcome.OK)
    return max(good, key=lambda trace: trace.method, default=None)


def _refuting_sizes(site: Site, bound: int, error: float = 0) -> range:
    """Where a pass speaks against a failure at `bound`. Further up the value may wrap back."""
    if site.until:
        return range(bound, site.until + 1)
    first = interval(bound, error).high
    end = next((size for size in site.bounds if size > first), int(bound * _SURELY_WRAPPED))
    return range(first, max(end, first + 1))


def testing_sizes(site: Site) -> list[int]:
    """The probes that confirm or clear a site, in order, up to the first that fails."""
    sizes = [interval(site.guard.size, error_of(site)).high] if site.guard else []
    if site.exact:
        sizes += site.open_bounds[:1]
    # The far end of a wide interval may lie behind the window in which the site fails.
    errors = sorted({likely_error(site), error_of(site)})
    for clearing in (_refuting_sizes(site, due, error) for due in _due(site) for error in errors):
        rung = math.ceil(_RUNG ** math.ceil(math.log(clearing.start, _RUNG)))
        sizes.append(rung if rung in clearing else clearing.start)
    return sizes


def sites_at(size: int, sites: Iterable[Site], output: str = "") -> list[Site]:
    """The sites that best explain an onset at `size`. The failure's `output` breaks a tie."""
    near = [
        (suspicion, site)
        for site in sites
        for bound in site.bounds
        if (suspicion := _suspicion(site, bound, size))
    ]
    best = min((suspicion for suspicion, _ in near), default=None)
    tied = [site for suspicion, site in near if suspicion == best]
    if len({site.function for site in tied}) > 1 and not tied[0].failed_rehearsal:
        # One count passes through many functions, and the first of them may have only an estimate.
        innermost = min((site for _, site in near), key=lambda site: _depth(site, output))
        if _depth(innermost, output) < min(_depth(site, output) for site in tied):
            tied.append(innermost)
    return sorted(tied, key=lambda site: (_depth(site, output), abs(size - site.size)))


def _depth(site: Site, output: str) -> float:
    """Where the output first names its function. A stack begins with the innermost."""
    named = re.search(rf"{re.escape(site.function)}(?!\w)", output)
    return named.start() if named else math.inf


def _suspicion(site: Site, bound: int, size: int) -> tuple[int, ...] | None:
    """The lower, the better the site explains the onset. None if it does not."""
    rehearsed = judge(site, failed_at=None, passed=[])
    unexpected = rehearsed.verdict is Verdict.HARMLESS or bound not in rehearsed.open_bounds
    # An estimate that was moved without its value being known lies just past the last pass, and so
    # near any onset. That is no evidence against it, unless its rehearsal failed.
    follows = site.observed_count or site.failed_rehearsal
    due = _moved(site, bound) if follows else bound
    error = error_of(site) if site.failed_rehearsal else likely_error(site)
    if not interval(due, error).holds(size) or (unexpected and not site.exact):
        return None
    is_harmful = site.failed_rehearsal or site.card_limit
    return unexpected, not site.exact, not is_harmful, abs(size - due)


def judge_sites(
    sites: Sequence[Site], probes: Iterable[Probe], traced_sizes: Sequence[int] = ()
) -> list[Site]:
    """Only `Standing` calls this. `probes` are of the same build and workload, oldest first."""
    known = ProbesBySize(probes)
    newest, by_size = known.newest, [known.newest[size] for size in known.sizes]
    passes = [probe for probe in by_size if probe.outcome is Outcome.OK and probe.checked]
    failures = [probe for probe in by_size if probe.outcome.is_fault]

    def with_passes(site: Site) -> Site:
        if not site.exact:
            site = estimates.with_observed_count(site, passes, max(traced_sizes, default=0))
            return estimates.after_passes(site, passes, failures)
        cleared = [bound for bound in site.bounds if _is_cleared(site, bound, passes, failures)]
        return replace(site, passed=cleared)

    sites = list(map(with_passes, sites))
    onsets = [
        (probe, blame(probe.size, sites, known))
        for probe in failures
        if probe.size - 1 in newest and newest[probe.size - 1].outcome is not probe.outcome
    ]

    def with_failures(site: Site) -> Site:
        guard = site.guard
        if guard and (guard.held or any(map(guard.refused, failures))):
            return judge(site, guard=replace(guard, held=True), failed_at=None, passed=[])
        if first := next((probe for probe, blamed in onsets if site in blamed), None):
            return judge(site, failed_at=first.size, failed_with=first.outcome, passed=[])
        return judge(site, failed_at=None)

    return list(map(with_failures, sites))


def _is_cleared(site: Site, bound: int, passes: Sequence[Probe], failures: Sequence[Probe]) -> bool:
    """A pass just past an exact bound clears it, unless a failure there bears its rehearsal out."""
    refuting = _refuting_sizes(site, bound)
    beyond = [probe.size for probe in passes if bound <= probe.size < refuting.stop]
    is_borne_out = site.failed_rehearsal and any(bound <= p.size < refuting.stop for p in failures)
    has_enough = len(beyond) >= passes_to_clear(site.rehearsal)
    return has_enough and max(beyond) in refuting and not is_borne_out


def passes_to_clear(rehearsal: Rehearsal | None) -> int:
    """A check looks at a sample of the result, so at one size it may miss a wrong one by luck."""
    return 2 if rehearsal and rehearsal.outcome is Outcome.WRONG else 1


def with_search(site: Site, searched: Site | None) -> Site:
    """A search remembers what its probes showed of a site, also where those are not at hand."""
    if not searched or site.passed or site.failed_at or site.moved_by != 1:
        return site
    guard = searched.guard if searched.guard and searched.guard.held else site.guard
    return judge(
        site,
        guard=guard,
        passed=searched.passed,
        moved_by=searched.moved_by,
        failed_at=searched.failed_at,
        failed_with=searched.failed_with,
    )


class ProbesBySize:
    """The newest probe of each size. A wall says nothing of the library, so it replaces none."""

    def __init__(self, probes: Iterable[Probe]) -> None:
        ran = (probe for probe in probes if probe.operation_ran)
        self.newest = {p.size: p for p in sorted(ran, key=lambda probe: not probe.outcome.is_wall)}
        self.sizes = sorted(self.newest)

    def failures_before(self, size: int) -> Iterator[Probe]:
        """Those that failed at smaller sizes with no pass between, the nearest first."""
        for place in reversed(range(bisect.bisect_left(self.sizes, size))):
            probe = self.newest[self.sizes[place]]
            if probe.outcome is Outcome.OK and not probe.unchecked:
                return
            if probe.outcome.is_fault:
                yield probe


def blame(size: int, sites: Sequence[Site], probes: ProbesBySize) -> list[Site]:
    """The sites that explain an onset at `size`, the likeliest first.

    Behind an earlier failure a value may wrap once more, so a like size alone proves nothing.
    """
    own, earlier = probes.newest.get(size), list(probes.failures_before(size))
    output = own.evidence.output if own else ""
    before = "\n".join(probe.evidence.output for probe in earlier)
    blamed = [
        site
        for site in sites_at(size, sites, output)
        if not earlier
        or site.failed_rehearsal
        or site.card_limit
        or _depth(site, output) < _depth(site, before) == math.inf
    ]
    return blamed or sites_at(size, [site for site in sites if site.failed_at], output)


def derived_size(site: Site, confirmed: Iterable[Site]) -> tuple[int, Site] | None:
    """Where an exact law must fail, and the confirmed site of this build that says so.

    Workloads may share a helper and use its result differently, so its own rehearsal must fail too.
    """
    confirmed = [other for other in confirmed if other.failed_at]
    if site.failed_at and site in confirmed:  # under another budget
        return site.failed_at, site
    if not site.exact or site.verdict is not Verdict.REHEARSED:
        return None
    for other in confirmed:
        # Where several functions overflow at one size, it is not known which of them did the harm.
        alone = all(
            rival.function == other.function
            for rival in confirmed
            if rival.failed_at == other.failed_at
        )
        if other.exact and alone and _same_code(site, other):
            size = {other.size: site.size, other.other_size: site.other_size}.get(other.failed_at)
            if size and size in site.open_bounds:
                return size, other
    return None


def wrapped_site(size: int, sites: Iterable[Site], confirmed: Sequence[Site]) -> Site | None:
    """For an onset that no site marks: the one value that has wrapped once, and harms elsewhere."""
    wrapped = [
        site
        for site in sites
        if site.size < size < 2 * site.size and any(_same_code(site, other) for other in confirmed)
    ]
    return wrapped[0] if len(wrapped) == 1 else None


def _same_code(one: Site, other: Site) -> bool:
    rebuilt = len({one.library_digest, other.library_digest} - {None}) > 1
    return not rebuilt and not set(one.places).isdisjoint(other.places)
