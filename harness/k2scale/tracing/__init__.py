"""Predict overflows from runs at small sizes (docs/trace.md).

An integer that overflows at a large size already grows at a small one. So the largest value of
each instruction is kept (maxima.c) over a few sizes (ladder.py), fitted (laws.py), and solved for
the end of its range (sites.py).
"""

from __future__ import annotations

import contextlib
import sys
import threading
from typing import Iterator, Sequence

from k2scale.errors import BadInputError, UnavailableError
from k2scale.records import Trace
from k2scale.runner.catalog import convert_options, describe_workload, find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.machine import this_machine
from k2scale.runner.reuse import Dependencies
from k2scale.tracing.libraries import library_patterns
from k2scale.tracing.process import CancelledError, TracedProcess
from k2scale.tracing.runs import METHOD, run_trace
from k2scale.tracing.sites import share_of_range

__all__ = ["each_trace", "share_of_range", "stored_trace", "trace_workloads"]


def trace_workloads(
    build: Build,
    experiments: Sequence[Experiment],
    *,
    libraries: Sequence[str] = (),
    cancel: threading.Event | None = None,
) -> list[Trace]:
    """A trace for each experiment: stored ones, and the rest from one traced process.

    Setting `cancel` ends it at once, with the traces so far. Raises UnavailableError where there
    is no tracer.
    """
    return list(each_trace(build, experiments, libraries=libraries, cancel=cancel))


def each_trace(
    build: Build,
    experiments: Sequence[Experiment],
    *,
    libraries: Sequence[str] = (),
    cancel: threading.Event | None = None,
) -> Iterator[Trace]:
    """As `trace_workloads`, one by one. A workload that cannot be loaded is refused at the end."""
    stored = [stored_trace(build, each, libraries) for each in experiments]
    missing = [each for each, trace in zip(experiments, stored) if not trace]
    if not missing:
        yield from filter(None, stored)
        return
    refusals = []
    process = _make_process(build, missing, libraries, cancel or threading.Event())
    with contextlib.closing(process), contextlib.suppress(CancelledError):
        for experiment, trace in zip(experiments, stored):
            try:
                yield trace or run_trace(process, experiment, libraries)
            except BadInputError as error:
                refusals.append(str(error))
    if refusals:
        raise BadInputError("\n".join(refusals))


def stored_trace(
    build: Build, experiment: Experiment, libraries: Sequence[str] = ()
) -> Trace | None:
    """The newest stored trace that still stands, if any. It starts no process."""
    if not experiment.store or experiment.fresh:
        return None
    workload, machine = find_workload(experiment.workload), this_machine()
    try:
        options = convert_options(workload, experiment.options)
    except BadInputError:  # The loaded file may yet know the option.
        return None
    wanted = describe_workload(workload, options)
    dependencies = Dependencies(build, workload, options)

    def stands(trace: Trace) -> bool:
        was, known = trace.conditions, trace.conditions.workload
        return (
            (was.build.key, was.device, was.machine.id)
            == (build.info.key, experiment.device, machine.id)
            and (trace.method, trace.added_libraries) == (METHOD, sorted(libraries))
            and (not trace.met_budget or was.limits == experiment.limits)
            # Defaults that the file computes are unknown until it is loaded.
            and (known.name, known.files) == (wanted.name, wanted.files)
            and all(known.options.get(key) == wanted.options[key] for key in options)
            and set(known.changed) <= set(options)
            and dependencies.unchanged(trace.dependencies)
        )

    traces = experiment.store.read(Trace, containing=f'"kind":"{Trace.KIND}"')
    return next(filter(stands, reversed(traces)), None)


def _make_process(
    build: Build,
    experiments: Sequence[Experiment],
    libraries: Sequence[str],
    cancel: threading.Event,
) -> TracedProcess:
    workloads = [find_workload(each.workload) for each in experiments]
    patterns = {
        p for each in workloads for p in library_patterns(build.info.package, each, libraries)
    }
    for experiment in experiments:
        if experiment.store:
            experiment.store.prepare()
    try:
        from k2scale.tracing.toolchain import tracer_command
    except (ImportError, AttributeError) as error:
        raise UnavailableError(
            f"The tracer needs an installed k2scale, which {sys.executable} lacks."
        ) from error
    launcher = tracer_command(sorted(patterns), experiments[0].progress)
    return TracedProcess(build, launcher, workloads, cancel)
