"""Traced runs all over a workload's axes: many small ones to fit, and larger ones to test by."""

from __future__ import annotations

import functools
import itertools
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from k2scale.findings.margins import extrapolation_error
from k2scale.formulas import Point, Term, evaluate
from k2scale.growth import first_reaching
from k2scale.predict.axes import fits
from k2scale.predict.axes.fits import SAMPLES, Reals
from k2scale.predict.axes.space import Space
from k2scale.predict.exchange import Report
from k2scale.predict.ladder import next_size
from k2scale.predict.process import TracedHost
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Counts, Outcome, Probe
from k2scale.units import format_seconds

HELD_OUT_SPAN = 4
"""The end of each ray, down to this many times less, tests what was fitted without it."""
WORST_EXCESS = 1
"""Chance may double a value there. A steeper law does more."""
FARTHEST_STEP = 2**62

_SAMPLE_BLOCKS = 8_000_000
# The square roots of how far above its least an axis is drawn.
_LOW, _SPAN, _SPIKE = (1, 2.5), (1, 6), (5, 20)
_SPIKES = (0, 0, 1, 2, 2)
_LONGEST_STEP = 8
_RUNS_OF_A_STUDY = 250
_RAY_SECONDS = 10
"""A ray may run into the very overflow that makes the operation hang."""
_SLOPES, _UNIT = (11, 17, 7, 13, 19, 23), 2**30
_STAGES = (0.8, 1.3, 2.1, 3.4)


class TooFewSamplesError(Exception):
    """The message says how the others ended."""


class RehearsalLine:
    """Rehearsals run on one line through the axes, which stands in for a prober.

    Its steps serve as sizes, and are so fine that they tell n from n + 1.
    """

    def __init__(self, space: Space, prober: Prober, smallest: Point) -> None:
        self._space, self._prober, self.smallest = space, prober, smallest
        self.conditions = prober.conditions
        self.detours: dict[int, Point] = {}
        """Steps that stand for points off the line."""

    def at(self, step: int) -> dict[str, float]:
        slopes = zip(self.smallest.items(), itertools.cycle(_SLOPES))
        return {name: least + slope * step / _UNIT for (name, least), slope in slopes}

    def rounded(self, step: int) -> Point:
        on_line = {name: math.ceil(value) for name, value in self.at(step).items()}
        return self.detours.get(step, on_line)

    def prober_at(self, point: Point) -> tuple[Prober, int]:
        """For any point, on the line or not: a prober with its options, and its size."""
        return self._space.prober_at(self._prober, point), point[self._space.size_name]

    def probe(self, size: int, *, fresh: bool = False) -> Probe:
        prober, own_size = self.prober_at(self.rounded(size))
        return prober.probe(own_size, fresh=fresh)

    def counts(self, size: int) -> Counts:
        return {}

    def axes_at(self, size: int) -> list[object]:
        return list(self.rounded(size).values())

    def reaching(self, terms: Sequence[Term], limit: int) -> int | None:
        return first_reaching(
            lambda step: math.floor(evaluate(terms, self.at(step))), limit, 1, FARTHEST_STEP
        )


@dataclass
class Samples:
    """`SAMPLES` small ones, and then those on rays and in corners.

    A column holds one value of each sample, and NaN where there is none.
    """

    points: list[Point] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    stages: dict[int, int] = field(default_factory=dict)
    """For each traced step of the line, its place among the samples."""
    rays: list[dict[float, int]] = field(default_factory=list)
    """For each axis, and then for all at once: how far out a sample lies, and its place."""

    @property
    def detours(self) -> dict[int, int]:
        """As `stages`, for values of 64 bits. On the line they are as small as any other count."""
        places = self.without_corners(np.arange(len(self.points), dtype=float))
        return {int(place) + 1: int(place) for place in places[places >= 0]}

    def without_corners(self, column: Reals) -> Reals:
        """With all other axes at their least, constants and rounding prevail over any law."""
        on_rays = [place for ray in self.rays for place in ray.values()]
        places = np.arange(len(column))
        return np.where((places < SAMPLES) | np.isin(places, on_rays), column, np.nan)

    def column(self, key: int, field: int) -> Reals:
        rows = (report.ranges.get(key) for report in self.reports)
        return np.array([row[field] if row else np.nan for row in rows], float)

    def held_out(self, column: Reals) -> NDArray[np.bool_]:
        """The samples that test a fit to the others: the end of each ray that has values."""
        ends = [
            place
            for ray in self._reached(column)
            for far, place in ray.items()
            if far * HELD_OUT_SPAN > max(ray)
        ]
        return np.isin(np.arange(len(column)), ends)

    def exponents(self, column: Reals, spans: int = 1) -> Reals:
        """How steeply a value grows along each ray: the least over its last held-out `spans`.

        NaN where too few runs reached it.
        """

        def exponent(ray: dict[float, int]) -> float:
            highest = dict(zip(ray, np.maximum.accumulate(column[list(ray.values())]), strict=True))
            ends = list(ray)[-1:]
            for far in reversed(ray):
                if far * HELD_OUT_SPAN <= ends[-1]:
                    ends.append(far)
            pairs = itertools.pairwise(ends[: spans + 1])
            slopes = [math.log(highest[far] / highest[near], far / near) for far, near in pairs]
            return min(slopes, default=np.nan)

        return np.array(list(map(exponent, self._reached(column))), float)

    def excess(self, column: Reals, ceiling: Reals) -> float:
        """By what share a value gains on `ceiling` at the held-out samples, over all the others."""
        # Small values are coarse, so they count as a share of the median at least.
        column = self.without_corners(column)
        shares = np.nan_to_num(column / np.maximum(ceiling, np.median(ceiling[column > 0])))
        held_out = self.held_out(column)
        outer, inner = shares[held_out].max(initial=0), shares[~held_out].max()
        return max(0, float(outer / inner) - 1) if inner > 0 else math.inf

    def _reached(self, column: Reals) -> list[dict[float, int]]:
        return [{far: at for far, at in ray.items() if column[at] > 0} for ray in self.rays]


class AxesSampler:
    def __init__(self, line: RehearsalLine, host: TracedHost, progress: Progress) -> None:
        self._line, self._host, self._progress = line, host, progress
        self._samples, self._smallest = Samples(), line.smallest
        self._failures: list[Probe] = []
        self._repeats: dict[int, Report | None] = {}

    def run(self, seconds: float) -> Samples:
        """It gives up at once if a study would take longer than `seconds`."""
        samples, chance = self._samples, random.Random(0)
        for step in (int(scale * _UNIT) for scale in _STAGES):
            probe, _ = run = self._host.trace(self._line, step)
            report = self._add(self._line.rounded(step), run)
            needed = _RUNS_OF_A_STUDY * probe.wall_seconds
            if report and len(samples.stages) == 1 and needed > seconds:
                raise TooFewSamplesError(
                    f"Its traced runs would take about {format_seconds(needed)}. "
                    f"Make its fixed part smaller, or give --timeout {math.ceil(needed * 1.5)}."
                )
            if report:
                samples.stages[step] = len(samples.points) - 1
            if not report or (len(samples.stages) > 1 and report.blocks > _SAMPLE_BLOCKS):
                break
        while samples.stages and len(samples.points) < SAMPLES > len(self._failures) / 2:
            self._progress.doing(f"Tracing point {len(samples.points) + 1} of {SAMPLES}")
            self._trace(self._draw(chance))
        if len(samples.points) < SAMPLES:
            first = self._failures[0]
            raise TooFewSamplesError(
                f"Small runs end with {first.outcome}. {first.evidence.summary}"
            )
        self._trace_rays()
        self._line.detours = {step: samples.points[at] for step, at in samples.detours.items()}
        return samples

    def repeat(self, place: int) -> Report | None:
        """A second run of a sample."""
        if place not in self._repeats:
            prober, size = self._line.prober_at(self._samples.points[place])
            self._repeats[place] = self._host.trace(prober, size)[1]
        return self._repeats[place]

    def _draw(self, chance: random.Random) -> Point:
        """A point that should be cheap, going by the runs so far.

        Most have one or two axes far above the others, so that the laws of those prevail.
        """
        blocks = np.array([report.blocks for report in self._samples.reports], float)
        names, seen = list(self._smallest), fits.by_axis(self._samples.points)
        cost = fits.estimate(seen, fits.multilinear(names, 4), blocks, blocks.min(), 0)
        reach = _LONGEST_STEP * max(map(self._volume, self._samples.points))
        spikes = chance.sample(names, min(len(names), chance.choice(_SPIKES)))
        spans = {name: _SPIKE if name in spikes else _LOW if spikes else _SPAN for name in names}
        # Where even the least of such points is costly, they all shrink.
        for power in np.geomspace(2, 0.25, 200).tolist():
            point = {
                name: least + round(chance.uniform(*spans[name]) ** power)
                for name, least in self._smallest.items()
            }
            is_cheap = evaluate(cost, point) < blocks.min() + _SAMPLE_BLOCKS
            if is_cheap and self._volume(point) <= reach:
                break
        return point

    def _volume(self, point: Point) -> float:
        return math.prod(point[name] - least + 1 for name, least in self._smallest.items())

    def _trace_rays(self) -> None:
        """Each axis alone, as far as `trace` would go: small runs miss a cap or a steeper law."""
        base = self._line.rounded(_UNIT // 12)
        for name, least in self._smallest.items():
            self._progress.doing(f"Tracing large values of {name}")
            sizes = self._climb([name], least, functools.partial(_moved, base, name))
            # A value may be largest where the other axes are least, as one that they divide is.
            for amount in sizes[1:-1] if len(base) > 1 else ():
                self._trace(_moved(self._smallest, name, amount))
        if len(base) > 1:
            self._climb(list(base), 1, functools.partial(_all_moved, base))

    def _climb(
        self, names: Sequence[str], smallest: int, point_at: Callable[[int], Point]
    ) -> list[int]:
        """Add a ray along these axes, on the ladder's way up. Returns its sizes."""
        costs: dict[int, int] = {}
        ray, failing = dict[float, int](), math.inf
        while (size := next_size(smallest, costs, failing) or 0) > max(costs, default=0):
            point = point_at(size)
            if report := self._trace(point, _RAY_SECONDS):
                far = statistics.geometric_mean(point[n] - self._smallest[n] + 1 for n in names)
                costs[size], ray[far] = report.blocks, len(self._samples.points) - 1
            elif self._failures[-1].outcome.is_wall:
                break
            else:
                failing = size
        self._samples.rays.append(ray)
        return list(costs)

    def _trace(self, point: Point, seconds: float = math.inf) -> Report | None:
        prober, size = self._line.prober_at(point)
        budget = prober.experiment.limits
        budget = replace(budget, timeout_seconds=min(seconds, budget.timeout_seconds))
        prober.experiment = replace(prober.experiment, limits=budget)
        return self._add(point, self._host.trace(prober, size))

    def _add(self, point: Point, run: tuple[Probe, Report | None]) -> Report | None:
        probe, report = run
        if not report or probe.outcome is not Outcome.OK:
            self._failures.append(probe)
            return None
        self._samples.points.append(point)
        self._samples.reports.append(report)
        return report


def _moved(point: Point, axis: str, amount: int) -> Point:
    return {**point, axis: amount}


def _all_moved(point: Point, size: int) -> Point:
    """Their product grows with the square of the size, which is what the ladder allows for."""
    return {name: amount - 1 + round(size ** (2 / len(point))) for name, amount in point.items()}


def error_of_excess(excess: float, column: Reals, target: int) -> float:
    """How far a value may have gained by `target`, if it goes on as `Samples.excess` saw it."""
    top = float(np.nanmax(column))
    return extrapolation_error(excess, top / HELD_OUT_SPAN, top, target)
