"""Time and memory against size, from the probes that passed."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from k2scale.records import Outcome, Probe
from k2scale.report import words
from k2scale.report.cells import Cell
from k2scale.report.survey import Column, Row
from k2scale.search.fits import FLOOR_BYTES, FLOOR_SECONDS, PowerLaw, fit_growth

T = TypeVar("T")

_POINTS_PER_OCTAVE = 2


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

    @property
    def cell(self) -> Cell:
        return self.row.cells[self.column]

    @property
    def timed(self) -> list[Point]:
        """Never empty."""
        return [point for point in self.points if point.seconds]

    @property
    def quality(self) -> tuple[bool, bool]:
        """Higher is better to show: one with a fit, and one timed on a quiet machine."""
        return self.time is not None, not self.contended


def make_curve(row: Row, column: Column) -> Curve | None:
    repeats: dict[int, list[Probe]] = defaultdict(list)
    for probe in row.cells[column].probes:
        if probe.outcome is Outcome.OK and probe.size > 0 and _is_positive(probe.seconds):
            repeats[probe.size].append(probe)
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
            _median(map(_peak_bytes, probes)),
            _arcs(probes[-1]) if by_arcs else probes[0].size,
        )
        for probes in chosen
    ]
    element = "output arc" if by_arcs else words.one_of(row.unit)
    time = fit_growth([(at.size, at.seconds) for at in points], FLOOR_SECONDS)
    memory = fit_growth([(at.size, at.peak_bytes) for at in points], FLOOR_BYTES)
    return Curve(row, column, points, element, time, memory, contended)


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


def _peak_bytes(probe: Probe) -> int | None:
    """On a GPU, the memory that matters is the card's."""
    peak = probe.peak_bytes if probe.conditions.device == "cpu" else probe.gpu.get("peak_bytes")
    return peak if isinstance(peak, int) else None


def _is_positive(value: float | None) -> bool:
    return value is not None and 0 < value < math.inf


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value and _is_positive(value)]
    return statistics.median(known) if known else None
