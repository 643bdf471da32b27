"""Whether every batch that a max-duration allows passes, and how far that can grow.

Such a batch may be a few long utterances or many short ones. Attention peaks at the long end, an
overflow of the batch at the short end, and a term that a window caps between them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from k2scale.findings import bounds
from k2scale.findings.answer import Answer
from k2scale.findings.configuration import UNKNOWN, Axis, Configuration, agreeing, first_stop
from k2scale.findings.memory import MemoryModel
from k2scale.formulas import Point, covers, largest_below
from k2scale.records import Basis, Bound

BATCH, FRAMES, SYMBOLS, MAX_DURATION = "batch", "frames", "symbols", "max_duration"

_MOST_JUDGED = 20
_SAMPLES = 8


@dataclass(frozen=True)
class Batching:
    """How utterances are packed into batches. Durations are in seconds."""

    max_duration: float
    longest: float
    shortest: float | None = None
    """By default 1."""
    frame_rate: float = 25.0
    """icefall's features have 100 frames a second, and its encoders keep one in four."""
    symbols_per_second: float | None = None
    """By default 5. In a result, None where the symbols did not follow the length."""


@dataclass(frozen=True)
class Shapes:
    """The batches of a `Batching` whose defaults are filled in, as points of a workload."""

    batching: Batching
    others: Point
    batch: str
    frames: str
    """The workload's names for these two axes."""

    @property
    def axes(self) -> list[str]:
        return [self.batch, self.frames, *([SYMBOLS] if self.batching.symbols_per_second else [])]

    def allowed(self, max_duration: float) -> list[Point]:
        """Those that no other exceeds in both batch and frames, the longest first."""
        own = self.batching
        total, longest, shortest, rate = (
            Fraction(str(value))
            for value in (max_duration, own.longest, own.shortest, own.frame_rate)
        )
        all_frames, most = math.floor(total * rate), max(1, total // shortest)
        found, batch, frames = [], 0, math.floor(longest * rate)
        while batch < most:
            batch = max(batch + 1, min(most, all_frames // frames))
            found.append(self._point(batch, frames))
            frames = all_frames // (batch + 1)
        return found

    def _point(self, batch: int, frames: int) -> Point:
        point = {**self.others, self.batch: batch, self.frames: frames}
        if rate := self.batching.symbols_per_second:
            point[SYMBOLS] = math.ceil(frames * rate / self.batching.frame_rate)
        return point

    @cached_property
    def asked(self) -> list[Point]:
        return self.allowed(self.batching.max_duration)

    @property
    def ends(self) -> list[Point]:
        return [self.asked[0], *self.asked[1:][-1:]]


@dataclass(frozen=True)
class Batches:
    shapes: Shapes
    ends: Sequence[Configuration]
    """The longest batch and the shortest, each with a replay of its own."""
    others: Sequence[Configuration] = ()
    """Batches between them, and points that are too large to be allowed but cover several."""

    @property
    def judged(self) -> list[Configuration]:
        """The allowed ones, the longest first."""
        found = (own for own in (*self.ends, *self.others) if own.point in self.shapes.asked)
        return sorted(found, key=lambda own: own.point[self.shapes.batch])

    @property
    def worst(self) -> Configuration:
        def gravity(own: Configuration) -> tuple[int, bool, float]:
            peak = own.peak.typical if own.peak else 0
            return list(Answer).index(own.answer), own.correctness is not Answer.FAIL, -peak

        return min(self.judged, key=gravity)

    @property
    def answer(self) -> Answer:
        return Answer.UNKNOWN if self.missing else self.worst.answer

    @property
    def verdict(self) -> str:
        return UNKNOWN if self.missing else self.worst.verdict

    @property
    def basis(self) -> Basis:
        resting = self.judged if self.worst.answer is Answer.PASS else [self.worst]
        is_measured = all(own.basis is Basis.MEASURED for own in resting)
        return Basis.MEASURED if is_measured else Basis.PREDICTED

    @property
    def missing(self) -> list[str]:
        """What keeps the answer unknown, where each batch that was judged passes."""
        if not (point := self._unshown):
            return []
        return [
            "Neither a law nor a probe covers the batches of about "
            f"{point[self.shapes.frames]:,} frames."
        ]

    # ---- Which batches to judge ----

    @property
    def wanted(self) -> Point | None:
        """The next point whose verdict could change the answer, or show a worse batch."""
        if self.worst.correctness is Answer.FAIL or len(self.others) >= _MOST_JUDGED:
            return None
        points = itertools.chain(self._critical(), self._between())
        return next((point for point in points if not self._known_at(point)), None)

    def nearest_end(self, point: Point) -> Configuration:
        frames = self.shapes.frames
        return min(self.ends, key=lambda end: abs(math.log(end.point[frames] / point[frames])))

    def _known_at(self, point: Point) -> Configuration | None:
        return next((own for own in (*self.ends, *self.others) if own.point == point), None)

    def _critical(self) -> Iterator[Point]:
        """Where a law that does not hold is highest, where a probe failed, and at the peak."""
        asked = self.shapes.asked
        for bound, least in self._bounds:
            highest = max((p for p in asked if covers(p, least)), key=bound.value, default=None)
            if highest and bounds.holds(bound, highest) is not Answer.PASS:
                yield highest
        for probe in (probe for probe in self.ends[-1].probes if probe.outcome.is_fault):
            failing = bounds.point_of(probe, self.ends[-1].laws)
            yield from [point for point in asked if covers(point, failing)][:1]
        if all(end.replayed for end in self.ends):
            yield _highest(asked, lambda point: self._model(point).at(point).peak.typical)
            if self._most_bytes(highest := _highest(asked, self._most_bytes)) > self._memory_bytes:
                yield highest

    def _between(self) -> Iterator[Point]:
        """Small runs miss code that serves only some lengths, so run each doubling of the batch."""
        if not self._has_laws:
            yield from filter(None, [self._unshown])
        elif self.worst.answer is Answer.PASS and all(end.finished for end in self.ends):
            batch, last = self.shapes.batch, self.shapes.asked[0]
            for point in self.shapes.asked:
                if point[batch] >= 2 * last[batch]:
                    yield (last := point)

    @cached_property
    def _unshown(self) -> Point | None:
        """Without laws that tell which batches are the worst, larger points must cover all."""
        is_open = self.worst.answer is Answer.PASS and not self._has_laws
        return self._first_open(self.shapes.asked) if is_open else None

    @cached_property
    def _has_laws(self) -> bool:
        if self.doubts:
            return False
        has_formula = all(own.prediction for own in self.judged)
        return has_formula or self._peak(self.shapes.asked) <= self._memory_bytes

    def _first_open(self, stretch: Sequence[Point]) -> Point | None:
        """The first point that must yet pass for a stretch of batches to pass."""
        batch = self.shapes.batch
        fewest, most = stretch[0][batch], stretch[-1][batch]
        cut = 2 * fewest if most > 2 * fewest else (fewest + most) / 2
        middle = sum(point[batch] <= cut for point in stretch)
        if most <= 2 * fewest:
            cover = {**stretch[0], batch: most}
            known = self._known_at(cover)
            if not known or known.answer is Answer.UNKNOWN:
                return cover
            if known.answer is Answer.PASS:
                return None
            if not self._known_at(stretch[middle]):
                return stretch[middle]
        return self._first_open(stretch[:middle]) or self._first_open(stretch[middle:])

    # ---- The laws ----

    @property
    def doubts(self) -> list[str]:
        """Why the laws say nothing of the batches that were not judged."""
        return [doubt for own in self.judged for doubt in own.doubts_of_shapes]

    @property
    def _memory_bytes(self) -> int:
        return self.ends[0].memory_bytes

    @cached_property
    def _bounds(self) -> list[tuple[Bound, Point]]:
        """Each with the least point that it speaks for. A trace's sites are of its own shape."""
        found = [
            (bound, {} if bound in own.bounds else {**own.point, own.laws.axes[0]: 0})
            for own in self.judged
            for bound in (*own.bounds, *own.size_bounds)
            if bound.terms
        ]
        return [pair for place, pair in enumerate(found) if pair not in found[:place]]

    def _model(self, point: Point) -> MemoryModel:
        replayed = self.nearest_end(point).replayed
        assert replayed
        return replayed.model

    def _most_bytes(self, point: Point) -> float:
        return self._model(point).at(point).peak.high

    def _peak(self, allowed: Sequence[Point]) -> float:
        return self._most_bytes(_highest(allowed, self._most_bytes))

    # ---- The largest max-duration ----

    @cached_property
    def axis(self) -> Axis:
        """In whole seconds. It never contradicts the verdict."""
        blank = Axis(MAX_DURATION, math.floor(self.shapes.batching.max_duration))
        axis = replace(blank, stopped_by=UNKNOWN) if self.doubts else self._axis_by_laws(blank)
        return agreeing(axis, self.answer, blank.value - 1)

    def _axis_by_laws(self, blank: Axis) -> Axis:
        stops: list[tuple[int | None, Bound | None]] = [
            (self._largest_within(bound, least), bound) for bound, least in self._bounds
        ]
        stops.append((self._largest(self._peak, self._memory_bytes + 1), None))

        def has_law(max_duration: int) -> bool:
            point = _highest(self.shapes.allowed(max_duration), self._most_bytes)
            return self._model(point).at(point).has_law

        return first_stop(blank, stops, has_law)

    def _largest_within(self, bound: Bound, least: Point) -> int | None:
        def highest(allowed: Sequence[Point]) -> float:
            return max((bound.value(point) for point in allowed if covers(point, least)), default=0)

        return self._largest(highest, bound.limit / (1 + bound.error))

    def _largest(self, highest: Callable[[Sequence[Point]], float], limit: float) -> int | None:
        def value_at(point: Point) -> float:
            return highest(self.shapes.allowed(point[MAX_DURATION]))

        asked = {MAX_DURATION: math.ceil(self.shapes.batching.max_duration)}
        return largest_below(value_at, limit, asked, MAX_DURATION, 1)


def _highest(points: Sequence[Point], value_at: Callable[[Point], float]) -> Point:
    """For a value that is costly and changes smoothly: look closer around the highest sample."""
    stride = math.ceil(len(points) / _SAMPLES)
    places = sorted({*range(0, len(points), stride), len(points) - 1})
    best = max(places, key=lambda place: value_at(points[place]))
    if stride == 1:
        return points[best]
    return _highest(points[max(0, best - stride + 1) : best + stride], value_at)
