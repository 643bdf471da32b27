"""Which probes are worth their time. The search asks here, and weighs no cost itself.

A probe is cheap, costly (over half a second) or slow (minutes). A cheap one always runs. A costly
one runs where an answer needs it, and otherwise only while patience lasts.
"""

from __future__ import annotations

from enum import Enum, auto

from k2scale.limits.observations import Boundary, Observation, Observations
from k2scale.limits.plan import Plan
from k2scale.records import Outcome

BRIEF_SECONDS = 10.0
"""Enough for an overflow that strikes before memory is touched."""

_CHEAP_SECONDS = 0.5
_SLOW_SECONDS = 120.0
_BRIEF_PROBES = 4
_STEEPEST_GROWTH = 16


class Spend(Enum):
    IN_FULL = auto()
    BRIEFLY = auto()
    NOTHING = auto()


class CostPolicy:
    def __init__(self, plan: Plan, seen: Observations) -> None:
        self._plan, self._seen = plan, seen
        self._patience = plan.patience
        self._tried_briefly: set[int] = set()
        self.onsets_are_known = False
        """The expected onsets held, so the survey has little left to find."""
        self.left_out: set[int] = set()

    def skips(self, size: int) -> bool:
        """Whether the climb passes over a survey size."""
        if self.onsets_are_known and self._is_costly(size):
            self.left_out.add(size)
            return True
        # Under a size that passed, a slow one can wait for the look beyond.
        return size < self._seen.sizes[-1] and self._is_slow(size)

    def aims_for_the_wall(self, size: int) -> bool:
        """Where probes take minutes, one beside the wall would be wasted."""
        return not self.onsets_are_known and size > self._seen.sizes[-1] and self._is_slow(size)

    def beyond(self, size: int) -> Spend:
        """What a survey size is worth once the first failure is known."""
        below = self._seen.below(size)
        # So near a failure, the top of the range has little to add.
        near = size not in self._plan.crossings and size < 2 * below.size
        dispensable = self.onsets_are_known or (not below.passed and (near or self._patience <= 0))
        if not (dispensable and self._is_costly(size)):
            if not self._is_slow(size):
                return Spend.IN_FULL
            if size not in self.left_out and len(self._tried_briefly) < _BRIEF_PROBES:
                self._tried_briefly.add(size)
                self.left_out.add(size)
                return Spend.BRIEFLY
        self.left_out.add(size)
        return Spend.NOTHING

    def may_narrow(self, boundary: Boundary, high: Observation) -> bool:
        return not (boundary.shadowed and self._patience <= 0 and self._is_costly(high.size))

    def charge(self, observation: Observation) -> None:
        """Count a probe that no first onset needed against the patience."""
        self._patience -= observation.seconds

    def is_worth_repeating(self, observation: Observation) -> bool:
        """An onset rests on two probes: make sure of one that is cheap, or fails unexplained."""
        if observation.outcome is Outcome.UNSUPPORTED:
            return False
        explained = observation.noisy or observation.outcome in (Outcome.OK, Outcome.OVERFLOW)
        return not explained or observation.seconds < _CHEAP_SECONDS

    def _is_slow(self, size: int) -> bool:
        return self._expected_seconds(size) > max(_SLOW_SECONDS, self._plan.patience)

    def _is_costly(self, size: int) -> bool:
        return self._expected_seconds(size) > _CHEAP_SECONDS

    def _expected_seconds(self, size: int) -> float:
        below = self._seen.below(size)
        # A pass takes longer at a larger size; a failure is cut off at about the same point.
        growth = min(size / below.size, _STEEPEST_GROWTH) if below.passed else 1
        floor = min(each.seconds for each in self._seen)
        return (below.seconds - floor) * growth + floor
