"""The law of each block's size: exact if possible, and else fitted and held to the largest runs."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from k2scale.formulas import Term, added, differs_only_in, scaled
from k2scale.predict.axes import fits
from k2scale.predict.axes.fits import Reals, values_at
from k2scale.predict.memory.runs import Runs
from k2scale.records import Growth
from k2scale.units import MIB

_FITTED_SPAN = 256
"""Values this many times below the largest are mostly rounding, and count less."""
_CLEARLY_BETTER = 2
"""A higher power must fit this much better, as one that fits only noise would blow up later."""
_HIGHEST_POWER = 3
_SPARE_VALUES = 3
"""A law must explain so many more distinct values than it has terms."""
_WORST_MISFIT = 0.3
"""Of the logarithm. A table that doubles has 0.2."""
_STEP_SCATTER = 1.05
"""Such a table may be twice as large as a smooth law has it."""
_NEGLIGIBLE = 0.02
_SLOPE_SPAN, _TESTED_SPAN = 1.6, 16
_LEAST_SHARES = (0.5, 0.1, 0.02, 0.002)


def fit_growths(columns: Sequence[Reals], runs: Runs, names: Sequence[str]) -> list[Growth]:
    """A column has a value for each of `runs.fitted`, or NaN."""
    points = fits.by_axis([{name: run.point[name] for name in names} for run in runs.fitted])
    by_gaps: dict[bytes, list[int]] = defaultdict(list)
    laws: dict[int, list[Term]] = {}
    for number, column in enumerate(columns):
        if np.nanmin(column) == np.nanmax(column):
            laws[number] = [Term(int(np.nanmin(column)), [])]
        else:
            by_gaps[np.isnan(column).tobytes()].append(number)
    for numbers in by_gaps.values():
        known = ~np.isnan(columns[numbers[0]])
        table = np.array([columns[number][known] for number in numbers], np.int64).T
        exact = fits.exact_laws(_only(points, known), table)
        laws |= {numbers[place]: terms for place, terms in exact.items()}

    def growth(number: int, column: Reals) -> Growth:
        if np.isfinite(column).sum() == 1:
            return _seen_once(int(np.nanmax(column)), runs, names)
        return Growth(laws[number]) if number in laws else _estimate(points, column, runs)

    return [*itertools.starmap(growth, enumerate(columns))]


def _seen_once(amount: int, runs: Runs, names: Sequence[str]) -> Growth:
    """A library's buffer, most likely. But the largest run may have taken a new branch."""
    volume = math.prod(runs.ladder[-1].point[name] for name in names)
    fixed = [Term(amount, [])]
    return Growth(fixed, fixed, [Term(amount / volume, list(names))], amount)


def _only(points: Mapping[str, Reals], chosen: np.typing.NDArray[np.bool_]) -> dict[str, Reals]:
    return {name: values[chosen] for name, values in points.items()}


def _estimate(points: Mapping[str, Reals], column: Reals, runs: Runs) -> Growth:
    """The fit gives the form. The last rungs give the slope, as they are most like the aim."""
    known, rungs = ~np.isnan(column), len(runs.ladder)
    terms, is_lawful = _fit(_only(points, known), column[known])
    fitted, seen = values_at(terms, points), int(column[rungs - 1])
    low, middle, high, drift = _slopes(fitted[:rungs], column[:rungs])

    def line(slope: float) -> list[Term]:
        return added(scaled(terms, slope), [Term(round(seen - slope * fitted[rungs - 1]), [])])

    expected = np.maximum(values_at(line(middle), points), 0)
    scale = np.maximum(np.minimum(column, expected), max(1, seen / _TESTED_SPAN))
    misses = np.nan_to_num(abs(column - expected) / scale)
    on_ladder, sizes, shapes = np.split(misses, [rungs, rungs + len(runs.other_sizes)])
    most, size_scatter = int(np.nanmax(column)), float(sizes.max(initial=0))
    rises = np.nanmax(column[: rungs + len(sizes)]) == seen and size_scatter <= _STEP_SCATTER
    if not (is_lawful or rises) and most <= max(MIB, _NEGLIGIBLE * runs.ladder[-1].peak_bytes):
        # It is small and aimless, as is whatever a loop has left for its last chunk.
        return Growth([Term(seen, [])], [], [Term(most, [])], most)
    size_name, reached = next(iter(points)), runs.ladder[-1].point
    in_line = [differs_only_in(size_name, rung.point, reached) for rung in runs.ladder]
    spread = 1 + on_ladder[in_line].max()
    shape_scatter = max(float(np.quantile([0, *shapes], 0.9)), 0 if is_lawful else _STEP_SCATTER)
    return Growth(
        line(middle),
        line(min(low, middle / spread)),
        line(max(high, middle * spread)),
        seen,
        *(round(share, 4) for share in (drift, size_scatter, shape_scatter)),
    )


def _slopes(fitted: Reals, rungs: Reals) -> tuple[float, float, float, float]:
    """The least, typical and greatest bytes for each fitted byte at the top, and their drift."""
    marks = [len(rungs) - 1]
    known = np.flatnonzero(~np.isnan(rungs)).tolist()
    for rung in reversed(known):
        if 0 < fitted[rung] * _SLOPE_SPAN <= fitted[marks[-1]]:
            marks.append(rung)
    pairs = itertools.pairwise(marks[:4])
    slopes = [max(0, rungs[a] - rungs[b]) / (fitted[a] - fitted[b]) for a, b in pairs]
    if slopes[:2] == [0, 0]:
        return 0, 0, 0, 0  # It has met a cap, such as the length of a chunk.
    overall = rungs[-1] / fitted[-1] if fitted[-1] > 0 else 1
    low, middle, high = sorted([*slopes[:2], overall, overall, overall][:3])
    if len(slopes) == 3:
        # One leap may be chance, so only a change that two steps share is taken to go on.
        steps = itertools.pairwise(slope + max(overall / 8, 1e-9) for slope in slopes)
        return low, middle, high, statistics.median([1, *(a / b for a, b in steps)]) - 1
    # It is in too few rungs to tell. But if it more than doubled, it may be a square.
    leap = rungs[-1] / max(1, rungs[known[-2]]) if len(known) > 1 else 0
    return low, middle, high, min(max(0, leap / 2 - 1), 1) if len(known) <= _SPARE_VALUES else 0


def _fit(points: Mapping[str, Reals], column: Reals) -> tuple[list[Term], bool]:
    """The simplest law that no other beats clearly, and whether it deserves the name."""
    most_terms = len(set(column.tolist())) - _SPARE_VALUES
    degrees = dict.fromkeys(points, 1)
    best = _Fit(points, column, degrees)
    while best.misfit > 1 / column.max():
        raised = [{**degrees, n: d + 1} for n, d in degrees.items() if d < _HIGHEST_POWER]
        tries = [(_Fit(points, column, own), own) for own in raised]
        higher, own = min(tries, key=lambda found: found[0].misfit, default=(best, degrees))
        if higher.misfit * _CLEARLY_BETTER >= best.misfit:
            break
        # Each further term fits some of the noise, and so must earn its place.
        price = _CLEARLY_BETTER ** (1 + max(0, len(higher.simplest) - len(best.simplest)) / 2)
        if higher.misfit * price >= best.misfit or len(higher.simplest) > most_terms:
            break
        best, degrees = higher, own
    return best.simplest, best.misfit <= _WORST_MISFIT and len(best.simplest) <= most_terms


class _Fit:
    def __init__(self, points: Mapping[str, Reals], column: Reals, degrees: dict[str, int]) -> None:
        self._points, self._column, self._floor = points, column, column.max() / _FITTED_SPAN
        basis = fits.products(degrees)
        rough = fits.estimate(points, basis, column, self._floor, 0)
        # Without negative lesser terms, only a higher power could bend a line like `frames - 7`.
        lesser = {part for t in rough for part in fits.multilinear(t.names, len(t.names) - 1)}
        self._parts = [Term(1, list(names)) for names in basis]
        self._parts += [Term(-1, list(names)) for names in sorted(lesser)]
        self._design = [values_at([part], points) for part in self._parts]
        self.terms = self.terms_above(0)
        self.misfit = self.misfit_of(self.terms)

    @cached_property
    def simplest(self) -> list[Term]:
        simpler = (self.terms_above(share) for share in _LEAST_SHARES)
        allowed = max(self.misfit * _CLEARLY_BETTER, 1 / self._column.max())
        allowed = min(allowed, max(self.misfit, _WORST_MISFIT))
        return next((terms for terms in simpler if self.misfit_of(terms) <= allowed), self.terms)

    def terms_above(self, share: float) -> list[Term]:
        weights = fits.weigh(self._design, self._column, self._floor, share)
        return added(*(scaled([self._parts[place]], weight) for place, weight in weights.items()))

    def misfit_of(self, terms: Sequence[Term]) -> float:
        fitted = np.maximum(values_at(terms, self._points), 0)
        ratios = (fitted + self._floor) / (self._column + self._floor)
        return math.sqrt(np.mean(np.log(ratios) ** 2))
