"""What `check` answers, as fields and in sentences. `--json` prints these fields."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum

from k2scale.atlas.known import Ceiling
from k2scale.check.batch import Batch
from k2scale.records import Basis
from k2scale.units import format_bytes, format_seconds

# Intervals reach this far beyond what was seen. docs/check.md has the errors that were measured.
ARCS_MARGIN = 0.02
BYTES_MARGIN = 0.2
# The HLG of a lexicon has about 4, with either topology.
_DENSE_ARCS_PER_STATE = 16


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
    overflow: Overflow | None

    def verdict(self, memory_bytes: int) -> Verdict:
        if self.overflow:
            return Verdict.OVERFLOW
        return Verdict.OOM if self.peak_bytes > memory_bytes else Verdict.FITS

    def may_fail(self, memory_bytes: int) -> bool:
        return self.overflow is not None or self.peak_bytes_interval[1] > memory_bytes


@dataclass(frozen=True)
class Headroom:
    """How much a graph that fits is predicted to be able to grow, with a margin."""

    count: int
    unit: str
    stopped_by: Verdict | None
    """What may happen beyond it. None where the forecast reaches no further."""
    stage: str | None


@dataclass(frozen=True)
class Check:
    k2: str | None
    """The version that the answer is for."""
    memory_bytes: int
    tokens: int
    topo: str
    stages: list[StageForecast]
    mmi_batch: Batch | None = None
    ngrams: int | None = None
    prunings: list[int] = field(default_factory=list)
    """The n-grams of each pruning that was built."""
    ngrams_that_fit: int | None = None
    """Predicted. None when the whole grammar fits, and 0 when no pruning would."""
    headroom: Headroom | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return overall_verdict(self.stages, self.memory_bytes)

    @property
    def peak_bytes(self) -> int:
        return max(stage.peak_bytes for stage in self.stages)

    @property
    def first_failure(self) -> StageForecast | None:
        failing = (s for s in self.stages if s.verdict(self.memory_bytes) is not Verdict.FITS)
        return next(failing, None)


def overall_verdict(stages: Sequence[StageForecast], memory_bytes: int) -> Verdict:
    """An overflow outranks a lack of memory, since no larger machine cures it."""
    verdicts = {stage.verdict(memory_bytes) for stage in stages}
    return next((v for v in (Verdict.OVERFLOW, Verdict.OOM) if v in verdicts), Verdict.FITS)


def interval(estimates: Sequence[float], margin: float) -> tuple[int, int]:
    return round(min(estimates) / (1 + margin)), round(max(estimates) * (1 + margin))


def find_overflow(count: int, unit: str, ceiling: Ceiling) -> Overflow | None:
    return Overflow(count, unit, ceiling) if count > ceiling.count else None


def headline(check: Check) -> str:
    on_build = f" on k2 {check.k2}" if check.k2 else ""
    if failure := check.first_failure:
        return f"the first stage to fail{on_build} is {_failure(failure, check)}"
    seconds = sum(stage.seconds for stage in check.stages)
    return (
        f"it builds{on_build} in about {format_seconds(seconds)}, "
        f"with {format_bytes(check.peak_bytes)} of the {format_bytes(check.memory_bytes)} allowed."
    )


def advise(check: Check, mmi: bool) -> Iterator[str]:
    failure = check.first_failure
    overflowing = next((stage for stage in check.stages if stage.overflow), None)
    if overflowing and overflowing is not failure:
        yield f"More memory would not help: next comes {_failure(overflowing, check)}"
    if failure:
        yield from _remedies(check, failure)
    elif any(stage.may_fail(check.memory_bytes) for stage in check.stages):
        yield "It is close: the top of the range of memory is above what is allowed."
    elif check.headroom:
        yield _describe_headroom(check.headroom)
    if mmi and check.mmi_batch and check.verdict is not Verdict.OVERFLOW:
        yield _describe_batch(check.mmi_batch, check.memory_bytes)
    if any(stage.basis is Basis.DERIVED for stage in check.stages):
        yield "Where a size is derived, it is exact, and its memory and time are predicted."
    if check.prunings:
        built = ", ".join(f"{ngrams:,}" for ngrams in check.prunings)
        yield f"Forecast for {check.ngrams:,} n-grams, from building prunings of {built}."


def _describe_headroom(room: Headroom) -> str:
    line = f"{room.count:,} more {room.unit} would fit (predicted)."
    ending = "overflow" if room.stopped_by is Verdict.OVERFLOW else "run out of memory"
    beyond = f"Beyond that, {room.stage} may {ending}."
    return f"{line} {beyond if room.stage else 'The forecast reaches no further.'}"


def _describe_batch(batch: Batch, memory_bytes: int) -> str:
    if not batch.by_overflow:
        line = f"No MMI batch of this graph is safe ({batch.ceiling.source})."
    else:
        line = (
            f"Largest MMI batch: {batch.by_overflow:,} utterances of {batch.frames} frames "
            f"before overflow ({batch.ceiling.source})."
        )
    if batch.by_memory is not None and batch.by_memory < batch.by_overflow:
        line += (
            f" In {format_bytes(memory_bytes)} there is room for {batch.by_memory:,} (predicted)."
        )
    return f"{line} index_fsa alone can make {batch.by_index_fsa:,} copies."


def _failure(stage: StageForecast, check: Check) -> str:
    if overflow := stage.overflow:
        return (
            f"{stage.name}, with {overflow.count:,} {overflow.unit} against a limit of "
            f"{overflow.ceiling.count:,} ({overflow.ceiling.basis}: {overflow.ceiling.source})."
        )
    return (
        f"{stage.name}, which needs {format_bytes(stage.peak_bytes)} ({stage.cost_basis}) "
        f"of the {format_bytes(check.memory_bytes)} allowed."
    )


def _remedies(check: Check, failure: StageForecast) -> Iterator[str]:
    if check.verdict is Verdict.OOM:
        yield f"The whole build needs {format_bytes(check.peak_bytes)}."
    if check.ngrams and check.ngrams_that_fit:
        share = check.ngrams_that_fit / check.ngrams
        yield f"Prune G to {check.ngrams_that_fit:,} n-grams, {share:.1%} of it (predicted)."
    elif check.ngrams:
        yield "No pruning of G would fit."
    elif failure.name == "compose-hlg" and (overflow := failure.overflow):
        excess = overflow.count - overflow.ceiling.count
        yield f"Prune G until H∘LG has {excess:,} fewer arcs ({excess / overflow.count:.1%})."
    if check.topo == "standard" and _is_mostly_h(failure):
        yield "Most of its arcs come from the standard topology. Check it with --topo modified."


def _is_mostly_h(failure: StageForecast) -> bool:
    """The standard H pairs each token into a state with each out of it. Most states have few."""
    uses_h = failure.name == "ctc-topo" or "hlg" in failure.name
    return uses_h and failure.arcs > _DENSE_ARCS_PER_STATE * failure.states
