"""Predict overflows from runs at small sizes, and rehearse them (docs/trace.md).

An integer that overflows at a large size already grows at a small one. So the range of each narrow
value is kept (tool/) over a few sizes (series.py), and fitted (fits.py). Each that will leave its
range is then made to look wrapped in a small run (rehearsals.py).
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Sequence
from functools import partial

from k2scale.errors import BadInputError, K2ScaleError, own_errors
from k2scale.findings.sites import best_trace
from k2scale.predict.background import has_room_for_two, in_background, without_progress
from k2scale.predict.libraries import is_plain_python, select_libraries
from k2scale.predict.process import TracedProcess
from k2scale.predict.runs import METHOD, plain_trace, reusable, run_trace
from k2scale.predict.sites import share_of_range
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.transcript import anonymize
from k2scale.progress import Progress
from k2scale.records import Outcome, Trace

__all__ = ["each_trace", "open_tracer", "share_of_range", "stored_trace", "try_tracing"]


def open_tracer(
    build: Build, experiments: Sequence[Experiment], libraries: Sequence[str] = ()
) -> TracedProcess:
    """One process for all these experiments. A wrong --library raises at once."""
    workloads = [find_workload(experiment.workload) for experiment in experiments]
    progress = experiments[0].progress if experiments else Progress()
    return TracedProcess(build, select_libraries(build, workloads, libraries), workloads, progress)


def each_trace(
    build: Build,
    experiments: Sequence[Experiment],
    libraries: Sequence[str] = (),
    process: TracedProcess | None = None,
) -> Iterator[tuple[Experiment, Trace]]:
    """Stored traces, and the rest from a traced process. One that is given stays open.

    A workload that cannot be loaded is refused after the others. Raises UnavailableError where
    there is no tracer.
    """
    refusals = []
    with contextlib.closing(_attempts(build, experiments, libraries, process)) as attempts:
        for experiment, found in zip(experiments, attempts, strict=True):
            if isinstance(found, Trace):
                yield experiment, found
            elif isinstance(found, BadInputError):
                refusals.append(str(found))
            else:
                raise found
    if refusals:
        raise BadInputError("\n".join(refusals))


def try_tracing(
    build: Build,
    experiments: Sequence[Experiment],
    libraries: Sequence[str] = (),
    process: TracedProcess | None = None,
) -> list[Trace | str]:
    """For each experiment a good trace, or why there is none. Plain Python needs no tracer."""
    is_plain = [
        not libraries and is_plain_python(build, find_workload(experiment.workload))
        for experiment in experiments
    ]
    wanted = [
        experiment for experiment, plain in zip(experiments, is_plain, strict=True) if not plain
    ]
    attempts = iter(list(_attempts(build, wanted, libraries, process)))

    def outcome(found: Trace | K2ScaleError) -> Trace | str:
        if isinstance(found, Trace):
            return found if found.outcome is Outcome.OK else found.summary
        return " ".join(anonymize(str(found), []).split())

    return [
        outcome(plain_trace(build, experiment) if plain else next(attempts))
        for experiment, plain in zip(experiments, is_plain, strict=True)
    ]


def stored_trace(
    build: Build, experiment: Experiment, libraries: Sequence[str] = ()
) -> Trace | None:
    """A stored trace that may be reused, if any. It starts no process."""
    usable = [
        trace
        for trace in reusable(Trace, build, experiment)
        if (trace.method, trace.added_libraries) == (METHOD, sorted(libraries))
    ]
    return best_trace(usable) or next(reversed(usable), None)


def _attempts(
    build: Build,
    experiments: Sequence[Experiment],
    libraries: Sequence[str],
    shared: TracedProcess | None,
) -> Generator[Trace | K2ScaleError, None, None]:
    """A wrong --library or store raises at once, as that is the user's to mend."""
    stored = [stored_trace(build, experiment, libraries) for experiment in experiments]
    missing = [
        experiment for experiment, trace in zip(experiments, stored, strict=True) if not trace
    ]
    for store in filter(None, (experiment.store for experiment in missing)):
        store.prepare()
    made = _make(build, missing, libraries, shared)
    with contextlib.closing(made):
        yield from (trace or next(made) for trace in stored)


def _make(
    build: Build,
    experiments: Sequence[Experiment],
    libraries: Sequence[str],
    shared: TracedProcess | None,
) -> Generator[Trace | K2ScaleError, None, None]:
    """Where there is room, a second process works from the other end of the list."""

    def attempt(process: TracedProcess, experiment: Experiment) -> Trace | K2ScaleError:
        try:
            with own_errors():
                return run_trace(process, experiment, libraries)
        except K2ScaleError as error:
            return error

    with contextlib.ExitStack() as stack:
        process = shared or stack.enter_context(open_tracer(build, experiments, libraries))
        if shared or len(experiments) < 2 or not has_room_for_two(experiments):
            yield from (attempt(process, experiment) for experiment in experiments)
            return
        quiet = without_progress(experiments)
        second = open_tracer(build, quiet, libraries)
        tasks = [partial(attempt, second, experiment) for experiment in quiet]
        futures = stack.enter_context(in_background(second, tasks))
        for experiment, future in zip(experiments, futures, strict=True):
            experiment.progress.doing(f"Tracing {find_workload(experiment.workload).name}")
            yield attempt(process, experiment) if future.cancel() else future.result()
