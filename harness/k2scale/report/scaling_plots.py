"""Log-log plots of cost against size, with fits and onsets.

The axes are linear in log10 of the values: matplotlib draws its own log axes several times slower.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from k2scale.limits.fits import PowerLaw
from k2scale.records import Basis
from k2scale.report import drawing, words
from k2scale.report.cells import Wall
from k2scale.report.curves import Curve, Point
from k2scale.report.drawing import MARKS, Plot

_WIDTH, _PLOT_HEIGHT, _TOP, _AXIS_HEIGHT, _LEGEND_LINE = 3.9, 1.9, 0.5, 0.46, 0.17
# A fit is not carried further than this beyond the last measurement.
_FARTHEST_PREDICTION = 100


@dataclass(frozen=True)
class Quantity:
    name: str
    title: str
    read: Callable[[Point], float | None]
    fit: Callable[[Curve], PowerLaw | None]
    show: Callable[[float], str]
    tick: Callable[[Axis, float, float, Callable[[float], str]], None]


TIME = Quantity(
    "time",
    "Time",
    lambda point: point.seconds,
    lambda curve: curve.time,
    lambda seconds: words.duration(seconds) if seconds < 1 else f"{words.rounded(seconds)} s",
    drawing.tick_decades,
)
MEMORY = Quantity(
    "memory",
    "Peak {memory}",
    lambda point: point.peak_bytes,
    lambda curve: curve.memory,
    words.amount,
    drawing.tick_bytes,
)
UNIT_COST = Quantity(
    "cost",
    "Time per {element}",
    lambda point: point.seconds and point.seconds / point.elements,
    lambda curve: None,
    words.duration,
    drawing.tick_decades,
)


@dataclass(frozen=True)
class Series:
    name: str
    curve: Curve


def plot_scaling(
    series: Sequence[Series], quantity: Quantity, subject: str, stem: str, png: bool
) -> Plot | None:
    """One panel, which also stands alone. None if no probe recorded the quantity."""
    drawn = [
        (each, colour)
        for each, colour in zip(series, drawing.SERIES, strict=False)
        if any(map(quantity.read, each.curve.points))
    ]
    if not drawn:
        return None
    first = drawn[0][0].curve
    memory = "memory" if first.row.setting.device == "cpu" else "GPU memory"
    title = quantity.title.format(element=first.element, memory=memory)
    figure, axes = _panel(title, subject, first.row.unit, legend_lines=len(series) + 1)
    entries = [_draw_series(axes, each, quantity, colour) for each, colour in drawn]
    walls = [] if quantity is UNIT_COST else [(each.curve, colour) for each, colour in drawn]
    bases = {
        basis
        for curve, colour in walls[::-1]
        for basis in _draw_ends(axes, curve, quantity, colour)
    }
    _scale(axes, quantity)
    _name_ends(axes, [wall for curve, _ in walls for wall in curve.cell.ends])
    _add_legends(figure, entries, bases)
    names = ", ".join(each.name for each, _ in drawn)
    description = f"{title} of {subject} against {first.row.unit}, log-log, for {names}"
    return drawing.render(figure, f"{stem}-{quantity.name}", description, png)


def _panel(title: str, subject: str, unit: str, legend_lines: int) -> tuple[Figure, Axes]:
    bottom = _AXIS_HEIGHT + legend_lines * _LEGEND_LINE + 0.06
    height = bottom + _PLOT_HEIGHT + _TOP
    figure = Figure(figsize=(_WIDTH, height))
    axes = figure.add_axes((0.16, bottom / height, 0.8, _PLOT_HEIGHT / height))
    figure.text(0.02, 1 - 0.17 / height, drawing.label(title, 44), size=10, weight="bold")
    figure.text(0.02, 1 - 0.34 / height, drawing.label(subject, 60), size=8, color=drawing.MUTED)
    figure.text(
        0.56, (bottom - 0.38) / height, drawing.label(unit, 40), ha="center", color=drawing.MUTED
    )
    axes.grid(axis="y")
    return figure, axes


def _draw_series(axes: Axes, series: Series, quantity: Quantity, colour: str) -> tuple[Artist, str]:
    known = [(at.size, value) for at in series.curve.points if (value := quantity.read(at))]
    sizes, values = ([math.log10(each) for each in part] for part in zip(*known, strict=True))
    # The first series, the newest build, lies on top.
    depth = 3 - drawing.SERIES.index(colour) / 10
    (line,) = axes.plot(sizes, values, color=colour, lw=1.1, marker="o", ms=3, zorder=depth)
    fit, name = quantity.fit(series.curve), drawing.label(series.name, 30)
    if series.curve.contended and quantity is not MEMORY:
        name += " (busy machine)"
    return line, f"{name}: exponent {fit.exponent:.2f}" if fit else name


def _draw_ends(axes: Axes, curve: Curve, quantity: Quantity, colour: str) -> set[Basis]:
    """Mark the onsets, and carry the fit on to the last. Returns the bases that were drawn."""
    ends = [wall for wall in curve.cell.ends if wall.size > 0]
    for wall in ends:
        mark, place = MARKS[wall.onset.basis], math.log10(wall.size)
        axes.axvline(place, color=colour, ls=mark.line, lw=0.8, zorder=1.8)
        top = axes.get_xaxis_transform()
        axes.plot([place], [1], transform=top, clip_on=False, **mark.point(colour, 4.5))
    bases = {wall.onset.basis for wall in ends}
    fit, last = quantity.fit(curve), next(filter(quantity.read, reversed(curve.points)))
    start = quantity.read(last)
    if ends and fit and start and 1.5 < ends[-1].size / last.size <= _FARTHEST_PREDICTION:
        mark = MARKS[Basis.PREDICTED]
        sizes = [math.log10(last.size), math.log10(ends[-1].size)]
        values = [math.log10(start), math.log10(start) + fit.exponent * (sizes[1] - sizes[0])]
        axes.plot(sizes, values, color=colour, ls=mark.line, lw=1.1)
        axes.plot(sizes[1:], values[1:], **mark.point(colour, 4.5))
        bases.add(Basis.PREDICTED)
    return bases


def _scale(axes: Axes, quantity: Quantity) -> None:
    def widened(low: float, high: float) -> tuple[float, float]:
        margin = max(0.0, 1 - (high - low)) / 2
        return low - margin, high + margin

    (left, right), (low, high) = widened(*axes.get_xlim()), widened(*axes.get_ylim())
    drawing.tick_decades(axes.xaxis, max(1, 10**left), 10**right, words.rounded)
    quantity.tick(axes.yaxis, 10**low, 10**high, quantity.show)
    axes.set(xlim=(left, right), ylim=(low, high))


def _name_ends(axes: Axes, walls: Sequence[Wall]) -> None:
    """Write along the onset lines, leaving out a name that would touch an earlier one."""
    left, right = axes.get_xlim()
    taken: list[float] = []
    for wall in sorted(walls, key=lambda wall: bool(wall.budget)):
        place = (math.log10(max(1, wall.size)) - left) / (right - left)
        if all(abs(place - other) > 0.05 for other in taken):
            taken.append(place)
            text = f"{wall.outcome}, {wall.budget or words.rounded(wall.size)}"
            axes.text(
                place - 0.012,
                0.03,
                text,
                transform=axes.transAxes,
                rotation=90,
                rotation_mode="anchor",
                size=7.5,
                color=drawing.outcome_colour(wall.outcome),
                bbox={"fc": drawing.PAPER, "ec": "none", "pad": 0.5},
                zorder=1.9,
            )


def _add_legends(figure: Figure, entries: Sequence[tuple[Artist, str]], bases: set[Basis]) -> None:
    top = (figure.axes[0].get_position().y0 * figure.get_figheight()) - _AXIS_HEIGHT

    def add(entries: Sequence[tuple[Artist, str]], line: int, columns: int) -> None:
        corner = 0.02, (top - line * _LEGEND_LINE) / figure.get_figheight()
        legend = figure.legend(
            [handle for handle, _ in entries],
            ["-"] * len(entries),
            loc="upper left",
            bbox_to_anchor=corner,
            ncols=columns,
            borderpad=0,
            borderaxespad=0,
            columnspacing=1.2,
        )
        # Set afterwards, as matplotlib drops a label that starts with an underscore.
        for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
            text.set_text(name)

    add(entries, 0, 1)
    if bases - {Basis.MEASURED}:
        keys = [
            (Line2D([], [], c=drawing.MUTED, lw=1, **_key_style(basis)), str(basis))
            for basis in Basis
            if basis in bases or basis is Basis.MEASURED
        ]
        add(keys, len(entries), len(keys))


def _key_style(basis: Basis) -> dict[str, Any]:
    return {**MARKS[basis].point(drawing.MUTED, 4), "ls": MARKS[basis].line}
