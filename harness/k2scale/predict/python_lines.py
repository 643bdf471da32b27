"""The line of the user's own code at which each site takes its largest value.

Following Python's lines is slow, so it has runs of its own, which change no value.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from k2scale.predict.exchange import Effect, Injection, RehearsalPlan
from k2scale.predict.fits import GrowingValue
from k2scale.predict.ladder import RUN_BLOCKS, size_preference
from k2scale.predict.process import Runs, TracedHost
from k2scale.records import Bound, Site

Limit = TypeVar("Limit", Site, Bound)

_SLOWDOWN = 100


def with_python_lines(
    sites: Sequence[Site],
    values: Sequence[GrowingValue],
    host: TracedHost,
    runs: Runs,
    costs: Mapping[int, int],
) -> list[Site]:
    """`values` are those that the sites were made of."""
    return locate(sites, _values_of(sites, values), host, runs, costs)


def locate(
    limits: Sequence[Limit],
    values: Mapping[int, GrowingValue],
    host: TracedHost,
    runs: Runs,
    costs: Mapping[int, int],
) -> list[Limit]:
    """`values` has that of each limit, by its number. One run usually serves them all."""
    found = list(limits)
    left = {number: value for number, value in values.items() if value.peaks and host.has_own_code}
    while left:
        served = Counter(size for value in left.values() for size in value.peaks)
        size = max(served, key=lambda size: (served[size], size_preference(size, costs)))
        # A run follows only one of a point's laws.
        armed = {value.point.key: value for value in left.values() if size in value.peaks}
        injections = [_injection(value, size) for value in armed.values()]
        plan = RehearsalPlan(RUN_BLOCKS + _SLOWDOWN * costs[size], injections)
        lines = host.locate(runs, size, plan)
        for number in [n for n, value in left.items() if value in armed.values()]:
            if line := lines.get(left.pop(number).point.key):
                found[number] = replace(limits[number], **vars(line))
    return found


def _values_of(sites: Sequence[Site], values: Sequence[GrowingValue]) -> dict[int, GrowingValue]:
    """By the site's number, a value with its law, and if possible one that is computed there."""
    by_place = defaultdict[tuple[str, int], list[GrowingValue]](list)
    for value in (value for value in values if value.peaks):
        by_place[value.point.code.place, value.point.bits].append(value)
    return {
        number: min(
            own, key=lambda value: (not value.point.made, abs(value.signed_size - site.bounds[0]))
        )
        for number, site in enumerate(sites)
        if (own := [value for place in site.places for value in by_place[place, site.bits]])
    }


def _injection(value: GrowingValue, size: int) -> Injection:
    """Above an exact law lie the values of other callers. An estimate may vary from run to run."""
    peak = value.peaks[size]
    ends = peak // 2, peak if value.law.exact else 2 * peak
    low, high = sorted(-end if value.falls else end for end in ends)
    return Injection(value.point.key, Effect.LOCATE, low, high)
