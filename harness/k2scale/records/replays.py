"""The allocations of small runs, each with the law of its size, to be replayed at any size."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Dict, List, Optional

from k2scale.formulas import Term
from k2scale.records.conditions import Conditions, new_id, now
from k2scale.records.probes import PythonLine

FAR_SIZE = 3 * 2**30
"""The aim where no size is asked about. At a power of two, a vector is just about to double."""
LEAST_USUAL_VALUE = 6
"""Tiny axes take other branches: with a length of 1, torch skips copies that it otherwise makes."""


@dataclass(frozen=True)
class Growth:
    """Bytes, as a polynomial in the axes. Where it fitted every run, it has only `terms`."""

    terms: List[Term]
    least: List[Term] = field(default_factory=list)
    most: List[Term] = field(default_factory=list)
    """These two go on from the largest runs with their least and their greatest slope."""
    seen_bytes: int = 0
    """In the largest run."""
    drift: float = 0.0
    """The share by which the slope kept changing whenever the bytes doubled."""
    above: float = 0.0
    below: float = 0.0
    """How far it may lie from `terms` at other sizes than halves of the aim, as shares."""
    shape_scatter: float = 0.0
    """How much further off it was at other shapes."""


@dataclass(frozen=True)
class Span:
    """Bytes that are held from the moment `start` to just before `end`."""

    start: int
    end: int
    share: float = 1.0
    """Of the law: less than 1 while a loop is still gathering its blocks."""
    touched: float = 1.0
    """The share of those bytes that is resident."""
    line: Optional[int] = None
    """Its place in the replay's `python_lines`. Edits move lines, so no allocation has one."""


@dataclass(frozen=True)
class Allocation:
    """The blocks of one call site that follow one law, or all the blocks of one loop."""

    function: str
    location: Optional[str]
    allocator: str
    """As memray names it. torch, and so k2, uses `posix_memalign`."""
    growth: int
    """Its place in the replay's `growths`."""
    spans: List[Span]
    piece: Optional[int] = None
    """For a loop, the place of the law of its largest block."""
    through: str = ""
    """What the function called for it: `numpy`, torch's operator, or a method of k2's arrays."""
    count: Optional[int] = None
    """For a loop that holds many blocks at once, the place of the law of their number."""


@dataclass(frozen=True)
class Holder:
    """What one line holds at the operation's peak, at some point of the axes."""

    bytes: int
    formula: str
    location: Optional[str]
    function: str
    python_line: Optional[str] = None
    python_call: Optional[str] = None


@dataclass(frozen=True)
class Peak:
    point: Dict[str, int]
    bytes: int


@dataclass(frozen=True)
class FailedRun:
    point: Dict[str, int]
    cause: str


@dataclass(frozen=True)
class Replay:
    KIND: ClassVar[str] = "replay"

    conditions: Conditions
    aim: Dict[str, int]
    """The point that the runs grew toward. The size comes first."""
    reached: Dict[str, int]
    """The largest run, whose order of allocations is replayed."""
    growths: List[Growth]
    allocations: List[Allocation]
    operation_start: int
    """The moment at which the set-up has ended."""
    probes: List[Peak] = field(default_factory=list)
    """The resident bytes of plain probes, each about twice as large as the one before."""
    shapes: List[Peak] = field(default_factory=list)
    """The allocated bytes of the runs of other shapes, to test the replay by."""
    stretched: List[Dict[str, int]] = field(default_factory=list)
    """The points that were run far along one axis."""
    failures: List[FailedRun] = field(default_factory=list)
    """Runs that failed, though no larger one passed."""
    unvaried: List[str] = field(default_factory=list)
    """The axes that ran at too few values to have a law."""
    runs: int = 0
    method: int = 0
    dependencies: List[str] = field(default_factory=list)
    wall_seconds: float = 0.0
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)
    python_lines: List[PythonLine] = field(default_factory=list)
    along: Optional[str] = None
    """Set where the runs were large parts of the aim, cut along this axis."""
    preloaded_bytes: int = 0
    """In large blocks that a run finds there: what an import made, or a graph that is read once."""

    @property
    def size_name(self) -> str:
        return next(iter(self.aim))
