"""Where to probe next, inside a boundary. A wrong guess costs a probe, never the answer."""

from __future__ import annotations

import math

from k2scale.search.observations import PATCH_SHARE, Boundary
from k2scale.search.plan import Plan

# A probe just past a crossing c = 2^k + 1 failed. Onsets cluster at c - 2, c - 1 and c, so the
# first step goes to the bottom of that cluster, and one more probe settles either usual case.
_STEPS_DOWN = (2, 3, 5, 17, 257)
_STEP_UP = 16
# Where a count that grows as the size, or as its square, is well past 2^32 and positive again.
_PAST_A_WRAP = (2.5, 1.5)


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


def at_the_wall(wall: float, low: int, high: float, width: float) -> int:
    """The next of two sizes that straddle a predicted wall, `width` times apart.

    The first goes to the wall itself, so that the second may close the bracket on either side.
    Where `high` has failed well below the wall, each step down is wider than the last.
    """
    if wall > high * width:
        return max(middle(low, int(high)), min(int(high) - 1, int(high * (high / wall) ** 3)))
    # A little lower, as only a pass tells how far off the prediction is.
    size = min(max(wall / width**0.25, low * width), high / width + 1)
    return int(min(high - 1, max(low + 1, size)))


def inside_a_window(start: int, last: int) -> list[int]:
    """A count that wraps fails in many windows, and two of them must not be taken for one."""
    return [size for factor in _PAST_A_WRAP if start < (size := int(start * factor)) < last]


def past_a_window(last: int) -> int:
    """A size that ends in the same bits. It fails too where a float cannot hold every size."""
    return last + (1 << (last // PATCH_SHARE).bit_length() >> 1)
