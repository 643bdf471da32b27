"""The plots, as SVG that follows the page's theme.

The axes are linear in log10 of the values: matplotlib draws its own log axes several times slower.
"""

from __future__ import annotations

import contextlib
import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from k2scale.findings.curves import Curve, CurvePoint
from k2scale.findings.failure import Failure
from k2scale.findings.wording import clip
from k2scale.growth import PowerLaw
from k2scale.records import Basis, Outcome
from k2scale.report import words
from k2scale.report.capacity import MEMORIES, Capacity
from k2scale.units import GIB

PAPER, INK, MUTED, RULE = "#ffffff", "#1c2430", "#5b6675", "#e1e5eb"
FAULT, BUDGET, BAR = "#b3261e", "#8a5a00", "#b9cfe8"
SERIES = ("#1f63b0", "#c8650a", "#12866f", "#9356b8")

# On the page each colour becomes the variable of the style sheet that has a dark value too.
_VARIABLES = {
    PAPER: "paper",
    INK: "ink",
    MUTED: "muted",
    RULE: "rule",
    FAULT: "fault",
    BUDGET: "budget",
    BAR: "bar",
    **{colour: f"series-{number}" for number, colour in enumerate(SERIES)},
}

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 8.5,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.left": False,
    "ytick.major.pad": 1,
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
_MOST_TICKS = 6
_PNG_DPI = 200

_OVERVIEW_WIDTH, _ROW_HEIGHT, _TITLE_HEIGHT, _BOTTOM = 8.6, 0.235, 0.9, 0.45
_MOST_ROWS = 28
_SUBJECT_LENGTH = 32
_MEMORY_RANGE = 2**26, 2**40

_WIDTH, _PLOT_HEIGHT, _TOP, _AXIS_HEIGHT, _LEGEND_LINE = 3.9, 1.9, 0.5, 0.46, 0.17
# A fit is not carried further than this beyond the last measurement.
_FARTHEST_PREDICTION = 100


@dataclass(frozen=True)
class Marker:
    """How one basis looks, wherever it is drawn."""

    marker: str
    line: str
    filled: bool

    def point(self, colour: str, size: float) -> dict[str, Any]:
        fill = colour if self.filled else PAPER
        return {"marker": self.marker, "ms": size, "mfc": fill, "mec": colour, "ls": "none"}


MARKS = {
    Basis.MEASURED: Marker("o", "-", filled=True),
    Basis.DERIVED: Marker("D", "--", filled=False),
    Basis.PREDICTED: Marker("o", ":", filled=False),
}


@dataclass(frozen=True)
class Plot:
    name: str
    """The stem of its file."""
    description: str
    svg: bytes
    png: bytes | None

    @property
    def inline(self) -> Markup:
        """The SVG as an element of the page."""
        root = ElementTree.fromstring(self.svg)
        for element in root.iter():
            _adapt(element)
        for parent in list(root.iter()):
            parent[:] = [child for child in parent if child.tag not in ("metadata", "style")]
        root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img"}
        root.set("aria-label", words.printable(self.description))
        return Markup(ElementTree.tostring(root, encoding="unicode"))


def outcome_colour(outcome: Outcome) -> str:
    return BUDGET if outcome.is_wall else FAULT


def label(text: str, length: int) -> str:
    """Other people's text, as one short line."""
    return clip(" ".join(words.printable(text).split()), length)


@contextlib.contextmanager
def plot_style() -> Iterator[None]:
    """Draw and render inside this, so that the user's matplotlibrc has no say."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render(figure: Figure, name: str, description: str, png: bool) -> Plot:
    def saved(**options: Any) -> bytes:
        buffer = io.BytesIO()
        figure.savefig(buffer, **options)
        return buffer.getvalue()

    # The salt makes the ids repeatable, and distinct between the plots of one page.
    mpl.rcParams["svg.hashsalt"] = name
    svg = saved(format="svg", metadata={"Date": None})
    return Plot(name, description, svg, saved(format="png", dpi=_PNG_DPI) if png else None)


def tick_decades(axis: Axis, low: float, high: float, show: Callable[[float], str]) -> None:
    ticks = [10.0**power for power in _powers(low, high, 10)]
    if len(ticks) < 3:
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
        steps = (step * 10.0**power for power in decades for step in (1, 2, 5))
        ticks = [tick for tick in steps if low <= tick <= high]
    _set_ticks(axis, ticks, show)


def tick_bytes(axis: Axis, low: float, high: float, show: Callable[[float], str]) -> None:
    _set_ticks(axis, [2.0**power for power in _powers(low, high, 2)], show)


def _powers(low: float, high: float, base: int) -> range:
    return range(math.ceil(math.log(low, base)), math.floor(math.log(high, base)) + 1)


def _set_ticks(axis: Axis, ticks: list[float], show: Callable[[float], str]) -> None:
    kept = ticks[:: -max(1, math.ceil(len(ticks) / _MOST_TICKS))]
    axis.set_ticks([math.log10(tick) for tick in kept], [show(tick) for tick in kept])


def _adapt(element: ElementTree.Element) -> None:
    element.tag = element.tag.rpartition("}")[2]
    element.attrib = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    element.tail = None
    if element.tag == "g":
        element.attrib.pop("id", None)
    if style := element.get("style"):
        style = re.sub(r"font-family:[^;]*;?", "", style)
        element.set("style", re.sub(r"#[0-9a-f]{6}\b", _as_variable, style))


def _as_variable(colour: re.Match[str]) -> str:
    return f"var(--{_VARIABLES[colour[0]]})" if colour[0] in _VARIABLES else colour[0]


def plot_limits(capacities: Sequence[Capacity], name: str, png: bool) -> Plot | None:
    """The memory that each operation takes to reach its first overflow. All are of one platform."""
    known = [capacity for capacity in capacities if capacity.overflow or capacity.standing.ends]
    shown = sorted(known, key=_interest)[:_MOST_ROWS]
    if not shown:
        return None
    shown.sort(key=lambda capacity: capacity.overflow_bytes or math.inf)
    usual = Counter(capacity.build for capacity in shown).most_common(1)[0][0]
    title = f"Where each operation stops in {usual.label}"
    figure, axes = _frame(len(shown), title)
    for place, capacity in enumerate(shown):
        history = capacity.history
        is_short = len(history.label) <= _SUBJECT_LENGTH
        subject = history.label if is_short else f"{history.workload.name}, by {history.unit}"
        subject += "" if capacity.build is usual else f" on {capacity.build.name}"
        _draw_row(axes, place, subject, capacity)
    bases = {capacity.overflow.basis for capacity in shown if capacity.overflow}
    keys = [
        Line2D([], [], label=f"{basis} overflow", **MARKS[basis].point(MUTED, 5.5))
        for basis in Basis
        if basis in bases
    ]
    runs = Patch(color=BAR, label="memory to get there (mostly predicted)")
    figure.legend(handles=[runs, *keys], loc="lower center", ncols=4, handletextpad=0.4)
    return render(figure, name, f"{title}. The report's table of what fits has its numbers.", png)


def _interest(capacity: Capacity) -> tuple[bool, bool, bool]:
    """Lower is shown sooner: what can be drawn, default options, and silently wrong results."""
    silent = capacity.overflow is not None and capacity.overflow.outcome is Outcome.WRONG
    return (
        capacity.overflow_bytes is None,
        bool(capacity.history.workload.changed) and not silent,
        not silent,
    )


def _frame(rows: int, title: str) -> tuple[Figure, Axes]:
    plot_height = rows * _ROW_HEIGHT
    height = _BOTTOM + plot_height + _TITLE_HEIGHT
    figure = Figure(figsize=(_OVERVIEW_WIDTH, height))
    axes = figure.add_axes((0.245, _BOTTOM / height, 0.24, plot_height / height))
    figure.text(0.01, 1 - 0.24 / height, label(title, 80), size=11, weight="bold")
    about = "With less memory than its bar shows, an operation runs out of memory first."
    figure.text(0.01, 1 - 0.44 / height, about, color=MUTED)
    ticks = (GIB, *MEMORIES)
    axes.set_xticks([math.log2(tick) for tick in ticks], [str(tick // GIB) for tick in ticks])
    axes.set(xlim=tuple(map(math.log2, _MEMORY_RANGE)), ylim=(rows - 0.5, -0.5), yticks=[])
    axes.tick_params(bottom=False, labelbottom=False, labeltop=True, pad=0)
    axes.spines["bottom"].set_visible(False)
    axes.grid(axis="x")
    for place, heading in ((-0.04, "GiB"), (1.06, "first overflow"), (1.9, "in")):
        axes.annotate(heading, (place, 1), (0, 5.5), "axes fraction", "offset points", color=MUTED)
    return figure, axes


def _draw_row(axes: Axes, place: int, subject: str, capacity: Capacity) -> None:
    def write(across: float, text: str, length: int, **style: Any) -> None:
        transform = axes.get_yaxis_transform()
        axes.text(across, place, label(text, length), transform=transform, va="center", **style)

    overflow, unit = capacity.overflow, capacity.history.unit
    write(-0.98, subject, _SUBJECT_LENGTH, size=8)
    if not overflow:
        wall = capacity.standing.ends[0]
        write(1.06, f"none known; {words.describe(wall, unit)}", 68, size=8, color=MUTED)
        return
    colour = FAULT if overflow.basis is not Basis.PREDICTED else MUTED
    write(1.06, f"{words.figure(overflow)} {unit}", 28, size=8)
    silent = overflow.outcome is Outcome.WRONG
    function = words.function(overflow).removeprefix(f"{capacity.history.library}::")
    write(
        1.9,
        "silently wrong" if silent else function,
        40,
        size=7.5,
        color=FAULT if silent else MUTED,
    )
    left, right = map(math.log2, _MEMORY_RANGE)
    if needed := capacity.overflow_bytes:
        end = min(right, math.log2(max(needed, _MEMORY_RANGE[0])))
        axes.plot([left, end], [place, place], color=BAR, lw=7, solid_capstyle="butt")
        axes.plot([end], [place], clip_on=False, **MARKS[overflow.basis].point(colour, 5.5))
    else:
        write(0.01, f"{overflow.basis}; memory not fitted", 40, size=7.5, color=MUTED)


@dataclass(frozen=True)
class Quantity:
    name: str
    title: str
    read: Callable[[CurvePoint], float | None]
    fit: Callable[[Curve], PowerLaw | None]
    show: Callable[[float], str]
    tick: Callable[[Axis, float, float, Callable[[float], str]], None]


TIME = Quantity(
    "time",
    "Time",
    lambda point: point.seconds,
    lambda curve: curve.time,
    lambda seconds: words.duration(seconds) if seconds < 1 else f"{words.rounded(seconds)} s",
    tick_decades,
)
MEMORY = Quantity(
    "memory",
    "Peak {memory}",
    lambda point: point.peak_bytes,
    lambda curve: curve.memory,
    words.amount,
    tick_bytes,
)
UNIT_COST = Quantity(
    "cost",
    "Time per {element}",
    lambda point: point.seconds and point.seconds / point.elements,
    lambda curve: None,
    words.duration,
    tick_decades,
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
        (line, colour)
        for line, colour in zip(series, SERIES, strict=False)
        if any(map(quantity.read, line.curve.points))
    ]
    if not drawn:
        return None
    first = drawn[0][0].curve
    on_cpu = any(line.curve.history.platform.device == "cpu" for line, _ in drawn)
    memory = "memory" if on_cpu else "GPU memory"
    title = quantity.title.format(element=words.element(first), memory=memory)
    figure, axes = _panel(title, subject, first.history.unit, legend_lines=len(series) + 1)
    entries = [_draw_series(axes, line, quantity, colour) for line, colour in drawn]
    walls = [] if quantity is UNIT_COST else [(line.curve, colour) for line, colour in drawn]
    bases = {
        basis
        for curve, colour in walls[::-1]
        for basis in _draw_ends(axes, curve, quantity, colour)
    }
    _scale(axes, quantity)
    _name_ends(axes, [wall for curve, _ in walls for wall in curve.standing.ends])
    _add_legends(figure, entries, bases)
    names = ", ".join(line.name for line, _ in drawn)
    description = f"{title} of {subject} against {first.history.unit}, log-log, for {names}"
    return render(figure, f"{stem}-{quantity.name}", description, png)


def _panel(title: str, subject: str, unit: str, legend_lines: int) -> tuple[Figure, Axes]:
    bottom = _AXIS_HEIGHT + legend_lines * _LEGEND_LINE + 0.06
    height = bottom + _PLOT_HEIGHT + _TOP
    figure = Figure(figsize=(_WIDTH, height))
    axes = figure.add_axes((0.16, bottom / height, 0.8, _PLOT_HEIGHT / height))
    figure.text(0.02, 1 - 0.17 / height, label(title, 44), size=10, weight="bold")
    figure.text(0.02, 1 - 0.34 / height, label(subject, 60), size=8, color=MUTED)
    figure.text(0.56, (bottom - 0.38) / height, label(unit, 40), ha="center", color=MUTED)
    axes.grid(axis="y")
    return figure, axes


def _draw_series(axes: Axes, series: Series, quantity: Quantity, colour: str) -> tuple[Artist, str]:
    known = [(at.size, value) for at in series.curve.points if (value := quantity.read(at))]
    sizes, values = ([*map(math.log10, part)] for part in zip(*known, strict=True))
    # The first series, the newest build, lies on top.
    depth = 3 - SERIES.index(colour) / 10
    (line,) = axes.plot(sizes, values, color=colour, lw=1.1, marker="o", ms=3, zorder=depth)
    fit, name = quantity.fit(series.curve), label(series.name, 30)
    if series.curve.contended and quantity is not MEMORY:
        name += " (busy machine)"
    return line, f"{name}: exponent {fit.exponent:.2f}" if fit else name


def _draw_ends(axes: Axes, curve: Curve, quantity: Quantity, colour: str) -> set[Basis]:
    """Mark the onsets, and carry the fit on to the last. Returns the bases that were drawn."""
    ends = [wall for wall in curve.standing.ends if wall.size > 0]
    for wall in ends:
        mark, place = MARKS[wall.basis], math.log10(wall.size)
        axes.axvline(place, color=colour, ls=mark.line, lw=0.8, zorder=1.8)
        top = axes.get_xaxis_transform()
        axes.plot([place], [1], transform=top, clip_on=False, **mark.point(colour, 4.5))
    bases = {wall.basis for wall in ends}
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
    tick_decades(axes.xaxis, max(1, 10**left), 10**right, words.rounded)
    quantity.tick(axes.yaxis, 10**low, 10**high, quantity.show)
    axes.set(xlim=(left, right), ylim=(low, high))


def _name_ends(axes: Axes, walls: Sequence[Failure]) -> None:
    """Write along the onset lines, leaving out a name that would touch an earlier one."""
    left, right = axes.get_xlim()
    taken: list[float] = []
    for wall in sorted(walls, key=lambda wall: bool(words.budget_of(wall))):
        place = (math.log10(max(1, wall.size)) - left) / (right - left)
        if all(abs(place - other) > 0.05 for other in taken):
            taken.append(place)
            text = f"{wall.outcome}, {words.budget_of(wall) or words.rounded(wall.size)}"
            axes.text(
                place - 0.012,
                0.03,
                text,
                transform=axes.transAxes,
                rotation=90,
                rotation_mode="anchor",
                size=7.5,
                color=outcome_colour(wall.outcome),
                bbox={"fc": PAPER, "ec": "none", "pad": 0.5},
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
            (Line2D([], [], c=MUTED, lw=1, **_key_style(basis)), str(basis))
            for basis in Basis
            if basis in bases or basis is Basis.MEASURED
        ]
        add(keys, len(entries), len(keys))


def _key_style(basis: Basis) -> dict[str, Any]:
    return {**MARKS[basis].point(MUTED, 4), "ls": MARKS[basis].line}
