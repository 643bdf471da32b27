"""Where memory or time will run out, going by the passes so far. It only aims the probes."""

from __future__ import annotations

import math
from typing import Iterable

from k2scale.findings.cost import fit_memory
from k2scale.growth import FLOOR_SECONDS, first_reaching, fit_growth
from k2scale.records import Outcome
from k2scale.search.observations import Observation
from k2scale.search.plan import PeakAt, Plan
from k2scale.units import MIB

_REPLAY_SECONDS = 5
"""A replay takes about twice this, and may save a probe or two at the wall."""
_HEAP_SLACK = 96 * MIB
"""Holes in the heap move a peak by this much, and do not grow with the size."""
_MOST_STRETCH = 1.25


class Forecast:
    """From the passes up to `last`."""

    def __init__(self, plan: Plan, seen: Iterable[Observation], last: Observation) -> None:
        self._plan, self._last = plan, last
        self._passes = [probe for probe in seen if probe.passed and probe.size <= last.size]
        self._budget = last.budget_bytes or plan.limits.memory_bytes
        self._curve = fit_memory({probe.size: probe.resident_bytes for probe in self._passes})

    def seconds_at(self, size: float) -> float:
        return self._last.seconds * size / self._last.size

    def size_filling(self, share: float) -> float:
        """Where the operation takes this share of the memory that the smallest size leaves."""
        if not self._curve:
            return math.inf
        idle = self._passes[0].resident_bytes
        return self._curve.size_at(idle + share * (self._budget - idle))

    def inputs_fit(self, size: int) -> bool:
        curve = fit_memory({probe.size: probe.setup_bytes for probe in self._passes})
        return not curve or curve.at(size) <= self._plan.limits.memory_bytes

    def wall(self, outcome: Outcome, failed_at: float = math.inf) -> float:
        """Infinite where the passes say too little."""
        return self._memory_wall(failed_at) if outcome is Outcome.OOM else self._time_wall()

    def _time_wall(self) -> float:
        law = fit_growth([(probe.size, probe.seconds) for probe in self._passes], FLOOR_SECONDS)
        if not law or law.exponent < 0.5:
            return math.inf
        times = self._plan.limits.timeout_seconds / self._last.seconds
        return self._last.size * math.pow(times, 1 / law.exponent)

    def _memory_wall(self, failed_at: float) -> float:
        """By the replay where it is worth its time and the passes bear it out, or by the curve."""
        by_curve = self.size_filling(1)
        is_costly = _REPLAY_SECONDS <= self.seconds_at(min(by_curve, failed_at)) < math.inf
        replayed = self._plan.replay() if is_costly else None
        peak_at = self._corrected(replayed) if replayed else None
        if not peak_at:
            return by_curve
        sizes = self._last.size, self._plan.largest
        return first_reaching(lambda size: int(peak_at(size)), self._budget, *sizes) or math.inf

    def _corrected(self, replayed: PeakAt) -> PeakAt | None:
        """Stretched toward the last pass. None if that proves it far off.

        Far below the wall the heap's slack is no error, and would grow to one on the way there.
        """
        held, start = self._last.resident_bytes, replayed(self._passes[0].size)
        expected = replayed(self._last.size)
        slack = _HEAP_SLACK if held < self._budget / 2 else 0
        excess = math.copysign(max(0, abs(held - expected) - slack), held - expected)
        stretch = 1 + excess / max(1, expected - start)
        if not 1 / _MOST_STRETCH <= stretch <= _MOST_STRETCH:
            return None
        return lambda size: start + stretch * (replayed(size) - start)
