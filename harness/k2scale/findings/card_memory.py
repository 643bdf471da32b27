"""What a card must hold, from the replay of a run on the CPU (docs/memory.md)."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import cast

from k2scale.findings.caching_allocator import (
    SMALL_BYTES,
    Block,
    least_cap,
    packed_bytes,
    unlucky_cap,
)
from k2scale.findings.card_blocks import NUMPY, TORCH, on_a_card
from k2scale.findings.deciding import Estimate
from k2scale.findings.memory import UNBOUNDED, MemoryModel, Prediction
from k2scale.formulas import Point, differs_only_in, largest_below
from k2scale.records import Allocation, Probe, Replay, Span
from k2scale.units import MIB

# Measured on one H100. cuBLAS adds its kernels, and takes a workspace from torch.
_CONTEXT_BYTES, _CUBLAS_BYTES = 612 * MIB, (132 + 64) * MIB
_CUBLAS = re.compile(r"at::_ops::(\w*mm|matmul|mv|dot|linear|einsum|conv\w*|lstm\w*|scaled_dot\w*)")
_LOOP_BLOCKS, _LEAST_RETREAT = 8, 0.99
_ALIKE = 0.9
"""Where a loop's blocks differ more than this, the small ones fill the gaps between the large."""
_LEAST_ERROR = 0.005
_OTHER_KERNELS = 0.04
"""torch's operators have other kernels on a card, which may need other temporaries."""
_MISPLACED_SHARE, _MISPLACED_BYTES = 0.08, 64 * MIB
"""What the allocator may waste beyond its replay, which knows a loop's blocks only in sum."""
_TIGHT_ERROR, _FORMULA_ERROR = 0.08, 0.15


class CardModel(MemoryModel):
    """Probes on the CPU say nothing of a card, so none corrects it."""

    def __init__(self, replay: Replay, asked: Point, parts: CardModel | None = None) -> None:
        """`parts` is the replay of larger runs along one axis."""
        super().__init__(on_a_card(replay, asked))
        self.parts = parts
        self.host = MemoryModel(replay)
        self.moments = self.host.moments
        uses_cublas = any(_CUBLAS.fullmatch(own.through) for own in replay.allocations)
        self.context_bytes = _CONTEXT_BYTES + uses_cublas * _CUBLAS_BYTES

    def at(self, point: Point) -> CardPrediction:
        return cast(CardPrediction, super().at(point))

    def _predict_at(self, point: Point) -> Prediction:
        small = CardPrediction(self, point)
        if not self.parts:
            return small
        parts = self.parts.at(point)
        is_surer = small.blocks.error > max(_TIGHT_ERROR, parts.blocks.error)
        return parts if is_surer or self.is_refuted_by_parts(point) else small

    def is_refuted_by_parts(self, point: Point) -> bool:
        if not self.parts or (parts := self.parts.at(point)).has_unvaried_axis:
            return False
        small = CardPrediction(self, point).blocks
        return not small.low <= parts.blocks.typical <= small.high

    def is_tight(self, point: Point) -> bool:
        """Whether larger runs would tell little more."""
        return self.at(point).blocks.error <= _TIGHT_ERROR

    @cached_property
    def shape_error(self) -> float:
        return self.host.shape_error

    @property
    def blind_spot(self) -> str | None:
        if not any(allocation.allocator == TORCH for allocation in self.replay.allocations):
            return "It allocates nothing through torch, so what would lie on a card is not known."
        return self.host.blind_spot


class CardPrediction(Prediction):
    model: CardModel

    @cached_property
    def peak(self) -> Estimate:
        """The context, torch's segments and CuPy's pool, over the set-up and the operation."""
        least, fixed, blocks = self._fixed_bytes("low"), self._fixed_bytes("high"), self.blocks
        if self.has_unvaried_axis:
            return Estimate(least, fixed + blocks.typical, blocks.high)
        inputs = self._sum(self._of(NUMPY), self._typical)[self._start]
        typical = inputs + self._reserved(least_cap, swelling=1)
        unlucky = self._reserved(unlucky_cap, swelling=blocks.high / blocks.typical)
        most = max(typical, inputs + unlucky + self._other_arrays)
        high = most * blocks.high / max(1, blocks.typical) * (1 + _MISPLACED_SHARE)
        return Estimate(least + blocks.low, fixed + typical, fixed + high + _MISPLACED_BYTES)

    def _fixed_bytes(self, end: str) -> int:
        """What was loaded before the run is likely a model or a graph, but may stay on the host."""
        return self.model.context_bytes + (0 if end == "low" else self.model.replay.preloaded_bytes)

    @cached_property
    def blocks(self) -> Estimate:
        """The most that is allocated at once, with the inputs. No allocator can do with less."""
        if self.has_unvaried_axis:
            return Estimate(1, self.replayed, UNBOUNDED)
        by_operators = [own for own in self._of(TORCH) if own.through.startswith("at::")]
        share = self._sum(by_operators, self._typical)[self._peak_moment] / max(1, self.replayed)
        doubt = self._shape_doubt(self.model.reached_bytes) * (
            1 + _LEAST_ERROR + _OTHER_KERNELS * share
        )
        low, high = max(self.totals("low")), max(self.totals("high"))
        return Estimate(max(1, low / doubt), max(1, self.replayed), max(1, high * doubt))

    def largest(self, axis: str, smallest: int, memory_bytes: int, end: str) -> int | None:
        """The allocator is slow to replay, so this goes by the blocks, with ever less room."""

        def blocks_at(point: Point) -> float:
            return float(getattr(self.model.at(point).blocks, end))

        fixed = self._fixed_bytes(end)
        room = whole = float(memory_bytes - fixed)
        while found := room > 0 and largest_below(blocks_at, room, self.point, axis, smallest):
            there = self.model.at({**self.point, axis: found})
            needed = getattr(there.peak, end) - fixed
            if needed <= whole:
                return found
            room = blocks_at(there.point) * min(whole / needed, _LEAST_RETREAT)
        return None if found is None else 0

    def agrees_with(self, probe: Probe) -> bool:
        gap = abs((probe.gpu.get("peak_bytes") or 0) - self.operation_bytes) if probe.gpu else 0
        return gap <= _FORMULA_ERROR * self.operation_bytes + _MISPLACED_BYTES

    @property
    def _correction(self) -> float:
        return 1

    @cached_property
    def _is_in_line(self) -> bool:
        replay = self.model.replay
        return differs_only_in(replay.along or replay.size_name, self.point, replay.reached)

    def _of(self, kind: str) -> list[Allocation]:
        return [
            own for own in self.model.replay.allocations if kind in (own.allocator, own.through)
        ]

    @property
    def _other_arrays(self) -> float:
        """numpy's blocks beside the inputs may be CuPy's, whose pool keeps them from torch."""
        arrays = [own for own in self.model.host.replay.allocations if own.through == NUMPY]
        held = self._sum(arrays, self._typical, touched=False)
        torch = self._sum(self._of(TORCH), self._typical)
        # A probe empties the pool between the set-up and the operation.
        spare = max(torch) - max(torch[: self._start + 1])
        extra = max(max(held[: self._start + 1]) - spare, *held[self._start :])
        return max(0, extra - held[self._start])

    def _reserved(self, cap_for: Callable[[list[Block], int], float], swelling: float) -> float:
        """What torch needs. `swelling` is how much larger a loop's blocks may be."""
        allocations = self._of(TORCH)
        blocks = (block for own in allocations for block in self._blocks_of(own, swelling))
        large = sorted((b for b in blocks if b.bytes > SMALL_BYTES), key=attrgetter("start"))
        held = self._sum(allocations, self._typical)
        moment = held.index(max(held))
        in_large = sum(block.bytes for block in large if block.start <= moment < block.end)
        return cap_for(large, self._start) + max(0, held[moment] - in_large)

    def _blocks_of(self, allocation: Allocation, swelling: float) -> Iterator[Block]:
        """A loop's sum is cut into a few equal blocks, which stay while it covers them."""
        amount = self._typical[allocation.growth]
        if allocation.piece is None:
            yield from (Block(s.start, s.end, amount * s.share) for s in allocation.spans)
            return
        piece = min(amount, self._typical[allocation.piece])
        if piece <= SMALL_BYTES:
            return
        count = 0 if allocation.count is None else self._typical[allocation.count]
        if amount > _LOOP_BLOCKS * piece and amount >= _ALIKE * piece * count:
            amount *= max(packed_bytes(own) / own for own in (piece, piece * swelling))
        unit, starts = max(piece, amount / _LOOP_BLOCKS), list[int]()
        for span, following in itertools.pairwise([*allocation.spans, Span(-1, -1)]):
            whole, rest = divmod(amount * span.share, unit)
            starts += [span.start] * (int(whole) - len(starts))
            kept = int(amount * following.share // unit) if following.start == span.end else 0
            yield from (Block(start, span.end, unit) for start in starts[kept:])
            yield Block(span.start, span.end, rest)
            del starts[kept:]
