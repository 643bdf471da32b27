"""Whether one configuration passes on a machine with so much memory, and how far it can grow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from k2scale.findings import bounds
from k2scale.findings.answer import Answer, Fit
from k2scale.findings.bounds import point_of
from k2scale.findings.cost import extend_peaks
from k2scale.findings.deciding import Estimate, decide, decide_fit
from k2scale.findings.memory import MemoryModel, Prediction
from k2scale.findings.missing import gaps
from k2scale.findings.results import group_by
from k2scale.findings.standing import Standing
from k2scale.findings.wording import describe_card_limit
from k2scale.formulas import Point, Term, covers, describe_point, differs_only_in, largest_below
from k2scale.records import Basis, Bound, Laws, Outcome, Probe, Trace, Verdict
from k2scale.units import format_bytes

UNKNOWN = Fit.UNKNOWN.value

_CURVE_POINTS, _CLEARLY_SURER = 3, 3
_STEEPEST_TIME = 2**4
"""Twice as much of one axis takes at most this many times as long, unless it hangs."""


@dataclass(frozen=True)
class Axis:
    name: str
    value: int
    largest: int | None = None
    """The most that passes while the others keep their values: 0 if none does. None if nothing
    stops it, or if that is unknown."""
    stopped_by: str | None = None
    """`overflow`, `oom` or `unknown`."""
    function: str | None = None
    location: str | None = None
    formula: str | None = None
    failure: str | None = None
    exact: bool = False
    site_verdict: Verdict | None = None
    at_least: int | None = None
    at_most: int | None = None
    """For an unknown axis: how far it is known to pass, and past which it is known to fail."""
    python_line: str | None = None
    python_call: str | None = None
    card_limit: str | None = None
    """Where only a card has that limit, what it is and where it was measured."""


@dataclass(frozen=True)
class Configuration:
    """A question, with all the evidence on it. A probe outranks a law."""

    point: Point
    memory_bytes: int
    laws: Laws
    probes: Sequence[Probe] = ()
    """Of this workload and build, at any values of its axes and under any budget."""
    trace: Trace | None = None
    """Along the size, with the other axes as here. It reaches larger sizes than the laws do."""
    why_untraced: str | None = None
    """Where that trace was wanted, and could not be had."""
    memory_model: MemoryModel | str = "Its allocations were not recorded."
    """Or why there is none."""

    def at(self, point: Point) -> Configuration:
        """Another point of the same laws, of which no run is known yet."""
        return replace(self, point=point, probes=(), trace=None, why_untraced=None)

    @property
    def answer(self) -> Answer:
        return Answer.gravest([self.correctness, self.memory])

    @property
    def verdict(self) -> str:
        """A probe's own outcome, unless a broken law explains that as an overflow."""
        if self.failure and not self.broken:
            return self.failure.outcome.value
        return decide_fit(self.correctness, self.memory).value

    @property
    def basis(self) -> Basis:
        """Measured where probes of this very configuration gave the verdict."""
        if self.correctness is Answer.FAIL:
            is_measured = self.failure in self.own_probes
        elif self.memory is Answer.FAIL:
            is_measured = self._least_needed(self.own_probes) > self.memory_bytes
        else:
            is_measured = self.is_checked
        return Basis.MEASURED if is_measured else Basis.PREDICTED

    # ---- Probes ----

    def probes_at(self, point: Point) -> list[Probe]:
        return self._by_point.get(frozenset(point.items()), [])

    @cached_property
    def _by_point(self) -> dict[frozenset[tuple[str, int]], list[Probe]]:
        return group_by(self.probes, lambda probe: frozenset(point_of(probe, self.laws).items()))

    @cached_property
    def own_probes(self) -> list[Probe]:
        return self.probes_at(self.point)

    @property
    def is_checked(self) -> bool:
        return any(map(_is_checked_pass, self.own_probes))

    @property
    def finished(self) -> Probe | None:
        """The probe that took the most, of those in which the operation ended."""
        ended = (probe for probe in self.own_probes if has_finished(probe))
        return max(ended, key=lambda probe: probe.resident_bytes or 0, default=None)

    @cached_property
    def failure(self) -> Probe | None:
        """Its own, or else that of the nearest smaller size with a result, if that failed."""
        for probe in sorted(
            self._line, key=lambda probe: (-probe.size, not _is_checked_pass(probe))
        ):
            if _is_checked_pass(probe):
                return None
            # An exception may be a rule of the workload, such as sizes that must be even.
            if probe.outcome.is_fault and (probe in self.own_probes or _is_of_size(probe)):
                return probe
        return None

    @cached_property
    def _probes_of_this_shape(self) -> list[Probe]:
        size_name = self.laws.axes[0]
        points = ((point_of(probe, self.laws), probe) for probe in self.probes)
        return [probe for point, probe in points if differs_only_in(size_name, point, self.point)]

    @cached_property
    def _line(self) -> list[Probe]:
        """The probes of this shape, up to this size."""
        size = self.point[self.laws.axes[0]]
        return [probe for probe in self._probes_of_this_shape if probe.size <= size]

    # ---- Overflows and wrong results ----

    @cached_property
    def bounds(self) -> list[Bound]:
        judged = (
            bounds.after_probes(bound, self.laws, self.point, self.probes)
            for bound in self.laws.bounds
        )
        return [bound for bound in judged if bound]

    @cached_property
    def size_bounds(self) -> list[Bound]:
        """`bounds`, and after them the sites of the trace, so that the two commands agree."""
        if not self.trace:
            return self.bounds
        size_name, alike = self.laws.axes[0], self._probes_of_this_shape
        standing = Standing(self.trace.conditions, alike, traces=[self.trace])
        sites = [site for site in standing.limiting if not site.card_limit]
        traced = [bounds.bound_of_site(site, size_name) for site in sites]
        if turn := self.trace.untraced_from:
            unseen = [Term(1, [size_name])], turn, "untraced code", Verdict.UNDECIDED, ""
            traced.append(Bound(*unseen, is_ceiling=True))
        judged = (bounds.after_probes(bound, self.laws, self.point, alike) for bound in traced)
        kept = (bound for bound in self.bounds if not self._is_traced_better(bound))
        return [*kept, *filter(None, judged)]

    def _is_traced_better(self, bound: Bound) -> bool:
        """A rough law in all axes gives way to its function's sites, which are of this shape.

        A ceiling predicts no failure, so it gives way to a trace that has no such site too. But a
        trace may miss a value that has wrapped before its runs, unless a check showed no harm.
        """
        if not self.trace or gaps(self.trace) or not (bound.error and bound.terms):
            return False
        largest = {**self.point, self.laws.axes[0]: self.trace.traced_sizes[-1]}
        is_unwrapped = bound.value(largest) * (1 + bound.error) < bound.limit
        if not bound.is_ceiling:
            return is_unwrapped and any(bounds.is_law_of(site, bound) for site in self.trace.sites)
        passes = (point_of(own, self.laws) for own in self._line if _is_checked_pass(own))
        return is_unwrapped or any(bounds.is_past(bound, point) for point in passes)

    @cached_property
    def broken(self) -> list[Bound]:
        """The worst is first. A checked pass leaves none."""
        failed = [] if self.is_checked else self._bounds_that(Answer.FAIL)
        return self._worst_first([bound for bound in failed if bound in self.bounds] or failed[:1])

    def _worst_first(self, failed: Sequence[Bound]) -> list[Bound]:
        return sorted(failed, key=lambda bound: -bound.value(self.point) / bound.limit)

    @cached_property
    def correctness(self) -> Answer:
        return decide(self.failure or self.broken, list(self._doubts_of_correctness()))

    @property
    def testing_points(self) -> list[Point]:
        """Smaller sizes whose probes would confirm or clear a bound that does not hold here."""
        size_name = self.laws.axes[0]
        open_bounds = self._bounds_that(Answer.FAIL) + self._bounds_that(Answer.UNKNOWN)
        sizes = {bounds.testing_size(bound, self.laws, self.point) for bound in open_bounds}
        smaller = sorted(size for size in sizes if size and size < self.point[size_name])
        return [{**self.point, size_name: size} for size in smaller]

    @property
    def _gaps(self) -> list[str]:
        found = [*self.laws.doubts, *(gaps(self.trace) if self.trace else ())]
        failed = () if isinstance(self.memory_model, str) else self.memory_model.replay.failures
        passes = [point_of(probe, self.laws) for probe in filter(_is_checked_pass, self.probes)]
        unforeseen = (
            f"No law explains that it fails with {describe_point(run.point)}: {run.cause}"
            for run in failed
            if self._is_within_bounds(run.point)
            and not any(covers(own, run.point) for own in passes)
        )
        return [*found, *itertools.islice(unforeseen, 1)]

    def _is_within_bounds(self, point: Point) -> bool:
        return all(
            bounds.holds(bound, point) is Answer.PASS for bound in self.bounds if bound.terms
        )

    def _bounds_that(self, answer: Answer) -> list[Bound]:
        return [bound for bound in self.size_bounds if bounds.holds(bound, self.point) is answer]

    def _doubts_of_correctness(self) -> Iterator[str]:
        if self.is_checked:
            if fault := next((p for p in self.own_probes if p.outcome.is_fault), None):
                yield f"It fails at random: one probe passed, and one gave {fault.outcome}."
            for bound in filter(bounds.is_silent, self._bounds_that(Answer.FAIL)):
                if self._has_just_wrapped(bound):
                    yield f"Its check passed, but may have missed an overflow in {bound.function}."
            return
        yield from self._gaps
        for bound in self._bounds_that(Answer.UNKNOWN):
            if not (self.finished and bounds.would_show(bound)):
                yield f"It could not be told whether {bound.function} overflows here."
        for probe in self._faults:
            point = point_of(probe, self.laws)
            if covers(self.point, point) and not self._has_pass_between(point, probe.outcome):
                yield f"It gives {probe.outcome} with {describe_point(point)}."
        for half, whole in itertools.pairwise([*self.ladder, self.point]):
            ended = [p.busy_seconds for p in self.probes_at(half) if has_finished(p)]
            waited = [p.conditions.limits.timeout_seconds for p in self._timeouts_at(whole)]
            if ended and waited and max(ended) * _STEEPEST_TIME < max(waited):
                yield f"It may hang with {describe_point(whole)}, as half of that ends far sooner."

    @property
    def _faults(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.outcome.is_fault]

    def _has_just_wrapped(self, bound: Bound) -> bool:
        """A smaller size is wrong past this bound, and the value has not come round again."""
        wrong = (probe for probe in self._line if probe.outcome is Outcome.WRONG)
        is_seen = any(bound.value(point_of(probe, self.laws)) >= bound.limit for probe in wrong)
        return is_seen and bound.value(self.point) < 2 * bound.limit

    def _timeouts_at(self, point: Point) -> list[Probe]:
        probes = self.probes_at(point)
        timeouts = [probe for probe in probes if probe.outcome is Outcome.TIMEOUT]
        return [] if any(map(has_finished, probes)) else timeouts

    @property
    def is_too_slow(self) -> bool:
        return bool(self._timeouts_at(self.point))

    def _has_pass_between(self, failing: Point, fault: Outcome) -> bool:
        """That an exception did not come again needs no check."""
        passes = (
            point_of(probe, self.laws)
            for probe in self.probes
            if probe.outcome is Outcome.OK and (probe.checked or fault is Outcome.ERROR)
        )
        return any(
            covers(self.point, point) and point != failing and covers(point, failing)
            for point in passes
        )

    # ---- Memory ----

    @cached_property
    def ladder(self) -> list[Point]:
        """Ever smaller parts of the configuration, the smallest first. The size halves first."""
        point, rungs, smallest = dict(self.point), list[Point](), self.laws.smallest
        while left := [name for name in self.laws.axes if point[name] > smallest.get(name, 0)]:
            axis = left[0] if left[0] == self.laws.axes[0] else max(left, key=point.__getitem__)
            point = {**point, axis: max(smallest[axis], point[axis] // 2)}
            rungs.append(point)
        return rungs[::-1]

    @cached_property
    def peak(self) -> Estimate | None:
        """Measured, or else by the replay, or else by a curve through probes."""
        if self.finished:
            return Estimate.around(self.finished.resident_bytes or 0, 0)
        replayed, curve = self.prediction and self.prediction.peak, self._extended_peak
        # The curve knows less of the operation, so it must be much the surer to take over.
        is_surer = replayed and curve and _CLEARLY_SURER * curve.error < replayed.error
        return curve if is_surer else replayed or curve

    @property
    def least_bytes(self) -> float:
        """What it needs for all that is known."""
        return max(self._least_needed(self._line), self.peak.low if self.peak else 0)

    def _least_needed(self, probes: Sequence[Probe]) -> int:
        return max(map(self._needed, probes), default=0)

    @staticmethod
    def _needed(probe: Probe) -> int:
        """A refused allocation shows no more than that its machine was too small."""
        if probe.outcome is not Outcome.OOM:
            return (probe.resident_bytes or 0) if has_finished(probe) else 0
        budget = probe.conditions.limits.memory_bytes
        return min(budget, probe.conditions.machine.memory_bytes or budget) + 1

    @property
    def operation_bytes(self) -> int | None:
        predicted = int(self.prediction.operation_bytes) if self.prediction else None
        return self.finished.peak_bytes if self.finished else predicted

    @property
    def memory(self) -> Answer:
        if not self.finished and self._least_needed(self._line) > self.memory_bytes:
            return Answer.FAIL
        return self.peak.stays_within(self.memory_bytes) if self.peak else Answer.UNKNOWN

    @property
    def prediction(self) -> Prediction | None:
        """The replay, where its formula can be trusted for this configuration."""
        replayed, probe = self.replayed, self.finished
        is_sure = replayed and replayed.has_law and (not probe or replayed.agrees_with(probe))
        return replayed if is_sure else None

    @property
    def largest_small_run(self) -> Prediction | None:
        """With no formula, its holders are still those to look at."""
        model = self.memory_model
        return None if self.prediction or isinstance(model, str) else model.at(model.replay.reached)

    @cached_property
    def replayed(self) -> Prediction | None:
        model = self.memory_model
        if isinstance(model, str) or self.refutes(model, self.probes):
            return None
        return model.at(self.point)

    def refutes(
        self, model: MemoryModel, probes: Sequence[Probe], touched_share: float = 1
    ) -> bool:
        """Whether a probe lies outside its interval. One that overflows may take any amount."""
        for probe in probes:
            point = point_of(probe, self.laws)
            peak, needed = model.at(point).peak, self._least_needed([probe])
            least = touched_share * peak.low
            is_less = has_finished(probe) and model.is_alike(point) and needed < least
            if (is_less or needed > peak.high) and self._is_within_bounds(point):
                return True
        return False

    def predicted_bytes(self, point: Point) -> float:
        """The least that the replay expects a probe to take, or 0."""
        return self.replayed.model.at(point).peak.low if self.replayed else 0

    @cached_property
    def _extended_peak(self) -> Estimate | None:
        """By probes that differ from the configuration in size alone."""
        size_name, model = self.laws.axes[0], self.memory_model
        rungs = [
            (point, probe.resident_bytes or 0)
            for point in self.ladder
            if differs_only_in(size_name, point, self.point)
            for probe in list(filter(has_finished, self.probes_at(point)))[-1:]
        ]
        if len(rungs) < _CURVE_POINTS:
            return None
        points = [*(point for point, _ in rungs), self.point]
        # Against the replay's own figure, a power that it knows of is a straight line.
        scales = [0 if isinstance(model, str) else model.at(point).replayed for point in points]
        if not all(low < high for low, high in itertools.pairwise(scales[-_CURVE_POINTS - 1 :])):
            scales = [point[size_name] for point in points]
        *scales, far = scales
        peak = extend_peaks([(at, rung[1]) for at, rung in zip(scales, rungs, strict=True)], far)
        return peak if self._least_needed(self._line) <= peak.high else None

    # ---- In words ----

    @property
    def missing(self) -> list[str]:
        """What keeps the answer unknown."""
        if self.answer is not Answer.UNKNOWN:
            return []
        found = list(dict.fromkeys(self._doubts_of_correctness()))
        if self.memory is Answer.UNKNOWN and self.peak:
            low, high = map(format_bytes, (self.peak.low, self.peak.high))
            found.append(f"Its peak lies between {low} and {high} (predicted).")
        elif self.memory is Answer.UNKNOWN:
            found.append("Its peak could be neither measured nor predicted from its parts.")
        return found

    @property
    def untraced_note(self) -> str | None:
        return self.why_untraced and (
            "This configuration has no trace of its own, so an overflow that only larger runs "
            f"show may be missed. {self.why_untraced}"
        )

    # ---- Axes ----

    def axis(self, name: str, above_zero: Configuration | None = None) -> Axis:
        """It never contradicts the verdict. An axis that is at 0 has other laws `above_zero`."""
        value = self.point[name]
        axis = replace((above_zero or self)._axis_by_laws(name), value=value)
        # Of the other axes, it is not known whether less of them would help.
        last = (self.failure.size if self.failure else value) - 1
        return agreeing(axis, self.answer, last if name == self.laws.axes[0] else None)

    @property
    def doubts_of_axes(self) -> list[str]:
        """Why the laws say nothing of other configurations."""
        lawless = (bound.function for bound in self.bounds if not bound.terms)
        found = [*self._gaps, *(f"A value in {name} follows no law." for name in lawless)]
        if isinstance(self.memory_model, str):
            found.append(f"Its memory has no formula. {self.memory_model}")
        elif not self.replayed:
            found.append("Its memory follows no law that small runs could find.")
        return found

    @property
    def doubts_of_shapes(self) -> list[str]:
        """Why they say nothing of those that differ in more than the size."""
        return self.doubts_of_axes

    def _axis_by_laws(self, name: str) -> Axis:
        blank, memory = Axis(name, self.point[name]), self.replayed
        own = self.size_bounds if name == self.laws.axes[0] else self.bounds
        along = self.point, name, self.laws.smallest[name]
        stops: list[tuple[int | None, Bound | None]] = [
            (bounds.largest_safe(bound, self.laws, self.point, name), bound)
            for bound in own
            if bound.terms
        ]
        if memory:
            stops.append((memory.largest(name, along[2], self.memory_bytes, "high"), None))
        ends = [
            largest_below(bound.value, bound.limit * (1 + bound.error), *along)
            for bound in filter(bounds.does_harm, own)
            if not bound.until
        ]
        at_most = min((end for end in ends if end is not None), default=None)
        if self.doubts_of_axes:
            return replace(blank, stopped_by=UNKNOWN, at_most=at_most)

        def has_law(value: int) -> bool:
            return bool(memory and memory.model.at({**self.point, name: value}).has_law)

        return first_stop(blank, stops, has_law, at_most)


def first_stop(
    blank: Axis,
    stops: Sequence[tuple[int | None, Bound | None]],
    has_memory_law: Callable[[int], bool],
    at_most: int | None = None,
) -> Axis:
    """Each stop is the most that one bound allows, or that the memory does."""
    reached = [(largest, bound) for largest, bound in stops if largest is not None]
    if not reached:
        return blank
    largest, bound = min(reached, key=lambda stop: (stop[0], bool(stop[1] and stop[1].is_ceiling)))
    blamed = blank
    if bound:
        blamed = replace(blank, function=bound.function, location=bound.location)
        blamed = replace(blamed, python_line=bound.python_line, python_call=bound.python_call)
    if bound.is_ceiling if bound else not has_memory_law(largest + 1):
        return replace(blamed, stopped_by=UNKNOWN, at_least=largest or None, at_most=at_most)
    if bound is None:
        return replace(blank, largest=largest, stopped_by=Outcome.OOM.value)
    return replace(
        blamed,
        largest=largest,
        stopped_by=Outcome.OVERFLOW.value,
        card_limit=bound.card_limit and describe_card_limit(bound),
        formula=bound.formula,
        failure=bound.failure,
        exact=bound.exact,
        site_verdict=bound.verdict,
    )


def agreeing(axis: Axis, answer: Answer, below_failure: int | None) -> Axis:
    """What the laws say of an axis, less what the answer at its own value contradicts."""
    name, value = axis.name, axis.value
    reach = axis.at_least if axis.stopped_by == UNKNOWN else axis.largest
    allows_value = axis.stopped_by is None or (reach or 0) >= max(1, value)
    if answer is not Answer.PASS and allows_value:
        axis = Axis(name, value, stopped_by=UNKNOWN)
    if answer is Answer.FAIL and axis.stopped_by == UNKNOWN:
        ends = (end for end in (axis.at_most, below_failure) if end is not None)
        axis = replace(axis, at_most=min(ends, default=None))
    if answer is Answer.PASS and value and not allows_value:
        if axis.stopped_by == Outcome.OOM:
            return replace(axis, largest=value)
        at_most = axis.at_most if (axis.at_most or 0) >= value else None
        return Axis(name, value, stopped_by=UNKNOWN, at_least=value, at_most=at_most)
    return axis


def _is_checked_pass(probe: Probe) -> bool:
    return probe.outcome is Outcome.OK and probe.checked


def has_finished(probe: Probe) -> bool:
    return probe.outcome in (Outcome.OK, Outcome.WRONG)


def _is_of_size(probe: Probe) -> bool:
    return probe.operation_ran and probe.outcome is not Outcome.ERROR
