"""The three answers to any question. Nothing passes unless it was shown to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable

from k2scale.records.outcomes import Word


class Answer(Word):
    """The gravest comes first."""

    FAIL = "fail"
    UNKNOWN = "unknown"
    PASS = "pass"

    @staticmethod
    def of(failed: object, missing: object) -> Answer:
        """A failure stands whatever else is missing, and a pass needs all its evidence."""
        return Answer.FAIL if failed else Answer.UNKNOWN if missing else Answer.PASS

    @staticmethod
    def gravest(answers: Iterable[Answer]) -> Answer:
        """With no answer at all, nothing was shown."""
        return min(answers, key=list(Answer).index, default=Answer.UNKNOWN)

    @property
    def exit_status(self) -> int:
        return {Answer.PASS: 0, Answer.FAIL: 1, Answer.UNKNOWN: 3}[self]


@dataclass(frozen=True)
class Estimate:
    """A figure with its whole error. A measured one has none."""

    low: float
    typical: float
    high: float

    @staticmethod
    def around(typical: float, error: float) -> Estimate:
        return Estimate(typical / (1 + error), typical, typical * (1 + error))

    @property
    def error(self) -> float:
        """How far the truth may lie above `typical`, as a share."""
        return self.high / self.typical - 1 if self.typical else 0

    def stays_within(self, limit: float) -> Answer:
        return Answer.of(failed=self.low > limit, missing=self.high > limit)


class Fit(Word):
    """Whether a job fits. An overflow outranks a lack of memory, as no larger machine cures it."""

    OVERFLOW = "overflow"
    OOM = "oom"
    UNKNOWN = "unknown"
    FITS = "fits"

    @staticmethod
    def of(integers: Answer, memory: Answer) -> Fit:
        if integers is Answer.FAIL:
            return Fit.OVERFLOW
        answer = Answer.gravest([integers, memory])
        return {Answer.FAIL: Fit.OOM, Answer.UNKNOWN: Fit.UNKNOWN, Answer.PASS: Fit.FITS}[answer]

    @staticmethod
    def gravest(verdicts: Iterable[Fit]) -> Fit:
        return min(verdicts, key=list(Fit).index, default=Fit.UNKNOWN)

    @property
    def answer(self) -> Answer:
        return Answer.of(self in (Fit.OVERFLOW, Fit.OOM), self is Fit.UNKNOWN)
