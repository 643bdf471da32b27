"""What can I run? Each operation's cost, its walls and its first overflow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from k2scale.findings.cost import MemoryLaw
from k2scale.findings.failure import Failure
from k2scale.findings.standing import Standing
from k2scale.records import Outcome
from k2scale.report import words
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
    def cell(self) -> Standing:
        return self.row.cells[self.column]

    @property
    def overflow(self) -> Failure | None:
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
        return bytes_to_reach(self.overflow.size, self.cell, self.law) if self.overflow else None

    @property
    def without_overflow(self) -> str:
        """What is known of a workload that has none."""
        cell = self.cell
        facts = ["none predicted" if cell.traced else "none met, and not traced"]
        facts += [f"ran up to {cell.largest_ok:,}"] if cell.largest_ok else []
        return "; ".join([*facts, *(words.describe(wall, self.row.unit) for wall in cell.ends)])

    def comes_first(self, memory_bytes: int) -> str | None:
        """`overflow` or `memory`, on a machine with that much. None unless both are known."""
        if self.overflow_bytes is None:
            return None
        return "overflow" if self.overflow_bytes <= memory_bytes else "memory"


def find_capacity(row: Row, curves: Sequence[Curve]) -> Capacity:
    """`curves` are newest first."""
    column = row.newest
    return Capacity(
        row, column, next((c for c in curves if c.law and c.column.age <= column.age), None)
    )


def bytes_to_reach(size: int, cell: Standing, law: MemoryLaw | None) -> float | None:
    """The memory that it takes to get as far as a failure: measured if possible."""
    for probe in cell.witnesses:
        if probe.size == size - 1 and probe.outcome is Outcome.OK:
            return probe.device_held_bytes
    return law.at(size) if law else None
