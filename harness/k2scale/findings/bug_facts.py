"""What is known of k2's bugs beyond the records: it was read from the source, or tried by hand."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from k2scale.findings.card_limits import CardLimit


@dataclass(frozen=True)
class BugFacts:
    function: str | None = None
    location: str | None = None
    cause: str | None = None
    fix: str | None = None
    """Only one that was tried."""
    example: tuple[str, int] | None = None
    """A workload and the size from which it fails, where the function has other bugs too."""

    @staticmethod
    def of_card(limit: CardLimit) -> BugFacts:
        return BugFacts(limit.function, limit.location, limit.cause, limit.fix)


_DENSE = "k2::MultiGraphDenseIntersect"
_KNOWN = (
    BugFacts(
        "k2::Array2::Row",
        fix="Working out the byte offset in a size_t made 536,870,911 indexes pass on the CPU.",
    ),
    BugFacts(
        f"{_DENSE}::InitCompressedArcs",
        example=("intersect-dense frames=4 grow=tokens states=4", 65_535),
        fix="Widening `label_plus_one` to 32 bits made 200,000 tokens pass on the CPU.",
    ),
    BugFacts(
        f"{_DENSE}::InitCompressedArcs",
        example=("intersect-dense frames=4 states=4 tokens=4", 65_537),
        fix="Widening `fsa_idx` to 32 bits made 200,000 graphs pass on the CPU.",
    ),
    BugFacts(
        f"{_DENSE}::InitFsaInfo",
        example=("intersect-dense grow=frames states=4 tokens=4", 65_535),
        fix="Widening `FsaInfo::T` to 32 bits made 200,000 frames pass on the CPU.",
    ),
    BugFacts(
        f"{_DENSE}::InitFsaInfo",
        example=("intersect-dense frames=20 grow=states tokens=4", 65_536),
        fix="Widening `num_states` and an arc's two states to 32 bits made 200,000 states pass on "
        "the CPU.",
    ),
    BugFacts(
        f"{_DENSE}Pruned::MultiGraphDenseIntersectPruned",
        example=("intersect-dense frames=4 pruned=True states=4 tokens=4", 53_688),
        fix="Working out the first number of buckets in 64 bits, and taking at most 2^24, made "
        "200,000 utterances pass on the CPU.",
    ),
    BugFacts(
        "k2::MergeRaggedLayer",
        example=("rnnt-decode arcs=100000 batch=1 grow=frames states=3 tokens=4", 21_474),
        fix="Reading the merge map as unsigned in `RnntDecodingStreams::FormatOutput` made 42,948 "
        "frames of rnnt-decode pass on the CPU. The map itself still overflows at 42,949.",
    ),
    BugFacts(
        "k2::Index1DImpl",
        fix="Multiplying in 64 bits took it out of the trace. No probe of that size fitted.",
    ),
)


def find_facts(function: str, examples: Collection[tuple[str, int]]) -> BugFacts:
    """Of the bug in that function, which those workloads meet at those sizes."""
    own = (facts for facts in _KNOWN if facts.function == function)
    return next((f for f in own if f.example is None or f.example in examples), BugFacts())
