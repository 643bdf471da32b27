"""The overview: how far each workload gets, and what stops it. It is made to stand alone."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from k2scale.records import Basis
from k2scale.report import drawing, words
from k2scale.report.cells import Cell
from k2scale.report.drawing import MARKS, Plot
from k2scale.report.findings import headline_cell
from k2scale.report.survey import Row

_WIDTH, _ROW_HEIGHT, _TOP, _BOTTOM = 5.8, 0.36, 0.56, 0.8
_MOST_ROWS = 20
_LINE_LENGTH = 90


def plot_limits(rows: Sequence[Row], name: str, png: bool) -> Plot | None:
    """`rows` are of one setting. None if none of them has reached a limit."""
    told = [(row, *headline_cell(row)) for row in rows]
    told = [each for each in told if each[2].ends]
    told.sort(key=lambda each: (each[2].fault is None, -each[2].ends[-1].size))
    told = told[:_MOST_ROWS]
    if not told:
        return None
    usual = Counter(column for _, column, _ in told).most_common(1)[0][0]
    setting = rows[0].setting
    title = f"Where each operation stops in {usual.label}"
    figure, axes = _frame(len(told), title, f"{setting.device}: {setting.hardware}")
    for place, (row, column, cell) in enumerate(told):
        subject = row.label if column is usual else f"{row.label} on {column.name}"
        _draw_row(axes, place, subject, row.unit, cell)
    right = math.log10(max(10, *(cell.ends[-1].size for _, _, cell in told))) * 1.03
    drawing.tick_decades(axes.xaxis, 1, 10**right, words.rounded)
    axes.set(xlim=(0, right), ylim=(len(told) - 0.5, -0.8), yticks=[])
    _add_legend(figure, {wall.onset.basis for _, _, cell in told for wall in cell.ends})
    return drawing.render(figure, name, f"{title}. The table of limits has its numbers.", png)


def _frame(rows: int, title: str, hardware: str) -> tuple[Figure, Axes]:
    plot_height = (rows + 0.3) * _ROW_HEIGHT
    height = _BOTTOM + plot_height + _TOP
    figure = Figure(figsize=(_WIDTH, height))
    axes = figure.add_axes((0.03, _BOTTOM / height, 0.94, plot_height / height))
    figure.text(0.03, 1 - 0.24 / height, drawing.label(title, 60), size=11, weight="bold")
    hardware = drawing.label(hardware.rpartition(", machine ")[0] or hardware, 100)
    figure.text(0.03, 1 - 0.42 / height, hardware, size=7.5, color=drawing.MUTED)
    axes.set_xlabel("size, in each workload's own unit (log scale)")
    return figure, axes


def _draw_row(axes: Axes, place: int, subject: str, unit: str, cell: Cell) -> None:
    passed = math.log10(max(1, cell.largest_ok or 1))
    sizes = [math.log10(max(1, wall.size)) for wall in cell.ends]
    level = place + 0.12
    axes.plot([passed, sizes[-1]], [level, level], color=drawing.RULE, lw=1.5)
    axes.plot([0, passed], [level, level], color=drawing.BAR, lw=6, solid_capstyle="butt")
    for wall, size in zip(cell.ends, sizes, strict=True):
        style = MARKS[wall.onset.basis].point(drawing.outcome_colour(wall.outcome), 6)
        axes.plot([size], [level], clip_on=False, **style)
    ending = "; ".join(
        f"{wall.outcome} at {words.rounded(wall.size)}"
        + (f" {drawing.label(unit, 16)}" if wall is cell.ends[-1] else "")
        + (f" ({wall.budget})" if wall.budget else "")
        for wall in cell.ends
    )
    across, colour = axes.get_yaxis_transform(), drawing.outcome_colour(cell.ends[-1].outcome)
    room = max(20, _LINE_LENGTH - len(ending))
    axes.text(0, place - 0.18, drawing.label(subject, room), transform=across)
    axes.text(1, place - 0.18, ending, transform=across, ha="right", color=colour, size=8)


def _add_legend(figure: Figure, bases: set[Basis]) -> None:
    keys = [
        Line2D([], [], label=f"{basis} onset", **MARKS[basis].point(drawing.MUTED, 5.5))
        for basis in Basis
        if basis in bases
    ]
    passes = Patch(color=drawing.BAR, label="passes")
    figure.legend(handles=[passes, *keys], loc="lower center", ncols=4, handletextpad=0.4)
