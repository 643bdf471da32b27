"""The line of the user's own code at which each site takes its largest value.

Following Python's lines is slow, so it has runs of its own, which change no value.
"""

from __future__ import annotations

from collections import Counter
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


def _injection(value: GrowingValue, size: int) -> Injection:
    """Above an exact law lie the values of other callers. An estimate may vary from run to run."""
    peak = value.peaks[size]
    ends = peak // 2, peak if value.law.exact else 2 * peak
    low, high = sorted(-end if value.falls else end for end in ends)
    return Injection(value.point.key, Effect.LOCATE, low, high)
