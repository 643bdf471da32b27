"""A replay at one point of the axes: its peak with an interval, its formula, and who holds it."""

from __future__ import annotations

import itertools
import math
import operator
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from k2scale.findings.deciding import Estimate
from k2scale.findings.sites import limiting
from k2scale.formulas import (
    Point,
    Term,
    added,
    describe,
    describe_point,
    differs_only_in,
    evaluate,
    largest_below,
    scaled,
    without_choices,
)
from k2scale.growth import MEMORY_NOISE
from k2scale.records import Allocation, Growth, Holder, Probe, PythonLine, Replay, Trace
from k2scale.records.replays import LEAST_USUAL_VALUE
from k2scale.units import MIB, format_bytes
from k2scale.worker.allocations import LARGE_BLOCK_BYTES

_LEAST_ERROR = 0.02
_PROBE_NOISE = 2 * MIB
"""A larger probe runs more of a library's code, and so has more of it resident."""
_LARGEST_HEAP_BLOCK = 32 * MIB
"""glibc maps a larger block on its own, and so gives it back as soon as it is freed."""
# Freed blocks leave holes in the heap: a share of the bytes that pass through it, up to so many.
_USUAL_HOLES, _MOST_HOLES = (0.25, 48 * MIB), (4, 256 * MIB)
_MOST_FACTOR = 2
UNBOUNDED, _MOST_DOUBLINGS = 2**63, 40
_SMALL_SHARE = 0.05
_WORST_ERROR, _FORMULA_ERROR = 2, 0.1
_SHOWN_SHARE = 0.005
"""A formula leaves out lesser terms that make up less than this."""
_HOLDER_SHARE, _MOST_HOLDERS = 0.01, 8
_KEPT_PREDICTIONS = 256
"""Each question asks again about the points of all probes."""

Place = tuple[str, str | None]
"""A function and its line."""
_Caller = tuple[Place, PythonLine]


class MemoryModel:
    """A replay, corrected by what its probes and its runs of other shapes showed."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.moments = 1 + max((s.end for a in replay.allocations for s in a.spans), default=0)
        self._predict = lru_cache(_KEPT_PREDICTIONS)(lambda axes: self._predict_at(dict(axes)))

    def _predict_at(self, point: Point) -> Prediction:
        return Prediction(self, point)

    def at(self, point: Point) -> Prediction:
        return self._predict(tuple({**self.replay.aim, **point}.items()))

    def largest_size(self, memory_bytes: int, overflows: Iterable[int]) -> int:
        """That should run: within the memory, and below the sizes at which overflows begin."""
        size_name = self.replay.size_name
        small = self.replay.reached[size_name]
        wall = self.at({size_name: small}).largest(size_name, 1, memory_bytes, "typical")
        return max(1, min([wall or small, *(first - 1 for first in overflows)]))

    def serves(self, point: Point) -> bool:
        """Whether runs that grow toward `point` itself could tell no more."""
        if self.replay.aim == point:
            return True
        moved = (name for name, value in self.replay.aim.items() if value != point.get(name, value))
        is_tiny = any(
            min(self.replay.aim[name], point[name]) < LEAST_USUAL_VALUE
            for name in moved
            if name != self.replay.size_name
        )
        if is_tiny or self.at(point).has_unvaried_axis:
            return False
        blocks = self.at(point).totals
        is_tight = max(blocks("high")) <= max(blocks("low")) * (1 + 2 * _LEAST_ERROR)
        return is_tight and self.is_alike(point) and self.shape_error <= _LEAST_ERROR

    def is_alike(self, point: Point) -> bool:
        """A library may skip a copy where an axis is 1, and so has other blocks there."""
        aim = self.replay.aim
        return all((aim.get(name) == 1) == (value == 1) for name, value in point.items())

    @cached_property
    def _probed(self) -> list[tuple[Prediction, int]]:
        """The largest probes, each with its resident bytes."""
        return [(self.at(probe.point), probe.bytes) for probe in self.replay.probes[-3:]]

    @cached_property
    def kept_share(self) -> float:
        """Of the blocks that left the heap before the peak, the share that stayed resident.

        That grows with those blocks, and not with the peak, so it is no part of `factor`.
        """
        shares = []
        for (small, resident), (large, next_resident) in itertools.pairwise(self._probed):
            excess = next_resident - resident - (large.replayed - small.replayed)
            freed = large.holes(LARGE_BLOCK_BYTES) - small.holes(LARGE_BLOCK_BYTES)
            shares.append(excess / freed if min(excess, freed) > _PROBE_NOISE / 4 else 0)
        return min([1, *shares]) if shares else 0

    @cached_property
    def _calibration(self) -> list[tuple[float, float]]:
        """The replayed and the resident bytes of those probes, which map every larger block."""
        return [
            (own.replayed, resident - self.kept_share * own.holes(LARGE_BLOCK_BYTES))
            for own, resident in self._probed
        ]

    def _excesses(self, noise: float) -> list[float]:
        """From probe to probe, by what share the process outgrew the replay, less `noise`."""
        found = []
        for (replayed, resident), (next_replayed, next_resident) in itertools.pairwise(
            self._calibration
        ):
            step = next_replayed - replayed
            excess = next_resident - resident - step
            found.append(
                math.copysign(max(0, abs(excess) - noise), excess) / max(step, _PROBE_NOISE)
            )
        return found

    @cached_property
    def factor(self) -> float:
        """Resident bytes for each replayed one. A leap in one step is a thread pool or the like."""
        excesses = self._excesses(_PROBE_NOISE / 4)
        return 1 + (statistics.median([0, *excesses]) if len(excesses) > 1 else 0)

    @cached_property
    def last_factor(self) -> float:
        """What the last step alone gives."""
        return max(0, 1 + sum(self._excesses(_PROBE_NOISE)[-1:]))

    @cached_property
    def fixed_bytes(self) -> float:
        """The interpreter, the libraries and the smallest blocks."""
        replayed, resident = self._calibration[-1]
        return resident - self.factor * replayed

    @cached_property
    def reached_bytes(self) -> float:
        return max(1, Prediction(self, self.replay.reached).replayed)

    @property
    def probed_bytes(self) -> float:
        return max(_PROBE_NOISE, self._calibration[-1][0])

    @property
    def blind_spot(self) -> str | None:
        if min(self.factor, self.last_factor) <= _MOST_FACTOR:
            return None
        return "memray sees too little of it. Another process or a file in memory may hold it."

    @cached_property
    def shape_error(self) -> float:
        """How far the runs of other shapes lay outside their intervals, in nine cases of ten."""
        runs = [
            (
                *(max(self.at(run.point).totals(end, touched=False)) for end in ("low", "high")),
                run.bytes,
            )
            for run in self.replay.shapes
        ]
        if not runs:
            return 0
        least, _, smallest = min(runs)
        fixed = max(0, least - smallest)  # Small runs may lack a buffer of a fixed size.
        misses = sorted(
            max(0, seen - high - _PROBE_NOISE, low - fixed - seen - _PROBE_NOISE) / max(1, high)
            for low, high, seen in runs
        )
        return misses[len(misses) * 9 // 10]


@dataclass(frozen=True)
class Prediction:
    model: MemoryModel
    point: Point

    # ---- Bytes ----

    @cached_property
    def peak(self) -> Estimate:
        """The whole process's resident bytes, over the set-up and the operation."""
        model = self.model
        if self.has_unvaried_axis:
            return Estimate(model.fixed_bytes, model.fixed_bytes + self.replayed, UNBOUNDED)
        doublings = _doublings(model.probed_bytes, self.replayed)
        doubt = (1 + _LEAST_ERROR) * self._shape_doubt(model.probed_bytes)
        # Beyond a step that the probes did not bear out, the gap may go on widening.
        trend = model.factor * _compounded(model.last_factor / model.factor - 1, doublings / 2)
        least, _, most = sorted([model.factor, trend, 1])
        churn = self._freed + max(self._heap) / 4
        usual, holes = (min(share * churn, cap) for share, cap in (_USUAL_HOLES, _MOST_HOLES))
        kept = self._left_heap(_LARGEST_HEAP_BLOCK)
        usual = max(usual, self._kept_bytes)
        highs = (
            total * most * doubt + max(freed, holes)
            for total, freed in zip(self.totals("high"), kept, strict=True)
        )
        return Estimate(
            model.fixed_bytes + max(self.totals("low")) * least / doubt - MEMORY_NOISE,
            model.fixed_bytes + self.replayed * model.factor + usual,
            model.fixed_bytes + max(highs) + MEMORY_NOISE,
        )

    @property
    def has_unvaried_axis(self) -> bool:
        replay = self.model.replay
        return any(self.point[name] != replay.reached[name] for name in replay.unvaried)

    def _shape_doubt(self, seen_bytes: float) -> float:
        """The factor by which the sum may be off at a shape that was not run."""
        shape_error = 0 if self._is_in_line else self.model.shape_error
        return _compounded(shape_error, _doublings(seen_bytes, self.replayed))

    def holes(self, largest_block: int) -> float:
        """What the peak would gain if the heap gave back none of its blocks up to this size."""
        left = self._left_heap(largest_block)
        return float(max(map(operator.add, self._totals, left))) - self.replayed

    def _left_heap(self, largest_block: int) -> list[float]:
        """By each moment. One live block at its top can keep the whole heap from shrinking."""
        heap = self._in_heap(0, largest_block)
        return list(map(operator.sub, itertools.accumulate(heap, max), heap))

    @cached_property
    def _kept_bytes(self) -> float:
        share = self.model.kept_share
        return share and share * self.holes(_LARGEST_HEAP_BLOCK)

    @property
    def has_law(self) -> bool:
        """False where the interval is too wide to be of use, as it often is for a beam search."""
        return self.peak.error <= _WORST_ERROR

    def agrees_with(self, probe: Probe) -> bool:
        """Whether its formula tells what the operation took in a probe of this point."""
        gap = abs((probe.peak_bytes or 0) - self.operation_bytes) - self._kept_bytes
        return gap <= _FORMULA_ERROR * self.operation_bytes + _USUAL_HOLES[1] + max(self._heap) / 2

    def largest(self, axis: str, smallest: int, memory_bytes: int, end: str) -> int | None:
        """The most of an axis at which that `end` of the peak fits: 0 if none, None if any."""

        def peak_at(point: Point) -> float:
            return float(getattr(self.model.at(point).peak, end))

        return largest_below(peak_at, memory_bytes + 1, self.point, axis, smallest)

    @property
    def replayed(self) -> float:
        return max(self._totals)

    @property
    def operation_bytes(self) -> float:
        """What the operation adds to its inputs, at its peak."""
        return self._added_bytes * self._correction

    @property
    def _added_bytes(self) -> float:
        return self._totals[self._peak_moment] - self._totals[self._start]

    @property
    def _correction(self) -> float:
        """What the probes showed beyond their noise is put down to the operation."""
        excess = self.model.factor - 1
        if abs(excess) <= _LEAST_ERROR or self._peaks_in_setup or not self._added_bytes:
            return 1
        return max(0, 1 + excess * self.replayed / self._added_bytes)

    @property
    def _peaks_in_setup(self) -> bool:
        return self.replayed > self._totals[self._peak_moment] * (1 + _LEAST_ERROR)

    def totals(self, end: str = "typical", touched: bool = True) -> list[float]:
        """At each moment, with every block at that `end` of its interval."""
        sizes = [getattr(size, end) for size in self._sizes]
        return self._sum(self.model.replay.allocations, sizes, touched)

    @cached_property
    def _typical(self) -> list[float]:
        return [max(0, evaluate(growth.terms, self.point)) for growth in self.model.replay.growths]

    @cached_property
    def _totals(self) -> list[float]:
        return self._sum(self.model.replay.allocations, self._typical)

    @cached_property
    def _heap(self) -> list[float]:
        """The blocks that leave holes in the heap. Those of smaller ones are in the probes."""
        return self._in_heap(LARGE_BLOCK_BYTES, _LARGEST_HEAP_BLOCK)

    def _in_heap(self, least_bytes: int, most_bytes: int) -> list[float]:
        def is_in_heap(allocation: Allocation) -> bool:
            block = self._typical[
                allocation.growth if allocation.piece is None else allocation.piece
            ]
            return least_bytes <= block <= most_bytes

        return self._sum(filter(is_in_heap, self.model.replay.allocations), self._typical)

    @property
    def _freed(self) -> float:
        """What left the heap before the peak. A probe gives back the set-up's holes."""
        moment = self._totals.index(self.replayed)
        heap = self._heap[self._start if moment >= self._start else 0 : moment + 1]
        return sum(max(0, before - after) for before, after in itertools.pairwise(heap))

    def _sum(
        self, allocations: Iterable[Allocation], sizes: Sequence[float], touched: bool = True
    ) -> list[float]:
        steps = [0.0] * self.model.moments
        for allocation in allocations:
            for span in allocation.spans:
                amount = sizes[allocation.growth] * span.share * (span.touched if touched else 1)
                steps[span.start] += amount
                steps[span.end] -= amount
        return list(itertools.accumulate(steps))

    @cached_property
    def _is_in_line(self) -> bool:
        """The largest runs differed from this point in size alone."""
        return differs_only_in(next(iter(self.point)), self.point, self.model.replay.reached)

    @cached_property
    def _sizes(self) -> list[Estimate]:
        return list(map(self._interval, self.model.replay.growths, self._typical))

    def _interval(self, growth: Growth, typical: float) -> Estimate:
        if not growth.seen_bytes:
            return Estimate(typical, typical, typical)
        ends = [typical, *(max(0, evaluate(t, self.point)) for t in (growth.least, growth.most))]
        doublings = _doublings(growth.seen_bytes, max(ends))
        scatter = 1 if self._is_in_line else _compounded(growth.shape_scatter, doublings)
        is_aim = self._is_in_line and self.point == self.model.replay.aim
        above, below = (
            scatter * (1 if is_aim else 1 + own) for own in (growth.above, growth.below)
        )
        high, share = max(ends) * above, growth.seen_bytes / self.model.reached_bytes
        if share < _SMALL_SHARE:
            # However poor its own law is, a small block is unlikely to outgrow the whole.
            high = min(high, 2 * max(typical, share * self.replayed, growth.seen_bytes))
        drift = (1 + growth.drift) ** doublings
        return Estimate(min(ends) / below * min(1, drift), typical, high * max(1, drift))

    # ---- Formulas ----

    @property
    def _start(self) -> int:
        return min(self.model.replay.operation_start, self.model.moments - 1)

    @cached_property
    def _peak_moment(self) -> int:
        return max(range(self._start, self.model.moments), key=self._totals.__getitem__)

    @cached_property
    def terms(self) -> list[Term]:
        """Of `operation_bytes`. Elsewhere the peak may come at another moment, with other terms."""
        return scaled(added(*self.terms_by_place.values()), self._correction)

    @cached_property
    def terms_by_place(self) -> dict[_Caller, list[Term]]:
        """The blocks behind `terms`, by who made them. A freed input counts against them."""
        return self._held(self._peak_moment, since=self._start)

    @property
    def formula(self) -> str:
        return self.formula_of(self.terms)

    @property
    def input_formula(self) -> str:
        return self.formula_of(added(*self._held(self._start).values()))

    @property
    def setup_formula(self) -> str | None:
        """That of the set-up's own peak, where it is higher than the operation's."""
        moment = self._totals.index(self.replayed)
        return (
            self.formula_of(added(*self._held(moment).values())) if self._peaks_in_setup else None
        )

    @property
    def holders(self) -> list[Holder]:
        """The few lines that hold most of `operation_bytes`, the largest first."""
        found = (
            (evaluate(own, self.point), place, own) for place, own in self.terms_by_place.items()
        )
        least = max(1, _HOLDER_SHARE * self.operation_bytes)
        largest = sorted(found, key=lambda holder: -holder[0])[:_MOST_HOLDERS]
        return [
            Holder(round(amount), describe(self._main(terms)), location, function, **vars(line))
            for amount, ((function, location), line), terms in largest
            if amount >= least
        ]

    def _held(self, moment: int, since: int = -1) -> dict[_Caller, list[Term]]:
        replay, parts = self.model.replay, defaultdict[_Caller, list[Term]](list)
        for allocation in replay.allocations:
            for number, share in _shares_by_line(allocation, moment, since).items():
                if share and self._typical[allocation.growth]:
                    line = PythonLine() if number is None else replay.python_lines[number]
                    terms = scaled(replay.growths[allocation.growth].terms, share)
                    parts[(allocation.function, allocation.location), line] += terms
        return {place: without_choices(terms, self.point) for place, terms in parts.items()}

    def formula_of(self, terms: Sequence[Term]) -> str:
        """As a sum with its largest term first, which shows the axes to shrink."""
        text = " + ".join(describe([term]) for term in self._main(terms))
        return text.replace("+ - ", "- ") or "0"

    def _main(self, terms: Sequence[Term]) -> list[Term]:
        """Those that matter here, the largest first."""
        values = sorted(((abs(evaluate([t], self.point)), t) for t in terms), key=lambda v: -v[0])
        total = sum(value for value, _ in values)
        return [term for value, term in values if value >= _SHOWN_SHARE * total]


def describe_memory(trace: Trace, model: MemoryModel | str, memory_bytes: int) -> Trace:
    """The trace with its formula, at the size where memory runs out or an overflow begins."""
    if isinstance(model, str):
        return replace(trace, memory_summary=f"Its memory has no formula. {model}")
    overflows = (site.fails_from or 1 for site in limiting(trace.sites))
    there = model.at({model.replay.size_name: model.largest_size(memory_bytes, overflows)})
    if not there.has_law:
        return replace(
            trace, memory_summary="Its memory follows no law that small runs could find."
        )
    peak = f"it takes {format_bytes(there.peak.typical)} (predicted)"
    return replace(
        trace,
        memory_summary=f"With {describe_point(there.point)}, {peak}.",
        peak_formula=there.formula,
        holders=there.holders,
    )


def _shares_by_line(allocation: Allocation, moment: int, since: int) -> dict[int | None, float]:
    """How much more of its law is resident at `moment` than at `since`."""
    shares = defaultdict[int | None, float](float)
    for span in allocation.spans:
        gain = (span.start <= moment < span.end) - (span.start <= since < span.end)
        shares[span.line] += gain * span.share * span.touched
    return shares


def _doublings(seen: float, far: float) -> float:
    return min(math.log2(max(1, far / seen)), _MOST_DOUBLINGS)


def _compounded(error: float, doublings: float) -> float:
    """The factor that an error in the small runs may become, so many doublings beyond them."""
    return float(max(0, 1 + error) ** max(1, doublings / 2))
