"""The benchmarks that need the tracer, which runs outside the build's own Python."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from k2scale import api
from k2scale.asv_plugin.plan import Case, Count, Overflow, Suite
from k2scale.errors import UnavailableError
from k2scale.findings.standing import Standing
from k2scale.predict import each_trace, open_tracer, share_of_range
from k2scale.predict.counts import InstructionCounter
from k2scale.predict.process import TracedProcess
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Outcome, Site, Trace
from k2scale.search.confirm import probe_sites

_Asked = Sequence[tuple[Case, Experiment]]


def run_tracer(
    build: Build, suite: Suite, traced: Sequence[Case], counted: Sequence[Case], progress: Progress
) -> tuple[list[Overflow], list[Count]]:
    """One traced process serves them all, as its start is the cost."""

    def with_experiment(case: Case) -> tuple[Case, Experiment]:
        experiment = api.make_experiment(case.workload, **suite.settings(case, "cpu"))
        return case, replace(experiment, progress=progress)

    to_trace, to_count = (list(map(with_experiment, each)) for each in (traced, counted))
    with open_tracer(build, [each for _, each in (*to_trace, *to_count)]) as process:
        return _overflows(process, to_trace, progress), list(_counts(process, to_count))


def _counts(process: TracedProcess, asked: _Asked) -> Iterator[Count]:
    for case, experiment in asked:
        with InstructionCounter(process, experiment) as counter:
            for size in case.sizes:
                try:
                    found = counter.count(size)
                    yield Count(case.name, size, found.outcome, found.summary, found.instructions)
                except UnavailableError as error:
                    yield Count(case.name, size, Outcome.UNSUPPORTED, str(error))


def _overflows(process: TracedProcess, asked: _Asked, progress: Progress) -> list[Overflow]:
    """How much of its integer's range the worst site takes at each case's real size."""
    build = process.build
    try:
        traces = list(each_trace(build, [each for _, each in asked], process=process))
    except UnavailableError as error:
        progress.note(f"track_overflow is skipped. {error}")
        return [Overflow(case.name, Outcome.UNSUPPORTED, str(error)) for case, _ in asked]
    overflows = []
    for (case, experiment), (_, trace) in zip(asked, traces, strict=True):
        with contextlib.ExitStack() as stack:
            standing = Standing.of_trace(trace, build, experiment)
            overflows.append(_worst(case, trace, standing, _on_demand(stack, build, experiment)))
        progress.doing(f"{case.name}: {overflows[-1].summary}")
    return overflows


def _on_demand(
    stack: contextlib.ExitStack, build: Build, experiment: Experiment
) -> Callable[[], Prober]:
    """Loading a workload takes seconds, and most traces need neither its counts nor a probe."""
    return functools.cache(lambda: stack.enter_context(Prober(build, experiment)))


def _worst(case: Case, trace: Trace, standing: Standing, prober: Callable[[], Prober]) -> Overflow:
    if trace.outcome is not Outcome.OK:
        return Overflow(case.name, trace.outcome, trace.summary)
    # A site that may yet be harmless must not hide the others, so one within the range is probed.
    reach = (case.largest or 0) + 1
    if any((site.fails_from or 0) < reach for site in standing.limiting):
        standing = probe_sites(prober(), standing, reach)
    size = case.real_size or 0
    counts = prober().counts(size) if any(site.count for site in standing.limiting) else {}

    def percent(site: Site) -> float:
        return 100 * share_of_range(site, size, counts)

    site = max(standing.limiting, key=percent, default=None)
    if site is None:
        return Overflow(case.name, Outcome.OK, "no harmful site")
    summary = f"{site.function}, {site.law} in {site.bits} bits ({site.verdict})"
    return Overflow(case.name, Outcome.OK, summary, round(percent(site), 4))
