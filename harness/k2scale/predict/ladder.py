"""Which sizes to trace, for a workload of which nothing is known but its smallest size.

Costs are counts of executed code blocks. Unlike times, they choose the same sizes on any machine.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from k2scale.growth import fit_power_law

FEWEST_SIZES = 3
"""A line, and a size to spare."""
WANTED_SIZES = 4
"""A parabola, and a size to spare."""
_TOP = 100_000
_LONGEST_STEP = 11
RUN_BLOCKS = 60_000_000
_ALL_BLOCKS = 150_000_000
_FLAT = 1.5
_FREE_BLOCKS = 2_000_000


def next_size(smallest: int, costs: Mapping[int, int], failing: float = math.inf) -> int | None:
    """The size to trace after those of `costs`, and below `failing`. None when that is enough."""
    free = [size for size in _rungs(smallest) if size not in costs and size < failing]
    if not costs or not free:
        return min(free, default=None)
    top = max(costs)
    # Climb as far as one run stays cheap: some code runs, and some laws prevail, only up there.
    allowance = max(RUN_BLOCKS, 2 * min(costs.values()))
    above = [size for size in free if top < size <= top * _LONGEST_STEP]
    affordable = [size for size in above if _likely_cost(size, costs) <= allowance]
    if affordable:
        return max(affordable)
    # Then fill in from the top down, as laws are fitted there. Low rungs serve sites that wrap.
    below = [size for size in free if size < top]
    if len(costs) < WANTED_SIZES:
        return max(below) if below else min(free)
    near_top = sum(size * _LONGEST_STEP >= top for size in costs)
    wanted = near_top < WANTED_SIZES or sum(costs.values()) < _ALL_BLOCKS
    return max(below) if below and wanted else None


def sizes_beyond(turn: int, traced: Collection[int]) -> list[int]:
    """With those `traced`, they are enough for a law in the code that runs from `turn` on."""
    known = [size for size in traced if size >= turn]
    sizes = (int(max([turn, *known]) * 1.1**step) // 4 * 4 + 4 + step for step in (1, 2, 3))
    return [*([] if known else [turn]), *sizes][: max(0, WANTED_SIZES - len(known))]


def is_cheap(size: int, costs: Mapping[int, int], most_blocks: int = RUN_BLOCKS) -> bool:
    """Going by the growth among the largest traced sizes."""
    top = max(costs)
    if size <= top:
        return True
    below = max((traced for traced in costs if traced * 2 <= top), default=min(costs))
    fixed = min(costs.values())
    growth = fit_power_law([below, top], [costs[below] - fixed, costs[top] - fixed])
    # Work that grows by less than the noise of the interpreter's own is taken to be flat.
    varying = costs[top] - fixed if costs[top] > _FLAT * fixed else 0
    exponent = max(1.0, growth.exponent) if growth else 1.0
    return fixed + varying * math.pow(size / top, exponent) <= most_blocks


def size_preference(size: int, costs: Mapping[int, int]) -> int:
    """For a rehearsal. Fewer constants lie near the values of a larger size, so it is safer."""
    is_free = costs[size] <= max(_FREE_BLOCKS, _FLAT * min(costs.values()))
    return size if is_free else -size


def _rungs(smallest: int) -> list[int]:
    """Sizes about 1.6 times apart, whose remainders by 4 vary among 1, 2 and 3.

    So no period makes a staircase look like a line, and a vector loop always has a tail.
    """
    rungs = [2, 3, 5, 7, 10]
    while sum(size >= smallest for size in rungs) <= WANTED_SIZES or rungs[-1] * 1.6 < _TOP:
        rungs.append(int(rungs[-1] * 1.6) // 4 * 4 + (len(rungs) + 1) % 3 + 1)
    return [size for size in rungs if size >= smallest]


def _likely_cost(size: int, costs: Mapping[int, int]) -> float:
    """On the safe side: what has grown so far is taken to grow with the square of the size."""
    *lower, top = sorted(costs)
    below, base = (lower[-1], costs[lower[-1]]) if lower else (0, 0)
    return costs[top] + max(0, costs[top] - base) * (size**2 - top**2) / (top**2 - below**2)
