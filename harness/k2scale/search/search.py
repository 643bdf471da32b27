"""The search for every onset in a range of sizes: climb, settle, look beyond (docs/limits.md).

An onset is reported only when both of its sides were observed, so no guess can make it wrong. Time
is weighed behind the first failure, for whether a probe is repeated, and for whether a size that
the trace has cleared is worth a probe.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Sequence

from k2scale.records import Onset, Outcome
from k2scale.search import guesses
from k2scale.search.observations import (
    Boundary,
    Observation,
    Observations,
    Subject,
    find_boundaries,
    patchy_passes,
    read_onsets,
)
from k2scale.search.plan import Goal, Plan
from k2scale.search.repeats import Repeater
from k2scale.search.walls import Forecast

BRIEF_SECONDS = 10.0
"""Enough for an overflow that strikes before memory is touched."""

_BRIEF_PROBES = 4
_NEAR = 1.5
_AIMS_AT_A_WALL = 8
_COSTLY_SECONDS = 1.0
# Shares of the memory. A wall is aimed at from a pass near the first, as the allocator's slack
# misleads from further off. Sizes above the second are the ones worth leaving out.
_FOOTHOLD_SHARE, _SPARED_SHARE = 1 / 8, 1 / 5
_GLANCE_SHARE = 1 / 120
"""Of the patience, for a size behind a memory wall at which no failure is expected."""
_FULL_GUESSES = 2
_WITHOUT_CAUSE = {Outcome.WRONG, Outcome.ERROR, Outcome.CRASH}
_MOST_BOUNDARIES = 32  # a count that keeps wrapping has no end of them


@dataclass(frozen=True)
class SearchResult:
    observations: list[Observation]
    onsets: list[Onset]
    flaky: list[int]
    untried: list[int]
    """Survey sizes that were left out for their cost."""
    failure_rate: float | None = None
    spared: Sequence[int] = ()
    """Those below a checked pass that were left out, as the trace has no site there."""
    inputs_too_large_from: int | None = None
    """The first survey size that was left out because its inputs should exceed the budget."""

    @property
    def largest_ok(self) -> int | None:
        passes = list(itertools.takewhile(lambda probe: probe.passed, self.observations))
        return passes[-1].size if passes else None

    @property
    def last_pass_before_wall(self) -> int | None:
        """The largest size that passed, if the next runs out of memory or time."""
        row = self.observations
        ends = [(low, high) for low, high in zip(row, row[1:]) if low.passed]
        return ends[-1][0].size if ends and ends[-1][1].noisy and not row[-1].passed else None

    @property
    def unchecked_from(self) -> int | None:
        return next((probe.size for probe in self.observations if probe.unchecked), None)

    @property
    def setup_failure(self) -> Observation | None:
        return next((probe for probe in self.observations if probe.in_setup), None)

    @property
    def patchy_pass(self) -> int | None:
        return next(patchy_passes(self.observations), None)


def search_onsets(plan: Plan, subject: Subject) -> SearchResult:
    return _Search(plan, subject).run()


class _Search:
    def __init__(self, plan: Plan, subject: Subject) -> None:
        self.plan, self.subject, self.seen = plan, subject, Observations()
        self.repeater = Repeater(subject, self.seen)
        self.patience = plan.patience
        self.aims: Counter[Outcome] = Counter()
        self.tried_briefly: set[int] = set()
        self.full_guesses = 0 if plan.is_traced else _FULL_GUESSES

    def run(self) -> SearchResult:
        seen, repeater = self.seen, self.repeater
        if not self._probe(self.plan.smallest).passed:
            repeater.confirm([seen[self.plan.smallest]])
        if not seen[self.plan.smallest].passed:
            return SearchResult(list(seen), [], sorted(repeater.flaky), [])
        # A window may end, or a failure prove a fluke, and then the climb goes on.
        probed = 0
        while probed < len(seen.sizes):
            probed = len(seen.sizes)
            self._climb()
            self._settle()
            self._look_beyond()
            self._settle()
            self._find_end_of_checks()
        onsets = read_onsets(self._boundaries(), self.plan.tolerance)
        left = sorted(filter(self._is_open, self.plan.survey))
        spared = [size for size in left if seen.below(size).passed]
        too_large = list(filter(self._has_no_room_for_inputs, left))
        return SearchResult(
            list(seen),
            onsets,
            untried=[size for size in left if size not in spared and size not in too_large],
            failure_rate=repeater.failure_rate(),
            flaky=sorted(repeater.flaky),
            spared=spared,
            inputs_too_large_from=min(too_large, default=None),
        )

    def _climb(self) -> None:
        """Afterwards, every survey size has been probed or spared, or lies behind a failure."""
        while size := next(filter(self._is_due, self.plan.ladder), None):
            if not self._aim_short_of(size):
                self._probe(size)
            if size in self.plan.windows and size in self.seen:
                self._step_over(self.seen[size])

    def _step_over(self, first: Observation) -> None:
        """A failure in a window may be the window's alone, so no patience is spent on its end."""
        if not (first.passed or first.noisy):
            self._probe_one_of([self.plan.windows[first.size]])

    def _is_due(self, size: int) -> bool:
        return (
            size not in self.seen
            and self.seen.below(size).passed
            and self._is_open(size)
            and not self._may_spare(size)
        )

    def _may_spare(self, size: int) -> bool:
        """It is costly, the trace has no site there, and a checked pass lies or will lie above it.

        Each round of the search asks again, so a size is probed after all if that pass never comes.
        """
        if size not in self.plan.dispensable or not self._only_memory_ran_out():
            return False
        above, forecast = self.seen.above(size), self._forecast(size)
        if above and above.passed:
            is_covered = not above.unchecked
        else:
            wall = above and Boundary(self.seen.below(size), above)
            is_covered = not (wall and wall.is_settled(self.plan.tolerance))
        is_large = size > forecast.size_filling(_SPARED_SHARE)
        return is_covered and is_large and forecast.seconds_at(size) >= _COSTLY_SECONDS

    def _only_memory_ran_out(self) -> bool:
        first = next((probe for probe in self.seen if not probe.passed), None)
        return not self.repeater.flaky and (first is None or first.outcome is Outcome.OOM)

    def _aim_short_of(self, size: int) -> bool:
        """A size behind the memory wall would take as long as one at it, and not place it."""
        last, forecast = self.seen.below(size).size, self._forecast(size)
        has_aims = self.aims[Outcome.OOM] < _AIMS_AT_A_WALL and not self.seen.above(size)
        if not has_aims or self.plan.goal is Goal.FIRST_OVERFLOW or size < forecast.size_filling(1):
            return False
        self.aims[Outcome.OOM] += 1
        foothold = forecast.size_filling(_FOOTHOLD_SHARE)
        if foothold > _NEAR * last:
            return bool(self._probe(math.ceil(foothold)))
        wall, width = forecast.wall(Outcome.OOM), 1 + self.plan.tolerance
        if wall >= size:
            return False
        return bool(self._probe(min(size, guesses.at_the_wall(wall, last, math.inf, width))))

    def _look_beyond(self) -> None:
        """Afterwards, the survey sizes behind a failure have been probed, while patience lasted.

        A window may end there, or an overflow strike before memory fills.
        """
        for size in filter(self._is_open, self.plan.survey):
            below = self.seen.below(size)
            if below.passed:
                if self._is_due(size):
                    self._probe(size)
            elif below.is_cheap:
                self._probe(size)
            elif self.patience <= 0 or self._adds_little(size, below) or size in self.tried_briefly:
                continue
            elif below.outcome is Outcome.OOM:
                self._look_behind_memory(size, below)
            elif below.outcome is not Outcome.TIMEOUT and below.seconds <= self.patience:
                self._probe_patiently(size)
            elif len(self.tried_briefly) < _BRIEF_PROBES:
                self._probe_briefly(size, min(BRIEF_SECONDS, self.patience))

    def _look_behind_memory(self, size: int, failure: Observation) -> None:
        """Only a failure that strikes before memory fills can show here, so most get a glance."""
        if self._has_no_room_for_inputs(size):
            return
        last = self.seen[self.seen.last_pass_below(size)]
        glance = self.plan.patience * _GLANCE_SHARE
        is_suspect = size in self.plan.suspects_above(last.size)
        # Far behind the wall, memory fills early in the operation, so the failure must be early.
        is_far = is_suspect and size > 2 * last.size
        if failure.seconds <= glance:
            self._probe_patiently(size)
        elif is_suspect or self.full_guesses:
            self.full_guesses -= not is_suspect
            if is_far or failure.seconds > self.plan.patience:
                self._probe_briefly(size, BRIEF_SECONDS + last.setup_seconds * size / last.size)
            else:
                self._probe_patiently(size)
        elif len(self.tried_briefly) < _BRIEF_PROBES:
            self._probe_briefly(size, glance)

    def _has_no_room_for_inputs(self, size: int) -> bool:
        is_behind_memory = self.seen.below(size).outcome is Outcome.OOM
        return is_behind_memory and not self._forecast(size).inputs_fit(size)

    def _adds_little(self, size: int, failure: Observation) -> bool:
        """It lies just above the failure. Behind a wall, an overflow may begin even there."""
        is_likely = size in self.plan.crossings or size in self.plan.expected
        return size < _NEAR * failure.size and not (failure.noisy and is_likely)

    def _settle(self) -> None:
        """Afterwards, each boundary is narrow, and neither of its sides is in doubt.

        Any probe may show a new boundary or undo one, so each step starts again from the lowest.
        Every step says whether it probed.
        """
        steps = (self._test_luck, self._test_window, self._narrow, self._test_sides, self._test_end)
        while any(step(boundary) for boundary in self._boundaries() for step in steps):
            pass

    def _test_luck(self, boundary: Boundary) -> bool:
        return any(map(self.repeater.rule_out_fluke, (boundary.high, boundary.low)))

    def _test_window(self, boundary: Boundary) -> bool:
        """A pass above a failure contradicts it: one window, or several, or a fluke."""
        if not boundary.high.passed:
            return False
        start, last = self.seen.last_pass_below(boundary.low.size), boundary.low.size
        if not any(start < size <= last for size in self.repeater.repeated):
            self.repeater.repeat(last)
            return True
        return not boundary.noisy and self._probe_one_of(guesses.inside_a_window(start, last))

    def _narrow(self, boundary: Boundary) -> bool:
        low, high = boundary.low, boundary.high
        if boundary.is_settled(self.plan.tolerance):
            return False
        if boundary.shadowed and self._alternates(boundary):
            return False
        size = None
        if not boundary.noisy:
            size = guesses.near_a_likely_onset(self.plan, boundary)
        elif low.passed and high.outcome.is_wall and self.aims[high.outcome] < _AIMS_AT_A_WALL:
            wall = self._forecast(high.size).wall(high.outcome, high.size)
            width = 1 + boundary.allowed_width(self.plan.tolerance)
            size = guesses.at_the_wall(wall, low.size, high.size, width)
            self.aims[high.outcome] += size != guesses.middle(low.size, high.size)
        if not boundary.shadowed:
            return bool(self._probe(size or guesses.middle(low.size, high.size)))
        # A guess may settle it at once. A bisection that is cut short shows nothing.
        probes = 1 if size else boundary.bisections(self.plan.tolerance)
        is_cheap = low.is_cheap and high.is_cheap
        if not is_cheap and probes * max(low.seconds, high.seconds) > self.patience:
            return False
        return bool(self._probe_patiently(size or guesses.middle(low.size, high.size)))

    def _alternates(self, boundary: Boundary) -> bool:
        """The lower outcome comes back above it, and neither has a cause.

        Behind a failure, corrupt data gives a wrong result, an error or a crash as it happens.
        """
        low, high = boundary.low, boundary.high
        above = (probe for probe in self.seen if probe.size > high.size)
        later = {probe.regime for probe in itertools.takewhile(lambda p: not p.passed, above)}
        return {low.regime, high.regime} <= _WITHOUT_CAUSE and low.regime in later

    def _test_sides(self, boundary: Boundary) -> bool:
        """A settled boundary rests on two probes, and either may have been a fluke."""
        low, high = boundary.low, boundary.high
        if not boundary.is_settled(self.plan.tolerance):
            return False
        needs_low_side = low.passed and not boundary.noisy and low.size > self.plan.smallest
        repeated = self.repeater.confirm([high, low] if needs_low_side else [high], high.passed)
        self.patience -= high.seconds if repeated and boundary.shadowed else 0
        return repeated

    def _test_end(self, boundary: Boundary) -> bool:
        """A window has no end where only some of the sizes above it pass."""
        is_end = boundary.high.passed and not boundary.noisy
        return is_end and self._probe_one_of([guesses.past_a_window(boundary.low.size)])

    def _find_end_of_checks(self) -> None:
        """Afterwards, the size from which checks do not finish is as exact as patience allows."""
        while high := next((probe for probe in self.seen if probe.unchecked), None):
            low = self.seen.below(high.size) if high.size > self.plan.smallest else high
            is_wide = high.size - low.size > max(1, self.plan.tolerance * low.size)
            is_affordable = high.is_cheap or high.seconds <= self.patience
            if not (is_wide and low.passed and is_affordable):
                return
            self.patience -= self._probe(guesses.middle(low.size, high.size)).seconds

    def _probe(self, size: int) -> Observation:
        self.seen.add(self.subject.probe(size))
        return self.seen[size]

    def _probe_one_of(self, sizes: list[int]) -> bool:
        new = [size for size in sizes if size not in self.seen and size <= self.plan.largest]
        return bool(new and self._probe(new[0]))

    def _probe_patiently(self, size: int) -> Observation:
        """For a probe that no first onset needs. A pass is free, as the climb goes on from it."""
        found = self._probe(size)
        self.patience -= 0 if found.passed else found.seconds
        return found

    def _probe_briefly(self, size: int, seconds: float) -> None:
        found = self.subject.probe_briefly(size, seconds)
        if found:
            self.seen.add(found)
        else:
            self.tried_briefly.add(size)
        self.patience -= seconds if found is None else 0 if found.passed else found.seconds

    def _forecast(self, size: int) -> Forecast:
        return Forecast(self.plan, self.seen, self.seen[self.seen.last_pass_below(size)])

    def _is_open(self, size: int) -> bool:
        """It is unprobed, and nothing below it has ended the search."""
        lower = (probe for probe in self.seen if probe.size < size)
        return size not in self.seen and not any(
            probe.in_setup or self.plan.goal.is_met_by(probe) for probe in lower
        )

    def _boundaries(self) -> list[Boundary]:
        wanted: list[Boundary] = []
        found = itertools.islice(find_boundaries(list(self.seen)), _MOST_BOUNDARIES)
        for boundary in found:
            if self.plan.goal.is_met_by(boundary.high):
                past = self.plan.windows.get(boundary.high.size, 0)
                ends = (end for end in found if end.high.passed and end.high.size <= past)
                return [*wanted, boundary, *itertools.islice(ends, 1)]
            if self.plan.goal is not Goal.FIRST_OVERFLOW:
                wanted.append(boundary)
        return wanted
