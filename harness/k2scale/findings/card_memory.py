"""What a card must hold, from the replay of a run on the CPU (docs/memory.md)."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property

from k2scale.findings.caching_allocator import SMALL_BYTES, Block, least_caps
from k2scale.findings.card_blocks import NUMPY, TORCH, on_a_card
from k2scale.findings.deciding import Estimate
from k2scale.findings.memory import UNBOUNDED, MemoryModel, Prediction
from k2scale.formulas import Point, differs_only_in
from k2scale.records import Allocation, Probe, Replay
from k2scale.units import MIB

# Measured on one H100. cuBLAS adds its kernels, and takes a workspace from torch.
_CONTEXT_BYTES, _CUBLAS_BYTES = 612 * MIB, (132 + 64) * MIB
_CUBLAS = re.compile(r"at::_ops::(\w*mm|matmul|mv|dot|linear|einsum|conv\w*|lstm\w*|scaled_dot\w*)")
_LOOP_BLOCKS = 8
_MISPLACED_SHARE, _MISPLACED_BYTES = 0.06, 64 * MIB
"""What the allocator may waste beyond its replay, which knows a loop's blocks only in sum."""
_TIGHT_ERROR, _FORMULA_ERROR = 0.1, 0.15


class CardModel(MemoryModel):
    """Probes on the CPU say nothing of a card, so none corrects it."""

    def __init__(self, replay: Replay, parts: CardModel | None = None) -> None:
        """`parts` is the replay of larger runs along one axis, and takes over where it is surer."""
        super().__init__(on_a_card(replay))
        self.parts = parts
        self.host = MemoryModel(replay)
        self.moments = self.host.moments
        uses_cublas = any(_CUBLAS.fullmatch(own.through) for own in replay.allocations)
        self.context_bytes = _CONTEXT_BYTES + uses_cublas * _CUBLAS_BYTES

    def _predict_at(self, point: Point) -> Prediction:
        predictions = (CardPrediction(own, point) for own in (self.parts, self) if own)
        return min(predictions, key=lambda prediction: prediction.blocks.error)

    def is_tight(self, point: Point) -> bool:
        """Whether larger runs would tell little more."""
        return CardPrediction(self, {**self.replay.aim, **point}).blocks.error <= _TIGHT_ERROR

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
        context, blocks = self.model.context_bytes, self.blocks
        if self._has_unvaried_axis:
            return Estimate(context, context + blocks.typical, blocks.high)
        least, sure = least_caps(self._large_blocks, self._start)
        inputs = self._sum(self._of(NUMPY), self._typical)[self._start]
        small = self._in_small_pool
        typical = max(least + small + inputs, blocks.typical)
        most = max(sure + small + inputs + self._other_arrays, blocks.typical)
        high = most * blocks.high / max(1, blocks.typical) * (1 + _MISPLACED_SHARE)
        return Estimate(context + blocks.low, context + typical, context + high + _MISPLACED_BYTES)

    @cached_property
    def blocks(self) -> Estimate:
        """The most that is allocated at once, with the inputs. No allocator can do with less."""
        if self._has_unvaried_axis:
            return Estimate(1, self.replayed, UNBOUNDED)
        doubt = self._doubt(self.model.reached_bytes)
        low, high = max(self.totals("low")), max(self.totals("high"))
        return Estimate(max(1, low / doubt), max(1, self.replayed), max(1, high * doubt))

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

    @cached_property
    def _all_blocks(self) -> list[Block]:
        return sorted(
            (block for own in self._of(TORCH) for block in self._blocks_of(own)),
            key=lambda block: block.start,
        )

    @property
    def _large_blocks(self) -> list[Block]:
        return [block for block in self._all_blocks if block.bytes > SMALL_BYTES]

    @property
    def _in_small_pool(self) -> float:
        moment = self._peak_moment
        live = (block for block in self._all_blocks if block.start <= moment < block.end)
        return sum(block.bytes for block in live if block.bytes <= SMALL_BYTES)

    def _blocks_of(self, allocation: Allocation) -> Iterator[Block]:
        """A loop's sum is cut into blocks like its largest. They stay while it covers them."""
        amount = self._typical[allocation.growth]
        if allocation.piece is None:
            yield from (Block(s.start, s.end, amount * s.share) for s in allocation.spans)
            return
        most = amount * max(span.share for span in allocation.spans)
        unit = max(1, min(self._typical[allocation.piece], most), most / _LOOP_BLOCKS)
        whole: list[Block] = []
        for span in allocation.spans:
            count, rest = divmod(amount * span.share, unit)
            kept = [block for block in whole if block.end == span.start][: int(count)]
            for block in kept:
                whole.remove(block)
            starts = [block.start for block in kept] + [span.start] * (int(count) - len(kept))
            whole += (Block(start, span.end, unit) for start in starts)
            yield Block(span.start, span.end, rest)
        yield from whole
