"""The probes that settle a configuration: on the CPU, and on its card if that is here."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from dataclasses import dataclass, replace

from k2scale.errors import UnavailableError
from k2scale.findings.answer import Answer
from k2scale.findings.card import CardConfiguration
from k2scale.findings.card_memory import CardModel
from k2scale.findings.configuration import Configuration
from k2scale.formulas import Point
from k2scale.predict import stored_trace, try_tracing
from k2scale.predict.axes.space import Space
from k2scale.predict.memory import with_parts
from k2scale.predict.stand_in import stand_in
from k2scale.probe.catalog import describe_workload
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment, default_memory
from k2scale.probe.machine import bytes_of_card
from k2scale.probe.prober import Prober
from k2scale.probe.reuse import Dependencies, not_replaced, was_disturbed
from k2scale.records import Basis, Budget, Outcome, Probe, Trace, WorkloadInfo
from k2scale.units import GIB

# A probe within these is worth making, even where it may settle nothing.
_CHEAP_BYTES, _CHEAP_SECONDS = 2 * GIB, 30.0
_REPLAY_BYTES = 4 * GIB
_TRACEABLE_SECONDS = 0.1
"""A trace takes about a thousand times as long as a probe of the smallest size."""


@dataclass(frozen=True)
class Question:
    """What all the configurations of one command share."""

    build: Build
    experiment: Experiment
    workload: Declaration
    libraries: tuple[str, ...]

    @property
    def for_replays(self) -> Experiment:
        seconds = self.experiment.limits.timeout_seconds
        limits = Budget(min(_REPLAY_BYTES, default_memory()), seconds)
        return replace(self.experiment, limits=limits)

    def on_host(self, space: Space) -> tuple[Question, Space]:
        """What the CPU runs in place of a card."""
        fixed = stand_in(self.workload, replace(self.experiment, options=space.fixed)).options
        experiment = stand_in(self.workload, self.experiment)
        return replace(self, experiment=experiment), replace(space, fixed=dict(fixed))

    def stored_probes(self, space: Space) -> list[Probe]:
        """Those that `probe` would reuse, at any point that the space's laws hold for."""
        store, key = self.experiment.store, self.build.info.key
        if self.experiment.fresh or not store:
            return []

        def apart_from_axes(known: WorkloadInfo) -> object:
            options = {k: bool(v) if k in space.varied else v for k, v in known.options.items()}
            return known.name, known.version, known.files, {**options, space.size_name: None}

        asked = describe_workload(self.workload, space.options)
        inputs, by_options = Dependencies(self.build, self.workload, {}), defaultdict(list)
        for probe in store.read(Probe, containing=key):
            was = probe.conditions
            if (
                (was.build.key, was.device) == (key, self.experiment.device)
                and apart_from_axes(was.workload) == apart_from_axes(asked)
                and inputs.allow_reuse(probe)
            ):
                by_options[was.workload.key].append(probe)
        return [probe for alike in by_options.values() for probe in not_replaced(alike)]


def settle(
    known: Configuration, question: Question, space: Space, may_trace: bool = True
) -> Configuration:
    """The configuration, with every probe that could change its verdict and fits here."""
    if not isinstance(known, CardConfiguration):
        with _Runs(known, question, space) as runs:
            return runs.settle(may_trace)
    on_host, host_space = question.on_host(space)
    host = replace(known.host, probes=on_host.stored_probes(host_space))
    known = _probed_on_card(replace(known, host=host), question.build, question.experiment)
    # No run on the CPU could clear a limit of the card.
    if known.basis is Basis.MEASURED or any(bound.card_limit for bound in known.broken):
        return known
    with _Runs(host, on_host, host_space) as runs:
        was_ruled_out = known.memory is Answer.FAIL
        runs.settle_overflows(question.experiment, may_trace and not was_ruled_out)
        runs.climb()
        known = _with_wanted_parts(replace(known, host=runs.known), question, space)
        if was_ruled_out and known.memory is not Answer.FAIL:
            runs.settle_overflows(question.experiment, may_trace)
        host = runs.known
    return replace(known, host=host, trace=host.trace, why_untraced=host.why_untraced)


def _with_wanted_parts(
    known: CardConfiguration, question: Question, space: Space
) -> CardConfiguration:
    build, model = question.build, known.memory_model
    if not (isinstance(model, CardModel) and known.wants_parts):
        return known
    model = with_parts(
        build, question.for_replays, question.workload, space, model, [space.size_name]
    )
    # They may show that the card here has room for it.
    return _probed_on_card(replace(known, memory_model=model), build, question.experiment)


def _probed_on_card(
    known: CardConfiguration, build: Build, experiment: Experiment
) -> CardConfiguration:
    card_bytes = bytes_of_card(experiment.device)
    if not card_bytes or known.least_bytes > card_bytes or known.basis is Basis.MEASURED:
        return known
    limits = replace(experiment.limits, memory_bytes=default_memory())
    with Prober(build, replace(experiment, limits=limits)) as prober:
        probe = prober.probe(known.point[known.laws.axes[0]])
    if not probe.workload_loaded or was_disturbed(probe):
        experiment.progress.note(f"The card here could not probe it. {probe.evidence.summary}")
        return known
    return replace(known, probes=[*known.probes, probe])


class _Runs(contextlib.ExitStack):
    """Leaving it ends the workers."""

    def __init__(self, known: Configuration, question: Question, space: Space) -> None:
        super().__init__()
        self.known, self._space = known, space
        self._build, self._experiment = question.build, question.experiment
        self._libraries, self._probers = question.libraries, dict[Budget, Prober]()
        self._machine_bytes = default_memory()
        self._cheap_bytes = min(_CHEAP_BYTES, self._machine_bytes)

    def settle(self, may_trace: bool) -> Configuration:
        # An overflow often strikes before memory fills, so a small budget is tried first.
        self._probe_whole(min(self.known.memory_bytes, self._cheap_bytes))
        self._probe_whole_if_it_fits()
        self._trace(may_trace)
        self._test_bounds()
        was_ruled_out = self.known.answer is Answer.FAIL
        self.climb()
        self._probe_whole_if_it_fits()  # The climb may have shown that it does.
        if was_ruled_out and self.known.answer is not Answer.FAIL:
            self._trace(may_trace)
            self._test_bounds()
        if (
            self.known.finished
            and self.known.finished.unchecked
            and self.known.memory is Answer.PASS
        ):
            self._probe_whole(self._machine_bytes)  # The check may need more than the operation.
        return self.known

    def settle_overflows(self, traced: Experiment, may_trace: bool) -> None:
        """Where the runs stand in for `traced`, and their memory is not asked about."""
        self._probe_whole(self._cheap_bytes)
        self._trace(may_trace, traced)
        self._test_bounds()
        if self.known.correctness is Answer.UNKNOWN and may_trace:
            self._probe_whole_if_it_fits()

    def _probe_whole_if_it_fits(self) -> None:
        known = self.known
        if known.least_bytes <= self._machine_bytes and not known.finished:
            self._probe_whole(min(known.memory_bytes, self._machine_bytes))

    def _probe_whole(self, memory_bytes: int) -> None:
        known = self.known
        if known.basis is not Basis.MEASURED:
            # A broken law may mean a hang, which no wait would settle.
            self._probe(known.point, memory_bytes, briefly=known.correctness is Answer.FAIL)

    def _trace(self, may_trace: bool, traced: Experiment | None = None) -> None:
        """A new trace is worth its time if a pass would rest on it, or it serves all questions."""
        known, size_name = self.known, self._space.size_name
        own = replace(traced or self._experiment, limits=Budget(self._cheap_bytes))
        trace: Trace | str | None = stored_trace(self._build, own, self._libraries)
        is_open = known.answer is not Answer.FAIL and (traced or not known.is_checked)
        if not trace and may_trace and (is_open or len(known.point) == 1):
            smallest = {**known.point, size_name: known.laws.smallest[size_name]}
            first = self._probe(smallest, self._cheap_bytes, briefly=True)
            if first and first.busy_seconds <= _TRACEABLE_SECONDS:
                (trace,) = try_tracing(self._build, [own], self._libraries)
            else:
                trace = f"Even with {size_name}={smallest[size_name]:,}, it is too costly to trace."
        if isinstance(trace, Trace) and trace.outcome is Outcome.OK:
            self.known = replace(self.known, trace=trace, why_untraced=None)
        elif trace:
            reason = trace if isinstance(trace, str) else trace.summary
            self.known = replace(self.known, why_untraced=reason)

    def _test_bounds(self) -> None:
        """A pass moves a bound, so there may be another to test. A pass beyond one may be luck."""
        tried: list[Point] = []
        while (
            self.known.is_checked or self.known.basis is Basis.PREDICTED
        ) and not self.known.failure:
            point = next((at for at in self.known.testing_points if at not in tried), None)
            if point is None or self._probe(point, self._cheap_bytes, briefly=True) is None:
                return
            tried.append(point)

    def climb(self) -> None:
        """Ever larger parts test the replay, and are checked where the whole was not."""
        known = self.known
        is_unchecked = known.finished and known.finished.unchecked and not known.is_checked
        # A part may yet meet a cap that the replay's runs did not, and so refute a lack of memory.
        has_failed = known.answer is Answer.FAIL and known.basis is Basis.MEASURED
        if has_failed or known.correctness is Answer.FAIL or (known.finished and not is_unchecked):
            return
        for point in self.known.ladder:
            is_too_large = self.known.predicted_bytes(point) > self._cheap_bytes
            if is_too_large or self._probe(point, self._cheap_bytes, briefly=True) is None:
                return

    def _probe(self, point: Point, memory_bytes: int, briefly: bool) -> Probe | None:
        """None if memory or time runs out."""
        seconds = self._experiment.limits.timeout_seconds
        budget = Budget(memory_bytes, min(seconds, _CHEAP_SECONDS) if briefly else seconds)
        earlier = (probe for probe in self.known.probes_at(point) if _would_repeat(probe, budget))
        probe = next(earlier, None) or self._run(point, budget)
        return probe if probe and not probe.outcome.is_wall else None

    def _run(self, point: Point, budget: Budget) -> Probe | None:
        prober = self._prober(budget).moved_to(self._space.options_at(point))
        size = point[self._space.size_name]
        probe = prober.probe(size)
        if was_disturbed(probe):
            return None
        if not (probe.workload_loaded or probe.outcome.is_wall):
            raise UnavailableError(f"{self._build.info.label}: {probe.evidence.summary}")
        found = [probe]
        # These name no cause, so they may be chance.
        if probe.outcome in (Outcome.WRONG, Outcome.CRASH, Outcome.ERROR):
            found.append(prober.probe_again(size))
        self.known = replace(self.known, probes=[*self.known.probes, *found])
        return probe

    def _prober(self, budget: Budget) -> Prober:
        if budget not in self._probers:
            prober = Prober(self._build, replace(self._experiment, limits=budget))
            self._probers[budget] = self.enter_context(prober)
        return self._probers[budget]


def _would_repeat(probe: Probe, budget: Budget) -> bool:
    """Whether a new probe under `budget` could show nothing that this one has not."""
    had = probe.conditions.limits
    has_memory, has_time = (
        had.memory_bytes >= budget.memory_bytes,
        had.timeout_seconds >= budget.timeout_seconds,
    )
    if probe.unchecked:
        return has_memory and has_time
    return {Outcome.OOM: has_memory, Outcome.TIMEOUT: has_time}.get(probe.outcome, True)
