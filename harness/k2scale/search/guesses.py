"""Where to probe next, inside a boundary. A wrong guess costs a probe, never the answer."""

from __future__ import annotations

import math

from k2scale.growth import PowerLaw, fit_power_law
from k2scale.records import Budget, Outcome
from k2scale.search.observations import PATCH_SHARE, Boundary, Observation, Observations
from k2scale.search.plan import Plan

# A probe just past a crossing c = 2^k + 1 failed. Onsets cluster at c - 2, c - 1 and c, so the
# first step goes to the bottom of that cluster, and one more probe settles either usual case.
_STEPS_DOWN = (2, 3, 5, 17, 257)
_STEP_UP = 16
# Where a count that grows as the size, or as its square, is well past 2^32 and positive again.
_PAST_A_WRAP = (2.5, 1.5)
_LEAST_USED_SHARE = 0.02
"""A pass that used less of the budget than this says too little about its wall."""


def middle(low: int, high: int) -> int:
    point = math.sqrt(low) * math.sqrt(high) if high > 2 * low else (low + high) // 2
    return min(high - 1, max(low + 1, int(point)))


def near_a_likely_onset(plan: Plan, boundary: Boundary) -> int | None:
    """An exact onset most often lies where one was expected, or beside a power of two."""
    low, high = boundary.low.size, boundary.high.size
    likely = sorted({*plan.crossings, *plan.expected, *(2**k + 1 for k in range(63))})
    if high in plan.expected:
        return high - 1
    if inside := [size for size in likely if low < size < high]:
        return inside[(len(inside) - 1) // 2]
    above = next((size for size in likely if size >= high), high)
    sizes = [above - step for step in _STEPS_DOWN if step**2 <= high - low]
    if low in likely and high - low >= _STEP_UP**2:
        sizes.append(low + _STEP_UP)
    return next((size for size in sizes if low < size < high), None)


def at_the_wall(plan: Plan, seen: Observations, boundary: Boundary) -> int | None:
    """One of the two sizes that straddle the wall which the passes so far predict."""
    low, high = boundary.low.size, boundary.high.size
    width = 1 + boundary.allowed_width(plan.tolerance)
    wall = predict_wall(seen, boundary.low, boundary.high.regime, plan.limits)
    if wall is None or not low / width < wall < high * width:
        return None
    # A size within `width` of either end settles the boundary, if the fit is right.
    closing_up, closing_down = int(low * width), math.ceil(high / width)
    size = closing_down if wall > closing_down else int(wall / math.sqrt(width))
    return min(high - 1, max(low + 1, closing_up if wall < closing_up else size))


def predict_wall(
    seen: Observations, last: Observation, wall: Outcome | None, limits: Budget
) -> float | None:
    """The size at which memory or time runs out, from the passes up to `last`."""
    if wall is None or not wall.is_wall or not last.passed:
        return None
    is_memory = wall is Outcome.OOM
    limit = (last.budget_bytes or limits.memory_bytes) if is_memory else limits.timeout_seconds
    passes = (probe for probe in seen if probe.passed and probe.size <= last.size)
    used = {probe.size: probe.resident_bytes if is_memory else probe.seconds for probe in passes}
    base = min(used.values())
    if base >= limit or used[last.size] - base < _LEAST_USED_SHARE * (limit - base):
        return None
    pair = [*[size for size in used if size <= last.size / 1.5][-1:], last.size]
    fit = fit_power_law(pair, [used[size] - base for size in pair])
    exponent = min(3.0, max(0.5, fit.exponent)) if fit else 1.0
    return PowerLaw.through((0, base), (last.size, used[last.size]), exponent).size_at(limit)


def inside_a_window(start: int, last: int) -> list[int]:
    """A count that wraps fails in many windows, and two of them must not be taken for one."""
    return [size for factor in _PAST_A_WRAP if start < (size := int(start * factor)) < last]


def past_a_window(last: int) -> int:
    """A size that ends in the same bits. It fails too where a float cannot hold every size."""
    return last + (1 << (last // PATCH_SHARE).bit_length() >> 1)
