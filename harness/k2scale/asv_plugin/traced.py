"""The benchmarks that need the tracer, which runs outside the build's own Python."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from k2scale import api
from k2scale.asv_plugin.plan import BenchmarkCase, Suite, TracedValue
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.findings.answer import Answer
from k2scale.findings.missing import answer_of_trace, gaps
from k2scale.findings.standing import Standing
from k2scale.history.span import try_out
from k2scale.predict import each_trace, open_tracer, share_of_range
from k2scale.predict.counts import InstructionCounter
from k2scale.predict.process import TracedProcess
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Outcome, Site, Trace
from k2scale.search.confirm import probe_sites

_Asked = Sequence[tuple[BenchmarkCase, Experiment]]


def run_tracer(
    build: Build,
    suite: Suite,
    traced: Sequence[BenchmarkCase],
    counted: Sequence[BenchmarkCase],
    progress: Progress,
) -> list[TracedValue]:
    """One traced process serves them all, as its start is the cost."""

    def with_experiment(case: BenchmarkCase) -> tuple[BenchmarkCase, Experiment]:
        experiment = api.make_experiment(case.workload, **suite.settings(case, "cpu"))
        return case, replace(experiment, progress=progress)

    to_trace, to_count = (list(map(with_experiment, cases)) for cases in (traced, counted))
    experiments = {case.name: experiment for case, experiment in (*to_trace, *to_count)}
    with open_tracer(build, list(experiments.values())) as process:
        values = [*_overflows(process, to_trace, progress), *_counts(process, to_count)]
    # What the build cannot run even without the tracer is skipped, and no gap.
    skipped = {value.case for value in values if value.outcome is Outcome.UNSUPPORTED}
    untraced = {name for name in skipped if _runs(build, experiments[name])}
    return [
        replace(value, is_unknown=True)
        if value.outcome is Outcome.UNSUPPORTED and value.case in untraced
        else value
        for value in values
    ]


def _runs(build: Build, experiment: Experiment) -> bool:
    try:
        try_out(build, experiment)
    except K2ScaleError:
        return False
    return True


def _counts(process: TracedProcess, asked: _Asked) -> Iterator[TracedValue]:
    for case, experiment in asked:
        with InstructionCounter(process, experiment) as counter:
            for size in case.sizes:
                try:
                    count = counter.count(size)
                except UnavailableError as error:
                    yield TracedValue(case.name, size, Outcome.UNSUPPORTED, str(error))
                else:
                    outcome, summary = count.outcome, count.summary
                    yield TracedValue(case.name, size, outcome, summary, 0, count.instructions)


def _overflows(process: TracedProcess, asked: _Asked, progress: Progress) -> list[TracedValue]:
    """How much of its integer's range the worst site takes at each case's real size."""
    build = process.build
    try:
        traces = list(each_trace(build, [experiment for _, experiment in asked], process=process))
    except UnavailableError as error:
        return [TracedValue(case.name, None, Outcome.UNSUPPORTED, str(error)) for case, _ in asked]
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


def _worst(
    case: BenchmarkCase, trace: Trace, standing: Standing, prober: Callable[[], Prober]
) -> TracedValue:
    if trace.outcome is not Outcome.OK:
        return TracedValue(case.name, None, trace.outcome, trace.summary)
    # A site that may yet be harmless must not hide the others, so one within the range is probed.
    reach = (case.largest or 0) + 1
    if any((site.fails_from or 0) < reach for site in standing.limiting):
        standing = probe_sites(prober(), standing, reach)
    size = case.real_size or 0
    counts = prober().counts(size) if any(site.count for site in standing.limiting) else {}

    def percent(site: Site) -> float:
        return 100 * share_of_range(site, size, counts)

    site = max(standing.limiting, key=percent, default=None)
    worst = round(percent(site), 4) if site else 0.0
    if answer_of_trace(trace, overflows=worst >= 100) is Answer.UNKNOWN:
        return TracedValue(case.name, None, Outcome.OK, " ".join(gaps(trace)), is_unknown=True)
    if site is None:
        return TracedValue(case.name, None, Outcome.OK, "no harmful site")
    summary = f"{site.function}, {site.law} in {site.bits} bits ({site.verdict})"
    return TracedValue(case.name, None, Outcome.OK, summary, worst)
