"""The file through which the tool reports, and takes a rehearsal's plan. See tool/tool.h."""

from __future__ import annotations

import functools
import itertools
import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import PurePath
from typing import NamedTuple

from k2scale.symbols import short_name

_HEAD, _ROW = struct.Struct("3q"), struct.Struct("4q")
_CODE_FIELDS = 5
_function_name = functools.lru_cache(maxsize=2**14)(functools.partial(short_name, templates=True))


class Use(IntEnum):
    HELD = 0
    STORED = 1
    SIGNED = 2
    UNSIGNED = 3
    GUARD = 4
    COUNTED = 5


class Effect(IntEnum):
    OBSERVE = 0
    NEGATE = 1
    ZERO = 2
    WIDEN = 3
    TURN = 4
    ON_LEAVING = 5
    LOCATE = 6


class Obstacle(IntEnum):
    """Why a rehearsal could not go on without harm."""

    OTHER_PROCESS = 1
    SOCKET = 2
    UNCOPIED_FILE = 3


class Code(NamedTuple):
    """Where an instruction lies. All is empty for a comparison in Python."""

    path: str
    offset: str
    symbol: str
    file: str
    line: str

    @property
    def library(self) -> str:
        return PurePath(self.path).name

    @property
    def place(self) -> str:
        return f"{self.library}+{int(self.offset):#x}"

    @property
    def scope(self) -> tuple[str, str]:
        """Equal within one function, and throughout a stripped library."""
        return self.path, _function_name(self.symbol)

    @property
    def function(self) -> str:
        if not self.path:
            return "Python code"
        stripped = f"{self.library.partition('.')[0]}+{int(self.offset):#x}"
        return _function_name(self.symbol) or stripped

    @property
    def location(self) -> str | None:
        return f"{PurePath(self.file).name}:{self.line}" if self.file else None


class TracePoint(NamedTuple):
    """One value of one instruction."""

    key: int
    bits: int
    use: Use
    made: bool
    """The instruction computes the value, and does not merely pass it on."""
    of_set_up: bool
    """It is a guard that the set-up ran, such as one that chooses the inputs' type."""
    code: Code
    counted: str = ""
    """The name of a count that tool/card.c reads. Such a point has no code."""

    @property
    def scope(self) -> tuple[str, str]:
        return ("", self.counted) if self.counted else self.code.scope

    @property
    def is_wide(self) -> bool:
        """It is a product or a sum of 64 bits."""
        return self.bits == 64 and self.use is not Use.GUARD


class Library(NamedTuple):
    """A file whose code ran during the operation."""

    path: str
    traced: bool
    called_generated_code: bool


class Report(NamedTuple):
    blocks: int
    """The work of the set-up and the run."""
    ranges: dict[int, tuple[int, ...]]
    """By key: the lowest value, the highest, and what it was compared with, or 0."""
    new_points: list[TracePoint]
    instructions: int
    """Those of the run alone, in a process that counts them."""
    libraries: list[Library]
    sources: Sequence[tuple[str, str]] = ()
    """The name and the folder of each source file whose code ran, where there are line numbers."""


class Injection(NamedTuple):
    """What a rehearsal does to a point's values from `low` to `high`."""

    key: int
    effect: Effect
    low: int
    high: int
    beyond: int = 0
    """What a value that turns becomes. For a wrap, 1 if it goes on once the value outgrows this."""
    of_set_up: bool = False


@dataclass(frozen=True)
class RehearsalPlan:
    most_blocks: int
    injections: Sequence[Injection] = ()
    on_leaving: Effect = Effect.OBSERVE
    """What is done to an armed value that leaves the traced code."""
    arms_new_code: bool = False
    """Whether the value is also changed in code that only the change leads to."""
    is_wide: bool = False
    """The armed values have 64 bits."""

    @property
    def locates(self) -> bool:
        return any(injection.effect is Effect.LOCATE for injection in self.injections)

    def packed(self) -> bytes:
        numbers = [self.most_blocks, self.on_leaving, self.arms_new_code, self.is_wide]
        numbers += len(self.injections), *itertools.chain(*self.injections)
        # A range around a value of 64 bits may reach beyond them.
        clipped = (max(-(2**63), min(number, 2**63 - 1)) for number in numbers)
        return struct.pack(f"{len(numbers)}q", *clipped)


@dataclass
class RehearsalLog:
    """What happened in a rehearsal, in that order."""

    stacks: dict[int, list[Code]] = field(default_factory=dict)
    """For each point that saw a value in its range."""
    changed: list[int] = field(default_factory=list)
    same_tests: dict[int, int] = field(default_factory=dict)
    """For a comparison that was not turned, a turned one with the same value and limit."""
    lines: dict[int, int] = field(default_factory=dict)
    """For a located point, the line of its largest value, as worker/own_code.py numbers them."""
    read_as_signed: bool = False
    overdue: bool = False
    reached_new_code: bool = False
    obstacle: Obstacle | None = None


class Exchange:
    """It has no name, so nothing is left behind. The tool reaches it through /proc."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`close` does)
        self._start = 0
        self.path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def close(self) -> None:
        self._file.close()

    def begin(self, plan: RehearsalPlan | None) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._start = self._file.write(plan.packed()) if plan else 0

    def read_report(self) -> Report | None:
        data = self._answer()
        if not data:
            return None
        blocks, rows, instructions = _HEAD.unpack_from(data)
        end = _HEAD.size + rows * _ROW.size
        ranges = {row[0]: row[1:] for row in _ROW.iter_unpack(data[_HEAD.size : end])}
        fields = _fields(data[end:])
        libraries = [
            Library(path, next(fields) == "1", next(fields) == "1")
            for path in iter(fields.__next__, "")
        ]
        sources = [(name, next(fields)) for name in iter(fields.__next__, "")]
        points = [
            TracePoint(
                int(key), int(bits), Use(int(use)), made == "1", early == "1", Code(*code), count
            )
            for key, bits, use, made, early, *code, count in zip(
                *[fields] * (6 + _CODE_FIELDS), strict=False
            )
        ]
        return Report(blocks, ranges, points, instructions, libraries, sources)

    def read_log(self) -> RehearsalLog:
        log, fields = RehearsalLog(), _fields(self._answer())
        for event in fields:
            word, key, other_key = event.split()
            stack = [
                Code(path, *(next(fields) for _ in range(_CODE_FIELDS - 1)))
                for path in iter(fields.__next__, "")
            ]
            if word == "seen":
                log.stacks[int(key)] = stack
            elif word == "changed":
                log.changed.append(int(key))
            elif word == "same_test":
                log.same_tests[int(key)] = int(other_key)
            elif word == "line":
                log.lines[int(key)] = int(other_key)
            elif word == "blocked":
                log.obstacle = Obstacle(int(key))
            log.reached_new_code |= word == "new_code"
            log.read_as_signed |= word == "signed"
            log.overdue |= word == "overdue"
        return log

    def _answer(self) -> bytes:
        self._file.seek(self._start)
        return self._file.readall()


def _fields(data: bytes) -> Iterator[str]:
    return iter(os.fsdecode(data).split("\0")[:-1])
