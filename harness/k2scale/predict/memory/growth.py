"""The law of each block's size: exact if possible, and else fitted and held to the largest runs."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import attrgetter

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
_CLOSE_MISFIT, _WORST_MISFIT = 0.1, 0.3
"""Of the logarithm. A table that doubles has 0.2."""
_STEP_SCATTER = 1.05
"""Such a table may be twice as large as a smooth law has it."""
_NEGLIGIBLE = 0.02
_SLOPE_SPAN, _TESTED_SPAN = 1.6, 16
_LEAST_SHARES = (0.5, 0.1, 0.02, 0.002)


def fit_growths(columns: Sequence[Reals], runs: Runs, names: Sequence[str]) -> list[Growth]:
    """A column has a value for each of `runs.fitted`, or NaN."""
    points = fits.by_axis([{name: run.point[name] for name in names} for run in runs.fitted])
    laws = _exact_laws(points, columns)
    # An exact law may have shown that one axis caps another, and so the other blocks' too.
    used = {name for terms in laws.values() for term in terms for name in term.names}
    caps = used - set(names)
    namings = [list(names), *(own for own in fits.with_caps(names) if caps & set(own))]

    def growth(number: int, column: Reals) -> Growth:
        if np.isfinite(column).sum() == 1:
            return _seen_once(int(np.nanmax(column)), runs, names)
        if number in laws:
            return Growth(laws[number])
        return _estimate(points, column, runs, namings)

    return [*itertools.starmap(growth, enumerate(columns))]


def _exact_laws(points: Mapping[str, Reals], columns: Sequence[Reals]) -> dict[int, list[Term]]:
    """By the number of its column. Columns with the same gaps are solved together."""
    by_gaps: dict[bytes, list[int]] = defaultdict(list)
    laws: dict[int, list[Term]] = {}
    for number, column in enumerate(columns):
        if np.nanmin(column) == np.nanmax(column):
            laws[number] = [Term(int(np.nanmin(column)), [])]
        else:
            by_gaps[np.isnan(column).tobytes()].append(number)
    solved: list[tuple[Reals, list[Term]]] = []
    for gaps, numbers in sorted(by_gaps.items(), key=lambda group: sum(group[0])):
        known = ~np.frombuffer(gaps, bool)
        # A block that is in too few runs for a law of its own is often a copy of another.
        copied = {values[known].tobytes(): terms for values, terms in reversed(solved)}
        laws |= {n: copied[key] for n in numbers if (key := columns[n][known].tobytes()) in copied}
        if numbers := [number for number in numbers if number not in laws]:
            table = np.array([columns[number][known] for number in numbers], np.int64).T
            for place, terms in fits.exact_laws(_only(points, known), table).items():
                laws[numbers[place]] = terms
                solved.append((values_at(terms, points).round(), terms))
    return laws


def _seen_once(amount: int, runs: Runs, names: Sequence[str]) -> Growth:
    """A library's buffer, most likely. But the largest run may have taken a new branch."""
    volume = math.prod(runs.ladder[-1].point[name] for name in names)
    fixed = [Term(amount, [])]
    return Growth(fixed, fixed, [Term(amount / volume, list(names))], amount)


def _only(points: Mapping[str, Reals], chosen: np.typing.NDArray[np.bool_]) -> dict[str, Reals]:
    return {name: values[chosen] for name, values in points.items()}


def _estimate(
    points: Mapping[str, Reals], column: Reals, runs: Runs, namings: Sequence[list[str]]
) -> Growth:
    """The fit gives the form. The last rungs give the slope, as they are most like the aim."""
    rungs, near = len(runs.ladder), len(column) - len(runs.stretched)
    fit = _choose_fit(points, column, near, namings, _idle_axes(runs, column), runs.are_parts)
    terms, is_lawful = fit.simplest, fit.is_lawful
    fitted, seen = values_at(terms, points), int(column[rungs - 1])
    low, middle, high, drift = _slopes(fitted[:rungs], column[:rungs])

    def line(slope: float) -> list[Term]:
        return added(scaled(terms, slope), [Term(round(seen - slope * fitted[rungs - 1]), [])])

    expected = np.maximum(values_at(line(middle), points), 0)
    scale = np.maximum(np.minimum(column, expected), max(1, seen / _TESTED_SPAN))
    misses = np.nan_to_num((column - expected) / scale)
    on_ladder, sizes, shapes = np.split(misses[:near], [rungs, rungs + len(runs.other_sizes)])
    most, size_scatter = int(np.nanmax(column[:near])), float(abs(sizes).max(initial=0))
    along_size = column[rungs - 1 : rungs + len(sizes)]
    rises = along_size.max() == seen >= np.nanmax(column[:rungs]) and size_scatter <= _STEP_SCATTER
    if not (is_lawful or rises) and most <= max(MIB, _NEGLIGIBLE * runs.ladder[-1].peak_bytes):
        # It is small and aimless, as is whatever a loop has left for its last chunk.
        return Growth([Term(seen, [])], [], [Term(most, [])], most)
    size_name, reached = next(iter(points)), runs.ladder[-1].point
    in_line = [differs_only_in(size_name, rung.point, reached) for rung in runs.ladder]
    spread = 1 + abs(on_ladder[in_line]).max()
    # A table that doubles may be a little further off between the sizes that were run.
    above, below = (float(own.max(initial=0)) + size_scatter / 4 for own in (sizes, -sizes))
    shape_scatter = max(0, float(np.quantile([0, *abs(shapes)], 0.9)) - max(above, below))
    return Growth(
        line(middle),
        line(min(low, middle / spread)),
        line(max(high, middle * spread)),
        seen_bytes=seen,
        drift=round(drift, 4),
        above=round(above, 3),
        below=round(below, 3),
        shape_scatter=round(shape_scatter if is_lawful else max(shape_scatter, _STEP_SCATTER), 3),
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


def _idle_axes(runs: Runs, column: Reals) -> set[str]:
    """Those whose last two doublings changed nothing. A fit could only blame them by chance."""
    is_same: dict[str, list[bool]] = defaultdict(list)
    for (low, before), (high, after) in itertools.pairwise(zip(runs.ladder, column, strict=False)):
        for name in (name for name in low.point if low.point[name] != high.point[name]):
            is_same[name].append(before == after)
    return {name for name, steps in is_same.items() if steps[-2:] == [True, True]}


def _choose_fit(
    points: Mapping[str, Reals],
    column: Reals,
    near: int,
    namings: Sequence[list[str]],
    idle: set[str],
    is_line: bool,
) -> _Fit:
    """By the first `near` runs, unless those that stretch an axis show a power that they hide."""
    known = ~np.isnan(column)
    own = known & (np.arange(len(column)) < near)
    active = [[name for name in names if name not in idle] for names in namings]
    fit = _fit(_only(points, own), column[own], active, 1 if is_line else _HIGHEST_POWER)
    if (column > (1 + _CLOSE_MISFIT) * values_at(fit.simplest, points))[near:].any():
        wide = _fit(_only(points, known), column[known], namings, _HIGHEST_POWER)
        is_higher = any(d > fit.degrees.get(name, 1) for name, d in wide.degrees.items())
        if wide.is_lawful and wide.misfit <= _CLOSE_MISFIT and (is_higher or not fit.is_lawful):
            return wide
    return fit


def _fit(
    points: Mapping[str, Reals], column: Reals, namings: Sequence[list[str]], highest: int
) -> _Fit:
    """The simplest law that no other beats clearly."""
    linear = (_Fit(points, column, dict.fromkeys(names, 1)) for names in namings)
    best = min(linear, key=attrgetter("misfit"))
    while best.misfit > 1 / max(1, column.max()):
        degrees = best.degrees
        raised = [{**degrees, n: d + 1} for n, d in degrees.items() if d < highest]
        tries = (_Fit(points, column, own) for own in raised)
        higher = min(tries, key=attrgetter("misfit"), default=best)
        if higher.misfit * _CLEARLY_BETTER >= best.misfit:
            break
        # Each further term fits some of the noise, and so must earn its place.
        price = _CLEARLY_BETTER ** (1 + max(0, len(higher.simplest) - len(best.simplest)) / 2)
        if higher.misfit * price >= best.misfit or not higher.is_supported:
            break
        best = higher
    return best


class _Fit:
    def __init__(self, points: Mapping[str, Reals], column: Reals, degrees: dict[str, int]) -> None:
        self._points, self._column, self._floor = (
            points,
            column,
            max(1, column.max() / _FITTED_SPAN),
        )
        self.degrees = degrees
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
        allowed = max(self.misfit * _CLEARLY_BETTER, 1 / max(1, self._column.max()))
        allowed = min(allowed, max(self.misfit, _WORST_MISFIT))
        return next((terms for terms in simpler if self.misfit_of(terms) <= allowed), self.terms)

    @property
    def is_supported(self) -> bool:
        return len(self.simplest) + _SPARE_VALUES <= len(set(self._column.tolist()))

    @property
    def is_lawful(self) -> bool:
        return self.is_supported and self.misfit <= _WORST_MISFIT

    def terms_above(self, share: float) -> list[Term]:
        weights = fits.weigh(self._design, self._column, self._floor, share)
        return added(*(scaled([self._parts[place]], weight) for place, weight in weights.items()))

    def misfit_of(self, terms: Sequence[Term]) -> float:
        fitted = np.maximum(values_at(terms, self._points), 0)
        ratios = (fitted + self._floor) / (self._column + self._floor)
        return math.sqrt(np.mean(np.log(ratios) ** 2))
