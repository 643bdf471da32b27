"""The search for every onset in a range of sizes. docs/limits.md gives the method."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from k2scale.limits import guesses
from k2scale.limits.crossings import most_telling_first, survey_sizes
from k2scale.limits.observations import (
    Boundary,
    GlanceFunction,
    Observation,
    Observations,
    ProbeFunction,
    find_boundaries,
    read_onsets,
)
from k2scale.records import Budget, Onset, Outcome

DEFAULT_TOLERANCE = 0.02
DEFAULT_PATIENCE = 120.0
_CHEAP_SECONDS = 0.5
_SLOW_SECONDS = 120.0
_GLANCE_SECONDS = 10.0
_GLANCES = 4
_NEAR_THE_WALL = 1.1
# Where a count that grows as the size, or as its square, is well past 2^32 and positive again.
_PAST_A_WRAP = (2.5, 1.5)
_MOST_BOUNDARIES = 32  # a workload that fails at random has no end of them


class Goal(Enum):
    ALL = "all"
    FIRST = "first"
    FIRST_OVERFLOW = "first-overflow"


@dataclass(frozen=True)
class Plan:
    smallest: int
    largest: int
    crossings: Mapping[int, int]
    limits: Budget
    goal: Goal = Goal.ALL
    tolerance: float = DEFAULT_TOLERANCE
    """How wide the bracket of an `oom` or `timeout` onset may be."""
    patience: float = DEFAULT_PATIENCE
    """Seconds for probes above the first failure that only look for further regimes."""
    guesses: Sequence[Onset] = ()
    """Onsets found elsewhere, tried first when a boundary is narrowed."""
    expected: Sequence[Onset] = ()
    """A neighbouring build's onsets. If they hold here, costly survey probes are left out."""


@dataclass(frozen=True)
class Findings:
    observations: list[Observation]
    onsets: list[Onset]
    flaky: list[int]
    untried: list[int]
    """Survey sizes that were left out for their cost."""

    @property
    def largest_ok(self) -> int | None:
        passes = list(itertools.takewhile(lambda each: each.passed, self.observations))
        return passes[-1].size if passes else None

    @property
    def last_pass_before_wall(self) -> int | None:
        """The largest size that passed, if the next runs out of memory or time."""
        row = self.observations
        ends = [(low, high) for low, high in zip(row, row[1:]) if low.passed]
        return ends[-1][0].size if ends and ends[-1][1].noisy and not row[-1].passed else None

    @property
    def setup_failure(self) -> Observation | None:
        return next((each for each in self.observations if each.in_setup), None)


def search_onsets(
    plan: Plan, probe: ProbeFunction, repeat: ProbeFunction, glance: GlanceFunction
) -> Findings:
    """`repeat` runs a size again, apart from any stored result that `probe` may give."""
    return _Search(plan, Observations(probe, repeat), glance).run()


class _Search:
    def __init__(self, plan: Plan, seen: Observations, glance: GlanceFunction) -> None:
        self.plan, self.seen, self.glance = plan, seen, glance
        self.glances = _GLANCES
        self.patience = plan.patience
        self.untried: list[int] = []

    def run(self) -> Findings:
        plan, seen = self.plan, self.seen
        if not seen.at(plan.smallest).passed and self._is_worth_repeating(seen.at(plan.smallest)):
            seen.double_check(plan.smallest)
        if not seen.at(plan.smallest).passed:
            return Findings(list(seen), [], sorted(seen.flaky), [])
        sizes = survey_sizes(plan.crossings, plan.smallest, plan.largest)
        thrifty = self._expectations_hold()
        # A flaky failure can end the climb early, so it goes on after narrowing has exposed one.
        while True:
            probed = len(seen.sizes)
            self._climb(sizes, thrifty)
            self._settle()
            self._look_beyond(sizes, thrifty)
            self._settle()
            if len(seen.sizes) == probed:
                break
        onsets = read_onsets(self._boundaries(), plan.tolerance)
        untried = [size for size in sorted(set(self.untried)) if self._is_open(size)]
        return Findings(list(seen), onsets, sorted(seen.flaky), untried)

    def _expectations_hold(self) -> bool:
        """Two probes for each onset: a limit that has not moved needs no more."""
        plan = self.plan
        pairs = [
            (onset.outcome, onset.below or onset.size - 1, onset.size)
            for onset in plan.expected
            if plan.smallest < onset.size <= plan.largest
        ]
        return bool(pairs) and all(
            self.seen.at(size).regime is outcome
            and self.seen.at(max(below, plan.smallest)).regime is not outcome
            for outcome, below, size in pairs
        )

    def _climb(self, sizes: list[int], thrifty: bool) -> None:
        """Go up to the first failure. Costs grow with size, so the last probes dominate."""
        for size in sizes:
            below = self.seen.below(size) if size > self.plan.smallest else self.seen.at(size)
            if not below.passed:
                return
            if thrifty and size not in self.seen and self._is_costly(size):
                self.untried.append(size)
            elif self._straddle_wall(below, size) or not self._passes_unless_slow(size):
                return

    def _straddle_wall(self, below: Observation, size: int) -> bool:
        """Where probes take minutes, go for the wall in place of a size beside or beyond it."""
        plan = self.plan
        if size in self.seen or not self._is_slow(size) or self.seen.sizes[-1] > size:
            return False
        wall = guesses.predict_wall(self.seen, below, Outcome.OOM, plan.limits)
        if wall is None or wall > size * _NEAR_THE_WALL:
            return False
        under = max(below.size, int(wall / (1 + plan.tolerance / 2)))
        pair = (under, max(under + 1, int(under * (1 + plan.tolerance))))
        return not all(self.seen.at(min(each, plan.largest)).passed for each in pair)

    def _passes_unless_slow(self, size: int) -> bool:
        """A slow size under one that passed is left to `_look_beyond`."""
        overtaken = size not in self.seen and self.seen.sizes[-1] > size and self._is_slow(size)
        return overtaken or self.seen.at(size).passed

    def _look_beyond(self, sizes: list[int], thrifty: bool) -> None:
        """Above the first failure, a window may end, or an overflow strike before memory fills."""
        for size in most_telling_first(sizes, self.plan.crossings):
            if not self._is_open(size):
                continue
            below = self.seen.below(size)
            # So near a slow failure, the top of the range has little to add.
            near = size not in self.plan.crossings and size < 2 * below.size and not below.passed
            if self._is_costly(size) and (
                thrifty or near or (self.patience <= 0 and not below.passed)
            ):
                self.untried.append(size)
            elif self._is_slow(size):
                self._glance_at(size)
            elif not self.seen.at(size).passed:
                self.patience -= self.seen.at(size).seconds

    def _glance_at(self, size: int) -> None:
        """An overflow that strikes before memory is touched takes no time, so don't wait long."""
        found = None
        if self.glances and size not in self.untried:
            self.glances -= 1
            found = self.glance(size, _GLANCE_SECONDS)
        if found:
            self.seen.add(found)
        else:
            self.untried.append(size)

    def _is_open(self, size: int) -> bool:
        if size in self.seen:
            return False
        lower = [each for each in self.seen if each.size < size]
        return not any(each.in_setup or self._meets_goal(each) for each in lower)

    def _is_costly(self, size: int) -> bool:
        return self._expected_seconds(size) > _CHEAP_SECONDS

    def _is_slow(self, size: int) -> bool:
        return self._expected_seconds(size) > max(_SLOW_SECONDS, self.plan.patience)

    def _expected_seconds(self, size: int) -> float:
        below = self.seen.below(size)
        # A pass takes longer at a larger size; a failure is cut off at about the same point.
        growth = min(size / below.size, 16) if below.passed else 1
        floor = min(each.seconds for each in self.seen)
        return (below.seconds - floor) * growth + floor

    def _meets_goal(self, observation: Observation) -> bool:
        if self.plan.goal is Goal.FIRST_OVERFLOW:
            return observation.regime is Outcome.OVERFLOW
        return self.plan.goal is Goal.FIRST and not observation.passed

    def _boundaries(self) -> list[Boundary]:
        wanted: list[Boundary] = []
        for boundary in itertools.islice(find_boundaries(self.seen), _MOST_BOUNDARIES):
            if self._meets_goal(boundary.high):
                return [*wanted, boundary]
            if self.plan.goal is not Goal.FIRST_OVERFLOW:
                wanted.append(boundary)
        return wanted

    def _settle(self) -> None:
        """Narrow the boundaries, lowest first. Any probe may show a new one, or undo one."""
        while any(self._work_on(boundary) for boundary in self._boundaries()):
            pass

    def _work_on(self, boundary: Boundary) -> bool:
        """Returns whether anything was probed."""
        low, high = boundary.low, boundary.high
        # A pass above a failure contradicts it: a window, unless the failure was a fluke.
        if high.passed and not any(
            low.size >= size > self._stretch_start(low) for size in self.seen.repeated
        ):
            self.seen.double_check(low.size)
            return True
        if high.passed and not low.noisy and self._look_inside_window(low):
            return True
        if not boundary.is_settled(self.plan.tolerance):
            return self._narrow(boundary)
        for size in self._doubtful_sides(boundary):
            if size not in self.seen.repeated:
                self.seen.double_check(size)
                return True
        return False

    def _doubtful_sides(self, boundary: Boundary) -> Iterator[int]:
        """A settled boundary rests on two probes, and either may have been a fluke."""
        low, high = boundary.low, boundary.high
        if high.passed or self._is_worth_repeating(high):
            yield high.size
        cheap = low.seconds < _CHEAP_SECONDS
        if low.passed and cheap and not boundary.noisy and low.size > self.plan.smallest:
            yield low.size

    def _look_inside_window(self, top: Observation) -> bool:
        """A count that wraps fails in many windows, and two of them must not be taken for one."""
        start = self._stretch_start(top)
        for size in (int(start * factor) for factor in _PAST_A_WRAP):
            if start < size < top.size and size not in self.seen:
                self.seen.at(size)
                return True
        return False

    def _stretch_start(self, failure: Observation) -> int:
        return max(each.size for each in self.seen if each.passed and each.size < failure.size)

    def _is_worth_repeating(self, failure: Observation) -> bool:
        """An onset rests on one failure: make sure of it if it is cheap or unexplained."""
        if failure.outcome is Outcome.UNSUPPORTED:
            return False
        explained = failure.noisy or failure.outcome is Outcome.OVERFLOW
        return not explained or failure.seconds < _CHEAP_SECONDS

    def _narrow(self, boundary: Boundary) -> bool:
        plan, gap = self.plan, guesses.Gap(self.seen, boundary.low, boundary.high)
        known = self._known_sizes(boundary.high)
        if boundary.noisy:
            ideas = guesses.wall_guesses(gap, plan.limits, plan.tolerance, known)
        else:
            ideas = guesses.exact_guesses(gap, plan.crossings, known)
        probed = False
        while not Boundary(gap.low, gap.high).is_settled(plan.tolerance):
            if probed and gap.high.continues(gap.low):
                break
            if boundary.shadowed and self.patience <= 0 and self._is_costly(gap.high.size):
                break
            size = next(filter(gap.holds, ideas), None) or guesses.middle(gap)
            gap.split(size)
            probed = True
            self.patience -= self.seen.at(size).seconds if boundary.shadowed else 0
        return probed

    def _known_sizes(self, high: Observation) -> list[int]:
        onsets = [*self.plan.expected, *self.plan.guesses]
        if high.passed:
            return [onset.until + 1 for onset in onsets if onset.until]
        return [onset.size for onset in onsets if onset.outcome is high.regime]
