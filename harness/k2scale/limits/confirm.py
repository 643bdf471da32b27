"""Puts a trace's first sites to a probe, where one fits, without a whole search."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Iterator

from k2scale.limits.cost import BRIEF_SECONDS
from k2scale.limits.predictions import refuting_sizes
from k2scale.limits.standing import Standing
from k2scale.records import Outcome, Probe, Site
from k2scale.runner.prober import Prober
from k2scale.tracing.fits import surely_past
from k2scale.units import MIB

# A probe with this much memory or time is enough to extrapolate from.
_TELLING_BYTES = 64 * MIB
_TELLING_SECONDS = 3
_GROWTH = 8


def probe_sites(prober: Prober, standing: Standing, below: float = math.inf) -> Standing:
    """Probe the first site and, while they prove harmless, the next."""
    while site := next(iter(standing.limiting), None):
        if site.failed_at or (site.fails_from or 0) >= below:
            break
        standing = replace(standing, probes=[*standing.probes, *_test(prober, site)])
        if site in standing.limiting:
            break
    return standing


def _test(prober: Prober, site: Site) -> Iterator[Probe]:
    # A guard that refuses an input does so at once, however large it is.
    if site.guard and site.guard.refusal:
        probe = prober.probe_within(surely_past(site.guard.size, site.exact), BRIEF_SECONDS)
        yield from filter(None, [probe])
        if probe and site.guard.refused(probe):
            return
    bound = site.open_bounds[0]
    if not probe_fits(prober, bound):
        return
    probe = prober.probe(bound)
    yield probe
    if probe.outcome is Outcome.OK:
        yield prober.probe(refuting_sizes(site, bound)[0])
    elif site.exact and not probe.outcome.is_wall and bound > prober.smallest:
        yield prober.probe(bound - 1)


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
