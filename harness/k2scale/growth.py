"""Quantities that grow with the size: power laws through points, and where one reaches a bound."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Sequence, Tuple

from k2scale.units import MIB

# Below these, a probe's fixed costs hide how the operation grows.
FLOOR_SECONDS = 0.01
FLOOR_BYTES = 16 * MIB
MEMORY_NOISE = 8 * MIB
"""An allocator's slack moves a process's memory by this much."""
# A fit over a narrower range of sizes is a fit to noise.
_LEAST_SPAN = 3
_FITTED_SPAN = 64

_Point = Tuple[float, float]


@dataclass(frozen=True)
class PowerLaw:
    """value = fixed + coefficient * size ** exponent"""

    coefficient: float
    exponent: float = 1.0
    fixed: float = 0.0

    @staticmethod
    def through(small: _Point, large: _Point, exponent: float = 1.0) -> PowerLaw:
        """Through two of (size, value). It is level where the value fell."""
        low, high = math.pow(small[0], exponent), math.pow(large[0], exponent)
        coefficient = max(0, large[1] - small[1]) / (high - low)
        return PowerLaw(coefficient, exponent, fixed=small[1] - coefficient * low)

    def at(self, size: float) -> float:
        return self.fixed + self.coefficient * math.pow(size, self.exponent)

    def size_at(self, value: float) -> float:
        return math.pow(max(0.0, value - self.fixed) / self.coefficient, 1 / self.exponent)

    def wall(self, budget: float) -> int:
        """The largest size whose value is within `budget`."""
        return int(self.size_at(budget))


def fit_power_law(sizes: Sequence[float], values: Sequence[float]) -> PowerLaw | None:
    """Least squares on the logarithms. None without positive values at two distinct sizes."""
    points = [(math.log(x), math.log(y)) for x, y in zip(sizes, values) if x > 0 and y > 0]
    if not points or max(points)[0] - min(points)[0] < 0.05:
        return None
    mean_x, mean_y = (sum(axis) / len(points) for axis in zip(*points))
    spread = sum((x - mean_x) ** 2 for x, _ in points)
    exponent = sum((x - mean_x) * (y - mean_y) for x, y in points) / spread
    offset = mean_y - exponent * mean_x
    return PowerLaw(math.exp(offset), exponent) if abs(offset) < 700 else None


def fit_growth(points: Sequence[tuple[int, float | None]], floor: float) -> PowerLaw | None:
    """Fit the upper end of a curve of (size, value): its last points above `floor`."""
    sizes: list[int] = []
    values: list[float] = []

    def enough() -> bool:
        return len(sizes) >= 3 and sizes[0] >= sizes[-1] * _LEAST_SPAN

    for size, value in reversed(points):
        if not value:
            continue
        if value < floor or (enough() and size * _FITTED_SPAN < sizes[0]):
            break
        sizes.append(size)
        values.append(value)
    return fit_power_law(sizes, values) if enough() else None


def first_reaching(value_at: Callable[[int], int], target: int, low: int, high: int) -> int | None:
    """The smallest size in [low, high] at which a non-decreasing function reaches `target`."""
    if value_at(low) >= target:
        return low
    # Climb, as a workload's counts may be slow or undefined far above the answer.
    while value_at(min(high, 4 * low)) < target:
        if 4 * low >= high:
            return None
        low *= 4
    high = min(high, 4 * low)
    # value_at(low) < target <= value_at(high). Interpolation ends a linear count in two steps,
    # and halving at every third step bounds any other.
    step = 0
    while high - low > 1:
        step += 1
        below, above = value_at(low), value_at(high)
        guess = low - (below - target) * (high - low) // (above - below)
        middle = min(high - 1, max(low + 1, guess)) if step % 3 else (low + high) // 2
        low, high = (low, middle) if value_at(middle) >= target else (middle, high)
    return high
