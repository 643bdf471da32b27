"""Tells a failure of the size from a fluke, by running a size again."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from k2scale.records import Outcome
from k2scale.search.observations import Observation, Observations, Subject

_RUNS_FOR_A_RATE = 60
_COSTLY_REPEATS, _CHEAP_REPEATS, _MOST_REPEATS = 3, 7, 32
_UNEXPLAINED = Outcome.CRASH, Outcome.ERROR


class Repeater:
    """It corrects `seen`. Each of its tests says whether it probed."""

    def __init__(self, subject: Subject, seen: Observations) -> None:
        self._subject, self._seen = subject, seen
        self.repeated: Counter[int] = Counter()
        self.flaky: set[int] = set()
        self._flukes: list[Observation] = []
        """Failures, walls aside, at sizes that also passed."""

    def confirm(self, sides: Sequence[Observation], at_any_cost: bool = False) -> bool:
        """Each gets a second run, unless that is costly and its outcome has a clear cause."""
        for side in sides:
            is_clear = side.noisy or side.outcome in (Outcome.OK, Outcome.OVERFLOW)
            is_wanted = at_any_cost or side.is_cheap or not is_clear
            is_possible = side.outcome is not Outcome.UNSUPPORTED
            if is_wanted and is_possible and side.size not in self.repeated:
                self.repeat(side.size)
                if side.is_cheap and side.regime in _UNEXPLAINED:
                    self._repeat_while_failing(side, _CHEAP_REPEATS)
                return True
        return False

    def rule_out_fluke(self, failure: Observation) -> bool:
        """Once a failure has struck at random, those of its kind count only if they recur."""
        flukes = self._flukes_of(failure)
        runs = min(_MOST_REPEATS, 4 << flukes) if failure.is_cheap else _COSTLY_REPEATS
        return flukes > 0 and self._repeat_while_failing(failure, runs)

    def repeat(self, size: int) -> None:
        """A size with two outcomes is flaky, and only two failures outvote a pass."""
        first, second = self._seen[size], self._subject.probe_again(size)
        self.repeated[size] += 1
        if second.regime is first.regime:
            return
        self.flaky.add(size)
        failure = second if first.passed else first
        if (first.passed or second.passed) and not failure.noisy:
            self._flukes.append(failure)
        if first.passed:
            overturned = self._subject.probe_again(size).regime is second.regime
        else:
            # An overflow outranks a bare crash or kill: it alone has evidence.
            overturned = (
                second.regime in (Outcome.OK, Outcome.OVERFLOW) or self._flukes_of(first) > 0
            )
        if overturned:
            self._seen.add(second)
            self.repeated[size] = 1

    def failure_rate(self) -> float | None:
        """The share of further runs that fail, at the smallest size that both passed and failed."""
        size = min(
            (fluke.size for fluke in self._flukes if self._seen[fluke.size].passed), default=0
        )
        if not size or not self._seen[size].is_cheap:
            return None
        runs = [self._subject.probe_again(size) for _ in range(_RUNS_FOR_A_RATE)]
        return sum(not run.passed for run in runs) / len(runs) or None

    def _flukes_of(self, failure: Observation) -> int:
        return sum(fluke.regime is failure.regime for fluke in self._flukes)

    def _repeat_while_failing(self, failure: Observation, runs: int) -> bool:
        """Repeat a failure until it lets up, or has recurred too often to be chance."""
        size, before = failure.size, self.repeated[failure.size]
        while self._seen[size] is failure and self.repeated[size] < runs:
            self.repeat(size)
        return before < runs
