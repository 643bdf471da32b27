"""Polynomials in a workload's axes: their values, and how they are written."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable, Dict, List, Mapping, Sequence, Tuple

from k2scale.growth import first_reaching
from k2scale.units import MAX_SIZE


@dataclass(frozen=True)
class Term:
    factor: float
    names: List[str]  # noqa: UP006 (the store's decoder reads this on Python 3.8)
    """The axes that are multiplied. One may be `min(a, b)` or `max(a, b)`."""


Point = Mapping[str, int]
"""A value for each axis."""
_Polynomial = Dict[Tuple[str, ...], float]
_Choice = Callable[[Any, Any], Any]


def evaluate(
    terms: Sequence[Term], values: Mapping[str, Any], least: _Choice = min, most: _Choice = max
) -> Any:
    """`values` may be arrays, with numpy's `minimum` and `maximum`."""

    def value_of(name: str) -> Any:
        function, _, inner = name.rstrip(")").partition("(")
        if not inner:
            return values[name]
        return (least if function == "min" else most)(*map(value_of, inner.split(", ")))

    return sum(term.factor * math.prod(map(value_of, term.names)) for term in terms)


def scaled(terms: Sequence[Term], factor: float) -> list[Term]:
    return [Term(term.factor * factor, term.names) for term in terms]


def added(*polynomials: Sequence[Term]) -> list[Term]:
    """With like terms gathered. A factor that is no whole number keeps six digits."""
    factors: _Polynomial = {}
    for term in itertools.chain(*polynomials):
        factors[tuple(term.names)] = factors.get(tuple(term.names), 0) + term.factor
    return [
        Term(int(factor) if factor == int(factor) else float(f"{factor:.6g}"), list(names))
        for names, factor in factors.items()
        if factor
    ]


def times_power(terms: Sequence[Term], name: str, shift: int, power: int) -> list[Term]:
    """Multiplied by (name + shift)^power."""
    return [
        Term(term.factor * times, [*term.names, *[name] * own])
        for term in terms
        for own in range(power, -1, -1)
        if (times := math.comb(power, own) * shift ** (power - own))
    ]


def without_choices(terms: Sequence[Term], values: Mapping[str, int]) -> list[Term]:
    """With each `min` and `max` replaced by the axis that it chooses at these values."""

    def chosen(name: str) -> str:
        choose = min if name.startswith("min(") else max
        return choose(axes_of([Term(1, [name])]), key=values.__getitem__)

    order = list(values).index
    return added([Term(term.factor, sorted(map(chosen, term.names), key=order)) for term in terms])


def differs_only_in(axis: str, one: Point, other: Point) -> bool:
    return {**one, axis: 0} == {**other, axis: 0}


def covers(larger: Point, point: Point) -> bool:
    """Whether `larger` has at least as much of every axis."""
    return all(larger[name] >= value for name, value in point.items())


def axes_of(terms: Sequence[Term]) -> list[str]:
    names = (name.rstrip(")").rpartition("(")[2] for term in terms for name in term.names)
    return list(dict.fromkeys(axis for name in names for axis in name.split(", ")))


def largest_below(
    value_at: Callable[[Mapping[str, int]], float],
    limit: float,
    values: Mapping[str, int],
    axis: str,
    smallest: int,
) -> int | None:
    """The most of one axis that keeps a value below `limit`: 0 if none does, None if all do."""

    def along(amount: int) -> int:
        # A third has no exact float, and must not round a whole number down.
        return math.floor(value_at({**values, axis: amount}) + 1e-4)

    start = max(1, values[axis] if along(values[axis]) < limit else smallest)
    first = first_reaching(along, math.ceil(limit), start, MAX_SIZE)
    return first and (first - 1 if first > start else 0)


def describe(terms: Sequence[Term]) -> str:
    """As a product where it is one: `2 × batch × (frames + 2) + 1`."""
    return _as_sum({tuple(term.names): term.factor for term in terms if term.factor}) or "0"


def describe_point(point: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value:,}" for name, value in point.items())


def describe_limit(limit: int) -> str:
    return f"{limit:,}" if limit & (limit - 1) else f"2^{limit.bit_length() - 1}"


def _as_sum(polynomial: _Polynomial) -> str:
    text = ""
    while polynomial:
        number, factors, polynomial = _split(polynomial)
        is_whole = number == round(number) or abs(number) >= 100
        shown = f"{abs(number):,.0f}" if is_whole else f"{abs(number):.3g}"
        product = " × ".join(factors if factors and shown == "1" else [shown, *factors])
        text += f" {'-' if number < 0 else '+'} {product}"
    return text[3:] if text.startswith(" +") else text.lstrip()


def _split(polynomial: _Polynomial) -> tuple[float, list[str], _Polynomial]:
    """A number and the factors of its leading product, and what is then left."""
    leading = max(polynomial, key=len)
    if not leading:
        return polynomial[()], [], {}
    if taken := _take_power(polynomial, leading):
        number, factors = _as_factors(taken[1])
        return number, [taken[0], *factors], {}
    uses = Counter(name for names in polynomial for name in set(names))
    name = max(leading, key=uses.__getitem__)
    quotient = {_without(names, name): c for names, c in polynomial.items() if name in names}
    rest = {names: c for names, c in polynomial.items() if name not in names}
    top = max(quotient, key=len)
    shift = rest.get(top, 0) / quotient[top] if top else 0
    shifted = {
        names: rest.get(names, 0) - shift * quotient.get(names, 0) for names in {**rest, **quotient}
    }
    shifted = {names: c for names, c in shifted.items() if c}
    if shift and shift == round(shift) and len(shifted) < len(rest):
        name, rest = _shifted(name, shift), shifted
    number, factors = _as_factors(quotient)
    return number, [name, *factors], rest


def _take_power(
    polynomial: _Polynomial, leading: tuple[str, ...]
) -> tuple[str, _Polynomial] | None:
    """A factor such as `(tokens + 1)^4` that divides all of it, and the quotient."""
    name, power = Counter(leading).most_common(1)[0]
    shift = round(polynomial.get(_without(leading, name), 0) / polynomial[leading] / power)
    if power < (3 if shift else 4):
        return None
    quotient = [
        Term(factor, [other for other in names if other != name])
        for names, factor in polynomial.items()
        if names.count(name) == power
    ]
    product = {tuple(sorted(t.names)): t.factor for t in times_power(quotient, name, shift, power)}
    pairs = ((c, product.get(tuple(sorted(names)), 0)) for names, c in polynomial.items())
    if len(product) != len(polynomial) or not all(itertools.starmap(math.isclose, pairs)):
        return None
    return f"{_shifted(name, shift)}^{power}", {tuple(term.names): term.factor for term in quotient}


def _shifted(name: str, shift: float) -> str:
    return f"({name} {'-' if shift < 0 else '+'} {abs(shift):,.0f})" if shift else name


def _as_factors(polynomial: _Polynomial) -> tuple[float, list[str]]:
    number, factors, rest = _split(polynomial)
    if not rest:
        return number, factors
    common = 0
    for factor in polynomial.values():
        common = math.gcd(common, int(factor) if factor == round(factor) else 1)
    common *= -1 if number < 0 else 1
    return common, [f"({_as_sum({names: c / common for names, c in polynomial.items()})})"]


def _without(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    place = names.index(name)
    return names[:place] + names[place + 1 :]
