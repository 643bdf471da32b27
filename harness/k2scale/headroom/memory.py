"""How a workload's memory depends on all its axes, from small probes of many shapes."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence

import numpy as np

from k2scale.formulas import Term
from k2scale.headroom import fits
from k2scale.headroom.space import Point, Space
from k2scale.progress import Progress
from k2scale.records import Bound, MemoryLaws, Outcome, Probe
from k2scale.runner.prober import Prober
from k2scale.units import MIB

_MOST_SHAPES = 26
_AMPLE_BYTES, _AMPLE_SECONDS = 96 * MIB, 0.5
_NOISE_BYTES = 32 * MIB
_LARGEST_VOLUME = 2**34
_LEAST_TERM = 0.1
_CLEARLY_BETTER = 2
_WORST_ERROR = 0.6
_LEAST_ERROR = 0.1
"""Small probes cannot vouch for more than this at a thousand times their size."""

_Climb = list[tuple[Point, Probe]]


def measure_memory(
    space: Space, prober: Prober, smallest: Point, bounds: Sequence[Bound], progress: Progress
) -> MemoryLaws | None:
    """None if too few probes passed, or if no law predicts those that it was not fitted to."""
    climbs: list[_Climb] = []
    shapes = list(_shapes(smallest))
    for number, shape in enumerate(shapes, 1):
        progress.doing(f"Measuring the memory of shape {number} of {len(shapes)}")
        climbs += filter(None, [list(_climb(space, prober, smallest, shape))])
    if len(climbs) * 2 < len(shapes):
        return None
    # What the traced values count is what takes memory, so their products join the plain ones.
    traced = [tuple(term.names) for bound in bounds if bound.exact for term in bound.terms]
    plain, *capped = (
        list(dict.fromkeys([*fits.multilinear(names, 4), *traced, *((n, n) for n in names)]))
        for names in (list(smallest), *fits.with_caps(list(smallest)))
    )
    basis = min(
        [plain, *capped],
        key=lambda each: _misfit(climbs, each) * (1 if each is plain else _CLEARLY_BETTER),
    )
    errors = []
    for left_out in climbs:
        point, probe = left_out[-1]
        laws = _fit([each for each in climbs if each is not left_out], basis)
        grown = (probe.resident_bytes or 0) - laws.idle_bytes
        errors.append(abs(laws.peak(point) - laws.idle_bytes - grown) / max(grown, _AMPLE_BYTES))
    error = round(max(_LEAST_ERROR, float(np.quantile(errors, 0.8))), 2)
    return _fit(climbs, basis, error) if error <= _WORST_ERROR else None


def _misfit(climbs: Sequence[_Climb], basis: Sequence[fits.Monomial]) -> float:
    laws = _fit(climbs, basis)
    ends = (climb[-1] for climb in climbs)
    return math.hypot(*(laws.peak(point) - (probe.resident_bytes or 0) for point, probe in ends))


def _shapes(smallest: Point) -> Iterator[dict[str, float]]:
    """Each axis's share of the growth: alone, in pairs, and then all together."""
    chance, names = random.Random(0), list(smallest)
    few = [each for count in (1, 2) for each in itertools.combinations(names, count)]
    few = few[: _MOST_SHAPES * 2 // 3]
    for chosen in few:
        # Equal shares would not tell a product from a square, or from a cap.
        weights = dict(zip(chance.sample(chosen, len(chosen)), (3, 2), strict=False))
        yield {name: weights.get(name, 0) / sum(weights.values()) for name in names}
    for _ in range(min(_MOST_SHAPES - len(few), 3 * len(names))):
        shares = {name: chance.expovariate(1) + 0.2 for name in names}
        yield {name: share / sum(shares.values()) for name, share in shares.items()}


def _climb(
    space: Space, prober: Prober, smallest: Point, shape: dict[str, float]
) -> Iterator[tuple[Point, Probe]]:
    """Up to a probe that has grown well clear of the noise, or that takes long."""
    volume, idle = 16.0, None
    # The very smallest values are often a case of their own, so an axis at rest stays above them.
    chance = random.Random(repr(shape))
    base = {name: least + chance.randint(4, 9) for name, least in smallest.items()}
    while volume < _LARGEST_VOLUME:
        point = {name: base[name] + math.ceil(volume ** shape[name]) for name in smallest}
        probe = space.prober_at(prober, point).probe(point[space.size_name])
        if probe.outcome is not Outcome.OK:
            return
        yield point, probe
        idle = idle or probe.resident_bytes or 0
        seconds = (probe.setup_seconds or 0) + (probe.seconds or 0) - probe.waited_seconds
        done = max(((probe.resident_bytes or 0) - idle) / _AMPLE_BYTES, seconds / _AMPLE_SECONDS)
        if done >= 0.7:
            return
        volume *= min(16, max(2, 1.2 / max(done, 0.01)))


def _fit(climbs: Sequence[_Climb], basis: Sequence[fits.Monomial], error: float = 0) -> MemoryLaws:
    samples = [each for climb in climbs for each in climb]
    points = {name: np.array([p[name] for p, _ in samples], float) for name in samples[0][0]}

    def fit(amounts: Sequence[int | None]) -> tuple[int, list[Term]]:
        column = np.array(amounts, float)
        idle = int(column.min())
        return idle, fits.estimate(points, basis, column - idle, _NOISE_BYTES, _LEAST_TERM)

    probes = [probe for _, probe in samples]
    idle, whole = fit([each.resident_bytes for each in probes])
    start, operation = fit([each.peak_bytes for each in probes])
    return MemoryLaws(idle, whole, [*operation, Term(start, [])], error)
