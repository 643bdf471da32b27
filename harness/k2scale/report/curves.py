"""Time and memory against size, from the probes that passed, and curves side by side."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from k2scale.findings.cost import MemoryLaw, fit_memory
from k2scale.findings.standing import Standing
from k2scale.growth import FLOOR_BYTES, FLOOR_SECONDS, PowerLaw, fit_growth
from k2scale.records import Outcome, Probe
from k2scale.report import words
from k2scale.report.survey import Column, Row, Setting

T = TypeVar("T")

_POINTS_PER_OCTAVE = 2
_FEWEST_SIZES = 3


@dataclass(frozen=True)
class Point:
    """The medians of the probes at one size."""

    size: int
    seconds: float | None
    peak_bytes: float | None
    elements: int
    """What the cost is divided by: the result's arcs where it counts them, else the size."""


@dataclass(frozen=True)
class Curve:
    row: Row
    column: Column
    points: list[Point]
    element: str
    time: PowerLaw | None
    memory: PowerLaw | None
    contended: bool
    """The times include some from a busy machine, for want of others."""
    huge_pages: bool
    """Every probe of a curve had the same allocator setting. A user's process has none."""
    law: MemoryLaw | None
    """Of the whole process."""

    @property
    def cell(self) -> Standing:
        return self.row.cells[self.column]

    @property
    def timed(self) -> list[Point]:
        """Never empty."""
        return [point for point in self.points if point.seconds]

    @property
    def quality(self) -> tuple[bool, bool, bool]:
        """Higher is better to show: with a fit, with a user's allocator, and on a quiet machine."""
        return self.time is not None, not self.huge_pages, not self.contended

    @property
    def unit_cost(self) -> str:
        """Without the inputs, at the largest size with each figure: fixed costs matter least."""
        timed, last = self.timed[-1], self.points[-1]
        costs = ((words.duration, timed.seconds, timed), (words.amount, last.peak_bytes, last))
        each = " and ".join(show(cost / point.elements) for show, cost, point in costs if cost)
        return f"{each} per {self.element} besides the inputs{words.CONTENDED * self.contended}"

    @property
    def growth(self) -> str:
        """The cost of one element, and the fitted exponents."""
        fits = (("time", self.time), ("memory", self.memory))
        exponents = (f"{name} exponent {fit.exponent:.2f}" for name, fit in fits if fit)
        return "; ".join([self.unit_cost, *exponents])


def make_curve(row: Row, column: Column) -> Curve | None:
    series: dict[bool, dict[int, list[Probe]]] = {False: {}, True: {}}
    for probe in row.cells[column].probes:
        if probe.outcome is Outcome.OK and probe.size > 0 and _is_positive(probe.seconds):
            series[probe.conditions.huge_pages].setdefault(probe.size, []).append(probe)
    huge_pages = len(series[False]) < min(_FEWEST_SIZES, len(series[True]))
    repeats = series[huge_pages]
    if not repeats:
        return None
    probes = [probe for alike in repeats.values() for probe in alike]
    # A tiny probe is always quiet, and says nothing about the operation.
    quiet = {p.size for p in probes if not p.contended and (p.seconds or 0) >= FLOOR_SECONDS}
    contended = len(quiet) < 2 and any(p.contended and p.size not in quiet for p in probes)
    chosen = [repeats[size] for size in _thinned(repeats, quiet)]
    by_arcs = all(_arcs(probes[-1]) > 0 for probes in chosen)
    points = [
        Point(
            probes[0].size,
            _median(probe.seconds for probe in probes if contended or not probe.contended),
            _median(probe.device_peak_bytes for probe in probes),
            _arcs(probes[-1]) if by_arcs else probes[0].size,
        )
        for probes in chosen
    ]
    element = "output arc" if by_arcs else words.one_of(row.unit)
    time = fit_growth([(at.size, at.seconds) for at in points], FLOOR_SECONDS)
    memory = fit_growth([(at.size, at.peak_bytes) for at in points], FLOOR_BYTES)
    held = {size: _median(p.device_held_bytes for p in alike) for size, alike in repeats.items()}
    law = fit_memory({size: amount for size, amount in held.items() if amount})
    return Curve(row, column, points, element, time, memory, contended, huge_pages, law)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most `most` items, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(step * (len(items) - 1) / (most - 1))] for step in range(most)]


def _thinned(sizes: Iterable[int], preferred: set[int]) -> list[int]:
    """A search crowds its probes at the onset, where they would outweigh all others."""
    last_wins = sorted(sizes, key=lambda size: (size in preferred, size))
    steps = {round(math.log2(size) * _POINTS_PER_OCTAVE): size for size in last_wins}
    return sorted(steps.values())


def _arcs(probe: Probe) -> int:
    arcs = probe.counts.get("arcs") or probe.expected_counts.get("arcs")
    return arcs if isinstance(arcs, int) else 0


def _is_positive(value: float | None) -> bool:
    return value is not None and 0 < value < math.inf


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value and _is_positive(value)]
    return statistics.median(known) if known else None


@dataclass(frozen=True)
class _Choice:
    option: str
    alternative: str
    usual_name: str
    alternative_name: str


_CHOICES = (
    _Choice("engine", "openfst", "k2", "OpenFst"),
    _Choice("topo", "modified", "the standard topology", "the modified topology"),
)


@dataclass(frozen=True)
class Comparison:
    """Two rows that differ in one option alone, on the newest build that ran both."""

    usual: Curve
    alternative: Curve
    usual_name: str
    alternative_name: str
    option: str

    @property
    def title(self) -> str:
        return f"{self.usual.row.title} with {self.alternative_name}"

    @property
    def size(self) -> int | None:
        """The largest size that both ran, or else that lies within both ranges."""
        ours, theirs = ([at.size for at in each.timed] for each in (self.usual, self.alternative))
        top = min(ours[-1], theirs[-1])
        shared = max(set(ours) & set(theirs), default=0)
        if shared * 4 >= top:
            return shared
        return top if top >= max(ours[0], theirs[0]) else None

    @property
    def statement(self) -> str:
        size, curves = self.size, (self.usual, self.alternative)
        if size is None:
            return "The two ran at sizes too far apart to compare."
        # A ratio of times from a busy machine is one of loads.
        is_busy = any(each.contended for each in curves)
        costs = [
            f"{_times(ratio)} the {name}"
            for name, read in (("time", _seconds), ("memory", _memory))[is_busy:]
            if (ratio := self._ratio(size, read))
        ]
        if not costs:
            return "The two were timed on a busy machine, so their times are not compared."
        exact = all(any(at.size == size for at in each.timed) for each in curves)
        return (
            f"At {size:,} {self.usual.row.unit}, {self.alternative_name} takes "
            f"{' and '.join(costs)} of {self.usual_name} "
            f"({'measured' if exact else 'interpolated'} on {self.usual.column.label})."
        )

    def _ratio(self, size: int, read: Callable[[Point], float | None]) -> float | None:
        usual, alternative = _at(self.usual, size, read), _at(self.alternative, size, read)
        return alternative / usual if usual and alternative else None


def find_comparisons(setting: Setting) -> Iterator[Comparison]:
    for choice in _CHOICES:
        usual: dict[Hashable, Row] = {}
        alternatives: list[Row] = []
        for row in setting.rows:
            if row.workload.options.get(choice.option) == choice.alternative:
                alternatives.append(row)
            elif choice.option in row.workload.options:
                usual.setdefault(_apart_from(row, choice.option), row)
        for row in alternatives:
            partner = usual.get(_apart_from(row, choice.option))
            if partner and (curves := _newest_pair(partner, row)):
                yield Comparison(*curves, choice.usual_name, choice.alternative_name, choice.option)


def _apart_from(row: Row, option: str) -> Hashable:
    options = {key: value for key, value in row.workload.options.items() if key != option}
    return dataclasses.replace(row.workload, options=options).key


def _newest_pair(usual: Row, alternative: Row) -> tuple[Curve, Curve] | None:
    pairs = [
        (first, second)
        for column in reversed(usual.cells)
        if column in alternative.cells
        and (first := make_curve(usual, column))
        and (second := make_curve(alternative, column))
        and first.huge_pages == second.huge_pages
    ]
    return max(pairs, key=lambda pair: min(each.quality for each in pair), default=None)


def _seconds(point: Point) -> float | None:
    return point.seconds


def _memory(point: Point) -> float | None:
    return point.peak_bytes


def _at(curve: Curve, size: int, read: Callable[[Point], float | None]) -> float | None:
    known = [(at.size, value) for at in curve.points if (value := read(at))]
    if not known or not known[0][0] <= size <= known[-1][0]:
        return None
    sizes, values = np.log(np.array(known, dtype=float)).T
    return math.exp(np.interp(math.log(size), sizes, values))


def _times(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 9.95 else f"{words.rounded(round(ratio))}×"
