"""Streams a log of any size, and passes on only the stretches that can hold something new."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import BinaryIO, Iterator

from k2scale.diagnose.cues import cues_in, lines_near
from k2scale.diagnose.encodings import read_text
from k2scale.diagnose.lines import plain_lines
from k2scale.diagnose.messages import split_messages

_WORN = 8
"""A word that this many blocks with a cue have shown is not news."""

_BLOCK_BYTES = 2**15
_MOST_WORDS = 100_000
# Times, ranks and addresses differ between the repeats of one failure.
_HIDE_NUMBERS = bytes.maketrans(b"123456789abcdef", b"0" * 15)


@dataclass(frozen=True)
class Block:
    data: bytes
    """Whole lines, unless one is longer than a block."""
    first_line: int
    last_line: int
    new: bool
    """False for a neighbour, which is passed on in case a failure reaches into it."""


def select_blocks(stream: BinaryIO) -> Iterator[Block]:
    """Yield the first block, the last, each that may hold a new failure, and their neighbours."""
    seen: Counter[int] = Counter()
    held: list[Block] = []  # the last two, as the very last is only known at the end
    line, after_new = 1, False
    for index, data in enumerate(_whole_lines(read_text(stream))):
        breaks = data.count(b"\n")
        block = Block(data, line, line + breaks, _is_news(data, seen) or index == 0)
        line += breaks
        held.append(block)
        if len(held) > 2:
            oldest = held.pop(0)
            if oldest.new or after_new or held[0].new:
                yield oldest
            after_new = oldest.new
    yield from held[:-1]
    for block in held[-1:]:
        yield Block(block.data, block.first_line, block.last_line, new=True)


def _is_news(data: bytes, seen: Counter[int]) -> bool:
    """Three tests, the cheapest first: a cue, a word that is not worn, the start of a message."""
    cues = cues_in(data)
    if not cues:
        return False
    lines = set(data.translate(_HIDE_NUMBERS).splitlines(keepends=True))
    # Marking the ends of lines keeps a bare "Killed" apart from the word in a sentence.
    words = set(map(hash, b" ".join(lines).replace(b"\n", b"$").split()))
    if all(seen[word] >= _WORN for word in words):
        return False
    if len(seen) > _MOST_WORDS:
        seen.clear()
    seen.update(words)
    return any(split_messages(plain_lines(lines_near(cues, data).decode(errors="replace"))))


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        rest += chunk
        if len(rest) >= _BLOCK_BYTES:
            half = len(rest) // 2
            end = rest.rfind(b"\n", half) + 1 or rest.rfind(b" ", half) + 1 or len(rest)
            yield rest[:end]
            rest = rest[end:]
    if rest:
        yield rest
