"""What can I run? Each operation's cost, its walls and its first overflow, and their causes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from k2scale.limits.memory_law import MemoryLaw
from k2scale.records import Basis, Outcome
from k2scale.report import words
from k2scale.report.cells import Cell, Overflow
from k2scale.report.curves import Curve
from k2scale.report.survey import Column, Row
from k2scale.units import GIB

MEMORIES = (16 * GIB, 64 * GIB, 256 * GIB)

_POWER_SIGNS = {1.0: "", 2.0: "²", 3.0: "³"}


@dataclass(frozen=True)
class Capacity:
    """One row on its newest build."""

    row: Row
    column: Column
    curve: Curve | None
    """Of an older build, where this one has too few probes for a law."""

    @property
    def cell(self) -> Cell:
        return self.row.cells[self.column]

    @property
    def overflow(self) -> Overflow | None:
        return self.cell.first_overflow

    @property
    def law(self) -> MemoryLaw | None:
        return self.curve.law if self.curve else None

    @property
    def element(self) -> str:
        """What the costs are given for: one unit of size, to the power of the law."""
        power = self.law.power if self.law else 1
        return words.one_of(self.row.unit) + _POWER_SIGNS.get(power, f"^{power:g}")

    @property
    def seconds_per_element(self) -> float | None:
        if not self.curve or not self.law:
            return None
        last = self.curve.timed[-1]
        return (last.seconds or 0) / float(last.size**self.law.power)

    @property
    def overflow_bytes(self) -> float | None:
        """The memory that it takes to get as far as the overflow: measured if possible."""
        if not self.overflow:
            return None
        for probe in self.cell.witnesses:
            if probe.size == self.overflow.size - 1 and probe.outcome is Outcome.OK:
                return probe.device_held_bytes
        return self.law.at(self.overflow.size) if self.law else None

    def comes_first(self, memory_bytes: int) -> str | None:
        """`overflow` or `memory`, on a machine with that much. None unless both are known."""
        if self.overflow_bytes is None:
            return None
        return "overflow" if self.overflow_bytes <= memory_bytes else "memory"


@dataclass
class Cause:
    """One function, and the operations that overflow in it."""

    function: str
    library: str
    cases: list[tuple[Row, Overflow]] = field(default_factory=list)
    columns: set[Column] = field(default_factory=set)
    """The builds in which any of them does."""

    @property
    def silent(self) -> bool:
        return any(overflow.outcome is Outcome.WRONG for _, overflow in self.cases)

    @property
    def measured(self) -> bool:
        return any(overflow.basis is Basis.MEASURED for _, overflow in self.cases)

    @property
    def builds(self) -> str:
        return words.builds([each.name for each in sorted(self.columns, key=lambda c: c.age)])


def find_capacity(row: Row, curves: Sequence[Curve]) -> Capacity:
    """`curves` are newest first."""
    column = row.newest
    return Capacity(
        row, column, next((c for c in curves if c.law and c.column.age <= column.age), None)
    )


def find_causes(capacities: Sequence[Capacity]) -> list[Cause]:
    """Of each first overflow and each measured one: silent ones first, then by their reach."""
    found: dict[str, list[tuple[Capacity, Overflow]]] = defaultdict(list)
    for each in capacities:
        for overflow in each.cell.overflows:
            if overflow.function and (
                overflow is each.overflow or overflow.basis is Basis.MEASURED
            ):
                found[overflow.function].append((each, overflow))
    causes = []
    for function, cases in found.items():
        site = cases[0][1].site
        cause = Cause(function, (site.location or site.library) if site else "")
        for each, overflow in sorted(cases, key=lambda case: list(Basis).index(case[1].basis)):
            cause.cases.append((each.row, overflow))
            cause.columns |= {
                column
                for column, cell in each.row.cells.items()
                if any(other.function == function for other in cell.overflows)
            }
        causes.append(cause)
    return sorted(causes, key=lambda each: (not each.silent, not each.measured, -len(each.cases)))
