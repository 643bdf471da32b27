"""The limits that k2 has only on a card. Each was measured on one H100, with k2 of July 2025.

Their lines are those of `links.JULY_2025`.
"""

from __future__ import annotations

import bisect
import math
import struct
from dataclasses import dataclass, replace
from typing import Tuple

from k2scale.records import Outcome

MEASURED_ON = "one H100"
PREDICTED_NOTE = (
    "Predicted for the GPU from runs on the CPU; CUDA's kernels were not traced. "
    f"The card's own limits were measured on {MEASURED_ON}; a probe on your card outranks them."
)

Window = Tuple[int, float]
"""The first and the last count that fail."""


@dataclass(frozen=True)
class CardLimit:
    name: str
    """Records hold it, so it can never change."""
    function: str
    source: str
    """The file and the line of k2 that has the cause, or that calls the library which has it."""
    quantity: str
    """What is counted."""
    counts: tuple[str, ...]
    """The tracer's names for it. Where there are several, each is the function that has one."""
    windows: tuple[Window, ...]
    cause: str
    outcome: Outcome
    """`wrong` where it is silent, and else `overflow`."""
    failure: str
    fix: str | None = None
    """Only one that was tried."""
    library_line: str | None = None
    """Where the cause lies in a library that k2 calls."""
    spare: int = 0
    """A call with few rows passes so many more elements, less one for each row."""

    @property
    def location(self) -> str:
        return self.library_line or self.source.rpartition("/")[2]

    @property
    def first(self) -> int:
        return self.windows[0][0]

    def windows_within(self, low: float, high: float) -> list[Window]:
        return [(first, last) for first, last in self.windows if first <= high and low <= last]

    def for_call(self, count: str, rows: float) -> CardLimit:
        windows = _from(self.first + int(self.spare - rows)) if rows < self.spare else self.windows
        function = count if len(self.counts) > 1 else self.function
        return replace(self, function=function, windows=windows)


def _from(first: int) -> tuple[Window, ...]:
    return ((first, math.inf),)


def _as_float(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _lost_by_a_float() -> tuple[Window, ...]:
    """The counts above a power of two whose logarithm, in a float, is still that of the power."""

    def width(power: int) -> int:
        logarithms = [_as_float(math.log2(_as_float(2**power + more))) for more in range(1, 2**11)]
        return bisect.bisect_right(logarithms, power)

    return tuple((2**power + 1, 2**power + width(power)) for power in range(21, 31))


CARD_LIMITS = (
    CardLimit(
        "float-logarithm",
        "k2::GetTransposeReordering",
        "k2/csrc/ragged_ops.cu:1617",
        "states in a batch",
        ("transposed_columns",),
        _lost_by_a_float(),
        "`ceilf(log2f(num_buckets))` rounds down in a float, so the radix sort drops a bit.",
        Outcome.WRONG,
        "silently wrong scores and paths, or an exception",
        "Taking the logarithm in a double made total-scores, shortest-path, nbest and "
        "intersect-dense pass at 2,097,153 states.",
    ),
    CardLimit(
        "radix-scratch",
        "k2::GetTransposeReordering",
        "k2/csrc/ragged_ops.cu:1630",
        "arcs in a batch",
        ("transposed_elements",),
        _from(264_600_001),
        "The scratch space of cub's radix sort, of about 8.1 bytes an arc, is sized in an int32.",
        Outcome.OVERFLOW,
        "Check failed: size >= 0",
    ),
    CardLimit(
        "merge-path",
        "mgpu::merge_path",
        "k2/csrc/utils.cu:94",
        "elements of RowSplitsToRowIds or Cat",
        ("k2::RowSplitsToRowIds", "k2::Cat"),
        _from(2**30 + 1),
        "`(begin + end) / 2` overflows in moderngpu's binary search.",
        Outcome.OVERFLOW,
        "a CUDA error in moderngpu's merge_path",
        "Halving the difference in moderngpu's two binary searches made 2 billion row ids, "
        "500 million arcs of serialize and 2,047 copies of index-fsa pass.",
        library_line="cta_merge.hxx:18",
        # It searches once for each tile of 1,408, and the first past 2^30 begins so much later.
        spare=-(2**30) % 1408,
    ),
    CardLimit(
        "doubled-arcs",
        "k2::DeviceIntersector::ForwardSortedA",
        "k2/csrc/intersect.cu:1000",
        "arcs of the second graph that one step tries",
        ("tried_arcs",),
        _from(2**30),
        "`num_b_arcs * 2` turns negative, so no kernel runs.",
        Outcome.WRONG,
        "arcs are silently missing",
    ),
    CardLimit(
        "state-powers",
        "k2::GetStateBatches",
        "k2/csrc/fsa_utils.cu:841",
        "states in a batch",
        ("batched_states",),
        _from(429_496_730),
        "`dest_states_powers` has five rows on a card, and its index is an int32.",
        Outcome.OVERFLOW,
        "an illegal memory access",
    ),
    CardLimit(
        "segmented-sort",
        "k2::SortSublists",
        "k2/csrc/ragged_ops_inl.h:439",
        "elements to sort",
        ("sorted_elements",),
        _from(1408 * 2**20 + 1),
        "It lies in moderngpu's merges, and is not established. The end of a merge's range would "
        "overflow at that count with tiles of 1,408 elements. But moderngpu gives this sort tiles "
        "of 1,920 on newer cards.",
        Outcome.OVERFLOW,
        "an illegal instruction",
    ),
    CardLimit(
        "block-count",
        "k2::NumBlocks",
        "k2/csrc/eval.h:85",
        "elements of Swoosh",
        ("swoosh",),
        ((2**31 - 255, 2**31 - 1),),
        "Rounding a count up to whole blocks of 256 threads overflows an int32.",
        Outcome.OVERFLOW,
        "the kernel's launch is refused",
    ),
    CardLimit(
        "packed-accessor",
        "k2::MutualInformationCuda",
        "k2/python/csrc/torch/mutual_information_cuda.cu:716",
        "cells of the RNN-T recursion",
        ("recursion_cells",),
        _from(2**31),
        "`packed_accessor32` takes no larger tensor.",
        Outcome.OVERFLOW,
        "an exception from torch",
    ),
    CardLimit(
        "swoosh-count",
        "k2::SwooshForward",
        "k2/python/csrc/torch/v2/autograd/swoosh.cu:296",
        "elements of Swoosh",
        ("swoosh",),
        _from(2**31),
        "Each Swoosh function passes `x.numel()` as an int32, so from 2^31 no kernel runs. The CPU "
        "fails from 2^32, where its loop covers only the remainder.",
        Outcome.WRONG,
        "the output is silently unwritten",
    ),
)
BY_NAME = {limit.name: limit for limit in CARD_LIMITS}


def chance_in_windows(limit: CardLimit, low: float, high: float) -> float:
    """That a count which may be any from `low` to `high` is one that fails."""
    windows = limit.windows_within(low, high)
    return sum(min(last, high) - max(first, low) + 1 for first, last in windows) / (high - low + 1)


def describe_chance(limit: CardLimit, low: float, high: float) -> str:
    """For a count that depends on the data, and may lie in a window."""
    windows = (
        f"{first:,}" if first == last else f"{first:,} to {last:,}"
        for first, last in limit.windows_within(low, high)
    )
    odds = float(f"{1 / chance_in_windows(limit, low, high):.1g}")
    return (
        f"the number of {limit.quantity} depends on the data, and lies between {low:,.0f} and "
        f"{high:,.0f} (predicted). With exactly {' or '.join(windows)}, {limit.function} gives "
        f"{limit.failure}. The chance of that is about 1 in {odds:,.0f} for each call."
    )
