"""What `check` answers, as fields and in sentences. `--json` prints these fields."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from k2scale.check.batch import Batch
from k2scale.findings.answer import Answer, Fit
from k2scale.findings.stages import StageForecast, first_stage, overall_verdict
from k2scale.records import Basis
from k2scale.units import format_bytes, format_seconds

# The HLG of a lexicon has about 4, with either topology.
_DENSE_ARCS_PER_STATE = 16


@dataclass(frozen=True)
class Room:
    """How much a graph that fits is predicted to be able to grow, with a margin."""

    count: int
    unit: str
    stopped_by: Fit | None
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
    headroom: Room | None = None
    notes: list[str] = field(default_factory=list)
    next_command: str | None = None
    """What would settle an unknown verdict."""

    @property
    def verdict(self) -> Fit:
        return overall_verdict(self.stages, self.memory_bytes)

    @property
    def peak_bytes(self) -> int:
        return max(stage.peak_bytes for stage in self.stages)

    @property
    def first_failure(self) -> StageForecast | None:
        return first_stage(self.stages, self.memory_bytes, Answer.FAIL)

    @property
    def first_in_doubt(self) -> StageForecast | None:
        return first_stage(self.stages, self.memory_bytes, Answer.UNKNOWN)


def headline(check: Check) -> str:
    on_build = f" on k2 {check.k2}" if check.k2 else ""
    if failure := check.first_failure:
        return f"the first stage to fail{on_build} is {_describe_stage(failure, check)}"
    if doubtful := check.first_in_doubt:
        return f"the forecast cannot decide{on_build} on {_describe_stage(doubtful, check)}"
    seconds = sum(stage.seconds for stage in check.stages)
    return (
        f"it builds{on_build} in about {format_seconds(seconds)}, "
        f"with {format_bytes(check.peak_bytes)} of the {format_bytes(check.memory_bytes)} allowed."
    )


def advise(check: Check, mmi: bool) -> Iterator[str]:
    failure, memory = check.first_failure, check.memory_bytes
    overflowing = next((s for s in check.stages if s.verdict(memory) is Fit.OVERFLOW), None)
    if overflowing and overflowing is not failure:
        yield f"More memory would not help: next comes {_describe_stage(overflowing, check)}"
    if at_risk := failure or check.first_in_doubt:
        yield from _remedies(check, at_risk)
    elif check.headroom:
        yield _describe_room(check.headroom)
    if check.next_command:
        yield f"A real build would settle it: {check.next_command}"
    if mmi and check.mmi_batch:
        yield from _describe_batch(check.mmi_batch, check)
    if any(stage.basis is Basis.DERIVED for stage in check.stages):
        yield "Where a size is derived, it is exact, and its memory and time are predicted."
    if check.prunings:
        built = ", ".join(f"{ngrams:,}" for ngrams in check.prunings)
        yield f"Forecast for {check.ngrams:,} n-grams, from building prunings of {built}."


def _describe_room(room: Room) -> str:
    line = f"{room.count:,} more {room.unit} would fit (predicted)."
    ending = "overflow" if room.stopped_by is Fit.OVERFLOW else "run out of memory"
    beyond = f"Beyond that, {room.stage} may {ending}."
    return f"{line} {beyond if room.stage else 'The forecast reaches no further.'}"


def _describe_batch(batch: Batch, check: Check) -> Iterator[str]:
    graph, source = batch.denominator, batch.ceiling.source
    yield (
        "MMI training copies the topology composed with a bigram of tokens for each utterance: "
        f"{graph.states:,} states and at most {graph.arcs:,} arcs (derived)."
    )
    if not batch.by_overflow:
        yield f"No batch of them is safe ({batch.ceiling.basis}: {source})."
        return
    yield (
        f"Largest batch for MMI: {batch.by_overflow:,} utterances of {batch.frames} frames and "
        f"{batch.symbols} symbols before overflow ({batch.ceiling.basis}: {source})."
    )
    if batch.by_memory < batch.by_overflow:
        yield (
            f"In {format_bytes(check.memory_bytes)} there is room for the loss of "
            f"{batch.by_memory:,}, without the network (predicted)."
        )
    yield (
        f"To judge a batch of your own: k2scale headroom mmi-loss --size {max(1, batch.by_memory)} "
        f"--set tokens={check.tokens} --set frames={batch.frames} --set symbols={batch.symbols}"
    )


def _describe_stage(stage: StageForecast, check: Check) -> str:
    verdict = stage.verdict(check.memory_bytes)
    if (excess := stage.overflow) and verdict is not Fit.OOM:
        low, high = excess.count_interval
        count = f"{excess.count:,}" if verdict is Fit.OVERFLOW else f"{low:,} to {high:,}"
        return (
            f"{stage.name}, with {count} {excess.unit} against a limit of "
            f"{excess.ceiling.count:,} ({excess.ceiling.basis}: {excess.ceiling.source})."
        )
    peaks = [stage.peak_bytes] if verdict is Fit.OOM else stage.peak_bytes_interval
    return (
        f"{stage.name}, which needs {' to '.join(map(format_bytes, peaks))} ({stage.cost_basis}) "
        f"of the {format_bytes(check.memory_bytes)} allowed."
    )


def _remedies(check: Check, failure: StageForecast) -> Iterator[str]:
    if check.verdict is Fit.OOM:
        yield f"The whole build needs {format_bytes(check.peak_bytes)}."
    elif check.verdict is Fit.UNKNOWN and not any(stage.overflow for stage in check.stages):
        enough = max(stage.peak_bytes_interval[1] for stage in check.stages)
        yield f"With {format_bytes(enough)} it would fit (predicted)."
    if check.ngrams and check.ngrams_that_fit:
        share = check.ngrams_that_fit / check.ngrams
        yield f"Prune G to {check.ngrams_that_fit:,} n-grams, {share:.1%} of it (predicted)."
    elif check.ngrams:
        yield "No pruning of G is sure to fit."
    elif failure.name == "compose-hlg" and (overflow := failure.overflow):
        excess = overflow.count - overflow.ceiling.count
        yield f"Prune G until H∘LG has {excess:,} fewer arcs ({excess / overflow.count:.1%})."
    if check.topo == "standard" and _is_mostly_h(failure):
        yield "Most of its arcs come from the standard topology. Check it with --topo modified."


def _is_mostly_h(failure: StageForecast) -> bool:
    """The standard H pairs each token into a state with each out of it. Most states have few."""
    uses_h = failure.name == "ctc-topo" or "hlg" in failure.name
    return uses_h and failure.arcs > _DENSE_ARCS_PER_STATE * failure.states
