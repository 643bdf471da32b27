"""What all plots share: the palette, logarithmic axes, and SVG that follows the page's theme."""

from __future__ import annotations

import contextlib
import io
import math
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from k2scale.records import Basis, Outcome
from k2scale.report import words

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
    return words.clip(" ".join(words.printable(text).split()), length)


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
