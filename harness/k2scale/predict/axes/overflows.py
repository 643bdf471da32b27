"""The laws of a workload's narrow values in all its axes, and which of them do harm."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from k2scale.findings.margins import LAG_ELEMENTS
from k2scale.findings.wording import describe_failure
from k2scale.formulas import Term, evaluate
from k2scale.growth import first_reaching
from k2scale.predict import exchange
from k2scale.predict.axes import fits
from k2scale.predict.axes.fits import Reals, values_at
from k2scale.predict.axes.space import Point, Space
from k2scale.predict.exchange import Report, Use
from k2scale.predict.fits import Growth, Turn, starts_low
from k2scale.predict.laws import Law
from k2scale.predict.process import TracedHost
from k2scale.predict.rehearsals import Rehearser
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Bound, Counts, Outcome, Probe, Site, Verdict

_SAMPLE_BLOCKS = 8_000_000
# The square roots of how far above its least an axis is drawn.
_LOW, _SPAN, _SPIKE = (1, 2.5), (1, 6), (5, 20)
_SPIKES = (0, 0, 1, 2, 2)
_LONGEST_STEP, _SHRINKING, _MOST_DRAWS = 8, 0.99, 200
_MOST_FAILED_SAMPLES = 2 * fits.SAMPLES
_MOST_MASKS = 4
_WORST_ESTIMATE, _NEAR_EXACT, _LEAST_TERM = 0.35, 0.1, 0.2
_QUESTIONS, _LARGEST_START = 4000, 2**20
# Rehearsals run on one line through the axes. Its steps are so fine that they tell n from n + 1.
_SLOPES, _UNIT, _FARTHEST = (11, 17, 7, 13, 19, 23), 2**30, 2**62
_STAGES = (0.8, 1.3, 2.1, 3.4)


class TooFewSamplesError(Exception):
    """The message says how the others ended."""


@dataclass(frozen=True)
class _Value:
    """One law of one point. A helper that several callers share has one for each."""

    point: exchange.Point
    falls: bool
    terms: list[Term]
    column: Reals
    own: bool = False
    error: float = 0
    """Above 0 for an estimate, and infinite for a ceiling."""


@dataclass(frozen=True)
class _LawOnLine(Law):
    terms: Sequence[Term] = ()
    line: _Line | None = field(default=None, compare=False)

    def at(self, amount: int) -> Fraction:
        assert self.line
        return Fraction(evaluate(self.terms, self.line.at(amount)))

    def __str__(self) -> str:
        return ""


class _Line:
    """It stands in for a prober, with its steps as sizes."""

    def __init__(self, space: Space, prober: Prober, smallest: Point) -> None:
        self._space, self._prober, self._smallest = space, prober, smallest
        self.conditions = prober.conditions

    def at(self, step: int) -> dict[str, float]:
        slopes = zip(self._smallest.items(), itertools.cycle(_SLOPES))
        return {name: least + slope * step / _UNIT for (name, least), slope in slopes}

    def rounded(self, step: int) -> Point:
        return {name: math.ceil(value) for name, value in self.at(step).items()}

    def probe(self, size: int, *, fresh: bool = False) -> Probe:
        point = self.rounded(size)
        own = self._space.prober_at(self._prober, point)
        return own.probe(point[self._space.size_name], fresh=fresh)

    def counts(self, size: int) -> Counts:
        return {}

    def reaching(self, terms: Sequence[Term], limit: int) -> int | None:
        return first_reaching(
            lambda n: math.floor(evaluate(terms, self.at(n))), limit, 1, _FARTHEST
        )


def find_bounds(
    space: Space, prober: Prober, host: TracedHost, smallest: Point, progress: Progress
) -> list[Bound]:
    return _Study(space, prober, host, smallest, progress).run()


class _Study:
    def __init__(
        self, space: Space, prober: Prober, host: TracedHost, smallest: Point, progress: Progress
    ) -> None:
        self._space, self._prober, self._host = space, prober, host
        self._smallest, self._progress = smallest, progress
        self._line = _Line(space, prober, smallest)
        self._samples: list[tuple[Point, Report]] = []
        self._stages: dict[int, int] = {}
        """For each traced step of the line, its place among the samples."""

    def run(self) -> list[Bound]:
        self._sample()
        self._progress.doing("Fitting the laws")
        self._points = self._columns()
        values = self._fit()
        turns = [(turn, value) for value in values if (turn := self._turn(value))]
        turns.sort(key=lambda each: each[0].size)
        costs = {step: self._samples[place][1].blocks for step, place in self._stages.items()}
        rehearser = Rehearser(self._line, self._host, costs, [t for t, _ in turns], self._progress)
        value_groups = self._value_groups(
            [each for each in values if each.point.use is not Use.GUARD]
        )
        bounds: dict[Hashable, Bound] = {}
        for value_group in self._leading(value_groups, bounds.values()):
            growths = self._growths(value_group)
            by_step = {growth.signed_size: value for value, growth in reversed(growths)}
            for site in rehearser.rehearse([each for _, each in growths]) if growths else ():
                if bound := _bound(site, by_step[site.bounds[0]], turns):
                    bound = replace(bound, falls_short=self._falls_short(bound, value_group))
                    bounds.setdefault(bound.formula, bound)
        return list(bounds.values())

    def _leading(
        self, value_groups: list[list[_Value]], found: Collection[Bound]
    ) -> Iterator[list[_Value]]:
        """Those that would be the first to fail somewhere, given the bounds `found` so far."""
        far = fits.random_points(self._smallest, _QUESTIONS, 6, 40)

        def envelope(points: dict[str, Reals], bits: int = 0) -> Reals:
            sure = (each for each in found if each.verdict is not Verdict.UNDECIDED)
            alike = (each for each in sure if each.limit >> max(0, bits - 1))
            shares = [values_at(each.terms, points) / each.limit for each in alike]
            highest: Reals = np.max([*shares, values_at([], points)], axis=0)
            return highest

        shares = [
            values_at(each[0].terms, far) / 2 ** (each[0].point.bits - 1) for each in value_groups
        ]
        left = set(range(len(value_groups)))
        while left:
            worst = envelope(far)
            floor = np.where(worst < 2**8, np.maximum(worst, 2**-8), np.inf)
            leads = {n: int((shares[n] > floor).sum()) for n in left}
            left = {n for n in left if leads[n]}
            order = {
                n: (-_looseness(value_groups[n][0]), leads[n], np.log1p(abs(shares[n])).sum())
                for n in left
            }
            for number in sorted(left, key=order.__getitem__)[-1:]:
                left.remove(number)
                lead = value_groups[number][0]
                # An estimate is rough, so its traced values say whether the laws so far cover it.
                covered = envelope(self._points, lead.point.bits) * 2 ** (lead.point.bits - 1)
                beyond = lead.column > covered * (1 + _NEAR_EXACT) + LAG_ELEMENTS
                if not lead.error or beyond.any():
                    yield value_groups[number]

    # ---- Traced runs ----

    def _sample(self) -> None:
        failures: list[Probe] = []
        for step in (int(scale * _UNIT) for scale in _STAGES):
            probe, report = self._host.trace(self._line, step)
            if report and probe.outcome is Outcome.OK:
                self._stages[step] = len(self._samples)
                self._samples.append((self._line.rounded(step), report))
            else:
                failures.append(probe)
            if not report or (len(self._stages) > 1 and report.blocks > _SAMPLE_BLOCKS):
                break
        chance = random.Random(0)
        while (
            self._stages
            and len(self._samples) < fits.SAMPLES
            and len(failures) < _MOST_FAILED_SAMPLES
        ):
            point = self._draw(chance)
            self._progress.doing(f"Tracing point {len(self._samples) + 1} of {fits.SAMPLES}")
            own = self._space.prober_at(self._prober, point)
            probe, report = self._host.trace(own, point[self._space.size_name])
            if not report or probe.outcome is not Outcome.OK:
                failures.append(probe)
                continue
            self._samples.append((point, report))
        if len(self._samples) < fits.SAMPLES:
            raise TooFewSamplesError(
                f"Small runs end with {failures[0].outcome}. {failures[0].evidence.summary}"
            )

    def _draw(self, chance: random.Random) -> Point:
        """A point that should be cheap, going by the runs so far.

        Most have one or two axes far above the others, so that the laws of those prevail.
        """
        blocks = np.array([report.blocks for _, report in self._samples], float)
        names, seen = list(self._smallest), self._columns()
        cost = fits.estimate(seen, fits.multilinear(names, 4), blocks, blocks.min(), 0)
        reach = _LONGEST_STEP * max(self._volume(point) for point, _ in self._samples)
        spikes = chance.sample(names, min(len(names), chance.choice(_SPIKES)))
        for tries in itertools.count():
            spans = {n: _SPIKE if n in spikes else _LOW if spikes else _SPAN for n in names}
            # Where even the least of such points is costly, they all shrink.
            point = {
                name: least + round(chance.uniform(*spans[name]) ** (2 * _SHRINKING**tries))
                for name, least in self._smallest.items()
            }
            is_cheap = evaluate(cost, point) < blocks.min() + _SAMPLE_BLOCKS
            if (is_cheap and self._volume(point) <= reach) or tries > _MOST_DRAWS:
                break
        return point

    def _volume(self, point: Point) -> float:
        return math.prod(point[name] - least + 1 for name, least in self._smallest.items())

    def _columns(self) -> dict[str, Reals]:
        return fits.by_axis([point for point, _ in self._samples])

    # ---- Laws ----

    def _column(self, key: int, place: int) -> Reals:
        return np.array(
            [r.ranges[key][place] if key in r.ranges else np.nan for _, r in self._samples]
        )

    def _fit(self) -> list[_Value]:
        """In the order in which their points first ran. Most points only pass a value on."""
        seen: list[tuple[exchange.Point, bool, bytes]] = []
        columns: dict[bytes, Reals] = {}
        for key, point in self._host.points.items():
            for falls, column in ((False, self._column(key, 1)), (True, -self._column(key, 0))):
                ran = column[~np.isnan(column)]
                if (
                    len(ran)
                    and ran.min() < ran.max() > 1
                    and not (falls and point.use is Use.GUARD)
                ):
                    seen.append((point, falls, column.tobytes()))
                    columns[column.tobytes()] = column
        exact: dict[bytes, list[Term]] = {}
        masks = Counter(np.isnan(each).tobytes() for each in columns.values())
        for mask, _ in masks.most_common(_MOST_MASKS):
            kept = ~np.frombuffer(mask, bool)
            names = [name for name, each in columns.items() if np.isnan(each).tobytes() == mask]
            table = np.array([columns[name][kept] for name in names]).clip(-(2**62), 2**62).T
            points = {name: values[kept] for name, values in self._points.items()}
            found = fits.exact_laws(points, table.astype(np.int64))
            exact.update({names[place]: terms for place, terms in found.items()})
        known = fits.KnownLaws(list(exact.values()), self._points)
        borrowed: dict[Hashable, list[tuple[list[Term], float]]] = {}
        values = []
        for point, falls, name in seen:
            if name in exact:
                values.append(_Value(point, falls, exact[name], columns[name], own=True))
            elif point.use is not Use.GUARD:
                if (name, point.bits) not in borrowed:
                    borrowed[name, point.bits] = [*self._explain(columns[name], point.bits, known)]
                for terms, error in borrowed[name, point.bits]:
                    values.append(_Value(point, falls, terms, columns[name], error=error))
        return values

    def _explain(
        self, column: Reals, bits: int, known: fits.KnownLaws
    ) -> Iterator[tuple[list[Term], float]]:
        """Laws that others have, and where those fall short an estimate, or else a ceiling."""
        ran = column[~np.isnan(column)]
        if not starts_low(tuple(ran)):
            return
        met = list(known.met_by(column, 2 ** (bits - 1)))
        yield from ((terms, 0) for terms in met)
        fitted = (column > 0) & (column < 2 ** (bits - 4))
        if fitted.sum() < fits.SAMPLES // 2 or column[fitted].max() < 8 * column[fitted].min():
            return
        points, values = {n: each[fitted] for n, each in self._points.items()}, column[fitted]
        floor = float(np.median(values))
        highest = np.max([values_at(terms, points) for terms in met], axis=0, initial=0)
        if np.mean(values - highest > _NEAR_EXACT * np.maximum(values, floor)) < _NEAR_EXACT:
            return
        terms = fits.estimate(points, known.monomials, values, floor, _LEAST_TERM)
        error = float(np.max(abs(values_at(terms, points) - values) / np.maximum(values, floor)))
        if error > _WORST_ESTIMATE:
            terms, error = fits.ceiling(points, values), math.inf
        # What is large even in the smallest run is an address at times, and no count.
        if any(each.names for each in terms) and evaluate(terms, self._smallest) < _LARGEST_START:
            yield terms, max(error, 0.02)

    def _value_groups(self, values: Sequence[_Value]) -> list[list[_Value]]:
        """Those with one law, give or take a constant. The largest leads."""
        groups: dict[Hashable, list[_Value]] = defaultdict(list)
        for each in sorted(values, key=lambda each: (_looseness(each), -_constant(each.terms))):
            shape = sorted((tuple(sorted(t.names)), t.factor) for t in each.terms if t.names)
            key: Hashable = each.point.bits, each.falls, *shape
            if each.error:
                key = next((k for k, group in groups.items() if self._is_near(group[0], each)), key)
            elif (
                groups.get(key)
                and _constant(groups[key][0].terms) - _constant(each.terms) > LAG_ELEMENTS
            ):
                key = key, _constant(each.terms) // LAG_ELEMENTS
            groups[key].append(each)
        return list(groups.values())

    def _is_near(self, lead: _Value, estimate: _Value) -> bool:
        if (lead.point.bits, lead.falls) != (estimate.point.bits, estimate.falls):
            return False
        due, own = (values_at(each.terms, self._points) for each in (lead, estimate))
        return bool(np.all(abs(due - own) <= _NEAR_EXACT * np.maximum(own, np.median(own))))

    # ---- The same on the line, where they are rehearsed ----

    def _peaks(self, value: _Value) -> dict[int, int]:
        peaks = {}
        for step, place in self._stages.items():
            seen, due = value.column[place], evaluate(value.terms, self._samples[place][0])
            # A shared helper also sees this law's value where another prevails.
            peak = seen if value.error or due - LAG_ELEMENTS <= seen < due else round(due)
            if not np.isnan(seen) and 0 < peak < 2 ** (value.point.bits - 1):
                peaks[step] = int(peak)
        return peaks

    def _growths(self, value_group: Sequence[_Value]) -> list[tuple[_Value, Growth]]:
        found, steps = {}, {}
        for each in value_group:
            # An estimate beside an exact law is that law, rounded or lagging.
            lead = each if not each.error else value_group[0]
            half, name = 2 ** (each.point.bits - 1), repr(lead.terms)
            if name not in steps:
                ends = half + each.falls, 2 * half
                steps[name] = [self._line.reaching(lead.terms, end) for end in ends]
            signed, unsigned = steps[name]
            if signed and each.point.key not in found:
                law = _LawOnLine(None, (), not each.error, terms=lead.terms, line=self._line)
                sizes = signed, None if each.falls else unsigned
                growth = Growth(each.point, law, each.falls, *sizes, self._peaks(each), each.own)
                found[each.point.key] = lead, growth
        return list(found.values())

    def _falls_short(self, bound: Bound, value_group: Sequence[_Value]) -> bool:
        due = values_at(bound.terms, self._points)
        own = [each.column for each in value_group if each.terms == bound.terms]
        return bool(own) and all((column < due - 0.5).any() for column in own)

    def _turn(self, value: _Value) -> Turn | None:
        limits = self._column(value.point.key, 2)
        limit, top = np.nanmax(limits), 2 ** (value.point.bits - 1) - 1
        can_pass = LAG_ELEMENTS < limit < (top if value.point.use is Use.SIGNED else 2**62)
        if value.falls or not value.own or not can_pass or np.nanmin(limits) < limit:
            return None
        step = self._line.reaching(value.terms, int(limit) + 1)
        # The samples have seen what lies behind any earlier turn.
        if not step or np.nanmax(value.column) > limit:
            return None
        peaks = {n: int(v) for n, place in self._stages.items() if (v := value.column[place]) > 0}
        return Turn(value.point, step, 0, int(limit), peaks)


def _looseness(value: _Value) -> int:
    return (value.error > 0) + (value.error == math.inf)


def _constant(terms: Sequence[Term]) -> float:
    return sum(each.factor for each in terms if not each.names)


def _bound(site: Site, value: _Value, turns: Sequence[tuple[Turn, _Value]]) -> Bound | None:
    """A guard that refuses an input does no harm, but it ends an axis all the same."""
    if site.guard and site.guard.held:
        turn, guarded = next(each for each in turns if each[0].size == site.guard.size)
        failure = "the input is refused"
        return Bound(guarded.terms, turn.limit + 1, site.guard.function, Verdict.REHEARSED, failure)
    if not site.fails_from:
        return None
    half = 2 ** (site.bits - 1)
    return Bound(
        value.terms,
        half + value.falls if site.fails_from == site.bounds[0] else 2 * half,
        site.function,
        site.verdict,
        describe_failure(site),
        0 if value.error == math.inf else value.error,
        site.location,
        site.rehearsal,
        is_ceiling=value.error == math.inf,
    )
