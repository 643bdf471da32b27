"""Puts a rehearsed bound to a real probe, where some configuration breaks it in little memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from k2scale.predict.axes.fits import random_points, values_at
from k2scale.predict.axes.space import Point, Space
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Bound, Laws, Outcome, Verdict

_CANDIDATES = 50_000
_WELL_PAST = 1.1, 1.9


def try_bounds(laws: Laws, space: Space, prober: Prober, progress: Progress) -> Iterator[Bound]:
    """Each bound with what the probe showed. A pass leaves all beyond it unknown, and not safe.

    Only a failure that shows by itself is tried, as one input may well hide a wrong result.
    """
    budget = prober.conditions.limits.memory_bytes
    for bound in laws.bounds:
        is_loud = bound.rehearsal and bound.rehearsal.outcome not in (Outcome.OK, Outcome.WRONG)
        point = _cheapest_past(bound, laws) if is_loud and not bound.is_ceiling else None
        if not (point and laws.memory and laws.memory.peak(point) < budget):
            yield bound
            continue
        progress.doing(f"Trying {bound.formula}")
        probe = space.prober_at(prober, point).probe(point[space.size_name])
        if probe.outcome is Outcome.OK:
            yield replace(bound, is_ceiling=True, verdict=Verdict.UNDECIDED)
        elif probe.operation_ran and not probe.outcome.is_wall:
            yield replace(bound, verdict=Verdict.CONFIRMED)
        else:
            yield bound


def _cheapest_past(bound: Bound, laws: Laws) -> Point | None:
    """Of random configurations that break this bound and no other."""
    bits = np.log2(bound.limit)
    points = random_points(laws.smallest, _CANDIDATES, bits - 6, bits + 6)
    share = values_at(bound.terms, points) / bound.limit
    is_telling = (_WELL_PAST[0] < share) & (share < _WELL_PAST[1])
    for other in (each for each in laws.bounds if each is not bound and not each.is_ceiling):
        is_telling &= values_at(other.terms, points) < other.safe_limit
    found = [{n: int(each[at]) for n, each in points.items()} for at in np.flatnonzero(is_telling)]
    return min(found, key=laws.memory.peak) if found and laws.memory else None
