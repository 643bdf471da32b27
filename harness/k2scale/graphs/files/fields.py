"""Whitespace-separated text, split and converted a block of lines at a time."""

from __future__ import annotations

import io
import itertools
from pathlib import Path
from typing import Callable, Iterator, Mapping

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import INT32_MAX, Array
from k2scale.graphs.files.refusals import excerpt, require_text
from k2scale.text import open_text, to_bytes

MISSING = -(2**31)
"""Stands for a field that is not an int32, or not in a table."""

# Small enough for a block's fields to stay in the CPU's cache.
BLOCK_CHARACTERS = 2**16
_LONGEST_LINE = 2**24


class Fields:
    """The fields of a block of lines, numbered through the block.

    Blank lines are left out. Line `i` has `widths[i]` fields, from field `firsts[i]` on.
    """

    def __init__(self, path: Path, block: bytes, first_line: int) -> None:
        self.path = path
        self._first_line = first_line
        self._lines = block.split(b"\n")
        self._texts = np.array(block.split(), object)
        widths = np.array([len(line.split()) for line in self._lines])
        self._line_ends = np.cumsum(widths)
        self.widths = widths[widths > 0]
        self.firsts = self._line_ends[widths > 0] - self.widths
        self.next_line = first_line + len(self._lines) - 1
        self.ends_in_newline = not self._lines[-1].strip()

    def text(self, field: int) -> bytes:
        return bytes(self._texts[field])

    def line(self, field: int) -> bytes:
        """The whole line that a field lies in."""
        return self._lines[self._line_index(field)].strip()

    def _line_index(self, field: int) -> int:
        return int(np.searchsorted(self._line_ends, field, "right"))

    def initials(self, fields: Array) -> Array:
        return self._texts[fields].astype("S1")

    def error(self, field: int, problem: str) -> BadInputError:
        number = self._first_line + self._line_index(field)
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
        values = self._numbers(fields, int)
        return np.where(abs(values) <= INT32_MAX, values, MISSING).astype(np.int32)

    def floats(self, fields: Array) -> Array:
        """Convert to float32. Infinities are numbers here, and NaN is not."""
        values = self._numbers(fields, float)
        self.require(~np.isnan(values), fields, "{} is not a number")
        with np.errstate(over="ignore"):
            return values.astype(np.float32)

    def _numbers(self, fields: Array, parse: Callable[[bytes], float]) -> Array:
        """Convert to float64, with NaN for whatever `parse` refuses."""
        texts = self._texts[fields].tolist()
        try:
            return np.fromiter(map(parse, texts), float, len(texts))
        except (ValueError, OverflowError):
            return np.array([_number_or_nan(text, parse) for text in texts])

    def look_up(self, fields: Array, table: Mapping[bytes, int]) -> Array:
        """Convert symbols to int32, with MISSING for those outside the table."""
        found = map(table.get, self._texts[fields], itertools.repeat(MISSING))
        return np.fromiter(found, np.int32, len(fields))


def _number_or_nan(text: bytes, parse: Callable[[bytes], float]) -> float:
    try:
        return float(parse(text))
    except (ValueError, OverflowError):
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
        require_text(path, to_bytes(block))
        while block:
            rest = file.readline(_LONGEST_LINE)
            if "\0" in block or "\0" in rest:
                raise BadInputError(f"{path} holds NUL bytes: it is binary or damaged. Give text.")
            if len(rest) == _LONGEST_LINE:
                raise BadInputError(f"{path} has no line breaks. Is it the right file?")
            yield to_bytes(block + rest)
            block = file.read(BLOCK_CHARACTERS)
