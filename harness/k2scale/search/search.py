"""The search for every onset in a range of sizes: climb, settle, look beyond (docs/limits.md).

An onset is reported only when both of its sides were observed, so no guess can make it wrong. Time
is weighed only behind the first failure, and for whether a probe is repeated.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass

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

BRIEF_SECONDS = 10.0
"""Enough for an overflow that strikes before memory is touched."""

_BRIEF_PROBES = 4
_NEAR = 1.5
_AIMS_AT_A_WALL = 4
_MOST_BOUNDARIES = 32  # a count that keeps wrapping has no end of them


@dataclass(frozen=True)
class SearchResult:
    observations: list[Observation]
    onsets: list[Onset]
    flaky: list[int]
    untried: list[int]
    """Survey sizes that were left out for their cost."""
    failure_rate: float | None = None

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
        untried = sorted(filter(self._is_open, self.plan.survey))
        rate = repeater.failure_rate()
        return SearchResult(list(seen), onsets, sorted(repeater.flaky), untried, rate)

    def _climb(self) -> None:
        """Afterwards, every survey size has been probed, or lies behind a failure."""
        for size in filter(self._is_open, sorted(self.plan.survey)):
            if self.seen.below(size).passed:
                self._probe(size)

    def _look_beyond(self) -> None:
        """Afterwards, the survey sizes behind a failure have been probed, while patience lasted.

        A window may end there, or an overflow strike before memory fills.
        """
        for size in filter(self._is_open, self.plan.survey):
            below = self.seen.below(size)
            if below.passed or below.is_cheap:
                self._probe(size)
            elif self.patience <= 0 or self._adds_little(size, below):
                continue
            elif below.outcome is not Outcome.TIMEOUT and below.seconds <= self.plan.patience:
                self._probe_patiently(size)
            elif size not in self.tried_briefly and len(self.tried_briefly) < _BRIEF_PROBES:
                self.tried_briefly.add(size)
                if found := self.subject.probe_briefly(size, BRIEF_SECONDS):
                    self.seen.add(found)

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
        high = boundary.high
        if boundary.is_settled(self.plan.tolerance):
            return False
        if boundary.shadowed and not high.is_cheap and self.patience <= 0:
            return False
        size = None
        if not boundary.noisy:
            size = guesses.near_a_likely_onset(self.plan, boundary)
        elif self.aims[high.outcome] < _AIMS_AT_A_WALL:
            size = guesses.at_the_wall(self.plan, self.seen, boundary)
            self.aims[high.outcome] += size is not None
        probe = self._probe_patiently if boundary.shadowed else self._probe
        return bool(probe(size or guesses.middle(boundary.low.size, high.size)))

    def _test_sides(self, boundary: Boundary) -> bool:
        """A settled boundary rests on two probes, and either may have been a fluke."""
        low, high = boundary.low, boundary.high
        if not boundary.is_settled(self.plan.tolerance):
            return False
        needs_low_side = low.passed and not boundary.noisy and low.size > self.plan.smallest
        return self.repeater.confirm([high, low] if needs_low_side else [high], high.passed)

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

    def _is_open(self, size: int) -> bool:
        """It is unprobed, and nothing below it has ended the search."""
        lower = (probe for probe in self.seen if probe.size < size)
        return size not in self.seen and not any(
            probe.in_setup or self.plan.goal.is_met_by(probe) for probe in lower
        )

    def _boundaries(self) -> list[Boundary]:
        wanted: list[Boundary] = []
        for boundary in itertools.islice(find_boundaries(list(self.seen)), _MOST_BOUNDARIES):
            if self.plan.goal.is_met_by(boundary.high):
                return [*wanted, boundary]
            if self.plan.goal is not Goal.FIRST_OVERFLOW:
                wanted.append(boundary)
        return wanted
