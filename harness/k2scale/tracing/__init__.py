"""Predict overflows from runs at small sizes, and rehearse them (docs/trace.md).

An integer that overflows at a large size already grows at a small one. So the range of each narrow
value is kept (tool/) over a few sizes (survey.py), and fitted (fits.py). Each that will leave its
range is then made to look wrapped in a small run (rehearsals.py).
"""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from typing import Generator, Iterator, Sequence

from k2scale.errors import BadInputError, K2ScaleError, UnavailableError, own_errors
from k2scale.records import Conditions, Outcome, Trace, standing_trace
from k2scale.runner.catalog import convert_options, describe_workload, find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.machine import this_machine
from k2scale.runner.reuse import Dependencies
from k2scale.runner.transcript import anonymize
from k2scale.tracing.libraries import library_patterns, may_run_compiled_code
from k2scale.tracing.process import TracedProcess
from k2scale.tracing.runs import METHOD, run_trace
from k2scale.tracing.sites import share_of_range

__all__ = ["each_trace", "launcher", "share_of_range", "stored_trace", "try_tracing"]


def each_trace(
    build: Build, experiments: Sequence[Experiment], libraries: Sequence[str] = ()
) -> Iterator[tuple[Experiment, Trace]]:
    """Stored traces, and the rest from one traced process.

    A workload that cannot be loaded is refused after the others. Raises UnavailableError where
    there is no tracer.
    """
    refusals = []
    with contextlib.closing(_attempts(build, experiments, libraries)) as attempts:
        for experiment, found in zip(experiments, attempts):
            if isinstance(found, Trace):
                yield experiment, found
            elif isinstance(found, BadInputError):
                refusals.append(str(found))
            else:
                raise found
    if refusals:
        raise BadInputError("\n".join(refusals))


def try_tracing(
    build: Build, experiments: Sequence[Experiment], libraries: Sequence[str] = ()
) -> list[Trace | str]:
    """For each experiment a good trace, or why there is none. Plain Python needs no reason."""
    workloads = [find_workload(each.workload) for each in experiments]
    is_wanted = [may_run_compiled_code(build, each, libraries) for each in workloads]
    wanted = [each for each, keep in zip(experiments, is_wanted) if keep]
    attempts = iter(list(_attempts(build, wanted, libraries)))

    def outcome(found: Trace | K2ScaleError) -> Trace | str:
        if isinstance(found, Trace):
            return found if found.outcome is Outcome.OK else found.summary
        return " ".join(anonymize(str(found), []).split())

    return [outcome(next(attempts)) if keep else "" for keep in is_wanted]


def stored_trace(
    build: Build, experiment: Experiment, libraries: Sequence[str] = ()
) -> Trace | None:
    """A stored trace that may be reused, if any. It starts no process."""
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

    if workload.states_its_options:
        conditions = Conditions(build.info, asked, experiment.device, experiment.limits, machine)
        traces = store.about(Trace, conditions)
    else:  # Defaults that the file computes are unknown until it is loaded.
        traces = store.read(Trace, containing=f'"kind":"{Trace.KIND}"')
    usable = list(filter(stands, traces))
    return standing_trace(usable) or next(reversed(usable), None)


def _attempts(
    build: Build, experiments: Sequence[Experiment], libraries: Sequence[str]
) -> Generator[Trace | K2ScaleError, None, None]:
    """A wrong --library or store raises at once, as that is the user's to mend."""
    stored = [stored_trace(build, each, libraries) for each in experiments]
    missing = [each for each, trace in zip(experiments, stored) if not trace]
    workloads = [find_workload(each.workload) for each in missing]
    patterns = {p for each in workloads for p in library_patterns(build, each, libraries)}
    for store in filter(None, (each.store for each in missing)):
        store.prepare()
    try:
        command = launcher(sorted(patterns), missing[0]) if missing else []
    except UnavailableError as error:
        yield from (trace or error for trace in stored)
        return
    with contextlib.closing(TracedProcess(build, command, workloads)) as process:
        for experiment, trace in zip(experiments, stored):
            try:
                with own_errors():
                    found: Trace | K2ScaleError = trace or run_trace(process, experiment, libraries)
            except K2ScaleError as error:
                found = error
            yield found


def launcher(patterns: Sequence[str], experiment: Experiment) -> list[str]:
    # A bare checkout, or a build's own Python, cannot install valgrind.
    if not importlib.util.find_spec("rattler"):
        raise UnavailableError(
            f"The tracer needs k2scale installed, and {sys.executable} lacks it."
        )
    from k2scale.tracing.toolchain import tracer_command

    with own_errors():
        return tracer_command(patterns, experiment.progress)
