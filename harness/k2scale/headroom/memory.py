"""How a workload's memory depends on all its axes, from small probes of many shapes."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from k2scale.formulas import Term, evaluate_peak
from k2scale.headroom import fits
from k2scale.headroom.fits import Monomial, Reals, values_at
from k2scale.headroom.space import Point, Space
from k2scale.progress import Progress
from k2scale.records import Bound, MemoryLaws, Outcome, Probe
from k2scale.runner.prober import Prober
from k2scale.units import MIB

_SHAPES_AN_AXIS, _FEWEST_SHAPES_AN_AXIS, _ALL_SECONDS = 22, 10, 30
_AMPLE_BYTES, _AMPLE_SECONDS = 56 * MIB, 0.4
_NOISE_BYTES = 16 * MIB
_AIMS, _LONGEST_STEP, _LARGEST_VOLUME = 6, 16, 2**32
_PLACES, _NEAR_PLACES = 64, 6
_LEAST_TERM = 0.15
_CLEARLY_BETTER = 1.3
_FOLDS = 6
_WORST_ERROR = 1
_LEAST_ERROR = 0.15
"""Small probes cannot vouch for more than this at a thousand times their size."""

_Sample = tuple[Point, Probe]


def measure_memory(
    space: Space, prober: Prober, smallest: Point, bounds: Sequence[Bound], progress: Progress
) -> MemoryLaws | None:
    """None if too few probes passed, or if no law predicts those that it was not fitted to."""
    # An option that is no axis takes memory only as a cap, or where a traced value counts it.
    traced = [tuple(term.names) for bound in bounds if bound.exact for term in bound.terms]
    others = set(smallest) - set(space.axes)
    # Each basis has its handicap, as a cap or a square that fits only noise would blow up later.
    bases = [
        (
            list(dict.fromkeys([*fits.multilinear(own, 4), *traced, *squares])),
            _CLEARLY_BETTER ** (bool(place) + bool(squares)),
        )
        for place, names in enumerate([list(smallest), *fits.with_caps(list(smallest))])
        for own in [[name for name in names if name not in others]]
        for squares in ([], [(name, name) for name in own])
    ]
    samples = _Sampler(space, prober, smallest, bounds, bases[1][0]).run(progress)
    if len(samples) < _FEWEST_SHAPES_AN_AXIS * len(smallest):
        return None
    points, peaks = _columns(samples), _column(samples, _resident)
    idle = int(peaks.min())
    grown = peaks - idle

    def misfit(basis: Sequence[Monomial]) -> float:
        fitted = values_at(fits.estimate(points, basis, grown, _NOISE_BYTES, _LEAST_TERM), points)
        return math.hypot(*(fitted - grown) / np.maximum(grown, _NOISE_BYTES))

    basis, _ = min(bases, key=lambda each: misfit(each[0]) * each[1])
    error = max(_LEAST_ERROR, round(_error_on_unseen(points, basis, grown), 2))
    added = _column(samples, lambda probe: probe.peak_bytes or 0)
    laws = (_fit(points, basis, each) for each in (grown, added))
    return MemoryLaws(idle, next(laws), next(laws), error) if error <= _WORST_ERROR else None


def _fit(points: dict[str, Reals], basis: Sequence[Monomial], column: Reals) -> list[list[Term]]:
    """Two blocks of memory may not be held at the same time, so the larger of two is a part too."""
    terms = fits.estimate(points, basis, column, _NOISE_BYTES, _LEAST_TERM)
    parts = [list(each) for count in (1, 2) for each in itertools.combinations(terms, count)]
    design = [np.max([values_at([term], points) for term in part], axis=0) for part in parts]
    weights = fits.weigh(design, column, _NOISE_BYTES, _LEAST_TERM) if parts else {}
    return [
        [Term(float(f"{weight * term.factor:.4g}"), term.names) for term in parts[place]]
        for place, weight in weights.items()
    ]


def _error_on_unseen(points: dict[str, Reals], basis: Sequence[Monomial], column: Reals) -> float:
    """What nine in ten samples stay within, each under a law that was fitted without it."""
    errors = []
    for fold in range(_FOLDS):
        unseen = np.arange(len(column)) % _FOLDS == fold
        law = _fit({name: each[~unseen] for name, each in points.items()}, basis, column[~unseen])
        for place in np.flatnonzero(unseen):
            due = evaluate_peak(law, {name: each[place] for name, each in points.items()})
            errors.append(abs(column[place] - due) / max(due, 2 * _NOISE_BYTES))
    return float(np.quantile(errors, 0.9))


@dataclass
class _Sampler:
    """Aims each probe at ample memory by the law so far, since climbing there would cost more."""

    space: Space
    prober: Prober
    smallest: Point
    bounds: Sequence[Bound]
    basis: Sequence[Monomial]
    samples: list[_Sample] = field(default_factory=list)
    reach: float = _LONGEST_STEP
    """The largest volume that has passed."""
    seconds: float = 0

    def run(self, progress: Progress) -> list[_Sample]:
        chance, count = random.Random(0), len(self.smallest)
        for number in range(_SHAPES_AN_AXIS * count):
            if self.seconds > _ALL_SECONDS and number >= _FEWEST_SHAPES_AN_AXIS * count:
                break
            progress.doing(f"Measuring the memory of shape {number + 1}")
            shares = {name: chance.gammavariate(0.8, 1) for name in self.smallest}
            self._measure({name: share / sum(shares.values()) for name, share in shares.items()})
        return self.samples

    def _measure(self, shape: dict[str, float]) -> None:
        """`shape` has each axis's share of the growth."""
        low, high = 1.0, float(_LARGEST_VOLUME)
        for _ in range(_AIMS):
            top = min(high, self.reach * _LONGEST_STEP)
            volumes = np.geomspace(min(low, top), top, _PLACES) if self.samples else np.ones(1)
            points = {n: self.smallest[n] - 1 + np.round(volumes**s) for n, s in shape.items()}
            place = max(0, int((self._load(points) < 1).sum()) - 1)
            point = {name: int(values[place]) for name, values in points.items()}
            probe = self.space.prober_at(self.prober, point).probe(point[self.space.size_name])
            self.seconds += probe.wall_seconds - probe.waited_seconds
            if probe.outcome is not Outcome.OK:
                high = volumes[place] / _LONGEST_STEP
                continue
            self.samples.append((point, probe))
            self.reach, low = max(self.reach, volumes[place]), volumes[place]
            next_up = {
                name: values[place : place + _NEAR_PLACES] for name, values in points.items()
            }
            if low == high or self._load(next_up).max() > 0.5:
                return

    def _load(self, points: dict[str, Reals]) -> Reals:
        """From 1 on, a point takes ample memory or time, or overflows."""
        loads = [values_at(each.terms, points) / each.safe_limit for each in self.bounds]
        ample = {_resident: _AMPLE_BYTES, _own_seconds: _AMPLE_SECONDS} if self.samples else {}
        for read, amount in ample.items():
            column, known = _column(self.samples, read), _columns(self.samples)
            terms = fits.estimate(known, self.basis, column - column.min(), amount / 4, 0)
            loads.append(values_at([each for each in terms if each.names], points) / amount)
        highest: Reals = np.max([*loads, values_at([], points)], axis=0)
        return highest


def _resident(probe: Probe) -> float:
    return probe.resident_bytes or 0


def _own_seconds(probe: Probe) -> float:
    return (probe.setup_seconds or 0) + (probe.seconds or 0) - probe.waited_seconds


def _column(samples: Sequence[_Sample], read: Callable[[Probe], float]) -> Reals:
    return np.array([read(probe) for _, probe in samples], float)


def _columns(samples: Sequence[_Sample]) -> dict[str, Reals]:
    return {name: np.array([point[name] for point, _ in samples], float) for name in samples[0][0]}
