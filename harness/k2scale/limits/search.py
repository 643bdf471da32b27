"""The search for every onset in a range of sizes: climb, settle, look beyond (docs/limits.md).

This file alone starts probes. `guesses` says where, and `cost` whether. Neither can make the answer
wrong, as an onset is reported only when both of its sides were observed.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from typing import Callable, Protocol, Sequence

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
from k2scale.records import Onset, Outcome, Site

_MOST_BOUNDARIES = 32  # a count that keeps wrapping has no end of them


class Subject(Protocol):
    """What is being searched."""

    def probe(self, size: int) -> Observation: ...

    def probe_again(self, size: int) -> Observation:
        """Another run than those given so far."""

    def probe_briefly(self, size: int, seconds: float) -> Observation | None:
        """None if it takes longer."""

    def traced_sites(self, wait: bool) -> Sequence[Site] | None:
        """None while a trace is under way, and where there is none."""


@dataclass(frozen=True)
class Findings:
    observations: list[Observation]
    onsets: list[Onset]
    flaky: list[int]
    untried: list[int]
    """Survey sizes that were left out for their cost."""
    failure_rate: float | None = None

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
    def unchecked_from(self) -> int | None:
        return next((each.size for each in self.observations if each.unchecked), None)

    @property
    def setup_failure(self) -> Observation | None:
        return next((each for each in self.observations if each.in_setup), None)


def search_onsets(
    plan: Plan, subject: Subject, await_trace: Callable[[bool], object] = lambda failed: None
) -> Findings:
    """`await_trace` gives a trace its last chance. It is told whether any size failed."""
    return _Search(plan, subject, await_trace).run()


class _Search:
    def __init__(self, plan: Plan, subject: Subject, await_trace: Callable[[bool], object]) -> None:
        self.plan, self.subject, self.seen = plan, subject, Observations()
        self.await_trace = await_trace
        self.cost = CostPolicy(plan, self.seen)
        self.survey = survey_sizes(plan.crossings, plan.smallest, plan.largest)
        self.site_tests: list[int] = []
        self.repeated: Counter[int] = Counter()
        self.flaky: set[int] = set()
        self.flukes: Counter[Outcome | None] = Counter()
        """Failures, walls aside, at sizes that also passed."""
        self.unlucky: list[int] = []
        """Those sizes."""

    def run(self) -> Findings:
        plan, seen = self.plan, self.seen
        first = self._probe(plan.smallest)
        if not first.passed and self.cost.is_worth_repeating(first):
            self._repeat(plan.smallest)
            self._outlast_luck(seen[plan.smallest])
        if not seen[plan.smallest].passed:
            return Findings(list(seen), [], sorted(self.flaky), [])
        self.cost.onsets_are_known = self._confirm_expected()
        # A fluke can end the climb early, and a trace can come late: go round until nothing is new.
        probed = 0
        while probed < len(seen.sizes) or self._take_late_trace():
            probed = len(seen.sizes)
            self._climb()
            self._settle()
            self._look_beyond()
            self._settle()
            self._find_end_of_checks()
        onsets = read_onsets(self._boundaries(), plan.tolerance)
        untried = sorted(filter(self._is_open, self.cost.left_out))
        return Findings(list(seen), onsets, sorted(self.flaky), untried, self._measure_luck())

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

    def _take_trace(self, wait: bool) -> bool:
        """Add the trace's sites to the plan and the survey, once. Returns whether that was now."""
        sites = self.subject.traced_sites(wait) if self.cost.site_tests is None else None
        if sites is None:
            return False
        self.plan = replace(self.plan, sites=sites)
        self.site_tests = guesses.site_tests(self.plan)
        self.cost.site_tests = {*self.site_tests, *guesses.likely_onsets(self.plan)}
        return True

    def _take_late_trace(self) -> bool:
        self.await_trace(not all(each.passed for each in self.seen))
        return self._take_trace(wait=self._has_untested_sizes())

    def _climb(self) -> None:
        """Afterwards, each survey size below the first failure has passed, or was skipped."""
        seen, done = self.seen, self.plan.smallest
        while size := min((n for n in self._survey_sizes() if n > done), default=None):
            if not seen.below(size).passed:
                return
            if self._take_trace(wait=size not in seen and self.cost.is_worth_a_trace(size)):
                continue
            done = size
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
        others = likeliest_first(self.survey, self.plan.crossings)
        # Behind a wall the trace is needed in any case, and says which of these sizes matter.
        self._take_trace(wait=self._has_untested_sizes())
        for size in filter(self._is_open, [*self.site_tests, *others]):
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
        steps = (self._test_luck, self._test_window, self._narrow, self._test_sides)
        while any(step(boundary) for boundary in self._boundaries() for step in steps):
            pass

    def _test_luck(self, boundary: Boundary) -> bool:
        """Once a failure has struck at random, those of its kind count only if they recur."""
        return any(
            self._outlast_luck(side)
            for side in (boundary.high, boundary.low)
            if self.flukes[side.regime]
        )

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
            # Above the operation's own failure, the size at which set-up fails limits nobody.
            moot = gap.high.in_setup and not gap.low.passed
            if moot or gap.high.continues(gap.low) or self.flukes[found.regime] > 1:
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
        return doubted is not None or self._outlast_luck(high)

    def _find_end_of_checks(self) -> None:
        """Afterwards, the size from which checks do not finish is as exact as patience allows."""
        while high := next((each.size for each in self.seen if each.unchecked), None):
            low = self.seen.below(high) if high > self.plan.smallest else self.seen[high]
            middle = (low.size + high) // 2
            wide = high - low.size > max(1, self.plan.tolerance * low.size)
            if not (wide and low.passed and self.cost.may_refine(middle)):
                return
            self.cost.charge(self._probe(middle))

    def _measure_luck(self) -> float | None:
        """The share of further runs that fail, at the smallest size that both passed and failed."""
        size = min((size for size in self.unlucky if self.seen[size].passed), default=None)
        if size is None:
            return None
        runs = [self.subject.probe_again(size) for _ in range(self.cost.runs_for_a_rate(size))]
        failures = sum(not each.passed for each in runs)
        return failures / len(runs) if failures else None

    def _survey_sizes(self) -> list[int]:
        return [*self.survey, *(self.cost.site_tests or ())]

    def _has_untested_sizes(self) -> bool:
        """Some of the range lies behind a wall, where only a trace can say what would happen."""
        return any(each.noisy for each in self.seen)

    def _probe(self, size: int) -> Observation:
        if size not in self.seen:
            self.seen.add(self.subject.probe(size))
        return self.seen[size]

    def _outlast_luck(self, failure: Observation) -> bool:
        """Repeat a failure until it lets up or cannot be chance. Says whether it probed."""
        size, runs = (
            failure.size,
            self.cost.repeats_to_outlast_luck(failure, self.flukes[failure.regime]),
        )
        before = self.repeated[size]
        while self.seen[size] is failure and self.repeated[size] < runs:
            self._repeat(size)
        return before < runs

    def _repeat(self, size: int) -> None:
        """A size with two outcomes is flaky, and only two failures outvote a pass."""
        first, second = self.seen[size], self.subject.probe_again(size)
        self.repeated[size] += 1
        if second.regime is first.regime:
            return
        self.flaky.add(size)
        failure = second if first.passed else first
        if (first.passed or second.passed) and not failure.noisy:
            self.flukes[failure.regime] += 1
            self.unlucky.append(size)
        if first.passed:
            overturned = self.subject.probe_again(size).regime is second.regime
        else:
            # An overflow outranks a bare crash or kill: it alone has evidence.
            overturned = second.passed or second.regime is Outcome.OVERFLOW
            overturned |= self.flukes[first.regime] > 0
        if overturned:
            self.seen.add(second)
            self.repeated[size] = 1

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
