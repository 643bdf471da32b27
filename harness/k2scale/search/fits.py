"""Power laws through measured points."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence


@dataclass(frozen=True)
class PowerLaw:
    """value = coefficient * size ** exponent"""

    coefficient: float
    exponent: float

    def at(self, size: float) -> float:
        return self.coefficient * math.pow(size, self.exponent)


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
