"""A search's result in plain sentences."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from k2scale.records import Limit, Onset, Outcome, Probe
from k2scale.search.onsets import Findings


def summarize(limit: Limit, found: Findings, probes: Mapping[str, Probe]) -> str:
    def cause(probe_id: str | None) -> str:
        probe = probes[probe_id or ""]
        return f"{probe.outcome} in {probe.phase}. {probe.evidence.summary}".strip()

    first = found.observations[0]
    if limit.outcome is not Outcome.OK:
        return f"No search: the smallest size, {first.size:,}, gives {cause(first.probe_id)}"
    sentences = [f"Onsets: {'; '.join(map(describe_onset, limit.onsets))}."]
    if not limit.onsets:
        sentences = [f"Onsets: none up to {limit.largest_ok:,}. Tried: {_listed(limit.tried)}."]
    if found.setup_failure:
        size, probe_id = found.setup_failure.size, found.setup_failure.probe_id
        sentences.append(f"The inputs cannot be made at {size:,}: {cause(probe_id)}")
    located = {Outcome.OK, None, *(onset.outcome for onset in limit.onsets)}
    for each in found.observations:
        if each.regime not in located and not any(map(each.continues, found.observations)):
            located.add(each.regime)
            sentences.append(f"Size {each.size:,} gave {each.outcome}; its onset was not sought.")
    if found.untried:
        sentences.append(f"Not tried, for their cost: {_listed(found.untried)}.")
    if limit.flaky:
        sentences.append(f"Flaky, with different outcomes on two runs: {_listed(limit.flaky)}.")
    return " ".join(sentences)


def describe_onset(onset: Onset) -> str:
    return f"{onset.outcome} {describe_sizes(onset)} ({onset.basis})"


def describe_sizes(onset: Onset) -> str:
    exact = onset.below in (None, onset.size - 1)
    start = f"at {onset.size:,}" if exact else f"between {onset.below:,} and {onset.size:,}"
    return f"{start}, until {onset.until:,}" if onset.until else start


def _listed(sizes: Iterable[int]) -> str:
    return " ".join(f"{size:,}" for size in sizes)
