"""`track_overflow`: how much of its integer's range the worst site takes at a real-world size."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from k2scale import api
from k2scale.asv_plugin.plan import Case, Overflow, Suite
from k2scale.errors import UnavailableError
from k2scale.limits.confirm import probe_sites
from k2scale.limits.standing import Standing
from k2scale.progress import Progress
from k2scale.records import Outcome, Site, Trace
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober
from k2scale.tracing import each_trace, share_of_range


def predict_overflows(
    build: Build, suite: Suite, cases: Sequence[Case], progress: Progress
) -> list[Overflow]:
    """One traced process serves them all, as its start is the cost."""
    experiments = [
        replace(
            api.make_experiment(case.workload, **suite.settings(case, "cpu")), progress=progress
        )
        for case in cases
    ]
    try:
        traces = list(each_trace(build, experiments))
    except UnavailableError as error:
        progress.note(f"track_overflow is skipped. {error}")
        return [Overflow(case.name, Outcome.UNSUPPORTED, str(error)) for case in cases]
    overflows = []
    for case, (experiment, trace) in zip(cases, traces, strict=True):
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
        return 100 * share_of_range(site, size, counts) / _widening(site)

    site = max(standing.limiting, key=percent, default=None)
    if site is None:
        return Overflow(case.name, Outcome.OK, "no harmful site")
    summary = f"{site.function}, {site.law} in {site.bits} bits ({site.verdict})"
    return Overflow(case.name, Outcome.OK, summary, round(percent(site), 4))


def _widening(site: Site) -> float:
    """The range of its integer over the assumed one, where it has the other signedness."""
    nearest = min(site.bounds, key=lambda bound: abs(bound - (site.fails_from or 0)))
    return 1 if nearest == site.size else 2 if nearest > site.size else 0.5
