"""A formula as a person writes it, such as `batch × (frames + 2) < 2^31`, and where it breaks."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

from k2scale.formulas import Point
from k2scale.growth import first_reaching

_AS_PYTHON = str.maketrans({"×": "*", "−": "-", "^": "**", "/": "//"})
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}


@dataclass(frozen=True)
class Inequality:
    text: str
    meanings: Mapping[str, str] = field(default_factory=dict)
    """Its terms as expressions in other axes. Any other term is the axis of its name."""

    @property
    def terms(self) -> list[str]:
        return _names(self.text)

    @property
    def axes(self) -> list[str]:
        names = (name for term in self.terms for name in _names(self.meanings.get(term, term)))
        return list(dict.fromkeys(names))

    @property
    def limit(self) -> int:
        """The first value that fails."""
        _, sign, right = self._sides
        return _evaluate(_parse(right), {}) + (sign == "≤")

    def value(self, axes: Point) -> int:
        terms = {t: _evaluate(_parse(self.meanings.get(t, t)), axes) for t in self.terms}
        return _evaluate(_parse(self._sides[0]), terms)

    def onset(self, axes: Point, axis: str) -> int | None:
        """The least of one axis that breaks it, while the others stay."""
        return first_reaching(
            lambda amount: self.value({**axes, axis: amount}), self.limit, 1, 2**63
        )

    @property
    def _sides(self) -> list[str]:
        return re.split(" ([<≤≠]) ", self.text)


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[a-z_]+\b(?!\()", text)))


@cache
def _parse(text: str) -> ast.expr:
    return ast.parse(re.sub(r",(?=\d)", "", text).translate(_AS_PYTHON), mode="eval").body


def _evaluate(node: ast.expr, values: Point) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return values[name]
        case ast.BinOp(left=left, op=sign, right=right):
            return _OPERATORS[type(sign)](_evaluate(left, values), _evaluate(right, values))
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=arguments):
            return (min if name == "min" else max)(_evaluate(part, values) for part in arguments)
    raise ValueError(f"A formula cannot hold {ast.unparse(node)}.")
