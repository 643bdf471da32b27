"""Whether the stages of an HLG build fit, by their forecasts: the verdict of `check`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from k2scale.findings.answer import Answer, Fit
from k2scale.findings.deciding import Estimate, decide_fit
from k2scale.records import Basis

# Intervals reach this far beyond what was seen. docs/check.md has the errors that were measured.
ARCS_MARGIN = 0.02
BYTES_MARGIN = 0.2


@dataclass(frozen=True)
class Ceiling:
    """The largest count that is not known to overflow."""

    count: int
    basis: Basis
    source: str


@dataclass(frozen=True)
class Excess:
    """A count whose interval reaches past its ceiling."""

    count: int
    count_interval: tuple[int, int]
    unit: str
    ceiling: Ceiling

    @property
    def answer(self) -> Answer:
        low, high = self.count_interval
        return Estimate(low, self.count, high).stays_within(self.ceiling.count)


@dataclass(frozen=True)
class StageForecast:
    name: str
    states: int
    arcs: int
    arcs_interval: tuple[int, int]
    basis: Basis
    """Of the states and arcs."""
    peak_bytes: int
    """The whole process's resident peak."""
    peak_bytes_interval: tuple[int, int]
    seconds: float
    cost_basis: Basis
    """Of the peak and the time."""
    overflow: Excess | None

    def verdict(self, memory_bytes: int) -> Fit:
        low, high = self.peak_bytes_interval
        memory = Estimate(low, self.peak_bytes, high).stays_within(memory_bytes)
        return decide_fit(self.overflow.answer if self.overflow else Answer.PASS, memory)


def first_stage(
    stages: Sequence[StageForecast], memory_bytes: int, *answers: Answer
) -> StageForecast | None:
    return next((s for s in stages if s.verdict(memory_bytes).answer in answers), None)


def overall_verdict(stages: Sequence[StageForecast], memory_bytes: int) -> Fit:
    return Fit.gravest(stage.verdict(memory_bytes) for stage in stages)


def interval(estimates: Sequence[float], margin: float) -> tuple[int, int]:
    return round(min(estimates) / (1 + margin)), round(max(estimates) * (1 + margin))


def find_excess(
    count: int, unit: str, ceiling: Ceiling, span: tuple[int, int] | None = None
) -> Excess | None:
    """`span` is the interval of a count that is not exact."""
    excess = Excess(count, span or (count, count), unit, ceiling)
    return None if excess.answer is Answer.PASS else excess
