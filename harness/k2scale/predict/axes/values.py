"""From the samples to a law in all the axes for each value that grows, as fits.py does in one."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from k2scale.findings.margins import LAG_ELEMENTS, LEAST_ERROR, extrapolation_error
from k2scale.formulas import Term, axes_of, evaluate
from k2scale.predict import exchange
from k2scale.predict.axes import fits
from k2scale.predict.axes.fits import SAMPLES, Monomial, Reals, values_at
from k2scale.predict.axes.products import monomials_within, tightest_product
from k2scale.predict.axes.samples import (
    FARTHEST_STEP,
    WORST_EXCESS,
    RehearsalLine,
    Samples,
    error_of_excess,
)
from k2scale.predict.exchange import Use
from k2scale.predict.fits import (
    HIGH,
    LIMIT,
    LOW,
    LOWEST_ADDRESS,
    GrowingValue,
    TurningBranch,
    is_address,
    passable_limit,
    starts_low,
)
from k2scale.predict.laws import Law, largest_miss

EXPONENT_NOISE = 0.3
"""By how much a logarithm, or chance, may change the exponent at the end of a ray."""

_MOST_MASKS = 4
"""Of the sets of samples in which values ran. The rare ones would triple the time of a fit."""
WORST_MISS, _LEAST_TERM = 0.35, 0.2
_LEAST_RISE, _LEAP = 8, 1000
_QUESTIONS = 4000
_WIDE_HALF, _LEAST_WIDE = 2**63, 2**20


class Quality(IntEnum):
    EXACT = 0
    ESTIMATE = 1
    CEILING = 2
    NONE = 3
    """Its terms only give the rehearsal a size."""


@dataclass(frozen=True)
class AxesLaw(Law):
    """Its sizes are the steps of a line through the axes."""

    terms: Sequence[Term] = ()
    quality: Quality = Quality.EXACT
    error: float = 0
    line: RehearsalLine | None = field(default=None, compare=False)

    def at(self, amount: int) -> Fraction:
        assert self.line
        return Fraction(evaluate(self.terms, self.line.at(amount)))

    def error_at(self, value: int) -> float:
        return self.error

    @property
    def constant(self) -> float:
        return sum(term.factor for term in self.terms if not term.names)

    @property
    def shape(self) -> Hashable:
        return frozenset((term.factor, *sorted(term.names)) for term in self.terms if term.names)

    @property
    def looseness(self) -> int:
        return self.quality

    def __str__(self) -> str:
        return ""


@dataclass(frozen=True, eq=False)
class AxesValue(GrowingValue):
    """One law of one point. A helper that several callers share has one for each."""

    law: AxesLaw
    seen: Reals = field(kw_only=True)
    due: Reals = field(kw_only=True)
    """What it was at each sample, and what its law says."""

    def following(self, lead: AxesValue) -> AxesValue:
        law = replace(lead.law, exact=False)
        return replace(
            self,
            law=law,
            due=lead.due,
            signed_size=lead.signed_size,
            unsigned_size=lead.unsigned_size,
        )

    def trails(self, lead: GrowingValue) -> bool:
        return lead.law.constant - self.law.constant <= LAG_ELEMENTS

    def is_near(self, lead: GrowingValue) -> bool:
        """Laws that differ may well meet on the line, so all the samples decide."""
        assert isinstance(lead, AxesValue)
        has_law = [value.law.quality is not Quality.NONE for value in (self, lead)]
        # The last sample alone rules out most, and much sooner.
        is_alike = has_law[0] == has_law[1] and math.isclose(
            lead.due[-1], self.due[-1], rel_tol=0.5
        )
        return is_alike and largest_miss(lead.due, self.due) <= LEAST_ERROR


class AxesFitter:
    def __init__(
        self, samples: Samples, points: Mapping[int, exchange.TracePoint], line: RehearsalLine
    ) -> None:
        self._samples, self._line = samples, line
        self._axes = fits.by_axis(samples.points)
        self.questions = fits.random_points(line.smallest, _QUESTIONS, 6, 40)
        """Configurations that a user might ask about."""
        columns = {
            (point, falls): column
            for key, point in points.items()
            for falls, column in (
                (False, samples.column(key, HIGH)),
                (True, -samples.column(key, LOW)),
            )
            if _varies(column) and not (falls and point.use is Use.GUARD)
        }
        self._columns = {key: column for key, column in columns.items() if not key[0].is_wide}
        self._wide = {
            key: column for key, column in columns.items() if key[0].is_wide and _may_fill(column)
        }
        self._exact = self._find_exact(list(self._columns.values()))
        shared = self._find_exact(list(self._highest_of_functions(inexact=True).values()))
        small = fits.by_axis(samples.points[:SAMPLES])
        self._known = fits.KnownLaws([*self._exact.values(), *shared.values()], small)
        # Most points only pass a value on.
        self._met: dict[tuple[bytes, int], list[list[Term]]] = {}
        self._steps: dict[tuple[str, int], int | None] = {}
        self._extrapolated = functools.cache(self._extrapolate)
        self._drop_wrapped_runs()
        self._highest = self._highest_of_functions(inexact=False)

    def growths(self) -> list[AxesValue]:
        """In the order in which their points first ran."""
        narrow = [
            self._value(point, falls, column, law)
            for (point, falls), column in self._columns.items()
            if point.use is not Use.GUARD and _varies(column)
            for law in self._find_laws(point, falls)
        ]
        laws = self._find_wide_laws()
        return narrow + [
            self._value(point, falls, column, law)
            for (point, falls), column in self._wide.items()
            if (law := laws[column.tobytes()])
        ]

    def turns(self) -> list[tuple[TurningBranch, list[Term]]]:
        """Each turn that no small sample has passed, with its law."""
        found = []
        for (point, falls), column in self._columns.items():
            terms = None if falls else self._exact.get(_name(column))
            limits = self._samples.column(point.key, LIMIT)[:SAMPLES]
            limit = terms and passable_limit(point, [*map(int, limits[~np.isnan(limits)])])
            if terms and limit and limit > LAG_ELEMENTS and np.nanmax(column[:SAMPLES]) <= limit:
                stages = {**self._samples.stages, **self._samples.detours}.items()
                peaks = {step: int(column[place]) for step, place in stages if column[place] > 0}
                if step := self._reaching(terms, limit + 1):
                    found.append((TurningBranch(point, step, 0, limit, peaks), terms))
        return found

    def _value(
        self, point: exchange.TracePoint, falls: bool, seen: Reals, law: AxesLaw
    ) -> AxesValue:
        half = 2 ** (point.bits - 1)
        due = values_at(law.terms, self._axes)
        peaks = self._wide_peaks(seen, due) if point.is_wide else self._peaks(seen, due, law, half)
        # A law that stays low on the line may still rise elsewhere.
        signed = self._reaching(law.terms, half + falls) or FARTHEST_STEP
        unsigned = None if falls else self._reaching(law.terms, 2 * half)
        own = law.terms == self._exact.get(_name(seen))
        return AxesValue(point, law, falls, signed, unsigned, peaks, own, seen=seen, due=due)

    def _peaks(self, seen: Reals, due: Reals, law: AxesLaw, half: int) -> dict[int, int]:
        peaks = {}
        for step, place in self._samples.stages.items():
            # A shared helper also sees this law's value where another prevails.
            lags = due[place] - LAG_ELEMENTS <= seen[place] < due[place]
            peak = round(due[place]) if law.exact and not lags else seen[place]
            if not np.isnan(seen[place]) and 0 < peak < half:
                peaks[step] = int(peak)
        return peaks

    def _wide_peaks(self, seen: Reals, due: Reals) -> dict[int, int]:
        """Only where the data fill its digits, as they will when it overflows."""
        is_met = (seen > 0) & (due / 2 <= seen) & (due < _WIDE_HALF)
        return {step: int(seen[at]) for step, at in self._samples.detours.items() if is_met[at]}

    def _reaching(self, terms: Sequence[Term], limit: int) -> int | None:
        if (key := (repr(terms), limit)) not in self._steps:
            self._steps[key] = self._line.reaching(terms, limit)
        return self._steps[key]

    def _find_exact(self, columns: Sequence[Reals]) -> dict[bytes, list[Term]]:
        """By its column, each law that the small samples follow."""
        by_mask: dict[bytes, dict[bytes, Reals]] = defaultdict(dict)
        for column in columns:
            by_mask[np.isnan(column[:SAMPLES]).tobytes()][_name(column)] = column
        exact = {}
        commonest = sorted(by_mask.items(), key=lambda item: -len(item[1]))[:_MOST_MASKS]
        for mask, alike in commonest:
            ran, names = np.flatnonzero(~np.frombuffer(mask, bool)), list(alike)
            table = np.array([column[ran] for column in alike.values()])
            axes = {name: amounts[ran] for name, amounts in self._axes.items()}
            found = fits.exact_laws(axes, table.clip(-(2**62), 2**62).T.astype(np.int64))
            exact.update({names[place]: terms for place, terms in found.items() if _grows(terms)})
        return exact

    def _exact_laws_of(self, column: Reals, bits: int) -> list[list[Term]]:
        """Its own law, or those of other values that it meets."""
        if (key := (_name(column), bits)) not in self._met:
            small = column[:SAMPLES]
            if _name(column) in self._exact:
                self._met[key] = [self._exact[_name(column)]]
            elif _varies(small) and starts_low(tuple(small[~np.isnan(small)])):
                self._met[key] = list(self._known.met_by(small, 2 ** (bits - 1)))
        return self._met.setdefault(key, [])

    def _drop_wrapped_runs(self) -> None:
        """Where one value has wrapped, a large run may have gone astray, and the others with it."""
        ends = {
            (repr(terms), 2**point.bits): terms
            for (point, _), column in self._columns.items()
            for terms in self._exact_laws_of(column, point.bits)
        }
        wrapped = [values_at(terms, self._axes) >= end for (_, end), terms in ends.items()]
        for column in [*self._columns.values(), *self._wide.values()] if wrapped else ():
            column[SAMPLES:][np.any(wrapped, axis=0)[SAMPLES:]] = np.nan

    def _highest_of_functions(self, inexact: bool) -> dict[Hashable, Reals]:
        """A vector loop stops short, and which instruction takes the last element varies."""
        functions: dict[Hashable, list[Reals]] = defaultdict(list)
        for (point, falls), column in self._columns.items():
            is_wanted = point.use is not Use.GUARD and not (
                inexact and _name(column) in self._exact
            )
            if is_wanted and _varies(column) and _is_count(column, point.bits):
                functions[point.scope, point.bits, falls].append(column)
        return {key: np.fmax.reduce(columns) for key, columns in functions.items()}

    def _find_laws(self, point: exchange.TracePoint, falls: bool) -> Iterator[AxesLaw]:
        """Its exact laws, and what is known of it where it exceeds them."""
        seen, half = self._columns[point, falls], 2 ** (point.bits - 1)
        met = self._exact_laws_of(seen, point.bits)
        yield from (self._law(terms, Quality.EXACT) for terms in met)
        due = np.max([values_at(terms, self._axes) for terms in (*met, [])], axis=0)
        beyond = self._samples.without_corners(seen) > due * (1 + LEAST_ERROR) + LAG_ELEMENTS
        if not (beyond.any() and _is_count(seen, point.bits)):
            return
        law = self._extrapolated(seen.tobytes(), half)
        if law and law.quality >= Quality.CEILING:
            # What runs only at times is hard to fit, but it stays below its function's highest.
            highest = self._highest[point.scope, point.bits, falls]
            if other := self._extrapolated(highest.tobytes(), half):
                other = replace(other, quality=max(other.quality, Quality.CEILING))
                law = min(law, other, key=self._height)
        yield from filter(None, [law])

    def _find_wide_laws(self) -> dict[bytes, AxesLaw | None]:
        """By its column. One with no law is left out, as it is most often part of a hash."""
        exact = self._find_exact(list(self._wide.values()))
        columns = {column.tobytes(): column for column in self._wide.values()}
        return {
            key: self._law(exact[_name(column)], Quality.EXACT)
            if _name(column) in exact
            else self._product_law(column) or self._extrapolate(key, _WIDE_HALF)
            for key, column in columns.items()
        }

    def _product_law(self, column: Reals) -> AxesLaw | None:
        terms, error = tightest_product(self._axes, column) or ([], 0)
        if not _grows(terms):
            return None
        unwrapped = np.where(values_at(terms, self._axes) < _WIDE_HALF, column, np.nan)
        exponents = zip(self._axes, self._samples.exponents(unwrapped), strict=False)
        if any(name in axes_of(terms) and last <= EXPONENT_NOISE for name, last in exponents):
            return self._law(terms, Quality.CEILING, error)  # It levels off.
        return self._law(terms, Quality.ESTIMATE if error else Quality.EXACT, error)

    def _extrapolate(self, column: bytes, half: int) -> AxesLaw | None:
        """An estimate, or else a ceiling, if the largest samples bear it out. None if capped."""
        seen = np.frombuffer(column)
        values = np.where((seen > 0) & (seen < half / 2), seen, np.nan)
        if not _varies(values) or np.nanmax(values) < _LEAST_RISE * np.nanmin(values):
            return None
        last = np.nan_to_num(self._samples.exponents(values), nan=1)
        if last.max() <= EXPONENT_NOISE:
            return None
        # It takes two spans to show more than a line.
        exponents = np.fmax(np.minimum(last, 1), self._samples.exponents(values, spans=2))
        degrees = np.ceil(exponents - EXPONENT_NOISE).astype(int).tolist()
        most = dict(zip(self._axes, degrees, strict=False))
        basis = list(monomials_within(most)) if half == _WIDE_HALF else fits.products(most)
        law = self._estimate(self._samples.without_corners(values), basis, half)
        if half == _WIDE_HALF:
            return law
        law = law or self._ceiling(values, basis, exponents, half)
        # What would have wrapped in most of the small runs is noise, as in a byte not yet written.
        is_noise = np.median(values_at(law.terms, self._axes)[:SAMPLES]) >= half
        return law if _grows(law.terms) and not is_noise else None

    def _estimate(self, values: Reals, basis: Sequence[Monomial], half: int) -> AxesLaw | None:
        ran = values > 0
        small = ran & (np.arange(len(values)) < SAMPLES)
        if small.sum() < SAMPLES // 2 or not self._samples.held_out(values).any():
            return None
        floor, (axes, fitted) = float(np.nanmedian(values)), self._only(small, values)
        monomials = list(dict.fromkeys([*self._known.monomials, *basis]))
        terms = fits.estimate(axes, monomials, fitted, floor, _LEAST_TERM)
        due = values_at(terms, self._axes)
        unwrapped = ran & (due < half)
        miss = largest_miss(due[unwrapped], values[unwrapped])
        error = extrapolation_error(miss, floor, np.nanmax(values), half)
        return self._law(terms, Quality.ESTIMATE, error) if miss <= WORST_MISS else None

    def _ceiling(
        self, values: Reals, basis: Sequence[Monomial], exponents: Reals, half: int
    ) -> AxesLaw:
        """A multiple of an exact law, or else a sum in the axes that the value grows with."""
        ran, held_out = values > 0, self._samples.held_out(values)
        whole = fits.ceiling(*self._only(ran, values), basis)
        no_law = self._law(whole, Quality.NONE, LEAST_ERROR)
        if not held_out.any() or not (ran & ~held_out).any():
            return no_law

        def borne_out(terms: list[Term], fitted: Sequence[Term]) -> Iterator[AxesLaw]:
            miss = self._samples.excess(values, values_at(fitted, self._axes))
            if miss <= WORST_EXCESS:
                yield self._law(terms, Quality.CEILING, error_of_excess(miss, values, half))

        def keeps_up(terms: Sequence[Term]) -> bool:
            steepness = self._samples.exponents(values_at(terms, self._axes))
            return all(
                not own - other >= 1 - EXPONENT_NOISE
                and (name in axes_of(terms) or own <= EXPONENT_NOISE)
                for name, own, other in zip(self._axes, exponents, steepness, strict=False)
            )

        multiples = [
            law
            for terms in self._known.rising
            if keeps_up(terms)
            for law in borne_out(fits.raised(terms, *self._only(ran, values)), terms)
        ]
        if multiples:
            return min(multiples, key=self._height)
        inner = fits.ceiling(*self._only(ran & ~held_out, values), basis)
        return next(borne_out(whole, inner), no_law)

    def _height(self, ceiling: AxesLaw) -> tuple[bool, float]:
        highest = values_at(ceiling.terms, self.questions) * (1 + ceiling.error)
        return ceiling.quality is Quality.NONE, float(np.log(highest).mean())

    def _only(self, kept: NDArray[np.bool_], values: Reals) -> tuple[dict[str, Reals], Reals]:
        return {name: amounts[kept] for name, amounts in self._axes.items()}, values[kept]

    def _law(self, terms: list[Term], quality: Quality, error: float = 0) -> AxesLaw:
        return AxesLaw(
            None, (), not quality, terms=terms, quality=quality, error=error, line=self._line
        )


def _name(column: Reals) -> bytes:
    """Equal for values that the small samples cannot tell apart."""
    return column[:SAMPLES].tobytes()


def _varies(column: Reals) -> bool:
    seen = column[~np.isnan(column)]
    return bool(len(seen) and seen.min() < seen.max() > 1)


def _grows(terms: Sequence[Term]) -> bool:
    return any(term.names and term.factor for term in terms)


def _may_fill(column: Reals) -> bool:
    """Whether a value may grow to fill 64 bits. A hash fills them from the start."""
    seen = column[~np.isnan(column)]
    is_hash = np.median(seen) >= _WIDE_HALF / 8
    # What is large in only a few runs has wrapped there, and come out on the other side of 0.
    grows = np.median(seen) > 0 and seen.max() >= _LEAST_WIDE
    return bool(grows and not is_hash and not is_address(seen.tolist()))


def _is_count(column: Reals, bits: int) -> bool:
    """False for an address, for a hash, which fills its range, and for memory not yet written."""
    seen = column[~np.isnan(column)]
    small, usual = np.nan_to_num(column[:SAMPLES]), np.median(seen)
    leaps = small.max() >= max(LOWEST_ADDRESS, _LEAP * usual)
    return starts_low(tuple(seen)) and bool(usual < 2 ** (bits - 4) and not leaps)
