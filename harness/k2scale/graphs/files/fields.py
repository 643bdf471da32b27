"""Whitespace-separated text, split and converted a block at a time with no loop over lines."""

from __future__ import annotations

import functools
import io
import itertools
from pathlib import Path
from typing import Iterator, Mapping

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import INT32_MAX, Array
from k2scale.graphs.files.refusals import excerpt, require_text
from k2scale.text import open_text, to_bytes

MISSING = -(2**31)
"""Stands for a field that is not an int32, or not in a table."""

# Small enough for a block's temporaries to stay in the CPU's cache.
BLOCK_CHARACTERS = 2**19
_LONGEST_LINE = 2**24
_MOST_DIGITS = 16
# Blanks around the text let any field be read through a window of fixed width.
_MARGIN = b" " * _MOST_DIGITS
_POWERS_OF_TEN = 10.0 ** np.arange(_MOST_DIGITS + 1)
_EACH_BYTE = 0x0101010101010101
_KEEP_LAST = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)


class Fields:
    """The fields of a block of lines, numbered through the block.

    Blank lines are left out. Line `i` has `widths[i]` fields, from field `firsts[i]` on.
    """

    def __init__(self, path: Path, block: bytes, first_line: int) -> None:
        self.path = path
        self._first_line = first_line
        self._text = b"".join([_MARGIN, block, b"\n", _MARGIN])
        self._bytes = np.frombuffer(self._text, np.uint8)
        # Eight bytes at every offset, as one number.
        self._words = np.ndarray((len(self._text) - 7,), "<u8", self._text, strides=(1,))

        # The same blanks as bytes.split: space, and tab to carriage return.
        blank = (self._bytes == ord(" ")) | (self._bytes - np.uint8(ord("\t")) < 5)
        edges = np.flatnonzero(blank[1:] != blank[:-1]) + 1
        self._starts, self._ends = edges[::2].copy(), edges[1::2].copy()
        breaks = np.searchsorted(self._starts, np.flatnonzero(self._bytes == ord("\n")))
        widths = np.diff(breaks, prepend=0)
        self.widths = widths[widths > 0]
        self.firsts = breaks[widths > 0] - self.widths
        self.next_line = first_line + len(breaks) - 1
        self.ends_in_newline = block.rstrip(b" \t\r").endswith(b"\n") or block.isspace()

    def text(self, field: int) -> bytes:
        return self._text[self._starts[field] : self._ends[field]]

    def line(self, field: int) -> bytes:
        """The whole line that a field lies in."""
        start = self._starts[field]
        return self._text[
            self._text.rfind(b"\n", 0, start) + 1 : self._text.find(b"\n", start)
        ].strip()

    def initials(self, fields: Array) -> Array:
        return self._bytes[self._starts[fields]]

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
        starts, ends = self._starts[fields], self._ends[fields]
        negative = self._bytes[starts] == ord("-")
        digits = ends - starts - negative
        values, valid = self._digits(ends, digits)
        valid &= (digits > 0) & (values <= INT32_MAX)
        values[negative] *= -1
        values[~valid] = MISSING
        return values.astype(np.int32)

    def _digits(self, ends: Array, count: Array) -> tuple[Array, Array]:
        """Read the `count` digits before each end, and tell where they are digits, 16 at most."""
        values, valid = self._last_digits(ends, np.minimum(count, 8))
        if (long := np.flatnonzero(count > 8)).size:
            high, high_valid = self._last_digits(ends[long] - 8, np.minimum(count[long] - 8, 8))
            values[long] += high * 10**8
            valid[long] &= high_valid & (count[long] <= _MOST_DIGITS)
        return values, valid

    def _last_digits(self, ends: Array, count: Array) -> tuple[Array, Array]:
        """Read up to eight digits before each end at once, by arithmetic on one 64-bit word."""
        u64 = np.uint64
        word = (self._words[ends - 8] ^ u64(ord("0") * _EACH_BYTE)) & _KEEP_LAST[count]
        # Adding 0x76 sets the top bit of any byte above 9.
        valid = ((word + u64(0x76 * _EACH_BYTE)) | word) & u64(0x80 * _EACH_BYTE) == 0
        # Join neighbours: digits into pairs, pairs into fours, fours into the number.
        word = (word * u64(10 << 8 | 1) >> u64(8)) & u64(0x00FF00FF00FF00FF)
        word = (word * u64(100 << 16 | 1) >> u64(16)) & u64(0x0000FFFF0000FFFF)
        return (word * u64(10000 << 32 | 1) >> u64(32)).view(np.int64), valid

    def floats(self, fields: Array) -> Array:
        """Convert to float32. Infinities are numbers here, and NaN is not."""
        starts, ends = self._starts[fields], self._ends[fields]
        negative = self._bytes[starts] == ord("-")
        points = np.minimum(self._points[np.searchsorted(self._points, starts)], ends)
        places, decimals = points - starts - negative, np.maximum(ends - points - 1, 0)
        whole, is_plain = self._digits(points, places)
        fraction, has_plain_fraction = self._digits(ends, decimals)
        values = whole + fraction / _POWERS_OF_TEN.take(decimals, mode="clip")
        values[negative] *= -1
        # Exponents, infinities and mistakes are few.
        odd = np.flatnonzero(~(is_plain & has_plain_fraction & (places > 0)))
        spans = zip(starts[odd].tolist(), ends[odd].tolist())
        values[odd] = [_float_or_nan(self._text[start:end]) for start, end in spans]
        self.require(~np.isnan(values), fields, "{} is not a number")
        with np.errstate(over="ignore"):
            return values.astype(np.float32)

    @functools.cached_property
    def _points(self) -> Array:
        return np.append(np.flatnonzero(self._bytes == ord(".")), len(self._bytes))

    def look_up(self, fields: Array, table: Mapping[bytes, int]) -> Array:
        """Convert symbols to int32, with MISSING for those outside the table."""
        found = map(table.get, self._symbols[fields], itertools.repeat(MISSING))
        return np.fromiter(found, np.int32, len(fields))

    @functools.cached_property
    def _symbols(self) -> Array:
        symbols = np.empty(len(self._starts), object)
        symbols[:] = self._text.split()
        return symbols


def _float_or_nan(text: bytes) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")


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
    """Yield whole lines, some hundred kilobytes at a time. Only the last may lack its newline."""
    with open_text(path) as file:
        block = file.read(BLOCK_CHARACTERS)
        require_text(path, to_bytes(block))
        while block:
            rest = file.readline(_LONGEST_LINE)
            if "\0" in block or "\0" in rest:
                raise BadInputError(f"{path} holds NUL bytes: it is binary or damaged. Give text.")
            if len(rest) == _LONGEST_LINE:
                raise BadInputError(f"{path} has no line breaks. Is it the right file?")
            yield to_bytes(block + rest)
            block = file.read(BLOCK_CHARACTERS)
