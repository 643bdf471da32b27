"""How evidence becomes an answer. An import rule keeps this inside `findings`."""

from __future__ import annotations

from dataclasses import dataclass

from k2scale.findings.answer import Answer, Fit


def decide(failed: object, missing: object) -> Answer:
    """A failure stands whatever else is missing, and a pass needs all its evidence."""
    return Answer.FAIL if failed else Answer.UNKNOWN if missing else Answer.PASS


def decide_fit(integers: Answer, memory: Answer) -> Fit:
    if integers is Answer.FAIL:
        return Fit.OVERFLOW
    answer = Answer.gravest([integers, memory])
    return {Answer.FAIL: Fit.OOM, Answer.UNKNOWN: Fit.UNKNOWN, Answer.PASS: Fit.FITS}[answer]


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
        """How far the truth may lie from `typical`, as a share of the smaller."""
        return max(self.high / self.typical, self.typical / self.low) - 1 if self.low else 0

    def stays_within(self, limit: float) -> Answer:
        return decide(failed=self.low > limit, missing=self.high > limit)
