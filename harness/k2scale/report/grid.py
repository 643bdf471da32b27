"""The operation-by-version table: the largest size that passes, and what ends it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from k2scale.records import Outcome
from k2scale.report import words
from k2scale.report.cells import Cell, Wall
from k2scale.report.changes import Change
from k2scale.report.failures import obstacle_headline
from k2scale.report.survey import Column, Row, Setting

_MOST_COLUMNS = 16


@dataclass(frozen=True)
class Ending:
    text: str
    outcome: Outcome = Outcome.OK
    anchor: str = ""


@dataclass(frozen=True)
class Entry:
    """What one cell says. The default is a build that was not measured."""

    passed: str = ""
    endings: tuple[Ending, ...] = ()
    changes: tuple[str, ...] = ()

    @property
    def outcome(self) -> Outcome:
        return self.endings[-1].outcome if self.endings else Outcome.OK


@dataclass(frozen=True)
class Line:
    row: Row
    entries: list[Entry]

    @property
    def runs(self) -> list[tuple[Entry, int]]:
        """Neighbours that say the same are one entry with a width, so each edge is a change."""
        runs: list[tuple[Entry, int]] = []
        for _, alike in itertools.groupby(self.entries, _wording):
            entries = list(alike)
            changes = tuple(dict.fromkeys(kind for each in entries for kind in each.changes))
            runs.append((Entry(entries[-1].passed, entries[-1].endings, changes), len(entries)))
        return runs


@dataclass(frozen=True)
class Grid:
    setting: Setting
    columns: list[Column]
    lines: list[Line]


def choose_columns(
    setting: Setting, rows: Sequence[Row], changes: Sequence[Change]
) -> list[Column]:
    """As many builds as can be read: both ends, both sides of each change, then the fullest."""
    filled = Counter(column for row in rows for column in row.cells)
    present = [column for column in setting.columns if column in filled]
    sides = [side for each in changes for side in (each.column, each.previous) if side in filled]
    fullest = sorted(present[::-1], key=lambda column: -filled[column])
    chosen = set(list(dict.fromkeys([present[-1], present[0], *sides, *fullest]))[:_MOST_COLUMNS])
    return [column for column in present if column in chosen]


def make_line(
    row: Row, columns: Sequence[Column], changes: Sequence[Change], anchors: Mapping[int, str]
) -> Line:
    """`anchors` leads from the `id` of a wall or probe to its evidence on the page."""
    entries = []
    for column in columns:
        cell = row.cells.get(column)
        kinds = (each.kind for each in changes if each.column is column and not each.slight)
        if cell is None:
            entries.append(Entry())
        else:
            passed = "" if cell.largest_ok is None else f"{cell.largest_ok:,}"
            entries.append(Entry(passed, _endings(cell, anchors), tuple(kinds)))
    return Line(row, entries)


def _wording(entry: Entry) -> tuple[str, ...]:
    return entry.passed, *(ending.text for ending in entry.endings)


def _endings(cell: Cell, anchors: Mapping[int, str]) -> tuple[Ending, ...]:
    if cell.ends:
        return tuple(
            Ending(_wall_text(wall, cell.largest_ok), wall.outcome, anchors.get(id(wall), ""))
            for wall in cell.ends
        )
    if probe := cell.obstacle:
        # Shown in grey: a failure outside the operation is not its limit.
        return (Ending(obstacle_headline(probe), Outcome.UNSUPPORTED, anchors.get(id(probe), "")),)
    if cell.largest_ok is None:
        outcome = cell.searches[-1].outcome if cell.searches else Outcome.OK
        return (Ending(words.NOUNS.get(outcome, "no result"), Outcome.UNSUPPORTED),)
    return (Ending("largest tried"),)


def _wall_text(wall: Wall, passed: int | None) -> str:
    noun = "oom" if wall.outcome is Outcome.OOM else words.NOUNS.get(wall.outcome, "failure")
    if wall.budget:
        near = passed is not None and wall.size <= passed * 1.1 + 1
        text = f"then {noun}" if near else f"{noun} at {words.rounded(wall.size)}"
    else:
        text = f"then {noun}" if passed == wall.size - 1 else f"{noun} at {wall.size:,}"
    notes = [
        wall.budget.replace(" ", "\N{NO-BREAK SPACE}", 1),
        "" if wall.measured else str(wall.onset.basis),
        f"until {wall.onset.until:,}" if wall.onset.until else "",
    ]
    return f"{text} ({', '.join(filter(None, notes))})" if any(notes) else text
