"""The blocks of a replay that would lie on a card, and those that k2's CUDA branches add."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from k2scale.formulas import Point, Term, evaluate
from k2scale.records import Allocation, Growth, Replay, Span
from k2scale.units import GIB

TORCH, NUMPY = "posix_memalign", "numpy"
"""The allocator of torch's blocks, and what numpy's come through."""
_GRAIN = 512


@dataclass(frozen=True)
class Scratch:
    """Blocks that only a function's CUDA branch has, as multiples of one that both have."""

    function: str
    factors: tuple[float, ...]
    most_bytes: int | None = None


_SCRATCH = (
    # The order and the sorted keys, and then the radix sort's own copy of both.
    Scratch(r"k2::GetTransposeReordering(Cpu)?", (1, 1, 2.03)),
    # moderngpu's merges alternate between two copies of the arcs, and of their map.
    Scratch(r"k2::ArcSort", (1, 0.25)),
    # cub's histogram has a copy for each thread block: 396 on an H100. k2 splits it at 8 GiB.
    Scratch(r"k2::GetCounts", (396,), 8 * GIB),
)
_TABLES_OF_POWERS, _ROWS_ON_A_CARD = ("k2::GetStateBatches", "k2::ShortestPath"), 5


def on_a_card(replay: Replay, asked: Point) -> Replay:
    """A card has no untouched pages, so a vector's spare room counts too.

    Of numpy's blocks, the inputs stay: they are made with CuPy there, or copied to the card.
    What is no polynomial, such as a cap, is taken as it is at the point that was `asked` about.
    """
    allocations, growths = list[Allocation](), list(replay.growths)
    for allocation in replay.allocations:
        is_table = allocation.function in _TABLES_OF_POWERS and "Array2" in allocation.through
        rows = _ROWS_ON_A_CARD if is_table else 1
        spans = [replace(span, share=span.share * rows, touched=1) for span in allocation.spans]
        if allocation.allocator == TORCH:
            allocations.append(replace(allocation, spans=spans))
            allocations += _padding(allocations[-1], growths, asked)
            allocations += _scratch(allocation, growths, asked)
        elif allocation.through == NUMPY:
            inputs = [span for span in spans if span.start < replay.operation_start < span.end]
            allocations.append(replace(allocation, spans=inputs))
    return replace(replay, growths=growths, allocations=[a for a in allocations if a.spans])


def _padding(allocation: Allocation, growths: list[Growth], asked: Point) -> Iterator[Allocation]:
    """torch rounds each block up, which may be most of what a loop of tiny ones holds."""
    if allocation.count is not None:
        amount, count = (
            max(1, evaluate(growths[law].terms, asked))
            for law in (allocation.growth, allocation.count)
        )
        added = max(_GRAIN / 2, _GRAIN - amount / count)
        spans = [replace(span, share=span.share * added) for span in allocation.spans]
        yield replace(allocation, growth=allocation.count, spans=spans)


def _scratch(allocation: Allocation, growths: list[Growth], asked: Point) -> Iterator[Allocation]:
    """It lives for the moment at which the block is made. A new law is added to `growths`."""
    for scratch in _SCRATCH:
        if not re.fullmatch(scratch.function, allocation.function):
            continue
        for factor in scratch.factors:
            law = allocation.growth if allocation.piece is None else allocation.piece
            amount = factor * evaluate(growths[law].terms, asked)
            share = factor
            if scratch.most_bytes and amount > scratch.most_bytes:
                growths.append(Growth([Term(scratch.most_bytes, [])]))
                law, share = len(growths) - 1, 1
            spans = [
                Span(own.start, own.start + 1, share, line=own.line) for own in allocation.spans
            ]
            yield replace(allocation, growth=law, piece=None, spans=spans)
