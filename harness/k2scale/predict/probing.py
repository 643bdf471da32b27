"""Where traces meet probes: a trace as the probes judge it, and a search that a trace guides."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from k2scale import predict
from k2scale.errors import K2ScaleError
from k2scale.findings.sites import testing_sizes
from k2scale.findings.standing import Standing
from k2scale.predict.background import beside, has_room_for_two
from k2scale.predict.ladder import is_cheap
from k2scale.predict.memory import model_memory
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Limit, Onset, Site, Trace
from k2scale.search.confirm import next_site, probe_quick_sites
from k2scale.search.find import Effort, Shortcuts, find_limit
from k2scale.search.plan import PeakAt
from k2scale.units import GIB

_QUICK_BLOCKS = 2_000_000_000
"""A processor runs about a billion blocks of code in a second."""
_SLOW_TO_FILL = 4 * GIB


def judged_traces(
    build: Build, experiments: Sequence[Experiment], libraries: Sequence[str] = ()
) -> Iterator[tuple[Experiment, Trace]]:
    """What `trace` shows: each experiment's trace, with its sites judged by probes."""
    for experiment, trace in predict.each_trace(build, experiments, libraries):
        standing = Standing.of_trace(trace, build, experiment)
        is_quick = partial(_is_quick, trace)
        # Loading the workload takes seconds, so the trace first says whether it is worth it.
        if (site := next_site(standing)) and is_quick(site) and not _was_tested(site, standing):
            with Prober(build, experiment) as prober:
                standing = probe_quick_sites(prober, standing, is_quick)
        yield experiment, replace(trace, sites=standing.sites)


def _is_quick(trace: Trace, site: Site) -> bool:
    """Whether a probe of the site should end within seconds, going by the traced runs."""
    costs = dict(zip(trace.traced_sizes, trace.traced_blocks, strict=False))
    hangs_or_hoards = site.rehearsal and site.rehearsal.outcome.is_wall
    if not costs or hangs_or_hoards or trace.conditions.device != "cpu":
        return False
    return is_cheap(site.fails_from or site.size, costs, _QUICK_BLOCKS)


def _was_tested(site: Site, standing: Standing) -> bool:
    probed = {probe.size for probe in standing.probes if not probe.outcome.is_wall}
    return probed.issuperset(testing_sizes(site))


def find_predicted_limit(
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
    """`find_limit`, with the workload traced first if `effort` wants that, and a replay at hand.

    The tracer's start is most of its cost, so it also traces the `upcoming` experiments of this
    build, into the store. They are known only where no other search runs beside this one.
    """

    replay: Callable[[], PeakAt | None] = partial(_replayed_peak, build, experiment)

    def trace() -> Trace | str:
        nonlocal replay
        is_kept = experiment.store and not experiment.fresh
        others = [other for other in upcoming if is_kept and other.workload != experiment.workload]
        may_be_long = largest is None and experiment.limits.memory_bytes >= _SLOW_TO_FILL
        is_alone = upcoming and not others and experiment.device == "cpu"
        is_beside = may_be_long and is_alone and has_room_for_two([experiment])
        if is_beside:
            replay = beside(partial(_replayed_peak, build), experiment)
        found = predict.try_tracing(build, [experiment, *others], effort.libraries)[0]
        if is_beside:
            replay()  # It must end before the probes, whose times it would disturb.
        return found

    shortcuts = Shortcuts(lambda: replay(), may_spare=True)
    search = partial(find_limit, build, experiment, smallest, largest, hints, stop_at_first)
    return search(effort=effort, trace=trace if effort.trace else "", shortcuts=shortcuts)


def _replayed_peak(build: Build, experiment: Experiment) -> PeakAt | None:
    """It only aims probes, so the search goes on without it."""
    try:
        model = model_memory(build, experiment, every_axis=False)
    except K2ScaleError:
        return None
    if isinstance(model, str):
        return None
    size_name = model.replay.size_name
    return lambda size: model.at({size_name: size}).peak.typical
