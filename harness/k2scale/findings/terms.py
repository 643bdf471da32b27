"""Does one build's memory grow faster than another's? Two replays, held against each other.

Near the runs, the replays are as good as probes, and the operation's bytes are compared. Far out, a
fit's noise would swamp that. So blocks that the runs can't tell apart are given one law in both
builds, and a rise must come from the blocks that are left.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from k2scale.findings.change import Change, Kind
from k2scale.findings.memory import MemoryModel, Place
from k2scale.findings.missing import Missing, Remedy
from k2scale.findings.regressions import is_accepted
from k2scale.findings.rises import MEMORY
from k2scale.findings.standing import Standing
from k2scale.formulas import (
    Point,
    Term,
    describe,
    describe_point,
    evaluate,
    scaled,
    without_choices,
)
from k2scale.growth import first_reaching
from k2scale.records import Allocation, Growth, Replay, Verdict
from k2scale.units import TIB, format_bytes

_LARGE_MACHINE = TIB
_SCATTERS = 2
"""A difference in a block's bytes must be this many times the scatter of its fit."""
_LEAST_SCATTER, _ROUNDING_BYTES = 0.0005, 16
_SMALL_SHARE = 1 / 16
"""Where a block has less of its largest size, its scatter is a share of that much."""
_ROUGH, _MOST_ROUGH_TERMS = 0.01, 2
"""A fit with more scatter than that, and more growing terms, has fitted its noise."""
_TRIFLING = 0.01
"""A term with less of the formula's largest term does not show how a build grows."""


@dataclass(frozen=True)
class Reach:
    """How far a build could go, but for a new term."""

    smallest: int
    largest_size: int
    largest_axis: int
    memory_bytes: int

    def before_overflow(self, standing: Standing) -> Reach:
        """Neither a window of failures nor a site that may be harmless ends it."""
        ends = (
            failure.size - 1
            for failure in standing.overflows
            if not failure.onset.until
            and (failure.measured or not failure.site or failure.site.verdict != Verdict.UNDECIDED)
        )
        return replace(self, largest_size=min([self.largest_size, *ends]))


@dataclass(frozen=True)
class Rise:
    """A point at which the blocks that changed raise the whole peak."""

    point: Point
    before: float
    after: float
    term: Term
    """The one that adds the most."""
    place: Place
    is_new: bool
    is_shown: bool
    """It lies beyond the intervals."""


@dataclass(frozen=True)
class ReplayComparison:
    base: MemoryModel
    head: MemoryModel
    min_effect: float

    # ---- At one size ----

    @property
    def probed_size(self) -> int:
        """The largest that both replays were held against a probe at."""
        return min(m.replay.probes[-1].point[self._size_name] for m in (self.base, self.head))

    def change_at(self, size: int) -> Change | None:
        """A rise or a fall in the operation's bytes that holds with the whole intervals."""
        (old_low, old, old_high), (new_low, new, new_high) = self._operation_bytes(size)
        if self._exceeds(new_low, old_high) or self._exceeds(old_low, new_high):
            change = MEMORY.change(self.head.replay.conditions.workload, size, old, new / old)
            return replace(change, after=f"{change.after}, predicted")
        return None

    def is_settled_at(self, size: int) -> bool:
        """Whether a rise is shown or ruled out. Like blocks have like errors."""
        (_, old, old_high), (_, new, new_high) = self._operation_bytes(size)
        may_rise = self._exceeds(new, old) or self._exceeds(new_high, old_high)
        return bool(self.change_at(size)) or not may_rise

    def _operation_bytes(self, size: int) -> Iterator[tuple[float, float, float]]:
        """Each build's low, typical and high. The correction by its probes may be noise."""
        for model in (self.base, self.head):
            prediction, start = model.at({self._size_name: size}), model.replay.operation_start
            totals = (prediction.totals(end)[start:] or [0] for end in ("low", "typical", "high"))
            added = [max(own) - own[0] for own in totals]
            low, high = min(added) * min(1, model.factor), max(added) * max(1, model.factor)
            yield max(low, MEMORY.floor), max(added[1], MEMORY.floor), max(high, MEMORY.floor)

    def _exceeds(self, higher: float, lower: float) -> bool:
        return higher > lower * (1 + MEMORY.least_rise(lower, self.min_effect))

    # ---- Far out ----

    def find_rise(self, reach: Reach, of_head: Reach, accept: Collection[str] = ()) -> Rise | None:
        """A new term that matters, or else a larger factor at a size that both builds reach."""
        old, new = _pair_blocks(self.base.replay, self.head.replay, accept)
        if not new.changed:
            return None
        found: list[Rise] = []
        for start, axis, is_usual in self._lines(reach):
            points = self._points(old, start, axis, reach)
            rises = filter(None, (self._rise_at(old, new, point) for point in points))
            top = of_head.largest_size if is_usual else 0
            counted = [
                rise
                for rise in rises
                if rise.is_new or (rise.is_shown and rise.point[self._size_name] <= top)
            ]
            # The point where it has doubled the peak says more than one where it has just begun.
            counted.sort(key=lambda rise: -min(2, rise.after / rise.before))
            found += counted
        return max(found, key=lambda rise: (rise.is_shown, rise.is_new), default=None)

    def as_regression(self, rise: Rise) -> Change:
        workload = self.head.replay.conditions.workload
        size, ratio = rise.point[self._size_name], rise.after / rise.before
        return Change(
            workload.label,
            workload.unit,
            size,
            Kind.MEMORY,
            f"{format_bytes(rise.before)} at {self._describe(rise.point)}",
            f"{format_bytes(rise.after)} (×{ratio:.2f}), predicted, with {_name(rise)}",
            function=rise.place[0],
            ratio=round(ratio, 3),
            steeper=rise.is_new,
            term=describe([rise.term]),
            location=rise.place[1],
        )

    def as_improvement(self, rise: Rise) -> Change:
        """`rise` is that of the base over the head."""
        ratio, lost = rise.before / rise.after, "without" if rise.is_new else "less"
        return replace(
            self.as_regression(rise),
            before=f"{format_bytes(rise.after)} at {self._describe(rise.point)}",
            after=f"{format_bytes(rise.before)} (×{ratio:.2f}), predicted, "
            f"{lost} the term {_placed(rise)}",
            ratio=round(ratio, 3),
            steeper=False,
        )

    def as_missing(self, rise: Rise) -> Missing:
        return Missing(
            f"{self.head.replay.conditions.label} has {_name(rise)}, in {rise.place[0]}. "
            f"It may matter at {self._describe(rise.point)}, but its fit is too rough to tell.",
            Remedy.ACCEPT,
        )

    @property
    def _size_name(self) -> str:
        return self.head.replay.size_name

    def _describe(self, point: Point) -> str:
        """With only those other axes that differ from the options."""
        replay, size = self.head.replay, point[self._size_name]
        moved = {n: v for n, v in point.items() if v != replay.aim[n] and n != self._size_name}
        text = f"{size:,} {replay.conditions.workload.unit}"
        return f"{text} and {describe_point(moved)}" if moved else text

    def _lines(self, reach: Reach) -> Iterator[tuple[Point, str, bool]]:
        """Each axis in turn. The others go furthest at the smallest size, which is no usual job."""
        aim, size_name = self.base.replay.aim, self._size_name
        smallest, usual = ({**aim, size_name: size} for size in (reach.smallest, self.probed_size))
        yield smallest, size_name, True
        for axis in list(aim)[1:]:
            if aim[axis]:
                yield usual, axis, True
                yield smallest, axis, False

    def _points(self, old: _Blocks, start: Point, axis: str, reach: Reach) -> Iterator[Point]:
        """Doubling, and last the furthest that the base reaches."""

        def peak(value: int) -> int:
            return round(self.base.fixed_bytes + old.model.at({**start, axis: value}).replayed)

        replay = self.base.replay
        top = reach.largest_size if axis == self._size_name else reach.largest_axis
        for failure in replay.failures:
            if failure.point == {**replay.reached, axis: failure.point[axis]}:
                top = min(top, failure.point[axis] - 1)
        wall = first_reaching(peak, max(reach.memory_bytes, _LARGE_MACHINE), start[axis], top)
        top = min(top, wall - 1) if wall else top
        doubled = (start[axis] << count for count in itertools.count())
        values = [*itertools.takewhile(top.__gt__, doubled), top] if top >= start[axis] else []
        return ({**start, axis: value} for value in values)

    def _rise_at(self, old: _Blocks, new: _Blocks, point: Point) -> Rise | None:
        was, now, fixed = old.model.at(point), new.model.at(point), max(0, self.base.fixed_bytes)
        before, after = fixed + was.replayed, fixed + now.replayed
        if not self._exceeds(after, before):
            return None
        held, gains = new.held_at_peak(point), defaultdict[tuple[str, ...], float](float)
        for sign, terms in ((1, held), (-1, old.held_at_peak(point))):
            for _, term in terms:
                gains[tuple(term.names)] += sign * term.factor
        gained = [Term(factor, list(names)) for names, factor in gains.items()]
        if not self._exceeds(before + evaluate(gained, point), before):
            return None
        known = old.main_terms(point)
        fresh = [
            term
            for term in gained
            if term.names
            and self._exceeds(before + evaluate([term], point), before)
            and all(Counter(term.names) - Counter(other.names) for other in known)
        ]
        term = max(fresh or gained, key=lambda term: evaluate([term], point))
        holders = ((own.factor, place) for place, own in held if own.names == term.names)
        place = max(holders, key=lambda holder: holder[0], default=(0, ("", None)))[1]
        is_shown = self._exceeds(fixed + max(now.totals("low")), fixed + max(was.totals("high")))
        return Rise(point, before, after, term, place, bool(fresh), is_shown)


def _name(rise: Rise) -> str:
    return f"the {'new' if rise.is_new else 'further'} term {_placed(rise)}"


def _placed(rise: Rise) -> str:
    return describe([rise.term]) + (f" from {rise.place[1]}" if rise.place[1] else "")


class _Blocks:
    """One build's replay, in which some allocations have been given other laws."""

    def __init__(self, replay: Replay, shared: dict[int, Growth], own: dict[int, Growth]) -> None:
        """Both are by the allocation's place. `own` are those that the other build lacks."""
        laws = {**shared, **own}
        allocations = [
            replace(replay.allocations[number], growth=place, piece=None)
            for place, number in enumerate(laws)
        ]
        self.model = MemoryModel(replace(replay, growths=[*laws.values()], allocations=allocations))
        self.changed = allocations[len(shared) :]

    def held_at_peak(self, point: Point) -> list[tuple[Place, Term]]:
        """The terms of the changed allocations. Far out, the peak may come at another moment."""
        totals = self.model.at(point).totals()
        moment = totals.index(max(totals))
        return [
            ((allocation.function, allocation.location), term)
            for allocation in self.changed
            for span in allocation.spans
            if span.start <= moment < span.end
            for term in self._terms(allocation, span.share * span.touched, point)
        ]

    def main_terms(self, point: Point) -> list[Term]:
        """Those that show how it grows, at whatever moment they are held."""
        terms = [
            term
            for allocation in self.model.replay.allocations
            for term in self._terms(allocation, max(s.touched for s in allocation.spans), point)
            if term.names
        ]
        values = [evaluate([term], point) for term in terms]
        least = _TRIFLING * max(values, default=0)
        return [term for term, value in zip(terms, values, strict=True) if value > least]

    def _terms(self, allocation: Allocation, share: float, point: Point) -> list[Term]:
        law = self.model.replay.growths[allocation.growth]
        return without_choices(scaled(law.terms, share), point)


@dataclass(frozen=True)
class _Law:
    """A block's law at the points where runs were made, the largest run first."""

    growth: Growth
    points: Sequence[Point]

    @cached_property
    def values(self) -> list[float]:
        return [max(0, evaluate(self.growth.terms, point)) for point in self.points]

    @property
    def scatter(self) -> float:
        growth = self.growth
        own = max(growth.above, growth.below, growth.shape_scatter, _LEAST_SCATTER)
        return own if growth.seen_bytes else 0

    @cached_property
    def is_overfitted(self) -> bool:
        """A large negative power only cancels another one where the runs were."""
        growing = [term for term in self.growth.terms if term.names]
        powers = [term for term in growing if len(set(term.names)) < len(term.names)]
        cancelled = -min((evaluate([term], self.points[0]) for term in powers), default=0)
        cancels = cancelled > _TRIFLING * self.growth.seen_bytes
        is_crowded = self.scatter > _ROUGH and len(growing) > _MOST_ROUGH_TERMS
        return bool(self.scatter) and (cancels or is_crowded)

    def noise(self, amount: float) -> float:
        """How far the block may have been from its law, where that gives `amount`."""
        floor = _SMALL_SHARE * self.growth.seen_bytes
        return _SCATTERS * self.scatter * max(amount, floor) + _ROUNDING_BYTES if floor else 0

    def distance(self, other: _Law) -> float | None:
        """None where the runs tell the two apart. A rough fit is true only to the largest run."""
        pairs = list(zip(self.values, other.values, strict=True))
        closer, rougher = sorted([self.scatter, other.scatter])
        is_rough = closer > 0 and (rougher > _ROUGH or self.is_overfitted or other.is_overfitted)
        for own, theirs in pairs[:1] if is_rough else pairs:
            if abs(own - theirs) > self.noise(min(own, theirs)) + other.noise(min(own, theirs)):
                return None
        return abs(pairs[0][0] - pairs[0][1]) / (1 + sum(pairs[0]))

    def without_junk(self) -> Growth:
        """Each term keeps only the axes whose effect on it stood clear of the noise in some run."""
        growth, largest = self.growth, self.points[0]
        if not growth.seen_bytes:
            return growth
        if self.is_overfitted:
            return Growth([Term(growth.seen_bytes, [])])

        def trimmed(term: Term) -> Term:
            unseen = [axis for axis in term.names if not self._shows(term, axis)]
            factor = evaluate([Term(term.factor, unseen)], largest)
            return Term(factor, [axis for axis in term.names if axis not in unseen])

        terms, least = ([*map(trimmed, own)] for own in (growth.terms, growth.least))
        return replace(growth, terms=terms, least=least)

    def _shows(self, term: Term, axis: str) -> bool:
        for point, value in zip(self.points, self.values, strict=True):
            unmoved = evaluate([term], {**point, axis: self.points[0][axis]})
            effect = evaluate([term], point) - unmoved
            if abs(effect) > self.noise(max(value, value - effect)):
                return True
        return False


def _pair_blocks(base: Replay, head: Replay, accept: Collection[str]) -> tuple[_Blocks, _Blocks]:
    """Lines move between builds, so blocks are paired by their function and their sizes."""
    # Both laws hold only as far as the build whose runs stopped sooner.
    shorter = min(base, head, key=lambda replay: [*replay.reached.values()])
    laws = [_laws(replay, shorter) for replay in (base, head)]
    by_function = defaultdict[str, list[int]](list)
    for number, allocation in enumerate(base.allocations):
        by_function[allocation.function].append(number)
    alike = sorted(
        (base.allocations[old].location != allocation.location, distance, old, new)
        for new, allocation in enumerate(head.allocations)
        for old in by_function[allocation.function]
        if (distance := laws[0][old].distance(laws[1][new])) is not None
    )
    of_base: dict[int, Growth] = {}
    of_head: dict[int, Growth] = {}
    for *_, old, new in alike:
        if old not in of_base and new not in of_head:
            simpler = min(laws[0][old].growth, laws[1][new].growth, key=_complexity)
            of_base[old] = of_head[new] = Growth(simpler.terms)
    lost = {
        number: law.growth
        for number, law in enumerate(laws[0])
        if number not in of_base and not is_accepted(base.allocations[number].function, accept)
    }
    gained = {
        number: law.without_junk()
        for number, law in enumerate(_laws(head, head))
        if number not in of_head and not is_accepted(head.allocations[number].function, accept)
    }
    return _Blocks(base, of_base, lost), _Blocks(head, of_head, gained)


def _laws(replay: Replay, runs: Replay) -> list[_Law]:
    """For each allocation of `replay`, at the points of `runs`."""
    points = [runs.reached, runs.probes[0].point, *(shape.point for shape in runs.shapes)]
    points += runs.stretched
    laws = [_Law(growth, points) for growth in replay.growths]
    return [laws[allocation.growth] for allocation in replay.allocations]


def _complexity(growth: Growth) -> tuple[bool, int]:
    return bool(growth.seen_bytes), max((len(term.names) for term in growth.terms), default=0)
