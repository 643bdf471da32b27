"""How a workload's memory depends on all its axes, from small probes of many shapes."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np
from scipy.optimize import linprog

from k2scale.findings.cost import LEAST_MEMORY_ERROR
from k2scale.formulas import Point, Term
from k2scale.predict.axes import fits
from k2scale.predict.axes.fits import Monomial, Reals, values_at
from k2scale.predict.axes.space import Space
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Bound, MemoryLaws, Outcome, Probe
from k2scale.units import MIB

AS_IF_LARGE = {"MALLOC_MMAP_THRESHOLD_": str(MIB // 4)}
"""malloc gives a large block back as soon as it is freed, but a small one only when told so."""

_SHAPES_AN_AXIS, _TESTS_AN_AXIS = 18, 6
_AMPLE_BYTES, _AMPLE_SECONDS = 56 * MIB, 0.4
_NOISE_BYTES = 16 * MIB
_AIMS, _LONGEST_STEP, _LARGEST_VOLUME = 6, 16, 2**32
_PLACES, _NEAR_PLACES = 64, 6
_LEAST_TERM = 0.15
_CLEARLY_BETTER = 1.3
_WORST_ERROR = 0.9

_Sample = tuple[Point, Probe]


def measure_memory(
    space: Space,
    probers: tuple[Prober, Prober],
    smallest: Point,
    bounds: Sequence[Bound],
    progress: Progress,
) -> tuple[MemoryLaws | None, str]:
    """The law, and any failure that the bounds did not foresee.

    One of the probers runs `AS_IF_LARGE`. They take turns, as a real size lies between the two.
    """
    bases = list(_bases(space, smallest, bounds))
    squares = [(name, name) for name in smallest if name in space.axes]
    sampler = _Sampler(space, smallest, bounds, [*bases[0][0], *squares], progress)
    samples = sampler.sample(probers, _SHAPES_AN_AXIS * len(smallest), check=False)
    tests = sampler.sample(probers, _TESTS_AN_AXIS * len(smallest), check=True)
    has_enough = len(samples) >= len(tests) >= _TESTS_AN_AXIS * len(smallest) / 2
    return _find_law(samples, tests, bases) if has_enough else None, sampler.surprise()


def _find_law(
    samples: Sequence[_Sample],
    tests: Sequence[_Sample],
    bases: Sequence[tuple[list[Monomial], float]],
) -> MemoryLaws | None:
    """None if it does not predict the tests."""
    points, peaks = _points(samples), _column(samples, _resident)
    idle = int(peaks.min())
    grown, added = peaks - idle, _column(samples, lambda probe: probe.peak_bytes or 0)

    def misfit(basis: Sequence[Monomial]) -> float:
        fitted = values_at(fits.estimate(points, basis, grown, _NOISE_BYTES, _LEAST_TERM), points)
        return math.hypot(*(fitted - grown) / np.maximum(grown, _NOISE_BYTES))

    basis, _ = min(bases, key=lambda choice: misfit(choice[0]) * choice[1])
    laws = MemoryLaws(idle, _fit(points, basis, grown), _fit(points, basis, added), 0)
    errors = [
        abs(_resident(probe) - laws.peak(point)) / max(laws.peak(point) - idle, 2 * _NOISE_BYTES)
        for point, probe in tests
    ]
    error = max(LEAST_MEMORY_ERROR, round(float(np.quantile(errors, 0.9)), 2))
    if error > _WORST_ERROR:
        return None
    return replace(laws, error=error, ceiling=_raised(laws, [*samples, *tests]))


def _raised(laws: MemoryLaws, samples: Sequence[_Sample]) -> list[list[Term]]:
    """Only the parts that prevail in an exceeding probe rise, so the others stay tight."""
    points, peaks = _points(samples), _column(samples, _resident)
    design = np.array([_values(part, points) for part in laws.whole]).reshape(-1, len(peaks)).T
    needed = peaks - laws.idle_bytes - _NOISE_BYTES / 2
    telling = (needed > 0) & (design.sum(axis=1) > _NOISE_BYTES)
    if not telling.any():
        return laws.whole
    shares = design[telling] / needed[telling, None]
    weights = linprog(shares.mean(axis=0), -shares, -np.ones(len(shares)), bounds=(1, None)).x
    return [_scaled(part, weight) for part, weight in zip(laws.whole, weights, strict=True)]


def _values(part: Sequence[Term], points: dict[str, Reals]) -> Reals:
    highest: Reals = np.max([values_at([term], points) for term in part], axis=0)
    return highest


def _scaled(part: Sequence[Term], weight: float) -> list[Term]:
    return [Term(float(f"{weight * term.factor:.4g}"), term.names) for term in part]


def _bases(
    space: Space, smallest: Point, bounds: Sequence[Bound]
) -> Iterator[tuple[list[Monomial], float]]:
    """Each with a handicap, as a cap or a power that fits only noise would blow up later."""
    traced = [tuple(term.names) for bound in bounds if bound.exact for term in bound.terms]
    # An option that is no axis takes memory only as a cap, or where a traced value counts it.
    others = set(smallest) - set(space.axes)
    for place, names in enumerate([list(smallest), *fits.with_caps(list(smallest))]):
        own = [name for name in names if name not in others]
        for degree in (1, 2, 3):
            products = itertools.chain(
                *(itertools.combinations_with_replacement(own, n) for n in range(degree + 1))
            )
            basis = list(dict.fromkeys([*fits.multilinear(own, 4), *traced, *products]))
            yield basis, _CLEARLY_BETTER ** (bool(place) + degree - 1)


def _fit(points: dict[str, Reals], basis: Sequence[Monomial], column: Reals) -> list[list[Term]]:
    """Two blocks of memory may not be held at the same time, so the larger of two is a part too."""
    terms = fits.estimate(points, basis, column, _NOISE_BYTES, _LEAST_TERM)
    parts = [list(part) for count in (1, 2) for part in itertools.combinations(terms, count)]
    weights = fits.weigh(
        [_values(part, points) for part in parts], column, _NOISE_BYTES, _LEAST_TERM
    )
    return [_scaled(parts[place], weight) for place, weight in weights.items()]


@dataclass
class _Sampler:
    """Aims each probe at ample memory by the law so far, since climbing there would cost more."""

    space: Space
    smallest: Point
    bounds: Sequence[Bound]
    basis: Sequence[Monomial]
    progress: Progress
    chance: random.Random = field(default_factory=lambda: random.Random(0))
    samples: list[_Sample] = field(default_factory=list)
    failures: list[tuple[Point, str]] = field(default_factory=list)
    """What failed within the bounds, and not for its budget."""
    too_slow: list[Point] = field(default_factory=list)
    """Half of each point that took a whole deadline. None as large in every axis is tried."""
    reach: float = _LONGEST_STEP
    """The largest volume that has passed: the product of the axes."""

    def sample(self, probers: Sequence[Prober], shapes: int, check: bool) -> list[_Sample]:
        earlier = len(self.samples)
        for number, prober in zip(range(1, shapes + 1), itertools.cycle(probers)):
            self.progress.doing(f"Measuring the memory of shape {number} of {shapes}")
            shares = {name: self.chance.gammavariate(0.8, 1) for name in self.smallest}
            shape = {name: share / sum(shares.values()) for name, share in shares.items()}
            self._measure(prober, shape, check)
        return self.samples[earlier:]

    def surprise(self) -> str:
        """A failure with a pass above it in every axis is a rule of the workload, and no limit."""
        for point, how in self.failures:
            if not any(all(own[n] >= point[n] for n in point) for own, _ in self.samples):
                values = ", ".join(f"{name}={value:,}" for name, value in point.items())
                return f"No law explains that it fails with {values}: {how}"
        return ""

    def _measure(self, prober: Prober, shape: dict[str, float], check: bool) -> None:
        """`shape` has each axis's share of the growth."""
        low, high = 1.0, float(_LARGEST_VOLUME)
        for _ in range(_AIMS):
            top = min(high, self.reach * _LONGEST_STEP)
            volumes = np.geomspace(min(low, top), top, _PLACES) if self.samples else np.ones(1)
            points = {n: self.smallest[n] - 1 + np.round(volumes**s) for n, s in shape.items()}
            place = max(0, int((self._load(points) < 1).sum()) - 1)
            point = {name: int(values[place]) for name, values in points.items()}
            own = self.space.prober_at(prober, point, check)
            objection = own.objection() if check else None
            probe = None if objection else own.probe(point[self.space.size_name])
            if probe is None or probe.outcome is not Outcome.OK:
                if not (probe and probe.outcome.is_wall):
                    how = f"{probe.outcome}. {probe.evidence.summary}" if probe else objection
                    self.failures.append((point, str(how)))
                elif probe.outcome is Outcome.TIMEOUT:
                    self.too_slow.append({name: value // 2 for name, value in point.items()})
                high = max(1, volumes[place] / _LONGEST_STEP)
                continue
            self.samples.append((point, probe))
            self.reach, low = max(self.reach, volumes[place]), volumes[place]
            next_up = {name: row[place : place + _NEAR_PLACES] for name, row in points.items()}
            if low >= high or self._load(next_up).max() > 0.5:
                return

    def _load(self, points: dict[str, Reals]) -> Reals:
        """From 1 on, a point takes ample memory or time, or overflows."""
        loads = [
            values_at(bound.terms, points) * (1 + bound.error) / bound.limit
            for bound in self.bounds
        ]
        for slow in self.too_slow:
            loads.append(np.min([points[name] / max(1, slow[name]) for name in slow], axis=0))
        ample = {"resident_bytes": _AMPLE_BYTES, "busy_seconds": _AMPLE_SECONDS}
        for name, amount in ample.items() if self.samples else ():
            column, known = _column(self.samples, attrgetter(name)), _points(self.samples)
            terms = fits.estimate(known, self.basis, column - column.min(), amount / 4, 0)
            loads.append(values_at([term for term in terms if term.names], points) / amount)
        highest: Reals = np.max([*loads, values_at([], points)], axis=0)
        return highest


def _resident(probe: Probe) -> float:
    return probe.resident_bytes or 0


def _column(samples: Sequence[_Sample], read: Callable[[Probe], float]) -> Reals:
    return np.array([read(probe) for _, probe in samples], float)


def _points(samples: Sequence[_Sample]) -> dict[str, Reals]:
    return fits.by_axis([point for point, _ in samples])
