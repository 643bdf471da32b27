"""Measures two builds on one workload, and lists what differs. `compare` and `watch` share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from k2scale import predict
from k2scale.errors import UnavailableError
from k2scale.findings.change import Change, Changes, CostFinding, Kind
from k2scale.findings.missing import (
    Missing,
    Remedy,
    Undecided,
    describe_left_out,
    missing_in_probes,
    missing_in_trace,
)
from k2scale.findings.regressions import (
    find_earlier_site,
    find_random_failure,
    find_regressions,
    first_new_size,
    is_accepted,
    missing_in_sites,
)
from k2scale.findings.standing import Standing
from k2scale.findings.terms import Reach, ReplayComparison
from k2scale.history import DEFAULT_MIN_EFFECT, check_min_effect
from k2scale.history.costs import measure_costs
from k2scale.history.instructions import compare_instructions, count_until_ample
from k2scale.history.memory import Replays, compare_replays, default_reach, stored_like
from k2scale.history.span import require_runnable
from k2scale.predict.background import has_room_for_two, in_background, without_progress
from k2scale.predict.counts import InstructionCounter
from k2scale.predict.memory import NO_MEMRAY
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Limit, Onset, Probe, Trace
from k2scale.search.confirm import probe_sites
from k2scale.search.find import Effort, find_limit


@dataclass(frozen=True)
class Rules:
    """What `compare` and `watch` are asked to look at."""

    smallest: int | None = None
    largest: int | None = None
    min_effect: float = DEFAULT_MIN_EFFECT
    trace: bool = True
    libraries: Sequence[str] = ()
    accept: Sequence[str] = ()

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
    """A side from the store has none."""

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
    """Traces and counts a build once, for all workloads: most of that is its process's start."""

    def __init__(
        self, experiments: Sequence[Experiment], rules: Rules, upcoming: Build | None = None
    ) -> None:
        """An `upcoming` build is traced beside the first, where there is room for both."""
        self._experiments, self.rules, self._upcoming = experiments, rules, upcoming
        self.replays = Replays(experiments)
        self._traces: dict[str, list[Trace | str]] = {}
        self._counters: dict[str, list[InstructionCounter]] = {}

    def search(
        self,
        build: Build,
        experiment: Experiment,
        hints: Sequence[Onset],
        largest: int | None = None,
        effort: Effort | None = None,
    ) -> Side:
        """Raises UnavailableError if the build cannot begin the workload."""
        rules = self.rules
        bounds = rules.smallest, rules.largest or (largest and max(largest, rules.smallest or 0))
        with Prober(build, experiment) as prober:
            first = require_runnable(prober.probe(prober.smallest))
            reach = default_reach(prober)
            trace = self.trace(build, experiment) if rules.trace else ""
            self.replays.core_is_free.set()
            limit = find_limit(
                build, experiment, *bounds, hints, effort=effort, trace=trace, prober=prober
            )
        return Side(lambda: build, experiment, limit, first, trace if rules.trace else None, reach)

    def replaying_ahead(self, *builds: Build) -> AbstractContextManager[None]:
        """Where there is room, the replays are made beside the searches."""
        if has_room_for_two(self._experiments):
            return self.replays.made_ahead(builds)
        return nullcontext()

    def compare_instructions(self, base: Side, head: Side, passing: int) -> CostFinding:
        if not self.rules.trace:
            return None
        if head.experiment.device != "cpu":
            return Undecided("its instructions are not counted on a GPU.")
        place = self._experiments.index(head.experiment)
        builds = base.provision(), head.provision()
        old, new = (self._counters_of(build, self._experiments)[place] for build in builds)
        try:
            with old.process, new.process:
                sizes = head.limit.smallest, self.rules.largest
                return compare_instructions(old, new, *sizes, self.rules.min_effect, passing)
        except UnavailableError as error:
            return Undecided(f"its instructions were not counted. {error}")

    def trace(self, build: Build, experiment: Experiment) -> Trace | str:
        if build.info.key not in self._traces:
            other, self._upcoming = self._upcoming, None
            if other and other.info.key != build.info.key and has_room_for_two(self._experiments):
                self._trace_both(build, other)
            else:
                self._trace_all(build, self._experiments)
        return self._traces[build.info.key][self._experiments.index(experiment)]

    def _trace_both(self, build: Build, other: Build) -> None:
        experiments = without_progress(self._experiments)
        second = self._counters_of(other, experiments)[0].process
        with in_background(second, [partial(self._trace_all, other, experiments)]) as (beside,):
            self._trace_all(build, self._experiments)
            self._experiments[0].progress.doing(f"Tracing {other.info.label}")
            beside.result()

    def _trace_all(self, build: Build, experiments: Sequence[Experiment]) -> None:
        counters, rules = self._counters_of(build, experiments), self.rules
        with counters[0].process as process:
            traces = predict.try_tracing(build, experiments, rules.libraries, process)
            for place, experiment in enumerate(experiments):
                if experiment.device != "cpu":
                    continue
                smallest = max(rules.smallest or 1, find_workload(experiment.workload).smallest)
                try:
                    count_until_ample(counters[place], smallest, rules.largest)
                except UnavailableError as error:
                    # Plain Python has a trace without the tracer, but its instructions need one.
                    if isinstance(trace := traces[place], Trace) and not trace.traced_sizes:
                        traces[place] = " ".join(str(error).split())
        self._traces[build.info.key] = traces

    def _counters_of(
        self, build: Build, experiments: Sequence[Experiment]
    ) -> list[InstructionCounter]:
        if build.info.key not in self._counters:
            process = predict.open_tracer(build, experiments, self.rules.libraries)
            counters = [InstructionCounter(process, experiment) for experiment in experiments]
            self._counters[build.info.key] = counters
        return self._counters[build.info.key]


def compare_limits(base: Side, head: Side, accept: Collection[str] = ()) -> Changes:
    """Measured and predicted limits. Only a suspected change costs probes."""
    worse = _worse_limits(base, head, ())
    accepted = [change for change in worse if is_accepted(change.function, accept)]
    if accept:  # Another site may lie behind an accepted one.
        worse = _worse_limits(base, head, accept)
    better = _worse_limits(head, base, ())
    return Changes(
        regressions=[change for change in worse if not is_accepted(change.function, accept)],
        improvements=[
            replace(change, before=change.after, after=change.before) for change in better
        ],
        accepted=accepted,
    )


def compare_sides(base: Side, head: Side, searcher: Searcher) -> Changes:
    """Limits, instructions, memory and time. What only the base lacks is left to the caller."""
    rules = searcher.rules
    found = compare_limits(base, head, rules.accept)
    found.missing += head.missing(base)
    found.missing += missing_in_sites(base.standing, head.standing, rules.accept)
    if isinstance(head.trace, Trace):
        found.notes += filter(None, [describe_left_out(head.trace)])
    if not rules.trace:
        found.notes.append("Predicted limits and instructions were not compared, for --no-trace.")
    label = head.limit.conditions.workload.label
    largest = min(base.limit.largest_ok or 0, head.limit.largest_ok or 0)
    if not largest:
        found.notes.append(f"{label}: no size passes on both, so no cost was compared.")
        return found
    replayed, memory_up_to = _compare_replays(base, head, searcher, largest)
    found.extend(replayed)
    try:
        base.provision()
    except UnavailableError as error:
        lacking = "no cost was" if memory_up_to else "its time and instructions were not"
        found.missing.append(Missing(f"{label}: {lacking} compared. {error}", Remedy.COMPARE))
        return found
    head.experiment.progress.doing(f"Comparing the memory and time of {label}")
    openers = base.open_sampler, head.open_sampler
    sizes = head.limit.smallest, largest
    memory, time = measure_costs(openers, *sizes, rules.min_effect, memory_up_to)
    is_fall = isinstance(memory, Change) and not memory.is_rise
    if not (replayed.improvements if is_fall else replayed.regressions):
        found.add_cost(label, memory)
    found.add_work(label, searcher.compare_instructions(base, head, largest), time)
    return found


def _compare_replays(
    base: Side, head: Side, searcher: Searcher, passing: int
) -> tuple[Changes, int | None]:
    """What the replays show and, if they leave a rise open, the size up to which to sample."""
    experiment, rules = head.experiment, searcher.rules
    new = searcher.replays.of(head.provision(), experiment)
    try:
        old = searcher.replays.of(base.provision(), experiment)
    except UnavailableError:
        key = base.limit.conditions.build.key
        old = new if isinstance(new, str) else stored_like(new, key, experiment)
    if isinstance(old, str) or isinstance(new, str):
        label, why = head.limit.conditions.workload.label, new if isinstance(new, str) else old
        note = f"{label}: with no replay of its memory, a new term may go unseen. {why}"
        # Where the workload itself allows no replay, nothing that the user could mend is missing.
        is_lost = isinstance(new, str) and (new.startswith(NO_MEMRAY) or not isinstance(old, str))
        if is_lost and rules.trace:
            return Changes(missing=[Missing(note, Remedy.TRACE)]), passing
        return Changes(notes=[note]), passing
    assert head.reach
    pair = ReplayComparison(old, new, rules.min_effect)
    reaches = head.reach.before_overflow(base.standing), head.reach.before_overflow(head.standing)
    sizes = min(passing, pair.probed_size), pair.probed_size
    found = compare_replays(pair, reaches, sizes, rules.accept)
    is_settled = found.regressions or all(map(pair.is_settled_at, sizes))
    return found, None if is_settled else max(passing, pair.probed_size)


def _worse_limits(old: Side, new: Side, accept: Collection[str]) -> list[Change]:
    try:
        return list(_judge(old, new, accept, probing=True))
    except UnavailableError:
        # One of the builds can no longer be had, so only its records are compared.
        return list(_judge(old, new, accept, probing=False))


def _judge(old: Side, new: Side, accept: Collection[str], probing: bool) -> Iterator[Change]:
    before, after = old.standing, new.standing
    measured = find_regressions(
        before, after, (old.probe_afresh, new.probe_afresh) if probing else None
    )
    yield from measured
    yield from _other_failures(old, new, probing)
    if probing and (size := first_new_size(before, after)):
        # A site that both builds have may yet prove harmless, and must not hide the new one.
        before, after = old.probe_sites(before, below=size), new.probe_sites(after, below=size)
    if probing and find_earlier_site(before, after, accept):
        after = new.probe_sites(after)
    predicted = find_earlier_site(before, after, accept)
    if predicted and not any(change.size == predicted.size for change in measured):
        yield predicted


def _other_failures(old: Side, new: Side, probing: bool) -> Iterator[Change]:
    """Those that are no onset: at random, or while the library makes the inputs."""
    workload, passed = new.limit.conditions.workload, old.limit.largest_ok or 0
    if random := find_random_failure(old.limit, new.limit):
        yield random
    size = new.limit.setup_fails_at
    if probing and size and size <= passed:
        outcome = new.probe_afresh(size).outcome
        if outcome.is_fault:
            after = f"{outcome} in set-up at {size:,} {workload.unit}"
            texts = f"passes {passed:,}", after
            yield Change(workload.label, workload.unit, size, Kind.LIMIT, *texts, outcome)
