"""A check's answer in sentences."""

from __future__ import annotations

from collections.abc import Iterator

from k2scale.forecast.result import Check, Stage, Verdict
from k2scale.units import format_bytes, format_seconds


def headline(check: Check) -> str:
    on_build = f" on k2 {check.k2}" if check.k2 else ""
    if failure := check.first_failure:
        return f"the first stage to fail{on_build} is {_failure(failure, check)}"
    peak = max(stage.peak_bytes or 0 for stage in check.stages)
    seconds = sum(stage.seconds or 0 for stage in check.stages)
    if check.stages[-1].peak_bytes is None:
        return f"no stage overflows{on_build}."
    return (
        f"it builds{on_build} in about {format_seconds(seconds)}, "
        f"with {format_bytes(peak)} of the {format_bytes(check.memory_bytes)} allowed."
    )


def advise(check: Check) -> Iterator[str]:
    failure = check.first_failure
    overflowing = next((stage for stage in check.stages if stage.overflow), None)
    if overflowing and overflowing is not failure:
        yield f"More memory would not help: next comes {_failure(overflowing, check)}"
    if failure:
        yield from _remedies(check, failure)
    elif _is_close(check):
        yield "It is close: the top of the range of memory is above what is allowed."
    if check.mmi_batch and check.verdict is not Verdict.OVERFLOW:
        batch = check.mmi_batch
        line = f"Largest MMI batch: {batch.by_overflow:,} before overflow ({batch.ceiling.source})"
        if batch.by_memory is not None:
            line += f", and {batch.by_memory:,} in {format_bytes(check.memory_bytes)} (predicted)"
        yield f"{line}."
    if any(stage.basis is not stage.cost_basis for stage in check.stages):
        yield "Where a size is derived, it is exact, and its memory and time are predicted."
    if check.prunings:
        built = ", ".join(f"{ngrams:,}" for ngrams in check.prunings)
        yield f"Forecast for {check.ngrams:,} n-grams, from building prunings of {built}."


def _failure(stage: Stage, check: Check) -> str:
    if overflow := stage.overflow:
        return (
            f"{stage.name}, with {overflow.count:,} {overflow.unit} against a limit of "
            f"{overflow.ceiling.count:,} ({overflow.ceiling.basis}: {overflow.ceiling.source})."
        )
    return (
        f"{stage.name}, which needs {format_bytes(stage.peak_bytes or 0)} ({stage.cost_basis}) "
        f"of the {format_bytes(check.memory_bytes)} allowed."
    )


def _remedies(check: Check, failure: Stage) -> Iterator[str]:
    if check.verdict is Verdict.OOM:
        peak = max(stage.peak_bytes or 0 for stage in check.stages)
        yield f"The whole build needs {format_bytes(peak)}."
    if check.ngrams and check.ngrams_that_fit:
        share = check.ngrams_that_fit / check.ngrams
        yield f"Prune G to {check.ngrams_that_fit:,} n-grams, {share:.1%} of it (predicted)."
    elif check.ngrams:
        yield "No pruning of G would fit."
    elif failure.name == "compose-hlg" and (overflow := failure.overflow):
        excess = overflow.count - overflow.ceiling.count
        yield f"Prune G until H∘LG has {excess:,} fewer arcs ({excess / overflow.count:.1%})."
    if check.topo == "standard" and (failure.name == "ctc-topo" or "hlg" in failure.name):
        yield "The modified topology may be smaller. Check it with --topo modified."


def _is_close(check: Check) -> bool:
    intervals = (stage.peak_bytes_interval for stage in check.stages)
    return any(interval and interval[1] > check.memory_bytes for interval in intervals)
