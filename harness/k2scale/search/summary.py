"""A search's result in plain sentences."""

from __future__ import annotations

from typing import Iterable, Iterator, Mapping

from k2scale.findings.crossings import describe_crossing
from k2scale.findings.missing import describe_left_out, gaps
from k2scale.findings.wording import (
    describe_doubt,
    describe_failure,
    describe_onset,
    describe_prediction,
)
from k2scale.records import Counts, Limit, Outcome, Probe, Trace
from k2scale.search.search import SearchResult

_MOST_LISTED = 20


def summarize(
    limit: Limit, found: SearchResult, probes: Mapping[str | None, Probe], trace: Trace | str
) -> str:
    """`trace` is the one that guided the search, or why there was none."""

    def cause(probe_id: str | None) -> str:
        probe = probes[probe_id]
        return f"{probe.outcome} in {probe.phase}. {probe.evidence.summary}".strip()

    first = found.observations[0]
    if limit.outcome is not Outcome.OK:
        is_of_size = limit.outcome is first.regime and limit.outcome is not Outcome.ERROR
        advice = " The onset lies at or below it: lower --from." if is_of_size else ""
        return (
            f"No search: the smallest size, {first.size:,}, gives {cause(first.probe_id)}{advice}"
        )
    sentences = [f"Onsets: {'; '.join(map(describe_onset, limit.onsets))}."]
    if not limit.onsets:
        sentences = [f"Onsets: none up to {limit.largest_ok:,}. Tried: {_listed(limit.tried)}."]
    if limit.unchecked_from:
        sentences.append(
            f"From {limit.unchecked_from:,} on, results are unchecked and may be wrong, as the "
            "check ran out of memory or time. Give it more with --memory or --timeout."
        )
    if found.setup_failure:
        size, probe_id = found.setup_failure.size, found.setup_failure.probe_id
        sentences.append(f"The inputs cannot be made at {size:,}: {cause(probe_id)}")
    located = {Outcome.OK, None, *(onset.outcome for onset in (*limit.onsets, *found.onsets))}
    for seen in found.observations:
        if seen.regime not in located and not any(map(seen.continues, found.observations)):
            located.add(seen.regime)
            sentences.append(f"Size {seen.size:,} gave {seen.outcome}; its onset was not sought.")
    if found.patchy_pass:
        sentences.append(
            f"Some larger sizes pass, such as {found.patchy_pass:,}, but others beside them fail."
        )
    sentences += _about_sites(limit)
    if trace and isinstance(trace, str):
        sentences.append(f"Not traced: {trace}")
    elif isinstance(trace, Trace):
        if missed := gaps(trace):
            sentences += ["The trace is incomplete, so an overflow may have been missed.", *missed]
        if left_out := describe_left_out(trace):
            sentences.append(left_out)
    sentences += _about_sizes_left_out(found)
    if limit.failure_rate:
        sentences.append(
            f"It fails at random, from size {limit.flaky[0]:,} on: {limit.failure_rate:.0%} of "
            "repeated runs failed (measured). Such a failure is no onset."
        )
    elif limit.flaky:
        sentences.append(f"Flaky, with different outcomes on two runs: {_listed(limit.flaky)}.")
    return " ".join(sentences)


def describe_boundary(size: int, before: Counts, after: Counts) -> str:
    """For a failure whose own message says nothing of size. The counts are those of both sides."""
    text = "It begins at this very size on every run, which is the sign of a size limit."
    return f"{text} {describe_crossing(size, before, after)}".strip()


def _about_sites(limit: Limit) -> Iterator[str]:
    if limit.predicted:
        first, more = limit.predicted[0], len(limit.predicted) - 1
        others = f", and {more} more above it" if more else ""
        yield (
            f"Predicted, and not tested: an overflow {describe_prediction(first)} in "
            f"{first.function} ({first.verdict}: {describe_failure(first)}){others}. "
            f"{describe_doubt(first)}"
        ).strip()
    refuted = dict.fromkeys(s.function for s in limit.sites if s.passed and not s.fails_from)
    if refuted:
        yield f"Predicted, and refuted by probes: {', '.join(refuted)}."


def _about_sizes_left_out(found: SearchResult) -> Iterator[str]:
    if found.spared:
        yield (
            "Not probed, as the trace has no site there and a larger size passed its check: "
            f"{_listed(found.spared)}. --no-trace probes them."
        )
    if found.untried:
        shown, more = found.untried[:_MOST_LISTED], len(found.untried) - _MOST_LISTED
        others = f", and {more} more up to {found.untried[-1]:,}" if more > 0 else ""
        yield f"Not tried, for their cost: {_listed(shown)}{others}."
    if found.inputs_too_large_from:
        yield (
            f"From {found.inputs_too_large_from:,} on, the inputs alone should exceed the budget "
            "(predicted), so no size was tried."
        )


def _listed(sizes: Iterable[int]) -> str:
    return " ".join(f"{size:,}" for size in sizes)
