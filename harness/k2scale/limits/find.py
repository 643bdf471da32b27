"""`limit`: a workload's onsets on one build, with the sites of its trace put to the test."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field, replace
from typing import Iterable, Mapping, Sequence

from k2scale.errors import BadInputError
from k2scale.limits import derived
from k2scale.limits.crossings import DEFAULT_LARGEST_COUNT, find_crossings, size_with_count
from k2scale.limits.plan import DEFAULT_PATIENCE, DEFAULT_TOLERANCE, Goal, Plan
from k2scale.limits.predictions import sites_at
from k2scale.limits.search import Findings, search_onsets
from k2scale.limits.standing import Standing
from k2scale.limits.subject import BackgroundTrace, ProbedWorkload
from k2scale.limits.summary import describe_boundary, summarize
from k2scale.records import Basis, Budget, Limit, Onset, Outcome, Probe, Site, Trace, limiting
from k2scale.runner.catalog import find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober, Stage
from k2scale.units import MAX_SIZE

_DEEPEST_STAGE = 3
_MOST_GUESSES = 6
# A quick search that found an onset, and no wall, waits no longer than this for the trace.
_NAMING_SECONDS = 5.0
_QUICK_SEARCH_SECONDS = 15.0


@dataclass(frozen=True)
class Effort:
    """How hard to search. `Plan` explains the first two."""

    tolerance: float = DEFAULT_TOLERANCE
    patience: float = DEFAULT_PATIENCE
    stage_limits: Budget | None = None
    """For the search of a stage, which may need more memory than is worth spending on the wall."""
    trace: bool = True
    libraries: Sequence[str] = ()
    """Further libraries to trace."""

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance <= 1:
            raise BadInputError("--tolerance is a fraction from 0 to 1, such as 0.02 for 2%.")
        if not self.patience >= 0:
            raise BadInputError("--patience is a number of seconds, 0 or more.")


def find_limit(
    build: Build,
    experiment: Experiment,
    smallest: int | None = None,
    largest: int | None = None,
    hints: Iterable[Onset] = (),
    *,
    stop_at_first: bool = False,
    effort: Effort | None = None,
    upcoming: Sequence[Experiment] = (),
    trace: Trace | None = None,
) -> Limit:
    """Search a range and save the result. `hints` are a neighbouring build's onsets.

    A search that stops at its first onset uses a stored trace, but starts none. One that starts
    the tracer has it serve the `upcoming` experiments of this build too. `trace` spares it that.
    """
    effort = effort or Effort()
    goal = Goal.FIRST if stop_at_first else Goal.ALL
    job = _Job(build, effort, goal, tuple(hints), upcoming, trace)
    limit = job.run(experiment, smallest, largest)
    if experiment.store:
        experiment.store.append(limit)
    return limit


def resolve_range(prober: Prober, smallest: int | None, largest: int | None) -> tuple[int, int]:
    smallest = max(smallest or 1, prober.smallest)
    if largest is None:
        return smallest, size_with_count(prober.counts, DEFAULT_LARGEST_COUNT, smallest)
    check_largest(largest, smallest, prober.conditions.workload.name)
    return smallest, largest


def check_largest(largest: int | None, smallest: int, workload: str) -> None:
    if largest is not None and largest < smallest:
        raise BadInputError(
            f"--to {largest:,} is below {smallest:,}, the smallest size of {workload}. "
            "Give a larger one."
        )


@dataclass(frozen=True)
class _Job:
    build: Build
    effort: Effort
    goal: Goal
    hints: Sequence[Onset] = ()
    upcoming: Sequence[Experiment] = ()
    given_trace: Trace | None = None
    depth: int = 0
    stage_searches: list[Limit] = field(default_factory=list)

    def run(self, experiment: Experiment, smallest: int | None, largest: int | None) -> Limit:
        start = time.monotonic()
        trace = BackgroundTrace(self.build, experiment, self.effort.libraries)
        with Prober(self.build, experiment) as prober, contextlib.closing(trace):
            smallest, largest = resolve_range(prober, smallest, largest)
            if self.given_trace:
                trace.take(self.given_trace)
            elif self.effort.trace and not self.depth:
                trace.start(self.upcoming) if self.goal is Goal.ALL else trace.load()
            subject = ProbedWorkload(prober, trace)

            def await_trace(failed: bool) -> None:
                quick = time.monotonic() - start < _QUICK_SEARCH_SECONDS
                trace.sites(_NAMING_SECONDS * failed if quick else None)

            found = search_onsets(self._plan(prober, smallest, largest), subject, await_trace)
            trace.sites(0)
            # An earlier run may have seen a disagreement, or refuted a site.
            stored = [probe for size in prober.known_sizes for probe in prober.history(size)]
            probes = {probe.id: probe for probe in (*stored, *subject.probes.values())}
            flaky = [
                each.size
                for each in found.observations
                if len({p.outcome for p in prober.history(each.size)}) > 1
            ]
            standing = [probes[each.probe_id or ""] for each in found.observations]
            judged = Standing(prober.conditions, [*stored, *standing], traces=trace.finished)
            sites = [site for site in judged.sites if site.bounds[0] <= largest]
            onsets = [*found.onsets, *self._derive(prober, found, sites, largest)]
            onsets = [_explained(each, prober, probes, sites) for each in onsets]
        first, setup_failure = found.observations[0], found.setup_failure
        limit = Limit(
            prober.conditions,
            smallest,
            largest,
            found.largest_ok,
            sorted(onsets, key=lambda each: each.size),
            tried=[each.size for each in found.observations],
            probes=prober.probes_run + sum(each.probes for each in self.stage_searches),
            outcome=first.outcome
            if first.outcome in (Outcome.OK, Outcome.UNSUPPORTED)
            else Outcome.ERROR,
            reused=prober.probes_reused + sum(each.reused for each in self.stage_searches),
            flaky=sorted({*found.flaky, *flaky}),
            setup_fails_at=setup_failure.size if setup_failure else None,
            wall_seconds=time.monotonic() - start,
            failure_rate=found.failure_rate,
            unchecked_from=found.unchecked_from,
            predicted=_untested(sites, onsets, largest),
            sites=sites,
        )
        return replace(limit, summary=summarize(limit, found, probes, trace.note))

    def _plan(self, prober: Prober, smallest: int, largest: int) -> Plan:
        guesses = _stored_onsets(prober, own_build=bool(self.depth))
        return Plan(
            smallest,
            largest,
            find_crossings(prober.counts, smallest, largest),
            prober.conditions.limits,
            self.goal,
            self.effort.tolerance,
            self.effort.patience,
            guesses=guesses,
            stored=set(prober.known_sizes),
            # A stage is searched for one overflow, so a known one is simply tried first.
            expected=[onset for onset in guesses if onset.outcome is Outcome.OVERFLOW][:1]
            if self.depth
            else [hint for hint in self.hints if hint.basis is Basis.MEASURED],
        )

    def _derive(
        self, prober: Prober, found: Findings, sites: Sequence[Site], largest: int
    ) -> list[Onset]:
        """Behind a wall, the earliest overflow that follows from a measured one."""
        last_pass = found.last_pass_before_wall
        if last_pass is None or self.depth >= _DEEPEST_STAGE:
            return []
        overflows = [each.size for each in found.onsets if each.outcome is Outcome.OVERFLOW]
        hidden = range(last_pass + 1, min([largest + 1, *(n for n in overflows if n > last_pass)]))
        onsets = list(filter(None, [derived.from_sites(prober, sites, hidden)]))
        if hidden and self.goal is not Goal.FIRST:
            staged = derived.from_stages(prober, hidden, lambda each: self._search(prober, each))
            onsets += (each for each in staged if derived.is_borne_out(each, sites))
        return sorted(onsets, key=lambda each: each.size)[:1]

    def _search(self, prober: Prober, stage: Stage) -> Limit:
        experiment = replace(
            prober.experiment,
            workload=stage.workload,
            options=stage.options,
            limits=self.effort.stage_limits or prober.experiment.limits,
        )
        job = _Job(self.build, self.effort, Goal.FIRST_OVERFLOW, depth=self.depth + 1)
        largest = max(stage.size, find_workload(stage.workload).smallest)
        self.stage_searches.append(job.run(experiment, None, min(MAX_SIZE, largest)))
        return self.stage_searches[-1]


def _explained(
    onset: Onset, prober: Prober, probes: Mapping[str, Probe], sites: Sequence[Site]
) -> Onset:
    """The onset with its counts, its cause and the function of the site that it confirms."""
    counts, note, words = prober.counts(onset.size), onset.note, ""
    if onset.basis is Basis.MEASURED:
        evidence = probes[onset.probe_id or ""].evidence
        note, words = evidence.summary, f"{evidence.stdout} {evidence.stderr}"
        if onset.outcome in (Outcome.CRASH, Outcome.ERROR):
            boundary = describe_boundary(onset.size, prober.counts(onset.size - 1), counts)
            note = f"{note} {boundary}".strip()
    blamed = [] if onset.outcome.is_wall else sites_at(onset.size, sites, words)
    function = onset.function or next((site.function for site in blamed), None)
    return replace(onset, counts=counts, note=note, function=function)


def _untested(sites: Sequence[Site], onsets: Sequence[Onset], largest: int) -> list[Site]:
    taken = {(each.function, each.size) for each in onsets}
    return [
        site
        for site in limiting(sites)
        if not site.failed_at
        and (site.fails_from or 0) <= largest
        and (site.function, site.fails_from) not in taken
    ]


def _stored_onsets(prober: Prober, own_build: bool) -> list[Onset]:
    """Exact onsets of the same workload on any build or machine, the likeliest first.

    A repeated search leaves out its own build's: it must take the path of the first search, to
    find its probes stored.
    """
    store, own = prober.experiment.store, prober.conditions
    if store is None or prober.experiment.fresh:
        return []
    alike = [
        limit
        for limit in reversed(store.read(Limit, containing='"limit"'))
        if (limit.conditions.workload, limit.conditions.device) == (own.workload, own.device)
        and (own_build or limit.conditions.build.key != own.build.key)
    ]
    alike.sort(key=lambda limit: limit.conditions.build.version != own.build.version)
    onsets = {
        (onset.outcome, onset.size): onset
        for limit in alike
        for onset in limit.onsets
        if not onset.outcome.is_wall and onset.basis is Basis.MEASURED
    }
    return list(onsets.values())[:_MOST_GUESSES]
