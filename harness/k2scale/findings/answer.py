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
