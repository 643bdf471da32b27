"""The operation-by-version table: the largest size that passes, and what ends it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from k2scale.records import Outcome
from k2scale.report import words
from k2scale.report.cells import Cell, Wall
from k2scale.report.changes import Change
from k2scale.report.failures import obstacle_headline
from k2scale.report.survey import Column, Row, Setting

_MOST_COLUMNS = 16
_ENOUGH_COLUMNS = 8


@dataclass(frozen=True)
class Stop:
    text: str
    outcome: Outcome = Outcome.OK
    anchor: str = ""


@dataclass(frozen=True)
class GridCell:
    """What one or more neighbouring builds say. The default is a build that was not measured."""

    sizes: tuple[int, ...] = ()
    """The largest that passed, on each build."""
    endings: tuple[Stop, ...] = ()
    changes: tuple[str, ...] = ()
    first_build: str = ""
    width: int = 1

    @property
    def passed(self) -> str:
        return words.span(self.sizes) if self.sizes else ""

    @property
    def outcome(self) -> Outcome:
        return self.endings[0].outcome if self.endings else Outcome.OK

    def agrees_with(self, newer: GridCell) -> bool:
        """Sizes that a budget ends agree when they differ by no more than noise."""
        if newer.changes or [e.text for e in self.endings] != [e.text for e in newer.endings]:
            return False
        if not self.sizes or not newer.sizes:
            return self.sizes == newer.sizes
        sizes = self.sizes + newer.sizes
        return max(sizes) <= min(sizes) * self.endings[0].outcome.noise


@dataclass(frozen=True)
class GridRow:
    row: Row
    entries: list[GridCell]

    @property
    def runs(self) -> list[GridCell]:
        """Neighbours that agree as one entry, so that each edge is a difference."""
        runs: list[GridCell] = []
        for entry in self.entries:
            if runs and runs[-1].agrees_with(entry):
                run = runs.pop()
                sizes = run.sizes + entry.sizes
                entry = replace(run, sizes=sizes, endings=entry.endings, width=run.width + 1)
            runs.append(entry)
        return runs


@dataclass(frozen=True)
class Grid:
    setting: Setting
    columns: list[Column]
    lines: list[GridRow]


def choose_columns(
    setting: Setting, rows: Sequence[Row], changes: Sequence[Change]
) -> list[Column]:
    """As many builds as can be read: both ends, both sides of each change, then the fullest."""
    filled = Counter(column for row in rows for column in row.cells)
    present = [column for column in setting.columns if column in filled]
    sides = [side for each in changes for side in (each.column, each.previous) if side in filled]
    # The builds that a bisection only passed through would be nearly empty columns.
    searched = {column for row in rows for column, cell in row.cells.items() if cell.searches}
    fullest = sorted(
        (column for column in present if column in searched or len(searched) < _ENOUGH_COLUMNS),
        key=lambda column: (-filled[column], -column.age),
    )
    chosen = set(list(dict.fromkeys([present[-1], present[0], *sides, *fullest]))[:_MOST_COLUMNS])
    return [column for column in present if column in chosen]


def make_line(
    row: Row, columns: Sequence[Column], changes: Sequence[Change], anchors: Mapping[int, str]
) -> GridRow:
    """`anchors` leads from the `id` of a wall or probe to its evidence on the page."""

    def entry(column: Column) -> GridCell:
        cell = row.cells[column]
        kinds = {each.tag for each in changes if each.column is column and not each.slight}
        sizes = () if cell.largest_ok is None else (cell.largest_ok,)
        return GridCell(sizes, _endings(cell, anchors), tuple(sorted(kinds)), column.name)

    return GridRow(
        row, [entry(column) if column in row.cells else GridCell() for column in columns]
    )


def _endings(cell: Cell, anchors: Mapping[int, str]) -> tuple[Stop, ...]:
    if cell.ends:
        return tuple(
            Stop(_wall_text(wall, cell.largest_ok), wall.outcome, anchors.get(id(wall), ""))
            for wall in cell.ends
        )
    if probe := cell.obstacle:
        # Shown in grey: a failure outside the operation is not its limit.
        return (Stop(obstacle_headline(probe), Outcome.UNSUPPORTED, anchors.get(id(probe), "")),)
    if cell.largest_ok is None:
        outcome = cell.searches[-1].outcome if cell.searches else Outcome.OK
        return (Stop(words.NOUNS.get(outcome, "no result"), Outcome.UNSUPPORTED),)
    return (Stop("largest tried"),)


def _wall_text(wall: Wall, passed: int | None) -> str:
    adjoins = passed is not None and wall.size - 1 <= passed * wall.outcome.noise
    text = f"then {wall.outcome}" if adjoins else f"{wall.outcome} at {wall.size:,}"
    notes = [
        wall.budget,
        "" if wall.measured else str(wall.onset.basis),
        f"until {wall.onset.until:,}" if wall.onset.until else "",
    ]
    return f"{text} ({', '.join(filter(None, notes))})" if any(notes) else text
