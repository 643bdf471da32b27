"""Laws for values of 64 bits, which overflow only with high powers or many axes.

A key that packs several numbers depends on the data. So its law is the product of powers that it
never exceeds, and that it comes close to wherever the data fill all its digits.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from k2scale.formulas import Term, times_power
from k2scale.predict.axes.fits import Integers, Monomial, Reals
from k2scale.predict.fits import HIGHEST_DEGREE

_SHIFTS, _ROUGH_SHIFTS = sorted(range(-2, 13), key=abs), (0, 2, 8)
"""What is added to an axis, as a blank is to the tokens."""
_CANDIDATES = 6
_FEWEST_SAMPLES = 32
_WORST_GAP = 0.05
_LEAST_ERROR, _ROUNDING = 0.01, 1e-12


def tightest_product(points: Mapping[str, Reals], column: Reals) -> tuple[list[Term], float] | None:
    """Such as `(tokens + 1)^4 × states`, and its error as a share: 0 if it is exact."""
    if (column > 0).sum() < _FEWEST_SAMPLES:
        return None
    # Constants and lesser terms blur the smaller values.
    large = column >= np.median(column[column > 0])
    axes, values = np.array([amounts[large] for amounts in points.values()]), column[large]

    def shares(powers: Integers, shifts: Sequence[int]) -> Reals:
        """The logarithm of each value over the product, for one row of powers or for many."""
        factors = np.maximum(axes + np.reshape(shifts, (-1, 1)), 1)
        found: Reals = np.log(values) - powers @ np.log(factors)
        return found

    def gap(candidate: tuple[Integers, list[int]]) -> float:
        return float(_gap(shares(*candidate)))

    def with_shifts(powers: Integers) -> tuple[Integers, list[int]]:
        """The best for one axis after the other, twice."""
        shifts = [0] * len(axes)
        for axis in 2 * np.argsort(-powers)[: np.count_nonzero(powers)].tolist():
            tried = ((powers, [*shifts[:axis], own, *shifts[axis + 1 :]]) for own in _SHIFTS)
            shifts = min(tried, key=gap)[1]
        return powers, shifts

    every = _powers(len(axes))
    rough = (np.argsort(_gap(shares(every, [shift])))[:_CANDIDATES] for shift in _ROUGH_SHIFTS)
    powers, shifts = min(map(with_shifts, every[np.unique([*rough])]), key=gap)
    best = shares(powers, shifts)
    if _gap(best) > _WORST_GAP:
        return None
    unwrapped = best[values * np.exp(best.max() - best) < 2**63]
    is_exact = best.max() - unwrapped.min(initial=np.inf) < _ROUNDING
    error = 0 if is_exact else max(_LEAST_ERROR, round(3 * float(_gap(best)), 2))
    terms = [Term(_plainest(float(np.exp(best.max())), error or _ROUNDING), [])]
    for name, shift, power in zip(points, shifts, powers.tolist(), strict=True):
        terms = times_power(terms, name, shift, power)
    return terms, error


def monomials_within(degrees: Mapping[str, int]) -> Iterator[Monomial]:
    """With no axis to a higher power than its degree."""
    every = _powers(len(degrees))
    for powers in every[(every <= list(degrees.values())).all(axis=1)]:
        yield tuple(np.repeat(list(degrees), powers).tolist())


@functools.cache
def _powers(axes: int) -> Integers:
    """A row for each product of up to `HIGHEST_DEGREE` factors. The place `axes` stands for 1."""
    products = itertools.combinations_with_replacement(range(axes + 1), HIGHEST_DEGREE)
    return np.array([np.bincount(factors, minlength=axes + 1)[:axes] for factors in products])


def _gap(shares: Reals) -> Reals:
    """How far the nearest quarter of the values lies below a product that just covers them all."""
    gaps = np.sort(shares.max(axis=-1, keepdims=True) - shares)
    mean: Reals = gaps[..., : gaps.shape[-1] // 4].mean(axis=-1)
    return mean


def _plainest(factor: float, error: float) -> float:
    """With as few digits as its error allows."""
    rounded = (float(f"{factor:.{digits}g}") for digits in itertools.count(1))
    plain = next(number for number in rounded if abs(number - factor) <= error * factor)
    return int(plain) if plain.is_integer() else plain
