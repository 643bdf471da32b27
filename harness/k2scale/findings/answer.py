"""The three answers to any question. Nothing passes unless it was shown to."""

from __future__ import annotations

from typing import Iterable

from k2scale.records.outcomes import Word


class Answer(Word):
    """The gravest comes first."""

    FAIL = "fail"
    UNKNOWN = "unknown"
    PASS = "pass"

    @staticmethod
    def gravest(answers: Iterable[Answer]) -> Answer:
        """With no answer at all, nothing was shown."""
        return min(answers, key=list(Answer).index, default=Answer.UNKNOWN)

    @property
    def exit_status(self) -> int:
        return {Answer.PASS: 0, Answer.FAIL: 1, Answer.UNKNOWN: 3}[self]


class Fit(Word):
    """Whether a job fits. An overflow outranks a lack of memory, as no larger machine cures it."""

    OVERFLOW = "overflow"
    OOM = "oom"
    UNKNOWN = "unknown"
    FITS = "fits"

    @staticmethod
    def gravest(verdicts: Iterable[Fit]) -> Fit:
        return min(verdicts, key=list(Fit).index, default=Fit.UNKNOWN)

    @property
    def answer(self) -> Answer:
        return {Fit.FITS: Answer.PASS, Fit.UNKNOWN: Answer.UNKNOWN}.get(self, Answer.FAIL)
