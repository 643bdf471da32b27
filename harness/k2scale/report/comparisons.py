"""k2 beside OpenFst, and the standard topology beside the modified one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from k2scale.report import words
from k2scale.report.curves import Curve, Point, make_curve
from k2scale.report.survey import Row, Setting, workload_key


@dataclass(frozen=True)
class _Choice:
    option: str
    alternative: str
    usual_name: str
    alternative_name: str


_CHOICES = (
    _Choice("engine", "openfst", "k2", "OpenFst"),
    _Choice("topo", "modified", "the standard topology", "the modified topology"),
)


@dataclass(frozen=True)
class Comparison:
    """Two rows that differ in one option alone, on the newest build that ran both."""

    usual: Curve
    alternative: Curve
    usual_name: str
    alternative_name: str
    option: str

    @property
    def title(self) -> str:
        return f"{self.usual.row.title} with {self.alternative_name}"

    @property
    def size(self) -> int | None:
        """The largest size that both ran, or else that lies within both ranges."""
        ours, theirs = ([at.size for at in each.timed] for each in (self.usual, self.alternative))
        top = min(ours[-1], theirs[-1])
        shared = max(set(ours) & set(theirs), default=0)
        if shared * 4 >= top:
            return shared
        return top if top >= max(ours[0], theirs[0]) else None

    @property
    def statement(self) -> str:
        size, curves = self.size, (self.usual, self.alternative)
        if size is None:
            return "The two ran at sizes too far apart to compare."
        costs = [
            f"{_times(ratio)} the {name}"
            for name, read in (("time", _seconds), ("memory", _peak_bytes))
            if (ratio := self._ratio(size, read))
        ]
        exact = all(any(at.size == size for at in each.timed) for each in curves)
        busy = ", timed on a busy machine" if any(each.contended for each in curves) else ""
        return (
            f"At {size:,} {self.usual.row.unit}, {self.alternative_name} takes "
            f"{' and '.join(costs)} of {self.usual_name} "
            f"({'measured' if exact else 'interpolated'} on {self.usual.column.label}{busy})."
        )

    def _ratio(self, size: int, read: Callable[[Point], float | None]) -> float | None:
        usual, alternative = _at(self.usual, size, read), _at(self.alternative, size, read)
        return alternative / usual if usual and alternative else None


def find_comparisons(setting: Setting) -> Iterator[Comparison]:
    for choice in _CHOICES:
        usual: dict[Hashable, Row] = {}
        alternatives: list[Row] = []
        for row in setting.rows:
            if row.workload.options.get(choice.option) == choice.alternative:
                alternatives.append(row)
            elif choice.option in row.workload.options:
                usual.setdefault(_apart_from(row, choice.option), row)
        for row in alternatives:
            partner = usual.get(_apart_from(row, choice.option))
            if partner and (curves := _newest_pair(partner, row)):
                yield Comparison(*curves, choice.usual_name, choice.alternative_name, choice.option)


def _apart_from(row: Row, option: str) -> Hashable:
    options = {key: value for key, value in row.workload.options.items() if key != option}
    return workload_key(dataclasses.replace(row.workload, options=options))


def _newest_pair(usual: Row, alternative: Row) -> tuple[Curve, Curve] | None:
    pairs = [
        (first, second)
        for column in reversed(usual.cells)
        if column in alternative.cells
        and (first := make_curve(usual, column))
        and (second := make_curve(alternative, column))
    ]
    return max(pairs, key=lambda pair: min(each.quality for each in pair), default=None)


def _seconds(point: Point) -> float | None:
    return point.seconds


def _peak_bytes(point: Point) -> float | None:
    return point.peak_bytes


def _at(curve: Curve, size: int, read: Callable[[Point], float | None]) -> float | None:
    known = [(at.size, value) for at in curve.points if (value := read(at))]
    if not known or not known[0][0] <= size <= known[-1][0]:
        return None
    sizes, values = np.log(np.array(known, dtype=float)).T
    return math.exp(np.interp(math.log(size), sizes, values))


def _times(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 9.95 else f"{words.rounded(round(ratio))}×"
