"""From the ranges of traced runs to the values that will overflow, and the branches that turn."""

from __future__ import annotations

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from k2scale.findings.margins import LAG_ELEMENTS, LEAST_ERROR, interval
from k2scale.growth import first_reaching
from k2scale.predict.exchange import TracePoint, Use
from k2scale.predict.ladder import WANTED_SIZES
from k2scale.predict.laws import Law, Variables, estimated_law, exact_laws
from k2scale.records import Counts

Values = tuple[int | None, ...]
"""How far a point's value got from 0, at each traced size; None where it did not run."""

Ranges = Mapping[int, Sequence[int]]
"""As in a `Report`."""
LOW, HIGH, LIMIT = range(3)
"""The fields of a range in a `Report`."""

_FARTHEST_SIZE = 2**36
_ROUNDING = 0.02
"""An estimate this near an exact law is the same value, rounded or lagging."""
LOWEST_ADDRESS = 2**26
"""Valgrind maps nothing of the traced program below this."""
END_OF_ADDRESSES = 2**37
HIGHEST_DEGREE = 9
"""Of a law of 64 bits. A narrower value with more than a square would wrap in the traced runs."""
_SHARED_SIZES = 5
_FEWEST_WIDTHS = 3


@dataclass(frozen=True)
class TracedRun:
    size: int
    counts: Counts
    blocks: int
    ranges: Ranges
    observed: Counts = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class GrowingValue:
    """A point whose value follows a law. That of a falling value gives its distance from 0."""

    point: TracePoint
    law: Law
    falls: bool
    signed_size: int
    unsigned_size: int | None
    """Where it leaves the range of each type."""
    peaks: Mapping[int, int]
    """Its value at each traced size at which the law describes it."""
    own: bool
    """The law fits it exactly, with no help from other instructions."""
    observed: Law | None = None
    """For an estimate, an exact line in a count that is read from the result."""

    @property
    def half_range(self) -> int:
        return 1 << (self.point.bits - 1)

    @property
    def error(self) -> float:
        return self.law.error_at(self.half_range)

    def trails(self, lead: GrowingValue) -> bool:
        """For exact laws of one shape: whether it is the same value, a few elements behind."""
        return self.signed_size - lead.signed_size <= LAG_ELEMENTS

    def is_near(self, lead: GrowingValue) -> bool:
        """For an estimate: whether it is the same value. A wide interval would not tell that."""
        reach = _ROUNDING if lead.law.exact else LEAST_ERROR
        return abs(self.signed_size - lead.signed_size) <= reach * lead.signed_size


@dataclass(frozen=True)
class TurningBranch:
    """A comparison of a growing value with a constant, whose answer changes at `size`."""

    point: TracePoint
    size: int
    error: float
    limit: int
    peaks: Mapping[int, int]

    @property
    def exact(self) -> bool:
        return not self.error

    @property
    def surely_past(self) -> int:
        return interval(self.size, self.error).high


class Fitter:
    def __init__(
        self,
        runs: Sequence[TracedRun],
        points: Mapping[int, TracePoint],
        counts_at: Callable[[int], Counts],
    ) -> None:
        """`runs` are in order of size."""
        self._runs, self._counts_at = runs, counts_at
        self._latest = {key: row for run in runs for key, row in run.ranges.items()}
        self._points = [point for key, point in points.items() if _keeps_running(key, runs)]
        self._variables: dict[str | None, list[int]] = {None: [run.size for run in runs]}
        for name in runs[-1].counts:
            self._variables[name] = [run.counts.get(name, 0) for run in runs]
        self._observed: dict[str | None, list[int]] = {
            name: [run.observed.get(name, 0) for run in runs] for name in runs[-1].observed
        }
        # Most points pass on a value that another has too.
        self._exact = functools.lru_cache(maxsize=None)(self._find_exact)
        self._estimate = functools.lru_cache(maxsize=None)(self._find_estimate)
        self._reaching = functools.lru_cache(maxsize=None)(self._find_size)
        self._due = functools.lru_cache(maxsize=None)(self._find_due)

    def growths(self) -> list[GrowingValue]:
        """In the order in which their points first ran."""
        groups: dict[tuple[Hashable, int, bool], dict[TracePoint, Values]] = defaultdict(dict)
        for point in (point for point in self._points if point.use is not Use.GUARD):
            low = self._latest[point.key][LOW]
            for falls in (False, True)[: 1 + (low < -1)]:
                values = self._values(point, LOW if falls else HIGH)
                if _varies(values) and not (point.is_wide and is_address(values)):
                    groups[point.scope, point.bits, falls][point] = values
        found = [
            growth
            for (_, bits, falls), group in groups.items()
            for point, law, own in self._laws(group, 2 ** (bits - 1))
            if (growth := self._growth(point, group[point], law, falls, own))
        ]
        order = {point.key: place for place, point in enumerate(self._points)}
        return sorted(found, key=lambda growth: order[growth.point.key])

    def turns(self) -> list[TurningBranch]:
        """Those with too few traced sizes beyond them for a law, the nearest first."""
        found, since = [], self._runs[-WANTED_SIZES:][0].size
        for point in self._points:
            limits = [limit for limit in self._values(point, LIMIT) if limit is not None]
            if not (limit := passable_limit(point, limits)):
                continue
            values, wrap = self._values(point, HIGH), 2**62
            law = _varies(values) and (self._exact(values, wrap) or self._estimate(values, wrap))
            size = law and self._reaching(law, limit + 1)
            # Such a turn only chooses between a loop's unrolled body and its tail.
            if law and size and size > since and max(size, limit) > LAG_ELEMENTS:
                found.append(
                    TurningBranch(point, size, law.error_at(limit), limit, self._peaks(values))
                )
        return sorted(found, key=lambda turn: turn.size)

    def _values(self, point: TracePoint, column: int) -> Values:
        sign = -1 if column == LOW else 1
        rows = (run.ranges.get(point.key) for run in self._runs)
        return tuple(row and sign * row[column] for row in rows)  # type: ignore[misc]

    def _peaks(self, values: Values) -> dict[int, int]:
        return {run.size: value for run, value in zip(self._runs, values, strict=False) if value}

    def _laws(
        self, group: Mapping[TracePoint, Values], wrap: int
    ) -> Iterator[tuple[TracePoint, Law, bool]]:
        """Those points of one function, width and direction that grow, each with its laws."""
        exact = {values: self._exact(values, wrap) for values in group.values()}
        rest = [values for values, law in exact.items() if not law and starts_low(values)]
        # Only vector loops share a law among their instructions, and wide values have none.
        rest = [] if wrap == 2**63 else rest
        lines = {law for law in exact.values() if law and len(law.coefficients) == 2}
        touched: dict[tuple[int, int], Law] = {}
        for law in sorted({*lines, *self._shared_lines(rest, wrap)}, key=self._due) if rest else ():
            # At small sizes, many values meet a line by chance.
            unwrapped = [pair for pair in enumerate(self._due(law)) if pair[1] < wrap]
            touched.update(dict.fromkeys(unwrapped[-3:], law))
        for point, values in group.items():
            if own := exact[values]:
                yield point, own, True
            elif starts_low(values):
                met = [touched[pair] for pair in enumerate(values) if pair in touched]
                highest = max(met, key=lambda law: self._due(law)[-1], default=None)
                for law in filter(None, (highest, self._estimate(values, wrap))):
                    yield point, law, False

    def _shared_lines(self, group: Sequence[Values], wrap: int) -> Iterator[Law]:
        """The lines that a function's instructions follow between them.

        A vector loop stops short, and which instruction of its tail takes the last element depends
        on the size. Among so many values a line is soon met by chance, so it must hold at more
        sizes, and pass near 0.
        """
        reached = [
            sorted({value for value in column if value}) for column in zip(*group, strict=False)
        ]
        if len(group) < 2:
            return
        for count, amounts in self._variables.items():
            for top in reached[-1] if amounts[-1] > 0 else ():
                slope = top / amounts[-1]
                near = [
                    _within(values, slope * amount, slope * LAG_ELEMENTS)
                    for amount, values in zip(amounts, reached, strict=False)
                ]
                for law in exact_laws({count: amounts}, [*near[:-1], [top]], wrap, 1):
                    met = sum(
                        due in values for due, values in zip(self._due(law), near, strict=False)
                    )
                    if met >= min(_SHARED_SIZES, len(near)):
                        yield law

    def _growth(
        self, point: TracePoint, values: Values, law: Law, falls: bool, own: bool
    ) -> GrowingValue | None:
        half, (constant, *others) = 2 ** (point.bits - 1), law.coefficients
        first = next(
            run.size for run, value in zip(self._runs, values, strict=False) if value is not None
        )
        if own and constant < -half and first > self._runs[0].size:
            # Code for large sizes may have wrapped from its very first run.
            law = replace(law, coefficients=((constant + half) % (2 * half) - half, *others))
        signed_size = self._reaching(law, half + falls)
        if not signed_size:
            return None
        peaks = {
            run.size: value
            for run, value, due in zip(self._runs, values, self._due(law), strict=False)
            if value and 0 < due < half and (value == due if own else due / 2 <= value <= due * 2)
        }
        unsigned_size = None if falls else self._reaching(law, 2 * half)
        sizes = max(signed_size, first), unsigned_size and max(unsigned_size, first)
        observed = None if law.exact else _exact_law(self._observed, values, half, 1)
        return GrowingValue(point, law, falls, *sizes, peaks, own, observed)

    def _find_exact(self, values: Values, wrap: int) -> Law | None:
        degrees = range(1, 1 + (HIGHEST_DEGREE if wrap == 2**63 else 2))
        laws = (_exact_law(self._variables, values, wrap, degree) for degree in degrees)
        return next(filter(None, laws), None)

    def _find_estimate(self, values: Values, wrap: int) -> Law | None:
        return estimated_law(self._variables, values, wrap)

    def _find_due(self, law: Law) -> tuple[int, ...]:
        return tuple(math.floor(law.at(amount)) for amount in self._variables[law.count])

    def _find_size(self, law: Law, bound: int) -> int | None:
        def value_at(size: int) -> int:
            amount = self._counts_at(size).get(law.count, 0) if law.count else size
            return math.floor(law.at(amount))

        # A parabola may start high, below the sizes at which it holds.
        sizes = self._variables[None]
        start = next(
            (size for size, due in zip(sizes, self._due(law), strict=False) if due < bound),
            sizes[0],
        )
        return first_reaching(value_at, bound, start, _FARTHEST_SIZE)


def _exact_law(variables: Variables, values: Values, wrap: int, degree: int) -> Law | None:
    choices = [() if value is None else (value,) for value in values]
    return next(iter(exact_laws(variables, choices, wrap, degree)), None)


def _keeps_running(key: int, runs: Sequence[TracedRun]) -> bool:
    """False for code that only small inputs take. A loop's tail also pauses, but it came back."""
    if key in runs[-1].ranges:
        return True
    _, *pauses = "".join("x" if key in run.ranges else "-" for run in runs).split("x")
    return len(pauses) > 1 and len(pauses[-1]) <= max(map(len, pauses[:-1]))


def _varies(values: Values) -> bool:
    """A point that ran at one size only, as one of a loop's tail may, is taken to vary."""
    seen = [value for value in values if value is not None]
    return len(seen) == 1 or min(seen) < max(seen)


def passable_limit(point: TracePoint, limits: Sequence[int]) -> int | None:
    """The constant that a point's value was compared with in every run, if it can get past that."""
    end = 2 ** (point.bits - 1) - 1 if point.use is Use.SIGNED else 2**62
    is_constant = len(set(limits)) == 1 and not point.counted
    return limits[0] if is_constant and 0 < limits[0] < end else None


def turns_by_bits(
    value: GrowingValue, size: int, points: Iterable[TracePoint], runs: Mapping[int, Ranges]
) -> Iterator[TurningBranch]:
    """The tests of how many bits a value has, which turn by the `size` at which it wraps."""
    bits = {at: peak.bit_length() for at, peak in value.peaks.items() if at in runs}
    wrapped = value.point.bits + (size != value.signed_size)
    for point in points:
        rows = {at: runs[at][point.key] for at in bits if point.key in runs[at]}
        limit = passable_limit(point, [row[LIMIT] for row in rows.values()])
        if not limit or limit > value.point.bits or len(rows) < len(bits):
            continue
        peaks = {at: row[HIGH] for at, row in rows.items()}
        leads = [peaks[at] - bits[at] for at in bits]
        follows = max(leads) - min(leads) <= 1 and len(set(peaks.values())) >= _FEWEST_WIDTHS
        if follows and max(peaks.values()) <= limit < wrapped + min(leads):
            yield TurningBranch(point, size, value.error, limit, peaks)


def starts_low(values: Values) -> bool:
    """False for the low half of an address and a float's bits, which need an exact law."""
    seen = [value for value in values if value is not None]
    return max(seen) > 0 and (min(seen) < LOWEST_ADDRESS or max(seen) >= 2 * min(seen))


def is_address(values: Sequence[float | None]) -> bool:
    """For a value of 64 bits. Under valgrind, all memory lies within these bounds."""
    return all(LOWEST_ADDRESS <= value < END_OF_ADDRESSES for value in values if value)


def _within(ordered: Sequence[int], middle: float, reach: float) -> Sequence[int]:
    first = bisect.bisect_left(ordered, middle - reach)
    return ordered[first : bisect.bisect_right(ordered, middle + reach)]
