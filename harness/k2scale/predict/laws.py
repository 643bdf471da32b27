"""How the values of one instruction depend on the size, or on one of the workload's counts."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from k2scale.findings.margins import extrapolation_error
from k2scale.growth import fit_power_law

Variables = Mapping[str | None, Sequence[int]]
"""The size (under None) and each count, at each traced size."""

_LINE_TOLERANCE = 0.1
"""How far a value may lie from an estimated line, as a share of the values' whole rise."""
_POWER_TOLERANCE = 0.025
"""How far from a power law, as a share of itself. A slightly wrong exponent is far off at 2^31."""
_CLEARLY_BETTER = 3
_STEADY_SLOPES = 3
_NEARLY_LINEAR = 0.9, 1.05
"""Such an exponent is that of a line with a lesser term, which fades at large sizes."""
_STEEPEST_BEND = 0.5
"""A value with a lower exponent may be levelling off."""
_FEWEST_ESTIMATED = 4
_ESTIMATED_SPAN = 16
_DOUBLING_SPAN = 1024
_FEWEST_LEVELS = 10


@dataclass(frozen=True)
class Law:
    """value = c0 + c1 x + c2 x^2 + ..., where x is the size or a count, to the power `exponent`."""

    count: str | None
    coefficients: tuple[Fraction, ...]
    exact: bool = True
    exponent: float = 1
    logarithmic: bool = False
    """The value is x (c0 + c1 log2 x) instead."""
    miss: float = 0
    fitted: tuple[int, int] = (1, 1)
    """An estimate lay within the share `miss` of the values from the one to the other."""

    def error_at(self, value: int) -> float:
        """By what share the size at which it reaches `value` may be off."""
        if self.exact:
            return 0
        return extrapolation_error(self.miss / self.exponent, *self.fitted, value)

    @property
    def constant(self) -> float:
        return float(self.coefficients[0])

    @property
    def shape(self) -> Hashable:
        """Equal for laws that differ only in their constants, as an index and its bound do."""
        return self.count, self.coefficients[1:]

    @property
    def looseness(self) -> int:
        return int(not self.exact)

    def at(self, amount: int) -> Fraction:
        if self.logarithmic:
            first, second = self.coefficients
            return amount * (first + second * Fraction(math.log2(max(amount, 1))))
        x = amount if self.exponent == 1 else Fraction(amount**self.exponent)
        factors, below = self._over_one_denominator
        return Fraction(sum(factor * x**power for power, factor in enumerate(factors)), below)

    @functools.cached_property
    def _over_one_denominator(self) -> tuple[list[int], int]:
        return _over_one_denominator(self.coefficients)

    def __str__(self) -> str:
        variable = f" {self.count}" if self.count else "n"
        if not self.exact:
            factor = float(f"{float(self.coefficients[1]):.3g}")
            product = variable.strip() if factor == 1 else f"{factor:,.12g}{variable}"
            if self.logarithmic:
                return f"about {product} log2 n"
            power = "" if self.exponent == 1 else f"^{self.exponent:.3g}"
            return f"about {product}{power}"
        factors, below = self._over_one_denominator
        names = "", variable, *(f"{variable}^{power}" for power in range(2, len(factors)))
        terms = [
            _term(factor, name) for factor, name in zip(factors, names, strict=False) if factor
        ]
        above = " ".join(reversed(terms)).lstrip("+ ")
        if below == 1:
            return above
        return f"({above})/{below:,}" if len(terms) > 1 else f"{above}/{below:,}"


def _over_one_denominator(fractions: Sequence[Fraction]) -> tuple[list[int], int]:
    """Integers are many times quicker to compute with."""
    below = math.lcm(*(fraction.denominator for fraction in fractions))
    return [int(fraction * below) for fraction in fractions], below


def _term(factor: int, name: str) -> str:
    product = name.strip() if name and abs(factor) == 1 else f"{abs(factor):,}{name}"
    return f"{'+' if factor > 0 else '-'} {product}"


def exact_laws(
    variables: Variables, choices: Sequence[Collection[int]], wrap: int, degree: int
) -> list[Law]:
    """The polynomials that take one of the `choices` at each size with any, plainest first.

    A law need not hold where it would reach `wrap`. It need not hold at the smallest sizes either,
    where other code or a constant often prevails, if two sizes are then to spare instead of one.
    """
    laws = (
        law
        for count, amounts in variables.items()
        for law in _polynomials(count, _points(amounts, choices), degree, wrap)
    )
    return sorted(laws, key=_complexity)


def _complexity(law: Law) -> tuple[object, ...]:
    """Whole coefficients first, then small ones, then the size."""
    leading = law.coefficients[-1]
    return leading.denominator, leading, law.count or ""


def _points(amounts: Sequence[int], choices: Sequence[Collection[int]]) -> dict[int, set[int]]:
    """Sizes with an equal count are one point, as they test nothing more than one of them does."""
    points: dict[int, set[int]] = {}
    for amount, values in zip(amounts, choices, strict=False):
        if values:
            points[amount] = points.get(amount, set(values)).intersection(values)
    return points


def _polynomials(
    count: str | None, points: Mapping[int, set[int]], degree: int, wrap: int
) -> Iterator[Law]:
    amounts = sorted(points, reverse=True)
    for skipped in range(len(amounts) - degree - 1):
        wrapped, kept = amounts[:skipped], amounts[skipped:]
        fixing = tuple(kept[: degree + 1])
        # Only to save time: a value this far below `wrap` cannot reach it by the next size.
        top, power = max(points[kept[0]], default=0), max(3, degree + 1)
        if wrapped and top * wrapped[-1] ** power < wrap * kept[0] ** power:
            continue
        spare = [(_weights(fixing, amount), points[amount]) for amount in kept[degree + 1 :][:2]]
        for values in itertools.product(*(points[amount] for amount in fixing)):
            if values[0] > values[1] and all(_leads_to(values, *test) for test in spare):
                law = Law(count, _interpolate(fixing, values))
                if _is_plausible(law, kept[degree + 1]) and all(law.at(x) >= wrap for x in wrapped):
                    yield law


def _is_plausible(law: Law, lowest: int) -> bool:
    """It rises from `lowest` on, and gives whole numbers, as an instruction does."""
    rises = law.coefficients[-1] > 0 and law.at(lowest + 1) > law.at(lowest)
    # A count may skip values, so a line in one need not be whole in between.
    is_line_in_count = law.count is not None and len(law.coefficients) == 2
    values = map(law.at, range(len(law.coefficients)))
    return rises and (is_line_in_count or all(value.denominator == 1 for value in values))


@functools.lru_cache(maxsize=4096)
def _weights(xs: tuple[int, ...], x: int) -> tuple[list[int], int]:
    """Lagrange's weights at `x`."""
    weights = [Fraction(math.prod(Fraction(x - b, a - b) for b in xs if b != a)) for a in xs]
    return _over_one_denominator(weights)


def _leads_to(values: Sequence[int], weights: tuple[list[int], int], choices: set[int]) -> bool:
    value, rest = divmod(sum(map(operator.mul, values, weights[0])), weights[1])
    return not rest and value in choices


def _interpolate(xs: Sequence[int], ys: Sequence[int | Fraction]) -> tuple[Fraction, ...]:
    """The polynomial through these points, from its constant up, by divided differences."""
    if len(xs) == 1:
        return (Fraction(ys[0]),)
    slopes = [Fraction(y - ys[0], x - xs[0]) for x, y in zip(xs[1:], ys[1:], strict=True)]
    rest = _interpolate(xs[1:], slopes)
    lows, owns = (Fraction(ys[0]), *rest), (*rest, Fraction())
    return tuple(low - xs[0] * own for low, own in zip(lows, owns, strict=True))


def estimated_law(variables: Variables, values: Sequence[int | None], wrap: int) -> Law | None:
    """A line or a power law that the values follow closely. None for constants and noise."""
    # A hash fills its range at once, so only values well inside the range are fitted.
    ran = {index: value for index, value in enumerate(values) if value is not None}
    small = list(itertools.takewhile(lambda index: ran[index] < wrap // 8, ran))
    if len(small) < _FEWEST_ESTIMATED:
        return None
    sizes = variables[None]
    wide = [index for index in small if sizes[index] * _ESTIMATED_SPAN >= sizes[small[-1]]]
    by_size = {sizes[index]: ran[index] for index in small if ran[index] > 0}
    law = (
        _doubling(by_size)
        or _with_logarithm(by_size)
        or _closest_estimate(variables, {index: ran[index] for index in wide})
        or _last_stretch(variables, {index: ran[index] for index in small}, wide)
    )
    if law is None:
        return None
    later = [(law.at(variables[law.count][i]), ran[i]) for i in ran if i > small[-1]]
    return law if all(due >= wrap / 2 or due / 2 < seen < due * 2 for due, seen in later) else None


def _doubling(values: Mapping[int, int]) -> Law | None:
    """For a capacity that doubles. It passes a bound once what it must hold passes half of that."""
    top = {size: y for size, y in values.items() if size * _DOUBLING_SPAN >= max(values)}
    if len(set(top.values())) < _FEWEST_ESTIMATED or any(y & (y - 1) for y in top.values()):
        return None
    ratios = [Fraction(y, size) for size, y in top.items()]
    held = min(ratios)
    if max(ratios) > 2 * held:
        return None
    # Few sizes fill a capacity to the brim, so the plainest factor that fits is the likeliest.
    plain = (Fraction(math.floor(held * below), below) for below in (1, 2, 3, 4))
    factor = next((guess for guess in plain if 2 * guess > max(ratios)), held)
    # Its steps are no misses. Only the factor is in doubt, and no more so at a larger size.
    doubt = float(max(held / factor, 2 * factor / max(ratios)) - 1)
    return Law(None, (Fraction(), 2 * factor), exact=False, miss=doubt, fitted=(1, 2**64))


def _with_logarithm(values: Mapping[int, int]) -> Law | None:
    """For work in levels, as in a sort: the value for each element rises with each doubling."""
    if len(values) < _FEWEST_LEVELS:
        return None
    levels = [math.log2(size) for size in values]
    shares = [y / size for size, y in values.items()]
    mean_level, mean_share = sum(levels) / len(levels), sum(shares) / len(shares)
    step = sum((x - mean_level) * (y - mean_share) for x, y in zip(levels, shares, strict=False))
    step /= sum((x - mean_level) ** 2 for x in levels)
    base = mean_share - step * mean_level
    on_course = all(
        abs(base + step * x - y) <= 0.6 * step for x, y in zip(levels, shares, strict=False)
    )
    if not (on_course and shares[-1] >= 2 * shares[0] and shares[-1] > shares[-3]):
        return None
    law = Law(None, (Fraction(base), Fraction(step)), exact=False, logarithmic=True)
    return _with_miss(law, list(values), list(values.values()))


def _last_stretch(
    variables: Variables, values: Mapping[int, int], wide: Sequence[int]
) -> Law | None:
    """For values that keep rising but bend, as while a vocabulary fills up."""
    # Another path may begin lower, once. Noise falls often, and now and then rises four times.
    if sum(values[low] > values[high] for low, high in itertools.pairwise(wide)) > 1:
        return None
    few = dict(list(values.items())[-_FEWEST_ESTIMATED:])
    law = _closest_estimate(variables, few)
    # A short stretch of a bend passes for a root, which would put the overflow far too late.
    if law and not _STEEPEST_BEND <= law.exponent < 1:
        return law
    sizes, ys = [variables[None][index] for index in few], list(few.values())
    lines = [_interpolate(sizes[i : i + 2], ys[i : i + 2]) for i in range(len(sizes) - 1)]
    slopes = [slope for _, slope in lines]
    steady = min(slopes) * _STEADY_SLOPES >= max(slopes) and ys[-1] >= 2 * ys[0] > 0
    return _with_miss(Law(None, lines[-1], exact=False), sizes, ys) if law or steady else None


def _closest_estimate(variables: Variables, values: Mapping[int, int]) -> Law | None:
    ys = list(values.values())
    if ys != sorted(ys) or len(set(ys)) < _FEWEST_ESTIMATED or ys[0] <= 0:
        return None
    best, least = None, math.inf
    for law in _estimates({name: [xs[i] for i in values] for name, xs in variables.items()}, ys):
        errors = [float(abs(law.at(variables[law.count][i]) - y)) for i, y in values.items()]
        if law.exponent == 1:
            close = max(errors) <= _LINE_TOLERANCE * (ys[-1] - ys[0])
        else:
            close = all(error <= _POWER_TOLERANCE * y for error, y in zip(errors, ys, strict=False))
        if close and max(errors) * _CLEARLY_BETTER < least:
            best, least = law, max(errors)
    return best and _with_miss(best, [variables[best.count][i] for i in values], ys)


def _with_miss(law: Law, xs: Sequence[int], ys: Sequence[int]) -> Law:
    miss = largest_miss([float(law.at(x)) for x in xs], ys)
    return replace(law, miss=miss, fitted=(min(ys), max(ys)))


def largest_miss(due: ArrayLike, seen: ArrayLike) -> float:
    """As a share of the value seen. Small values are coarse, so of the median at least."""
    return float(
        np.max(abs(np.subtract(due, seen)) / np.maximum(seen, np.median(np.asarray(seen))))
    )


def _estimates(variables: Variables, ys: Sequence[int]) -> Iterator[Law]:
    """The plainest first."""
    growing = {count: xs for count, xs in variables.items() if xs[-1] > xs[0]}
    for count, xs in growing.items():
        yield Law(count, _interpolate((xs[0], xs[-1]), (ys[0], ys[-1])), exact=False)
    for count, xs in growing.items():
        power = fit_power_law(xs, ys)
        if power and not _NEARLY_LINEAR[0] < power.exponent < _NEARLY_LINEAR[1]:
            yield Law(count, (Fraction(), Fraction(power.coefficient)), False, power.exponent)
