"""`limit`: a workload's onsets on one build, with the sites of its trace put to the test."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from functools import lru_cache
from operator import attrgetter
from typing import Callable, Iterable, Iterator, Mapping, Sequence

from k2scale.errors import BadInputError
from k2scale.findings.crossings import outcome_of_onset
from k2scale.findings.missing import gaps
from k2scale.findings.sites import ProbesBySize, blame, limiting, sites_at
from k2scale.findings.standing import Standing, derive, gather
from k2scale.growth import first_reaching
from k2scale.probe.catalog import find_workload, is_shipped
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober, Stage
from k2scale.records import Basis, Limit, Onset, Outcome, Probe, Site, Trace, Verdict
from k2scale.search.observations import Observation
from k2scale.search.plan import (
    DEFAULT_LARGEST_COUNT,
    DEFAULT_PATIENCE,
    DEFAULT_TOLERANCE,
    Goal,
    PeakAt,
    Plan,
    find_card_windows,
    find_crossings,
    size_with_count,
)
from k2scale.search.search import SearchResult, search_onsets
from k2scale.search.summary import describe_boundary, summarize
from k2scale.units import MAX_SIZE

_DEEPEST_STAGE = 3


@dataclass(frozen=True)
class Effort:
    """How hard to search. `Plan` explains the first two."""

    tolerance: float = DEFAULT_TOLERANCE
    patience: float = DEFAULT_PATIENCE
    trace: bool = True
    libraries: Sequence[str] = ()
    """Further libraries to trace."""

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance <= 1:
            raise BadInputError("--tolerance is a fraction from 0 to 1, such as 0.02 for 2%.")
        if not self.patience >= 0:
            raise BadInputError("--patience is a number of seconds, 0 or more.")
        if not isinstance(self.trace, bool):
            raise BadInputError(f"`trace` is {self.trace!r}. Give trace=True or trace=False.")


@dataclass(frozen=True)
class Shortcuts:
    """What may bring a search to a costly memory wall sooner."""

    replay: Callable[[], PeakAt | None] = lambda: None
    """It is called only where its prediction may save a long probe."""
    may_spare: bool = False
    """Costly sizes at which the trace has no site may be left out."""


def find_limit(
    build: Build,
    experiment: Experiment,
    smallest: int | None = None,
    largest: int | None = None,
    hints: Iterable[Onset] = (),
    stop_at_first: bool = False,
    *,
    effort: Effort | None = None,
    trace: Trace | str | Callable[[], Trace | str] = "",
    prober: Prober | None = None,
    shortcuts: Shortcuts | None = None,
) -> Limit:
    """Search a range and save the result. `hints` are a neighbouring build's onsets.

    `trace` is the workload's trace, or why there is none. A function that makes it is called once
    the workload has loaded and the range is known to be good.
    A `prober` that is given saves loading the workload again, and is closed.
    """
    effort = effort or Effort()
    prober = prober or Prober(build, experiment)
    with prober:
        began, bounds = time.monotonic(), resolve_range(prober, smallest, largest)
        trace = trace() if callable(trace) else trace
        goal = Goal.FIRST if stop_at_first else Goal.ALL
        search = _LimitSearch(build, effort, goal, tuple(hints), trace, shortcuts or Shortcuts())
        limit = replace(search.run(prober, *bounds), wall_seconds=time.monotonic() - began)
    if experiment.store:
        experiment.store.append(limit)
    return limit


def resolve_range(prober: Prober, smallest: int | None, largest: int | None) -> tuple[int, int]:
    smallest = max(smallest or prober.smallest_accepted(), prober.smallest)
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


class _ProbedWorkload:
    """The subject of a search. It keeps the probes that its observations came from."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self.probes: dict[str | None, Probe] = {}

    def probe(self, size: int) -> Observation:
        return self._observe(self._prober.probe(size))

    def probe_again(self, size: int) -> Observation:
        return self._observe(self._prober.probe_again(size))

    def probe_briefly(self, size: int, seconds: float) -> Observation | None:
        probe = self._prober.probe_within(size, seconds)
        return self._observe(probe) if probe else None

    def _observe(self, probe: Probe) -> Observation:
        self.probes[probe.id] = probe
        return Observation.of(probe)


@dataclass(frozen=True)
class _LimitSearch:
    build: Build
    effort: Effort
    goal: Goal
    hints: Sequence[Onset] = ()
    trace: Trace | str = ""
    """Or why there is none."""
    shortcuts: Shortcuts = Shortcuts()
    depth: int = 0
    stage_searches: list[Limit] = field(default_factory=list)

    def run(self, prober: Prober, smallest: int, largest: int) -> Limit:
        trace = self.trace if isinstance(self.trace, Trace) else None
        is_traced = bool(trace and _covers(trace))
        sites = trace.sites if trace else []
        on_a_card = prober.conditions.device != "cpu"
        plan = Plan(
            smallest,
            largest,
            find_crossings(prober.counts, smallest, largest),
            prober.conditions.limits,
            self.goal,
            self.effort.tolerance,
            self.effort.patience,
            self.hints,
            sites,
            is_traced,
            # Python is not traced, and a user's file may do anything at a size.
            is_traced and is_shipped(prober.workload) and self.shortcuts.may_spare,
            lru_cache(self.shortcuts.replay),
            find_card_windows(prober.counts, smallest, largest, sites) if on_a_card else {},
        )
        subject = _ProbedWorkload(prober)
        found, probes = search_onsets(plan, subject), subject.probes
        if trace:
            own = [probes[seen.probe_id] for seen in found.observations]
            standing = Standing.of_trace(trace, self.build, prober.experiment).with_probes(own)
            sites = [site for site in standing.sites if site.bounds[0] <= largest]
        onsets = [*found.onsets, *self._derive(prober, found, sites, largest)]
        onsets = [_explained(onset, prober, probes, sites) for onset in onsets]
        tried = [seen.size for seen in found.observations]
        # An earlier run may have seen a disagreement.
        flaky = [size for size in tried if len({p.outcome for p in prober.history(size)}) > 1]
        limit = Limit(
            prober.conditions,
            smallest,
            largest,
            found.largest_ok,
            sorted(onsets, key=lambda onset: onset.size),
            tried,
            probes=prober.probes_run + sum(search.probes for search in self.stage_searches),
            outcome=_outcome_of_search(found.observations[0], prober.smallest),
            reused=prober.probes_reused + sum(search.reused for search in self.stage_searches),
            flaky=sorted({*found.flaky, *flaky}),
            setup_fails_at=found.setup_failure.size if found.setup_failure else None,
            failure_rate=found.failure_rate,
            unchecked_from=found.unchecked_from,
            predicted=_untested(sites, onsets, largest),
            sites=sites,
        )
        return replace(limit, summary=summarize(limit, found, probes, self.trace))

    def _derive(
        self, prober: Prober, found: SearchResult, sites: Sequence[Site], largest: int
    ) -> list[Onset]:
        """Behind a wall, the earliest overflow that follows from a measured one."""
        last_pass = found.last_pass_before_wall
        if last_pass is None or self.depth >= _DEEPEST_STAGE:
            return []
        overflows = [onset.size for onset in found.onsets if onset.outcome is Outcome.OVERFLOW]
        hidden = range(last_pass + 1, min([largest + 1, *(n for n in overflows if n > last_pass)]))
        onsets = list(filter(None, [_derive_from_sites(prober, sites, hidden)]))
        if hidden and self.goal is not Goal.FIRST:
            staged = _derive_from_stages(prober, hidden, lambda stage: self._search(prober, stage))
            onsets += (onset for onset in staged if _is_borne_out(onset, sites))
        return sorted(onsets, key=lambda onset: onset.size)[:1]

    def _search(self, prober: Prober, stage: Stage) -> Limit:
        experiment = replace(prober.experiment, workload=stage.workload, options=stage.options)
        search = _LimitSearch(self.build, self.effort, Goal.FIRST_OVERFLOW, depth=self.depth + 1)
        largest = max(stage.size, find_workload(stage.workload).smallest)
        with Prober(self.build, experiment) as own:
            self.stage_searches.append(search.run(own, own.smallest, min(MAX_SIZE, largest)))
        return self.stage_searches[-1]


def _covers(trace: Trace) -> bool:
    """Whether it watched the native code that a probe of any size runs."""
    is_whole = not (gaps(trace) or trace.untraced_from)
    return is_whole and bool(trace.libraries) and trace.conditions.device == "cpu"


def _derive_from_sites(prober: Prober, sites: Sequence[Site], hidden: range) -> Onset | None:
    """The first site in `hidden` that was measured to fail elsewhere in this build."""
    store, own = prober.experiment.store, prober.conditions
    within = [site for site in sites if site.bounds[0] < hidden.stop]
    stored = store.records(own.build.key) if store and within else ()
    siblings = [
        other
        for other in gather(stored).values()
        if (other.conditions.build.key, other.conditions.device) == (own.build.key, own.device)
    ]
    onsets = (derive(site, siblings) for site in within)
    return min((o for o in onsets if o and o.size in hidden), key=attrgetter("size"), default=None)


def _derive_from_stages(
    prober: Prober, hidden: range, search: Callable[[Stage], Limit]
) -> Iterator[Onset]:
    """For each of the workload's `stages`, the size in `hidden` at which it overflows."""
    for index, stage in enumerate(prober.stages(hidden[-1])):

        def stage_size(size: int, index: int = index) -> int:
            stages = prober.stages(size)
            return stages[index].size if index < len(stages) else 0

        limit = search(stage)
        name = limit.conditions.workload.label
        for source in limit.onsets:
            size = first_reaching(stage_size, source.size, hidden.start - 1, hidden[-1])
            # Where the stage's count passed its limit and the whole passed, nothing follows.
            if source.outcome is Outcome.OVERFLOW and size is not None and size in hidden:
                note = (
                    f"Its stage {name} then has size {stage_size(size):,}, and overflows from "
                    f"{source.size:,} on ({source.basis}). An earlier stage might fail first."
                )
                onset = Onset(
                    Outcome.OVERFLOW, size, Basis.DERIVED, size - 1, stage=name, note=note
                )
                yield replace(onset, probe_id=source.probe_id)
                break


def _is_borne_out(onset: Onset, sites: Sequence[Site]) -> bool:
    """Where the workload's own trace has a site at a stage's overflow, its rehearsal must fail."""
    own = sites_at(onset.size, sites)
    return not own or any(site.verdict is Verdict.REHEARSED for site in own)


def _outcome_of_search(first: Observation, smallest_of_workload: int) -> Outcome:
    """A workload that fails even at its own smallest size is broken, whatever form that takes."""
    is_of_size = first.size > smallest_of_workload and not first.in_setup
    is_kept = is_of_size or first.outcome in (Outcome.OK, Outcome.UNSUPPORTED)
    return first.outcome if is_kept else Outcome.ERROR


def _explained(
    onset: Onset, prober: Prober, probes: Mapping[str | None, Probe], sites: Sequence[Site]
) -> Onset:
    """The onset with its counts, its cause and the function of the site that it confirms."""
    counts, by_size = prober.counts(onset.size), ProbesBySize(probes.values())
    blamed = [] if onset.outcome.is_wall else blame(onset.size, sites, by_size)
    function = onset.function or next((site.function for site in blamed), None)
    if onset.basis is not Basis.MEASURED:
        return replace(onset, counts=counts, function=function)
    probe = prober.synchronized(probes[onset.probe_id])
    note = probe.evidence.summary
    if onset.outcome in (Outcome.CRASH, Outcome.ERROR):
        boundary = describe_boundary(onset.size, prober.counts(onset.size - 1), counts)
        note = f"{note} {boundary}".strip()
    return replace(
        onset,
        outcome=outcome_of_onset(probe, by_size.newest.get(onset.size - 1)),
        counts=counts,
        note=note,
        probe_id=probe.id,
        function=function or probe.evidence.launched_by,
    )


def _untested(sites: Sequence[Site], onsets: Sequence[Onset], largest: int) -> list[Site]:
    taken = {onset.size for onset in onsets if not onset.outcome.is_wall}
    untested = (site for site in limiting(sites) if not site.failed_at)
    return [s for s in untested if s.fails_from not in taken and (s.fails_from or 0) <= largest]
