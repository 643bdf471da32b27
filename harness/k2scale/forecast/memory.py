"""The memory of a stage: what the process holds when it starts, and what the stage adds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from k2scale.forecast.ceilings import is_icefalls
from k2scale.forecast.summary import Cost, Summary, nearest_version
from k2scale.units import MIB

PLAIN_ARC_BYTES = 5 * np.dtype(np.int32).itemsize
"""The layout of an arc of H or L: four fields and an aux_label."""

_KEPT_SHARE, _MOST_KEPT = 0.25, 256 * MIB


@dataclass(frozen=True)
class LinearCost:
    """Bytes against arcs, through two measurements."""

    fixed: float
    per_arc: float

    @classmethod
    def through(cls, small: tuple[int, int], large: tuple[int, int]) -> LinearCost:
        per_arc = max(0, large[1] - small[1]) / max(1, large[0] - small[0])
        return cls(max(0, large[1] - per_arc * large[0]), per_arc)

    def at(self, arcs: float) -> float:
        return self.fixed + self.per_arc * arcs


def compose_bytes(left_arcs: int, sort_bytes_per_arc: float, result_bytes: float) -> float:
    """k2.compose copies its left graph and sorts the copy, and only then builds the result."""
    return left_arcs * PLAIN_ARC_BYTES + max(left_arcs * sort_bytes_per_arc, result_bytes)


def kept_bytes(freed: float) -> float:
    """What glibc keeps resident of a stage's temporaries: those too small to have been mapped."""
    return min(_KEPT_SHARE * freed, _MOST_KEPT)


def recorded_costs(summary: Summary, workload: str, version: str | None) -> list[Cost]:
    """Those on the CPU, of the nearest version that has any."""
    costs = (
        cost
        for cost in summary.costs
        if (cost.package, cost.workload, cost.device) == ("k2", workload, "cpu")
        and is_icefalls(cost.options)
    )
    return nearest_version(costs, version)


def likest_cost(costs: list[Cost], topo: str) -> Cost:
    """Prefer an LG shaped like a real one, then the same topology, then the largest run."""

    def likeness(cost: Cost) -> tuple[bool, bool, int]:
        options = cost.options
        return options.get("lg") != "dense", options.get("topo", topo) == topo, cost.largest_arcs

    return max(costs, key=likeness)
