"""Puts a trace's first sites to a probe, where one fits, without a whole search."""

from __future__ import annotations

import math
from typing import Iterator

from k2scale.findings.sites import testing_sizes
from k2scale.findings.standing import Standing
from k2scale.probe.prober import Prober
from k2scale.records import Outcome, Probe, Site
from k2scale.search.search import BRIEF_SECONDS
from k2scale.units import MIB

# A probe with this much memory or time is enough to extrapolate from.
_TELLING_BYTES = 64 * MIB
_TELLING_SECONDS = 3
_GROWTH = 8


def probe_sites(
    prober: Prober, standing: Standing, below: float = math.inf, at_any_size: bool = False
) -> Standing:
    """Probe the first site and, while they prove harmless, the next.

    A size that will not fit is left out, unless `at_any_size`: it may fail before memory fills.
    """
    while site := next(iter(standing.limiting), None):
        if site.failed_at or (site.fails_from or 0) >= below:
            break
        standing = standing.with_probes(_test(prober, site, at_any_size))
        if site in standing.limiting:
            break
    return standing


def _test(prober: Prober, site: Site, at_any_size: bool) -> Iterator[Probe]:
    for size in testing_sizes(site):
        probe = prober.probe(size) if at_any_size or probe_fits(prober, size) else None
        # A guard that refuses an input does so at once, however large it is.
        if probe is None and site.guard and site.guard.refusal:
            probe = prober.probe_within(size, BRIEF_SECONDS)
        if probe is None:
            return
        yield probe
        if probe.outcome is not Outcome.OK:
            if size == site.fails_from and size > prober.smallest and not probe.outcome.is_wall:
                yield prober.probe(size - 1)
            return


def probe_fits(prober: Prober, size: int) -> bool:
    """Whether `size` should stay within the budget, going by smaller probes."""
    first = last = prober.probe(prober.smallest)
    idle, grown = first.device_held_bytes or 0, 0
    while last.size * _GROWTH < size and grown < _TELLING_BYTES:
        if (last.seconds or 0) >= _TELLING_SECONDS:
            break
        last = prober.probe(last.size * _GROWTH)
        if last.outcome.is_wall:
            return False
        grown = (last.device_held_bytes or idle) - idle
    factor = size / last.size
    in_time = (last.seconds or 0) * factor <= prober.conditions.limits.timeout_seconds
    return in_time and idle + grown * factor <= (last.device_budget_bytes or math.inf)
