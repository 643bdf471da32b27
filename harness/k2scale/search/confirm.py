"""Puts a trace's first sites to a probe, where one fits, without a whole search."""

from __future__ import annotations

import math
from collections import Counter
from typing import Callable, Iterator, Optional

from k2scale.findings.sites import testing_sizes
from k2scale.findings.standing import Standing
from k2scale.growth import PowerLaw
from k2scale.probe.prober import Prober
from k2scale.records import Outcome, Probe, Site
from k2scale.search.climb import climb
from k2scale.search.search import BRIEF_SECONDS
from k2scale.units import MAX_SIZE, MIB

# A probe with this much memory or time is enough to extrapolate from.
_AMPLE_BYTES = 64 * MIB
_AMPLE_SECONDS = 3
_QUICK_SECONDS = 4
_STEP = 8
_MOST_TESTS = 3
"""Of one site. An estimate whose count levels off would move with every pass."""

_Attempt = Callable[[Site, int], Optional[Probe]]
"""Probes a size for a site, unless that costs too much."""


def probe_sites(
    prober: Prober, standing: Standing, below: float = math.inf, at_any_size: bool = False
) -> Standing:
    """Probe the first site and, while they prove harmless or move, the next.

    A size that will not fit is left out, unless `at_any_size`: it may fail before memory fills.
    """

    def attempt(site: Site, size: int) -> Probe | None:
        if at_any_size or probe_fits(prober, size):
            return prober.probe(size)
        # A guard that refuses an input does so at once, however large it is.
        may_refuse = site.guard and site.guard.refusal
        return prober.probe_within(size, BRIEF_SECONDS) if may_refuse else None

    return _probe_in_turn(standing, attempt, prober.smallest, below)


def probe_quick_sites(
    prober: Prober, standing: Standing, is_quick: Callable[[Site], bool]
) -> Standing:
    """The same, as far as each probe takes only seconds. `is_quick` rules out the hopeless."""

    def attempt(site: Site, size: int) -> Probe | None:
        fits = is_quick(site) and probe_fits(prober, size, _QUICK_SECONDS)
        return prober.probe_within(size, BRIEF_SECONDS) if fits else None

    return _probe_in_turn(standing, attempt, prober.smallest, math.inf)


def _probe_in_turn(standing: Standing, attempt: _Attempt, smallest: int, below: float) -> Standing:
    tests: Counter[tuple[str, int]] = Counter()
    while site := next_site(standing):
        tests[site.function, site.size] += 1
        if (site.fails_from or 0) >= below or tests[site.function, site.size] > _MOST_TESTS:
            break
        standing = standing.with_probes(_test(site, attempt, smallest))
        if site in standing.limiting:
            break
    return standing


def next_site(standing: Standing) -> Site | None:
    """The first that a probe may settle. None behind a confirmed failure."""
    for site in standing.limiting:
        if site.failed_at:
            return None
        # No pass can clear an estimate whose value is unknown, so once it has moved it is left.
        if site.moved_by == 1 or site.observed_count:
            return site
    return None


def _test(site: Site, attempt: _Attempt, smallest: int) -> Iterator[Probe]:
    for size in testing_sizes(site):
        probe = attempt(site, size) if size <= MAX_SIZE else None
        if probe is None:
            return
        yield probe
        if probe.outcome is not Outcome.OK:
            if size == site.fails_from and size > smallest and not probe.outcome.is_wall:
                yield from filter(None, [attempt(site, size - 1)])
            return


def probe_fits(prober: Prober, size: int, seconds: float = math.inf) -> bool:
    """Whether `size` should stay within the budget and `seconds`, going by smaller probes."""
    seconds = min(seconds, prober.conditions.limits.timeout_seconds)
    ample_seconds = min(_AMPLE_SECONDS, seconds / _STEP)

    def run(smaller: int) -> Probe:
        """Each call climbs anew, and the user need not see the same probes again."""
        return prober.history(smaller)[-1] if prober.history(smaller) else prober.probe(smaller)

    def is_last(first: Probe, last: Probe) -> bool:
        grown, slowed = _held(last) - _held(first), last.busy_seconds - first.busy_seconds
        is_ample = grown >= _AMPLE_BYTES or slowed >= ample_seconds
        return is_ample or last.outcome.is_wall or last.size * _STEP >= size

    probes = list(climb(run, prober.smallest, is_last, _STEP).values())
    first, last = probes[0], probes[-1]
    time = PowerLaw.through((0, first.busy_seconds), (last.size, last.busy_seconds))
    memory = PowerLaw.through((0, _held(first)), (last.size, _held(last)))
    budget = last.device_budget_bytes or math.inf
    return not last.outcome.is_wall and time.at(size) <= seconds and memory.at(size) <= budget


def _held(probe: Probe) -> int:
    return probe.device_held_bytes or 0
