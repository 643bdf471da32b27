"""Predict overflows from runs at small sizes (docs/trace.md).

An integer that overflows at a large size already grows at a small one. So the largest value of
each instruction is kept (maxima.c) over a few sizes (ladder.py), fitted (laws.py), and solved for
the end of its range (sites.py).
"""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import threading
from concurrent.futures import Future, wait
from functools import partial
from typing import Callable, Iterator, Sequence, TypeVar

from k2scale.errors import BadInputError, UnavailableError
from k2scale.records import Conditions, Trace
from k2scale.runner.catalog import convert_options, describe_workload, find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.machine import this_machine
from k2scale.runner.reuse import Dependencies
from k2scale.tracing.libraries import library_patterns
from k2scale.tracing.process import CancelledError, TracedProcess
from k2scale.tracing.runs import METHOD, run_trace
from k2scale.tracing.sites import share_of_range

__all__ = ["each_trace", "share_of_range", "stored_trace", "trace_workloads"]

T = TypeVar("T")

_CANCEL_SECONDS = 0.05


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
    with contextlib.suppress(CancelledError), contextlib.closing(
        _make_process(build, missing, libraries, cancel)
    ) as process:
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
    store, workload = experiment.store, find_workload(experiment.workload)
    if store is None or experiment.fresh:
        return None
    try:
        options = convert_options(workload, experiment.options)
    except BadInputError:  # The loaded file may yet know the option.
        return None
    asked, machine = describe_workload(workload, options), this_machine()
    dependencies = Dependencies(build, workload, options)

    def stands(trace: Trace) -> bool:
        was, known = trace.conditions, trace.conditions.workload
        return (
            (was.build.key, was.device, was.machine.id)
            == (build.info.key, experiment.device, machine.id)
            and (known.name, known.files) == (asked.name, asked.files)
            and all(known.options.get(key) == asked.options[key] for key in options)
            and set(known.changed) <= set(options)
            and (trace.method, trace.added_libraries) == (METHOD, sorted(libraries))
            and (not trace.met_budget or was.limits == experiment.limits)
            and dependencies.unchanged(trace.dependencies)
        )

    if "setup" in workload.functions and set(workload.open_options) <= set(workload.options):
        conditions = Conditions(build.info, asked, experiment.device, experiment.limits, machine)
        traces = store.about(Trace, conditions)
    else:  # Defaults that the file computes are unknown until it is loaded.
        traces = store.read(Trace, containing=f'"kind":"{Trace.KIND}"')
    return next(filter(stands, reversed(traces)), None)


def _make_process(
    build: Build,
    experiments: Sequence[Experiment],
    libraries: Sequence[str],
    cancel: threading.Event | None,
) -> TracedProcess:
    workloads = [find_workload(each.workload) for each in experiments]
    patterns = {p for each in workloads for p in library_patterns(build, each, libraries)}
    for experiment in experiments:
        if experiment.store:
            experiment.store.prepare()
    # A bare checkout, or a build's own Python, cannot install valgrind.
    if not importlib.util.find_spec("rattler"):
        raise UnavailableError(
            f"The tracer needs k2scale installed, and {sys.executable} lacks it."
        )
    from k2scale.tracing.toolchain import tracer_command

    command = partial(tracer_command, sorted(patterns), experiments[0].progress)
    launcher = _unless_cancelled(command, cancel) if cancel else command()
    return TracedProcess(build, launcher, workloads, cancel or threading.Event())


def _unless_cancelled(work: Callable[[], T], cancel: threading.Event) -> T:
    """An installation cannot be interrupted, so it is left to end by itself or with the program."""
    done: Future[T] = Future()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([done], _CANCEL_SECONDS).done:
        if cancel.is_set():
            raise CancelledError
    return done.result()
