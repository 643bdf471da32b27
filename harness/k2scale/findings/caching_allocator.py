"""torch's caching allocator with its default settings, after c10/cuda/CUDACachingAllocator.cpp.

It takes segments from the card and cuts blocks from them. It gives a segment back only when the
card is full, and only if none of it is in use. So a card runs out before its blocks fill it.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from k2scale.units import MIB

SMALL_BYTES = MIB
"""Blocks up to this size have a pool of their own, where they waste little."""
_SHARED_SEGMENT, _LEAST_OWN_SEGMENT, _SEGMENT_GRAIN = 20 * MIB, 10 * MIB, 2 * MIB
_LEAST_STEP = 1.005
_TRIES, _SHAKE = 8, 0.01


class Block(NamedTuple):
    start: int
    end: int
    bytes: float


@dataclass
class _Piece:
    bytes: float
    end: int = 0
    """The moment from which it is free."""


def reserved_peak(blocks: Sequence[Block], emptied_at: int, cap: float = math.inf) -> float:
    """The most that it holds, for large blocks in the order of their starts.

    That is above `cap` if it runs out. The cache is emptied once, at the moment `emptied_at`.
    """
    segments: list[list[_Piece]] = []
    reserved = peak = 0.0
    now = 0

    def release() -> float:
        segments[:] = [pieces for pieces in segments if any(piece.end > now for piece in pieces)]
        return sum(piece.bytes for pieces in segments for piece in pieces)

    for block in blocks:
        if now < emptied_at <= block.start:
            now = emptied_at
            reserved = release()
        now = block.start
        found = _best_fit(segments, block)
        if not found:
            size = _segment_bytes(block.bytes)
            reserved = size + (release() if reserved + size > cap else reserved)
            peak = max(peak, reserved)
            if peak > cap:
                break
            segments.append([_Piece(size)])
            found = segments[-1], 0
        pieces, place = found
        rest = pieces[place].bytes - block.bytes
        if rest > SMALL_BYTES:
            pieces[place : place + 1] = _Piece(block.bytes), _Piece(rest)
        pieces[place].end = block.end
    return peak


def least_cap(blocks: Sequence[Block], emptied_at: int, floor: float = 0) -> float:
    """The first cap from `floor` up under which it does not run out."""
    # At one moment, blocks are freed first.
    steps = sorted(s for b in blocks for s in ((b.start, b.bytes), (b.end, -b.bytes)))
    cap = max(floor, *itertools.accumulate((change for _, change in steps), initial=0))
    while (needed := reserved_peak(blocks, emptied_at, cap)) > cap:
        cap = max(needed, cap * _LEAST_STEP)
    return cap


def unlucky_cap(blocks: Sequence[Block], emptied_at: int) -> float:
    """The most that it needs with blocks of slightly other sizes.

    Whether a block just fits a freed one may decide where all the later ones go.
    """
    chance, sizes, cap = random.Random(0), sorted({block.bytes for block in blocks}), 0.0
    for _ in range(_TRIES):
        shaken = {size: size * chance.uniform(1 - _SHAKE, 1 + _SHAKE) for size in sizes}
        others = [block._replace(bytes=shaken[block.bytes]) for block in blocks]
        cap = least_cap(others, emptied_at, cap)
    return cap


def packed_bytes(amount: float) -> float:
    """What each of many blocks of this size takes. Three of 6 MiB share a segment, but two of 7."""
    segment = _segment_bytes(amount)
    return segment / (segment // amount)


def _best_fit(segments: Sequence[list[_Piece]], block: Block) -> tuple[list[_Piece], int] | None:
    """The smallest free piece that holds it, once free neighbours are joined."""
    best, best_bytes = None, math.inf
    for pieces in segments:
        place = 0
        while place < len(pieces):
            piece = pieces[place]
            place += 1
            if piece.end > block.start:
                continue
            while place < len(pieces) and pieces[place].end <= block.start:
                piece.bytes += pieces.pop(place).bytes
            if block.bytes <= piece.bytes < best_bytes:
                best, best_bytes = (pieces, place - 1), piece.bytes
    return best


def _segment_bytes(amount: float) -> float:
    if amount < _LEAST_OWN_SEGMENT:
        return _SHARED_SEGMENT
    return math.ceil(amount / _SEGMENT_GRAIN) * _SEGMENT_GRAIN
