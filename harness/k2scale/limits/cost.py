"""Which probes are worth their time. The search asks here, and weighs no cost itself.

A probe is cheap, costly (over half a second) or slow (minutes). A cheap one always runs. A costly
one runs where an answer needs it, and otherwise only while patience lasts. Once a trace or
a neighbouring build has said where the onsets are, the rest of the survey needs no costly probe.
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
_WORTH_A_TRACE_SECONDS = 3.0
_BRIEF_PROBES = 4
_RUNS_FOR_A_RATE = 60
_SITES_BEHIND_A_FAILURE = 6
_COSTLY_REPEATS, _CHEAP_REPEATS, _MOST_REPEATS = 3, 7, 32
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
        self.site_tests: set[int] | None = None
        """The sizes that test a trace's sites; None without a trace."""
        self.left_out: set[int] = set()
        self._sites_left = _SITES_BEHIND_A_FAILURE

    def skips(self, size: int) -> bool:
        """Whether the climb passes over a survey size."""
        # With no onset known, only the top of the range can show that there is none.
        needed = size == self._plan.largest and not self.onsets_are_known
        if self._is_unexplained(size) and not needed and self._is_costly(size):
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
        if not (self._is_costly(size) and self._is_dispensable(size, below)):
            if not self._is_slow(size):
                return Spend.IN_FULL
            if size not in self.left_out and len(self._tried_briefly) < _BRIEF_PROBES:
                self._tried_briefly.add(size)
                self.left_out.add(size)
                return Spend.BRIEFLY
        self.left_out.add(size)
        return Spend.NOTHING

    def is_worth_a_trace(self, size: int) -> bool:
        """Whether to wait for the tracer before a probe that it might save."""
        return self._expected_seconds(size) > _WORTH_A_TRACE_SECONDS

    def repeats_to_outlast_luck(self, failure: Observation, flukes: int) -> int:
        """How often a failure must recur, after `flukes` others of its kind did not."""
        cheap = failure.seconds < _CHEAP_SECONDS
        if flukes:
            return min(_MOST_REPEATS, 4 << flukes) if cheap else _COSTLY_REPEATS
        unexplained = failure.regime in (Outcome.CRASH, Outcome.ERROR)
        return _CHEAP_REPEATS if cheap and unexplained else 0

    def runs_for_a_rate(self, size: int) -> int:
        return _RUNS_FOR_A_RATE if self._seen[size].seconds < _CHEAP_SECONDS else 0

    def may_refine(self, size: int) -> bool:
        return not self._is_costly(size) or (self._patience > 0 and not self._is_slow(size))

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

    def _is_dispensable(self, size: int, below: Observation) -> bool:
        # So near a failure, a size that crosses nothing has little to add.
        near = size not in self._plan.crossings and size < 2 * below.size
        if size in (self.site_tests or ()):
            if below.passed:
                return False
            if (near and not below.noisy) or self._patience <= 0:
                return True
            self._sites_left -= 1
            return self._sites_left < 0
        # A library's own test for the end of an int32 is 64-bit arithmetic, which no trace sees.
        blind_spot = below.noisy and self._plan.crossings.get(size) == 2**31
        if self.onsets_are_known or (self._is_unexplained(size) and not blind_spot):
            return True
        return not below.passed and (near or self._patience <= 0)

    def _is_unexplained(self, size: int) -> bool:
        return self.onsets_are_known if self.site_tests is None else size not in self.site_tests

    def _is_slow(self, size: int) -> bool:
        return self._expected_seconds(size) > max(_SLOW_SECONDS, self._plan.patience)

    def _is_costly(self, size: int) -> bool:
        return self._expected_seconds(size) > _CHEAP_SECONDS

    def _expected_seconds(self, size: int) -> float:
        if size in self._plan.stored and size not in self._seen:
            return 0
        below = self._seen.below(size)
        # A pass takes longer at a larger size; a failure is cut off at about the same point.
        growth = min(size / below.size, _STEEPEST_GROWTH) if below.passed else 1
        floor = min(each.seconds for each in self._seen)
        return (below.seconds - floor) * growth + floor
