"""Where traces meet probes: a trace as the probes judge it, and a search that a trace guides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from k2scale import predict
from k2scale.findings.standing import Standing
from k2scale.probe.experiment import Build, Experiment
from k2scale.records import Limit, Onset, Trace
from k2scale.search.find import Effort, find_limit


def judged_traces(
    build: Build, experiments: Sequence[Experiment], libraries: Sequence[str] = ()
) -> Iterator[tuple[Experiment, Trace]]:
    """What `trace` shows: each experiment's trace, with its sites judged by the stored probes."""
    for experiment, trace in predict.each_trace(build, experiments, libraries):
        yield experiment, replace(trace, sites=Standing.of_trace(trace, build, experiment).sites)


def find_traced_limit(
    build: Build,
    experiment: Experiment,
    smallest: int | None = None,
    largest: int | None = None,
    hints: Iterable[Onset] = (),
    stop_at_first: bool = False,
    *,
    effort: Effort,
    upcoming: Sequence[Experiment] = (),
) -> Limit:
    """`find_limit`, with the workload traced first.

    The tracer's start is most of its cost, so it also traces the `upcoming` experiments of this
    build, into the store.
    """

    def trace() -> Trace | str:
        is_kept = experiment.store and not experiment.fresh
        others = [other for other in upcoming if is_kept and other.workload != experiment.workload]
        return predict.try_tracing(build, [experiment, *others], effort.libraries)[0]

    return find_limit(
        build, experiment, smallest, largest, hints, stop_at_first, effort=effort, trace=trace
    )
