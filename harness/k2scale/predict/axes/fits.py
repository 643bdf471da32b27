"""Laws in several variables, for many columns of sampled values at once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog, nnls

from k2scale.findings.margins import LAG_ELEMENTS
from k2scale.formulas import Term, evaluate

Integers = NDArray[np.int64]
Reals = NDArray[np.float64]
Monomial = tuple[str, ...]

SAMPLES = 96
"""The largest basis has 81 monomials."""
_SPARE = 8
_PRIME = 2**31 - 1
# For each number of variables in one law, the highest power that any of them may have.
_POWERS = {6: 1, 4: 2, 3: 3}
_DENOMINATORS = (1, 2, 3, 4, 6, 8, 12)
_ELEMENT_BYTES = (1, 2, 4, 8, 16)
_FEWEST_MEETINGS = 5


def values_at(terms: Sequence[Term], points: Mapping[str, Reals]) -> Reals:
    found = evaluate(terms, points, np.minimum, np.maximum)
    return np.broadcast_to(np.asarray(found, float), np.shape(next(iter(points.values()))))


def by_axis(points: Sequence[Mapping[str, int]]) -> dict[str, Reals]:
    return {name: np.array([point[name] for point in points], float) for name in points[0]}


def random_points(
    smallest: Mapping[str, int], count: int, low_bits: float, high_bits: float
) -> dict[str, Reals]:
    """Of every shape. Their axes multiply to between 2^low_bits and 2^high_bits."""
    chance = np.random.default_rng(0)
    shapes = chance.dirichlet([0.4] * len(smallest), count).T
    bits = shapes * chance.uniform(low_bits, high_bits, count)
    return {
        name: least - 1 + np.round(2.0**own)
        for (name, least), own in zip(smallest.items(), bits, strict=True)
    }


def multilinear(names: Sequence[str], most: int = 6) -> list[Monomial]:
    return [
        monomial for count in range(most + 1) for monomial in itertools.combinations(names, count)
    ]


def products(degrees: Mapping[str, int]) -> list[Monomial]:
    """Those of up to four axes, with none to a higher power than its degree."""
    factors = [name for name, degree in degrees.items() for _ in range(degree)]
    return list(dict.fromkeys(multilinear(factors, 4)))


def exact_laws(points: Mapping[str, Reals], columns: Integers) -> dict[int, list[Term]]:
    """By the number of its column, each polynomial that fits every sample, with some to spare."""
    laws: dict[int, list[Term]] = {}
    for basis in _bases(list(points)):
        open_ = [number for number in range(columns.shape[1]) if number not in laws]
        if not open_:
            break
        for place, terms in _solve(points, basis, columns[:, open_]):
            laws[open_[place]] = terms
    return laws


def _bases(names: Sequence[str]) -> Iterator[list[Monomial]]:
    for count, power in _POWERS.items():
        for chosen in itertools.combinations(names, min(count, len(names))):
            powers = sorted(itertools.product(range(power + 1), repeat=len(chosen)), key=sum)
            yield [
                sum(((n,) * p for n, p in zip(chosen, exponents, strict=True)), ())
                for exponents in powers
            ]
    for own in with_caps(names):
        yield multilinear(own, 6 if len(own) <= 6 else 2)


def with_caps(names: Sequence[str]) -> Iterator[list[str]]:
    """The variables, with one of them capped by another, or lifted to it."""
    for function, pair in itertools.product(("min", "max"), itertools.combinations(names, 2)):
        for replaced in pair:
            yield [f"{function}({', '.join(pair)})" if n == replaced else n for n in names]


def _solve(
    points: Mapping[str, Reals], basis: Sequence[Monomial], columns: Integers
) -> Iterator[tuple[int, list[Term]]]:
    """Modulo a prime, since products of many axes leave least squares no digits to round."""
    count = len(columns)
    design = np.ones((count, len(basis)), np.int64)
    for place, monomial in enumerate(basis):
        for name in monomial:
            factor = values_at([Term(1, [name])], points).astype(np.int64) % _PRIME
            design[:, place] = design[:, place] * factor % _PRIME
    pivots, steps = _eliminate(design)
    if count - len(pivots) < _SPARE:
        return

    def apply(rows: Integers, column: Integers) -> Integers:
        product: Integers = (rows[:, :, None] * (column % _PRIME) % _PRIME).sum(axis=1) % _PRIME
        return product

    for place in np.flatnonzero(~apply(steps[-2:], columns).any(axis=0)).tolist():
        residues = apply(steps[: len(pivots)], columns[:, [place]])[:, 0]
        for below in _DENOMINATORS:
            whole = (residues * below + _PRIME // 2) % _PRIME - _PRIME // 2
            terms = [
                Term(int(c) / below if c % below else int(c) // below, list(basis[pivot]))
                for c, pivot in zip(whole, pivots, strict=True)
                if c
            ]
            if np.allclose(values_at(terms, points), columns[:, place], rtol=0, atol=0.01):
                yield place, terms
                break


def _eliminate(design: Integers) -> tuple[list[int], Integers]:
    """The columns with a pivot, and the row operations that bring the design to echelon form."""
    count, width = design.shape
    rows, pivots = np.hstack([design, np.eye(count, dtype=np.int64)]), list[int]()
    for column in range(width):
        top = len(pivots)
        for found in np.flatnonzero(rows[top:, column])[:1] + top:
            rows[[top, found]] = rows[[found, top]]
            pivot = rows[top] * pow(int(rows[top, column]), -1, _PRIME) % _PRIME
            rows = (rows - np.outer(rows[:, column], pivot)) % _PRIME
            rows[top] = pivot
            pivots.append(column)
    return pivots, rows[:, width:]


class KnownLaws:
    """Explains a column by the laws of other instructions, in elements or in bytes.

    A helper that several callers share holds the largest of their laws. An instruction in a loop's
    tail runs only at some points, and trails its law by a few elements.
    """

    def __init__(self, laws: Sequence[Sequence[Term]], points: Mapping[str, Reals]) -> None:
        scaled = {
            repr(terms): terms
            for law, width in itertools.product(laws, _ELEMENT_BYTES)
            if (terms := [Term(term.factor * width, term.names) for term in law if term.names])
        }
        used = (tuple(term.names) for law in laws for term in law)
        self.monomials = list(dict.fromkeys(used))
        rising = ([term for term in law if term.names and term.factor > 0] for law in laws)
        self.rising = list({repr(terms): terms for terms in rising if terms}.values())
        """Each law without its constant and its negative terms."""
        self._laws = list(scaled.values())
        self._values = np.array([values_at(law, points) for law in self._laws])

    def met_by(self, column: Reals, half_range: int) -> Iterator[list[Term]]:
        """`column` is NaN where the instruction did not run."""
        ran = ~np.isnan(column)
        if not self._laws or ran.sum() < _FEWEST_MEETINGS:
            return
        values = self._values[:, ran]
        counts = values < half_range - LAG_ELEMENTS
        gaps = column[ran] - values
        lowest = np.where(counts, gaps, np.inf).min(axis=1)
        highest = np.where(counts, gaps, -np.inf).max(axis=1)
        trails = (lowest > highest - LAG_ELEMENTS) & (values.max(axis=1) > 4 * LAG_ELEMENTS)
        constants = np.where(trails, highest, lowest)
        meets = counts & (gaps == constants[:, None])
        is_likely = (meets.sum(axis=1) >= _FEWEST_MEETINGS) & (abs(constants) <= LAG_ELEMENTS)
        explained = np.zeros(ran.sum(), bool)
        for place in sorted(np.flatnonzero(is_likely), key=lambda law: -meets[law].sum()):
            own = values[place, meets[place] & ~explained]
            if len(set(own)) >= _FEWEST_MEETINGS and own.max() >= 2 * own.min():
                explained |= counts[place] if trails[place] else meets[place]
                yield [*self._laws[place], Term(int(constants[place]), [])]


def estimate(
    points: Mapping[str, Reals],
    basis: Sequence[Monomial],
    column: Reals,
    floor: float,
    least_share: float,
) -> list[Term]:
    """A sum of positive terms."""
    design = [values_at([Term(1, list(monomial))], points) for monomial in basis]
    weights = weigh(design, column, floor, least_share)
    return [Term(float(f"{weight:.4g}"), list(basis[place])) for place, weight in weights.items()]


def ceiling(points: Mapping[str, Reals], column: Reals, basis: Sequence[Monomial]) -> list[Term]:
    """The lowest sum of positive terms that no sample exceeds.

    Each further axis in a product doubles its price, as it would blow up far from the samples.
    """
    design = np.array([values_at([Term(1, list(monomial))], points) for monomial in basis]).T
    design /= column[:, None]
    scales = design.mean(axis=0)
    prices = [2 ** len(monomial) for monomial in basis]
    factors = linprog(prices, -design / scales, -np.ones(len(column))).x / scales
    return [
        Term(float(f"{c:.3g}"), list(monomial))
        for c, monomial in zip(factors, basis, strict=True)
        if c
    ]


def raised(terms: Sequence[Term], points: Mapping[str, Reals], column: Reals) -> list[Term]:
    """The least multiple of a law that no sample exceeds, with a constant for the small ones."""
    constant = float(np.median(column))
    factor = float(np.max((column - constant) / values_at(terms, points)))
    multiple = [Term(float(f"{factor * term.factor:.3g}"), term.names) for term in terms]
    return [*multiple, Term(float(f"{constant:.3g}"), [])]


def weigh(
    parts: Sequence[Reals], column: Reals, floor: float, least_share: float
) -> dict[int, float]:
    """By its place, each part's weight. Errors count as a share of the value, or of `floor`.

    A part that makes up less than `least_share` of every sample is noise, which a product of many
    axes would blow up far from the samples.
    """
    scale = np.maximum(column, floor)
    design, kept = np.reshape(parts, (-1, len(column))).T / scale[:, None], np.arange(len(parts))
    while len(kept):
        peaks = abs(design[:, kept]).max(axis=0)
        shares = nnls(design[:, kept] / peaks, column / scale, maxiter=100 * len(kept))[0]
        slight = np.where(shares > 0, shares, np.inf)
        if slight.min() >= least_share:
            found = zip(kept.tolist(), (shares / peaks).tolist(), strict=True)
            return {place: weight for place, weight in found if weight}
        kept = np.delete(kept, slight.argmin())
    return {}
