"""Whitespace-separated text, split and converted a block of lines at a time."""

from __future__ import annotations

import io
import itertools
from pathlib import Path
from typing import Iterator, Mapping

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import INT32_MAX, Array
from k2scale.text import open_text, to_bytes

MISSING = -(2**31)
"""Stands for a field that is not an int32, or not in a table."""

# Small enough for a block's temporaries to stay in the CPU's cache.
BLOCK_CHARACTERS = 2**19
_LONGEST_LINE = 2**24
_MOST_DIGITS = 16
# torch.save writes a zip archive since torch 1.6, and bare pickles before.
PICKLE_MARKS = (b"PK\3\4", b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")
_OTHER_FORMATS = {
    b"version https://git-lfs": "a git-lfs pointer, not the file itself. Fetch it: git lfs pull",
    b"\xd6\xfd\xb2\x7e": "a binary OpenFst file. Write it as text with fstprint",
    b"mmap lm ": "a binary KenLM model. Give the ARPA file that it was built from",
    b"<!doctype html": "a web page, probably from a failed download. Download it again",
    b"<html": "a web page, probably from a failed download. Download it again",
}


class Fields:
    """The fields of a block of lines, numbered through the block.

    Blank lines are left out. Line `i` has `widths[i]` fields, from field `firsts[i]` on.
    """

    def __init__(self, path: Path, block: bytes, first_line: int) -> None:
        self.path = path
        self._first_line = first_line
        self._text = b" " + block + b"\n"
        self._bytes = np.frombuffer(self._text, np.uint8)

        # The same blanks as bytes.split: space, and tab to carriage return.
        blank = (self._bytes == ord(" ")) | (self._bytes >= ord("\t")) & (self._bytes <= ord("\r"))
        edges = np.flatnonzero(blank[1:] != blank[:-1]) + 1
        self._starts, self._ends = edges[::2], edges[1::2]
        breaks = np.searchsorted(self._starts, np.flatnonzero(self._bytes == ord("\n")))
        widths = np.diff(breaks, prepend=0)
        self.widths = widths[widths > 0]
        self.firsts = breaks[widths > 0] - self.widths
        self.next_line = first_line + len(breaks) - 1
        self.ends_in_newline = block.rstrip(b" \t\r").endswith(b"\n") or block.isspace()

    def text(self, field: int) -> bytes:
        return self._text[self._starts[field] : self._ends[field]]

    def _texts(self, fields: Array) -> list[bytes]:
        spans = zip(self._starts[fields].tolist(), self._ends[fields].tolist())
        return [self._text[start:end] for start, end in spans]

    def line(self, field: int) -> bytes:
        """The whole line that a field lies in."""
        start = self._text.rfind(b"\n", 0, self._starts[field]) + 1
        return self._text[start : self._text.find(b"\n", start)].strip()

    def initials(self, fields: Array) -> Array:
        return self._bytes[self._starts[fields]].view("S1")

    def error(self, field: int, problem: str) -> BadInputError:
        number = self._first_line + self._text.count(b"\n", 0, self._starts[field])
        cut = not self.ends_in_newline and field >= self.firsts[-1]
        hint = " The file ends inside this line, so it is probably cut off." if cut else ""
        return BadInputError(
            f"{self.path}, line {number}: {problem}. The line is {excerpt(self.line(field))}.{hint}"
        )

    def require(self, holds: Array, fields: Array, problem: str) -> None:
        """Raise for the first of `fields` where `holds` is false. `{}` stands for its text."""
        if not holds.all():
            field = int(fields[np.argmin(holds)])
            raise self.error(field, problem.format(excerpt(self.text(field))))

    def integers(self, fields: Array) -> Array:
        """Convert to int32, with MISSING for whatever is not one."""
        negative, ends = self.initials(fields) == b"-", self._ends[fields]
        lengths = ends - self._starts[fields] - negative
        values, valid = np.zeros(len(fields), np.int64), (lengths > 0) & (lengths <= _MOST_DIGITS)
        # One decimal place of all fields at a time is several times faster than int() on each.
        for place in range(lengths[valid].max(initial=0)):
            characters = self._bytes.take(ends - 1 - place, mode="clip").astype(np.int64)
            digits = (characters - ord("0")) * (place < lengths)
            valid &= (digits >= 0) & (digits <= 9)
            values += digits * 10**place
        valid &= values <= INT32_MAX
        return np.where(valid, np.where(negative, -values, values), MISSING).astype(np.int32)

    def floats(self, fields: Array) -> Array:
        """Convert to float32. Infinities are numbers here, and NaN is not."""
        values = np.fromiter(map(_float_or_nan, self._texts(fields)), float, len(fields))
        self.require(~np.isnan(values), fields, "{} is not a number")
        with np.errstate(over="ignore"):
            return values.astype(np.float32)

    def look_up(self, fields: Array, table: Mapping[bytes, int]) -> Array:
        """Convert symbols to int32, with MISSING for those outside the table."""
        found = map(table.get, self._texts(fields), itertools.repeat(MISSING))
        return np.fromiter(found, np.int32, len(fields))


def _float_or_nan(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def read_fields(path: Path) -> Iterator[Fields]:
    """Yield each block of the file that is not all blank."""
    line = 1
    for block in _read_blocks(path):
        fields = Fields(path, block, line)
        line = fields.next_line
        if len(fields.widths):
            yield fields


def read_lines(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the number and the fields of each line that is not blank."""
    lines = itertools.chain.from_iterable(map(io.BytesIO, _read_blocks(path)))
    for number, line in enumerate(lines, 1):
        if fields := line.split():
            yield number, fields


def _read_blocks(path: Path) -> Iterator[bytes]:
    """Yield whole lines, a block at a time. Only the last may lack its newline."""
    with open_text(path) as file:
        block = file.read(BLOCK_CHARACTERS)
        _require_text(path, to_bytes(block))
        while block:
            rest = file.readline(_LONGEST_LINE)
            if "\0" in block or "\0" in rest:
                raise BadInputError(f"{path} holds NUL bytes: it is binary or damaged. Give text.")
            if len(rest) == _LONGEST_LINE:
                raise BadInputError(f"{path} has no line breaks. Is it the right file?")
            yield to_bytes(block + rest)
            block = file.read(BLOCK_CHARACTERS)


def empty(path: Path) -> BadInputError:
    return BadInputError(f"{path} is empty. Check the step that wrote it.")


def excerpt(text: bytes) -> str:
    """Quote a user's bytes, short and free of control characters."""
    return repr(text[:60].decode(errors="replace")) + ("..." if len(text) > 60 else "")


def _require_text(path: Path, head: bytes) -> None:
    if not head:
        raise empty(path)
    if head.startswith(PICKLE_MARKS):
        raise BadInputError(f"{path} is a pickle. Give a text file here.")
    opening = head.lstrip()[:64].lower()
    for mark, description in _OTHER_FORMATS.items():
        if opening.startswith(mark):
            raise BadInputError(f"{path} is {description}.")
