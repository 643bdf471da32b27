"""What `check` answers. `--json` prints these fields under these names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from k2scale.forecast.ceilings import Ceiling
from k2scale.records import Basis

# Intervals reach this far beyond what was seen. docs/check.md has the errors that were measured.
ARCS_MARGIN = 0.02
BYTES_MARGIN = 0.2


class Verdict(str, Enum):
    FITS = "fits"
    OOM = "oom"
    OVERFLOW = "overflow"


@dataclass(frozen=True)
class Overflow:
    count: int
    unit: str
    ceiling: Ceiling


@dataclass(frozen=True)
class Stage:
    name: str
    states: int
    arcs: int
    arcs_interval: tuple[int, int]
    basis: Basis
    """Of the states and arcs."""
    peak_bytes: int | None
    """The whole process's resident peak. None when no cost is on record."""
    peak_bytes_interval: tuple[int, int] | None
    seconds: float | None
    cost_basis: Basis
    """Of the peak and the time."""
    overflow: Overflow | None

    def verdict(self, memory_bytes: int) -> Verdict:
        if self.overflow:
            return Verdict.OVERFLOW
        return Verdict.OOM if (self.peak_bytes or 0) > memory_bytes else Verdict.FITS


@dataclass(frozen=True)
class Batch:
    """The most copies of the graph that index_fsa can make for MMI training."""

    by_overflow: int
    ceiling: Ceiling
    by_memory: int | None
    """Predicted, for the copies alone."""


@dataclass(frozen=True)
class Check:
    k2: str | None
    """The version that the answer is for."""
    memory_bytes: int
    tokens: int
    topo: str
    stages: list[Stage]
    mmi_batch: Batch | None = None
    ngrams: int | None = None
    prunings: list[int] = field(default_factory=list)
    """The n-grams of each pruning that was built."""
    ngrams_that_fit: int | None = None
    """Predicted. None when the whole grammar fits, and 0 when no pruning would."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return overall_verdict(self.stages, self.memory_bytes)

    @property
    def first_failure(self) -> Stage | None:
        failing = (s for s in self.stages if s.verdict(self.memory_bytes) is not Verdict.FITS)
        return next(failing, None)


def overall_verdict(stages: Sequence[Stage], memory_bytes: int) -> Verdict:
    """An overflow outranks a lack of memory, since no larger machine cures it."""
    verdicts = {stage.verdict(memory_bytes) for stage in stages}
    return next((v for v in (Verdict.OVERFLOW, Verdict.OOM) if v in verdicts), Verdict.FITS)


def interval(estimates: Sequence[float], margin: float) -> tuple[int, int]:
    return round(min(estimates) / (1 + margin)), round(max(estimates) * (1 + margin))


def find_overflow(count: int, unit: str, ceiling: Ceiling) -> Overflow | None:
    return Overflow(count, unit, ceiling) if count > ceiling.count else None
