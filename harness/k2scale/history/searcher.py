"""Searches, traces, counts and replays builds for `compare` and `watch`, each of them once."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from k2scale import predict
from k2scale.errors import UnavailableError, own_errors
from k2scale.findings.change import CostFinding
from k2scale.findings.memory import MemoryModel
from k2scale.findings.missing import Missing, Undecided, missing_in_probes, missing_in_trace
from k2scale.findings.standing import Standing
from k2scale.findings.terms import Reach
from k2scale.history import DEFAULT_MIN_EFFECT, check_min_effect
from k2scale.history.backlog import Backlog, Task
from k2scale.history.instructions import compare_instructions, count_until_ample
from k2scale.history.memory import default_reach
from k2scale.history.span import require_runnable
from k2scale.history.variants import Costs, GateWorkload
from k2scale.predict.background import has_room_for_two
from k2scale.predict.counts import InstructionCounter
from k2scale.predict.memory import model_memory
from k2scale.predict.process import TracedProcess
from k2scale.predict.runs import rehearse
from k2scale.probe.catalog import find_workload, is_shipped
from k2scale.probe.connection import SharedHost, WorkerHost
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Limit, Onset, Probe, Trace
from k2scale.search.confirm import probe_sites
from k2scale.search.find import find_limit

_Key = tuple[str, int]
"""A build's key, and the place of an experiment."""


@dataclass(frozen=True)
class Rules:
    """What `compare` and `watch` are asked to look at."""

    smallest: int | None = None
    largest: int | None = None
    min_effect: float = DEFAULT_MIN_EFFECT
    trace: bool = True
    libraries: Sequence[str] = ()
    accept: Sequence[str] = ()
    variants: Sequence[GateWorkload] = ()
    """One for each experiment, if any of them is not to be compared in full."""

    def __post_init__(self) -> None:
        check_min_effect(self.min_effect)


@dataclass(frozen=True)
class Side:
    """One build's search of one workload."""

    provision: Callable[[], Build]
    """Raises UnavailableError where the build can no longer be had."""
    experiment: Experiment
    limit: Limit
    first: Probe | None
    """Of the smallest size."""
    trace: Trace | str | None
    """Or why there is none, if one was asked for."""
    reach: Reach | None = None
    last_passes: Sequence[Probe] = ()
    """At its largest size, and at half of it. A side from the store lacks these and `reach`."""

    @property
    def standing(self) -> Standing:
        return Standing.of(
            self.limit, self.first, self.trace if isinstance(self.trace, Trace) else None
        )

    @property
    def trace_gaps(self) -> list[Missing]:
        return missing_in_trace(self.limit.conditions, self.trace)

    def missing(self, base: Side | None = None) -> list[Missing]:
        """What keeps this build from counting as tested and traced."""
        return [*missing_in_probes(self.limit, base.limit if base else None), *self.trace_gaps]

    def open_prober(self) -> Prober:
        return Prober(self.provision(), self.experiment)

    def open_sampler(self) -> Prober:
        """For samples of sizes that the search has checked. They are too many to be shown."""
        quiet = replace(self.experiment, progress=Progress(), store=None)
        return Prober(self.provision(), quiet).with_options({})

    def probe_sites(self, standing: Standing, below: float = math.inf) -> Standing:
        with self.open_prober() as prober:
            return probe_sites(prober, standing, below)

    def probe_afresh(self, size: int) -> Probe:
        with self.open_prober() as prober:
            return prober.probe(size, fresh=True)


class Searcher:
    """One traced process serves all the workloads of a build, as its start takes seconds.

    In a `with` block, a second thread traces and replays ahead, where there is room for it.
    """

    def __init__(self, experiments: Sequence[Experiment], rules: Rules) -> None:
        self._experiments, self.rules = experiments, rules
        self._backlog, self._stack = Backlog(experiments[0].progress), contextlib.ExitStack()
        self._tracers: dict[str, TracedProcess] = {}
        self._hosts: dict[Hashable, SharedHost] = {}
        self._traces: dict[_Key, Task[Trace | str]] = {}
        self._counters: dict[_Key, InstructionCounter] = {}
        self._replays: dict[_Key, Task[MemoryModel | str]] = {}
        self._has_room = has_room_for_two(experiments)
        self._kept_open: Collection[str] = ()

    def __enter__(self) -> Searcher:
        self._stack.callback(self._close_idle_tracers)
        if self._has_room:
            self._stack.enter_context(self._backlog.second_thread(self._close_idle_tracers))
        return self

    def __exit__(self, *error: Any) -> None:
        for tracer in self._tracers.values():
            tracer.give_up()
        self._stack.__exit__(*error)

    def _close_idle_tracers(self) -> None:
        """Both threads do this as they end, since an error does not wait for the second."""
        for tracer in self._tracers.values():
            if tracer.turn.acquire(blocking=False):
                tracer.close()
                tracer.turn.release()

    def expect(self, *builds: Build) -> None:
        """These are the only builds, so their traced processes may stay open side by side."""
        self._kept_open = [build.info.key for build in builds] if self._has_room else ()
        self._plan(*builds)

    def variant(self, experiment: Experiment) -> GateWorkload:
        variants, place = self.rules.variants, self._experiments.index(experiment)
        return variants[place] if variants else GateWorkload(experiment.workload)

    def search(self, build: Build, experiment: Experiment, hints: Sequence[Onset]) -> Side:
        """Raises UnavailableError if the build cannot begin the workload."""
        rules, variant = self._rules_for(experiment), self.variant(experiment)
        usual = variant.largest and max(variant.largest, rules.smallest or 0)
        bounds = rules.smallest, rules.largest or usual
        with Prober(build, experiment, self._host(build, experiment)) as prober:
            first = require_runnable(prober.probe(prober.smallest))
            reach = default_reach(prober)
            trace = self.trace(build, experiment) if rules.trace else ""
            limit = find_limit(build, experiment, *bounds, hints, trace=trace, prober=prober)
            top = variant.is_default and variant.costs is not Costs.NONE and limit.largest_ok
            last = [prober.probe(max(prober.smallest, top // part)) for part in (1, 2) if top]
        traced = trace if rules.trace else None
        return Side(lambda: build, experiment, limit, first, traced, reach, last)

    def trace(self, build: Build, experiment: Experiment) -> Trace | str:
        self._plan(build)
        if build.info.key not in self._kept_open:
            with self._resting_afterwards(build):
                for other in self._experiments:
                    self._backlog.result(self._traces[self._key(build, other)])
        return self._backlog.result(self._traces[self._key(build, experiment)])

    def replay(self, build: Build, experiment: Experiment) -> MemoryModel | str:
        """Or why there is none."""
        self._plan(build)
        task = self._replays.get(self._key(build, experiment))
        return self._backlog.result(task) if task else "Its costs are not compared."

    def rehearse(self, side: Side, sizes: Collection[int]) -> Trace:
        with self._tracing(side.provision()) as tracer:
            return rehearse(tracer, side.experiment, self.rules.libraries, sizes)

    def trace_elsewhere(self, build: Build, experiment: Experiment) -> Trace | str:
        """One of the workloads under other options."""
        with self._tracing(build) as tracer:
            return predict.try_tracing(build, [experiment], self.rules.libraries, tracer)[0]

    def python_files(self, side: Side) -> Sequence[str]:
        """Those in which the operation calls a function, at its smallest size."""
        build, experiment = side.provision(), side.experiment
        host = self._host(build, experiment)
        with Prober(build, experiment, host) as prober:
            seen = host.probe(
                experiment.limits.timeout_seconds,
                size=side.limit.smallest,
                smallest=prober.smallest,
                device=experiment.device,
                options=prober.options,
                check=False,
                capture=None,
                lists_python=True,
            )
        return list(seen.last.get("python_files", {}).get("files", ()))

    def compare_instructions(self, base: Side, head: Side, passing: int) -> CostFinding:
        if not self.rules.trace:
            return Undecided("its instructions are not counted, for --no-trace.")
        if head.experiment.device != "cpu":
            return Undecided("its instructions are not counted on a GPU.")
        builds = base.provision(), head.provision()
        for build in builds:  # The second thread may be using its counter.
            if task := self._traces.get(self._key(build, head.experiment)):
                self._backlog.result(task)
        old, new = (self._counter(build, head.experiment) for build in builds)
        try:
            with self._resting_afterwards(*builds):
                sizes = head.limit.smallest, self._rules_for(head.experiment).largest
                return compare_instructions(old, new, *sizes, self.rules.min_effect, passing)
        except UnavailableError as error:
            return Undecided(f"its instructions were not counted. {error}")

    def _rules_for(self, experiment: Experiment) -> Rules:
        """The range may only shorten the search of a variant that has a shape of its own."""
        variant, largest = self.variant(experiment), self.rules.largest
        if not variant.has_own_shape:
            return self.rules
        shorter = largest and min(largest, variant.largest or largest)
        return replace(self.rules, smallest=None, largest=shorter)

    def _host(self, build: Build, experiment: Experiment) -> WorkerHost:
        """Shared where it can be, as importing torch takes longer than most variants' probes."""
        workload = find_workload(experiment.workload)
        is_kept = experiment.device == "cpu" and build.info.key in self._kept_open
        if not (is_kept and is_shipped(workload)):
            return WorkerHost(build, workload, experiment.device, experiment.limits)
        key = build.info.key, *workload.preload
        if key not in self._hosts:
            self._hosts[key] = SharedHost(build, workload, experiment.device, experiment.limits)
            self._stack.callback(self._hosts[key].hang_up)
        return self._hosts[key].turned_to(workload)

    def _key(self, build: Build, experiment: Experiment) -> _Key:
        return build.info.key, self._experiments.index(experiment)

    def _plan(self, *builds: Build) -> None:
        """Traces go first. A build's must run in turn, so they would otherwise end last."""
        pairs = itertools.product(self._experiments, builds)
        subjects = {self._key(build, own): (build, own) for own, build in pairs}
        for key, (build, experiment) in subjects.items():
            if self.rules.trace and key not in self._traces:
                work = partial(self._trace_and_count, build, experiment)
                self._traces[key] = self._backlog.add(Task(work, self._tracer(build).turn))
        for key, (build, experiment) in subjects.items():
            costs = self.variant(experiment).costs
            if costs is not Costs.NONE and key not in self._replays:
                replay = partial(_replay, build, experiment, costs is Costs.IN_EVERY_AXIS)
                self._replays[key] = self._backlog.add(Task(replay))

    def _trace_and_count(
        self, build: Build, experiment: Experiment, progress: Progress
    ) -> Trace | str:
        rules, shown = self._rules_for(experiment), replace(experiment, progress=progress)
        (trace,) = predict.try_tracing(build, [shown], rules.libraries, self._tracer(build))
        if experiment.device == "cpu" and self.variant(experiment).costs is not Costs.NONE:
            progress.doing(f"Counting the instructions of {experiment.workload}")
            smallest = max(rules.smallest or 1, find_workload(experiment.workload).smallest)
            try:
                count_until_ample(self._counter(build, experiment), smallest, rules.largest)
            except UnavailableError as error:
                # Plain Python has a trace without the tracer, but its instructions need one.
                if isinstance(trace, Trace) and not trace.traced_sizes:
                    return " ".join(str(error).split())
        return trace

    def _counter(self, build: Build, experiment: Experiment) -> InstructionCounter:
        key = self._key(build, experiment)
        if key not in self._counters:
            quiet = replace(experiment, progress=Progress())
            self._counters[key] = InstructionCounter(self._tracer(build), quiet)
        return self._counters[key]

    def _tracer(self, build: Build) -> TracedProcess:
        if build.info.key not in self._tracers:
            tracer = predict.open_tracer(build, self._experiments, self.rules.libraries)
            self._tracers[build.info.key] = tracer
        return self._tracers[build.info.key]

    @contextlib.contextmanager
    def _tracing(self, build: Build) -> Iterator[TracedProcess]:
        with self._resting_afterwards(build), self._tracer(build).turn, own_errors():
            yield self._tracer(build)

    @contextlib.contextmanager
    def _resting_afterwards(self, *builds: Build) -> Iterator[None]:
        """An idle traced process holds memory that the probes may need."""
        yield
        for build in builds:
            if build.info.key not in self._kept_open:
                with self._tracer(build).turn:
                    self._tracer(build).close()


def _replay(
    build: Build, experiment: Experiment, every_axis: bool, progress: Progress
) -> MemoryModel | str:
    return model_memory(build, replace(experiment, progress=progress), every_axis)
