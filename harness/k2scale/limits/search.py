"""The search for every onset in a range of sizes: climb, settle, look beyond (docs/limits.md).

This file alone starts probes. `guesses` says where, and `cost` whether. Neither can make the answer
wrong, as an onset is reported only when both of its sides were observed.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Protocol

from k2scale.limits import guesses
from k2scale.limits.cost import BRIEF_SECONDS, CostPolicy, Spend
from k2scale.limits.crossings import likeliest_first, survey_sizes
from k2scale.limits.observations import (
    Boundary,
    Observation,
    Observations,
    find_boundaries,
    read_onsets,
)
from k2scale.limits.plan import Goal, Plan
from k2scale.records import Onset, Outcome

_MOST_BOUNDARIES = 32  # a count that keeps wrapping has no end of them


class Subject(Protocol):
    """What is being searched."""

    def probe(self, size: int) -> Observation: ...

    def probe_again(self, size: int) -> Observation:
        """Another run than those given so far."""

    def probe_briefly(self, size: int, seconds: float) -> Observation | None:
        """None if it takes longer."""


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


def search_onsets(plan: Plan, subject: Subject) -> Findings:
    return _Search(plan, subject).run()


class _Search:
    def __init__(self, plan: Plan, subject: Subject) -> None:
        self.plan, self.subject, self.seen = plan, subject, Observations()
        self.cost = CostPolicy(plan, self.seen)
        self.survey = survey_sizes(plan.crossings, plan.smallest, plan.largest)
        self.repeated: set[int] = set()
        self.flaky: set[int] = set()

    def run(self) -> Findings:
        plan, seen = self.plan, self.seen
        first = self._probe(plan.smallest)
        if not first.passed and self.cost.is_worth_repeating(first):
            self._repeat(plan.smallest)
        if not seen[plan.smallest].passed:
            return Findings(list(seen), [], sorted(self.flaky), [])
        self.cost.onsets_are_known = self._confirm_expected()
        # A fluke can end the climb early, so go round until a round adds nothing.
        probed = 0
        while probed < len(seen.sizes):
            probed = len(seen.sizes)
            self._climb()
            self._settle()
            self._look_beyond()
            self._settle()
        onsets = read_onsets(self._boundaries(), plan.tolerance)
        untried = sorted(filter(self._is_open, self.cost.left_out))
        return Findings(list(seen), onsets, sorted(self.flaky), untried)

    def _confirm_expected(self) -> bool:
        """Two probes for each onset: a limit that has not moved needs no more."""
        plan = self.plan
        expected = [each for each in plan.expected if plan.smallest < each.size <= plan.largest]
        return bool(expected) and all(
            self._probe(each.size).regime is each.outcome
            and self._probe(max(each.below or each.size - 1, plan.smallest)).regime
            is not each.outcome
            for each in expected
        )

    def _climb(self) -> None:
        """Afterwards, each survey size below the first failure has passed, or was skipped."""
        seen = self.seen
        for size in self.survey[1:]:
            if not seen.below(size).passed:
                return
            if self.cost.aims_for_the_wall(size):
                sides = guesses.around_the_wall(self.plan, seen, size)
                if not all(self._probe(each).passed for each in sides):
                    return
            if (size in seen or not self.cost.skips(size)) and not self._probe(size).passed:
                return

    def _look_beyond(self) -> None:
        """Afterwards, each survey size that could still add an onset was probed or left out.

        Above the first failure, a window may end, or an overflow strike before memory fills.
        """
        for size in filter(self._is_open, likeliest_first(self.survey, self.plan.crossings)):
            spend = self.cost.beyond(size)
            if spend is Spend.IN_FULL and not self._probe(size).passed:
                self.cost.charge(self.seen[size])
            elif spend is Spend.BRIEFLY and (
                found := self.subject.probe_briefly(size, BRIEF_SECONDS)
            ):
                self.seen.add(found)

    def _settle(self) -> None:
        """Afterwards, each boundary is narrow, and neither of its sides is in doubt.

        Any probe may show a new boundary or undo one, so each step starts again from the lowest.
        Every step says whether it probed.
        """
        steps = (self._test_window, self._narrow, self._test_sides)
        while any(step(boundary) for boundary in self._boundaries() for step in steps):
            pass

    def _test_window(self, boundary: Boundary) -> bool:
        """A pass above a failure contradicts it: one window, or several, or a fluke."""
        low = boundary.low
        if not boundary.high.passed:
            return False
        start = self.seen.last_pass_below(low.size)
        if not any(start < size <= low.size for size in self.repeated):
            self._repeat(low.size)
            return True
        inside = None if low.noisy else next(guesses.inside_a_window(self.seen, low.size), None)
        if inside:
            self._probe(inside)
        return inside is not None

    def _narrow(self, boundary: Boundary) -> bool:
        gap = guesses.Gap(self.plan, self.seen, boundary.low, boundary.high)
        sizes, probed = guesses.sizes_to_try(gap, boundary.noisy), False
        while not gap.is_settled and self.cost.may_narrow(boundary, gap.high):
            found, probed = self._probe(next(sizes)), True
            gap.narrow(found)
            if boundary.shadowed:
                self.cost.charge(found)
            if gap.high.continues(gap.low):
                break
        return probed

    def _test_sides(self, boundary: Boundary) -> bool:
        """A settled boundary rests on two probes, and either may have been a fluke."""
        low, high = boundary.low, boundary.high
        if not boundary.is_settled(self.plan.tolerance):
            return False
        sides = [high] if high.passed or self.cost.is_worth_repeating(high) else []
        if low.passed and not boundary.noisy and low.size > self.plan.smallest:
            sides += filter(self.cost.is_worth_repeating, [low])
        doubted = next((each.size for each in sides if each.size not in self.repeated), None)
        if doubted:
            self._repeat(doubted)
        return doubted is not None

    def _probe(self, size: int) -> Observation:
        if size not in self.seen:
            self.seen.add(self.subject.probe(size))
        return self.seen[size]

    def _repeat(self, size: int) -> None:
        """A size with two outcomes is flaky, and only two failures outvote a pass."""
        first, second = self.seen[size], self.subject.probe_again(size)
        self.repeated.add(size)
        if second.regime is first.regime:
            return
        self.flaky.add(size)
        if first.passed:
            overturned = self.subject.probe_again(size).regime is second.regime
        else:
            # An overflow outranks a bare crash or kill: it alone has evidence.
            overturned = second.passed or second.regime is Outcome.OVERFLOW
        if overturned:
            self.seen.add(second)

    def _is_open(self, size: int) -> bool:
        """It is unprobed, and nothing below it has ended the search."""
        lower = (each for each in self.seen if each.size < size)
        return size not in self.seen and not any(
            each.in_setup or self.plan.goal.is_met_by(each) for each in lower
        )

    def _boundaries(self) -> list[Boundary]:
        wanted: list[Boundary] = []
        for boundary in itertools.islice(find_boundaries(self.seen), _MOST_BOUNDARIES):
            if self.plan.goal.is_met_by(boundary.high):
                return [*wanted, boundary]
            if self.plan.goal is not Goal.FIRST_OVERFLOW:
                wanted.append(boundary)
        return wanted
