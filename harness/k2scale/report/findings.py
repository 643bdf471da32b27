"""What the results say, in plain sentences, most important first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from k2scale.records import Outcome
from k2scale.report import words
from k2scale.report.cells import Cell, Wall
from k2scale.report.changes import REGRESSION, Change
from k2scale.report.curves import Comparison, Curve
from k2scale.report.survey import Column, Row


class Rank(IntEnum):
    WRONG = auto()
    REGRESSION = auto()
    FAULT = auto()
    FIX = auto()
    COMPARISON = auto()
    BUDGET_CHANGE = auto()
    BUDGET = auto()
    SLIGHT_CHANGE = auto()
    PASSED = auto()
    NOT_RUN = auto()


@dataclass(frozen=True)
class Takeaway:
    rank: Rank
    tag: str
    subject: str
    statement: str
    row: Row | None
    """Where its details are."""


def gather_findings(
    rows: Sequence[Row],
    curves: Mapping[Row, Sequence[Curve]],
    changes: Sequence[Change],
    comparisons: Sequence[Comparison],
) -> list[Takeaway]:
    findings = [_of_change(change) for change in changes]
    # Default options first; then, a workload run on many builds is one that its user cares about.
    for row in sorted(rows, key=lambda row: (len(row.workload.changed), -len(row.cells))):
        findings += _of_row(row, curves[row])
    findings += [
        Takeaway(
            Rank.COMPARISON, "comparison", each.usual.row.title, each.statement, each.usual.row
        )
        for each in comparisons
        if each.size
    ]
    return sorted(findings, key=lambda finding: finding.rank)


def growth(curve: Curve) -> str:
    """The fitted exponents and the cost of one element."""
    fits = [
        f"{name} exponent {fit.exponent:.2f}"
        for name, fit in (("time", curve.time), ("memory", curve.memory))
        if fit
    ]
    return "; ".join([unit_cost(curve), *fits])


def unit_cost(curve: Curve) -> str:
    """At the largest size that has each figure, where fixed costs matter least."""
    timed, last = curve.timed[-1], curve.points[-1]
    costs = ((words.duration, timed.seconds, timed), (words.amount, last.peak_bytes, last))
    each = " and ".join(show(cost / point.elements) for show, cost, point in costs if cost)
    return f"{each} per {curve.element}{words.CONTENDED if curve.contended else ''}"


def headline_cell(row: Row) -> tuple[Column, Cell]:
    """The newest build that was searched, or else that ran at all."""

    def worth(item: tuple[Column, Cell]) -> tuple[bool, bool]:
        cell = item[1]
        return bool(cell.passes or cell.walls), bool(cell.searches or cell.walls)

    return max(reversed(row.cells.items()), key=worth)


def _of_change(change: Change) -> Takeaway:
    if change.slight:
        rank = Rank.SLIGHT_CHANGE
    elif change.of_budget:
        rank = Rank.BUDGET_CHANGE
    else:
        rank = Rank.REGRESSION if change.kind == REGRESSION else Rank.FIX
    return Takeaway(rank, change.tag, change.subject, change.statement, change.row)


def _of_row(row: Row, curves: Sequence[Curve]) -> Iterator[Takeaway]:
    column, cell = headline_cell(row)
    if cell.ends:
        wall = cell.ends[-1]
        rank = Rank.BUDGET if wall.budget else Rank.FAULT
        rank = Rank.WRONG if wall.outcome is Outcome.WRONG else rank
        yield Takeaway(rank, str(wall.outcome), row.title, _limit(row, column, wall), row)
    elif cell.largest_ok is not None:
        statement = (
            f"{column.label} passed every size that ran, up to {cell.largest_ok:,} {row.unit}"
        )
        curve = next((each for each in curves if each.column is column), None)
        statement += f": {growth(curve)}." if curve else "."
        yield Takeaway(Rank.PASSED, "ok", row.title, statement, row)
    else:
        reason = words.clip(cell.obstacle.evidence.summary, 200) if cell.obstacle else ""
        statement = f"It did not run on {column.label}. {reason}".strip()
        yield Takeaway(Rank.NOT_RUN, "not run", row.title, statement, row)
    silent = next((wall for wall in cell.walls if wall.outcome is Outcome.WRONG), None)
    if silent and silent is not cell.fault:
        yield Takeaway(Rank.WRONG, "wrong", row.title, _limit(row, column, silent), row)


def _limit(row: Row, column: Column, wall: Wall) -> str:
    cell, onset = row.cells[column], wall.onset
    text = f"{column.label} {wall.describe(row.unit)}{_largest_count(wall)}"
    alike = [
        other
        for other, each in row.cells.items()
        if other is not column and each.ends and _same(each.ends[-1], wall)
    ]
    text += "."
    if alike:
        text += (
            f" So does {alike[0].name}."
            if len(alike) == 1
            else f" So do {len(alike)} other builds."
        )
    if onset.until:
        text += f" Sizes above {onset.until:,} pass again."
    if cell.ends[0] is not cell.ends[-1] and wall is cell.fault:
        first = cell.ends[0]
        text += f" Under {first.budget} it {words.VERBS[first.outcome]} first, at {first.size:,}."
    elif not wall.search and cell.pass_below(wall.size) != wall.size - 1:
        text += " Smaller sizes were not searched."
    return text


def _same(one: Wall, other: Wall) -> bool:
    return (one.outcome, one.size, one.allowance) == (other.outcome, other.size, other.allowance)


def _largest_count(wall: Wall) -> str:
    """The count that overflows is often not the size that the user chose."""
    counts = [(count, name) for name, count in wall.onset.counts.items() if isinstance(count, int)]
    count, name = max(counts, default=(0, ""))
    noun = "output arcs" if name == "arcs" else words.clip(name.replace("_", " "), 40)
    telling = count > wall.size and wall.outcome is not Outcome.WRONG
    return f", which makes {count:,} {noun}" if telling else ""
