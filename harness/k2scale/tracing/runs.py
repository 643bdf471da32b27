"""The traced runs of one workload, and the record that follows from them."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Sequence

from k2scale.progress import Progress
from k2scale.records import Outcome, Probe, Site, Trace
from k2scale.runner.catalog import convert_options, describe_workload, find_workload
from k2scale.runner.declaration import Declaration
from k2scale.runner.experiment import Experiment
from k2scale.runner.prober import Prober
from k2scale.runner.reuse import was_disturbed
from k2scale.tracing.ladder import FEWEST_SIZES, next_size
from k2scale.tracing.libraries import library_patterns
from k2scale.tracing.process import TracedHost, TracedProcess
from k2scale.tracing.sites import TracedRun, find_sites

METHOD = 4
"""Raise it when the tool, the sizes or the fits change, so that stored traces are made anew."""
# A run has hung once it has taken this long, and this many times the slowest one before it.
_HANG_SECONDS, _HANG_FACTOR = 60, 50
_MANY_WRAPS = 8


def run_trace(process: TracedProcess, experiment: Experiment, libraries: Sequence[str]) -> Trace:
    """Trace one workload, and save the record."""
    build, workload = process.build, find_workload(experiment.workload)
    experiment.progress.doing(f"Starting {build.info.label} under the tracer")
    process.start()
    began = time.monotonic()
    patterns = library_patterns(build.info.package, workload, libraries)
    host = TracedHost(process, workload, experiment.limits, patterns)
    with Prober(build, _on_cpu(experiment, workload), host) as prober:
        options = convert_options(prober.workload, experiment.options)
        asked = describe_workload(prober.workload, options)
        conditions = replace(prober.conditions, workload=asked, device=experiment.device)
        if experiment.device != "cpu" and "cuda" not in prober.workload.devices:
            trace = Trace(conditions, [], [], Outcome.UNSUPPORTED, "It does not run on a GPU.")
        elif experiment.device != "cpu" and isinstance(workload.constants.get("LIBRARY"), dict):
            reason = "On a GPU it runs another library, of which the CPU can say nothing."
            trace = Trace(conditions, [], [], Outcome.UNSUPPORTED, reason)
        else:
            trace = _measure(prober, host, experiment.progress)
    if experiment.device != "cpu" and trace.outcome is Outcome.OK:
        note = "Predicted for the GPU from runs on the CPU; nothing was measured on a card."
        trace = replace(trace, summary=f"{note} {trace.summary}")
    trace = replace(
        trace,
        conditions=conditions,
        wall_seconds=time.monotonic() - began,
        added_libraries=sorted(libraries),
        method=METHOD,
    )
    if experiment.store:
        experiment.store.append(trace)
    return trace


def _on_cpu(experiment: Experiment, workload: Declaration) -> Experiment:
    """What really runs. k2's device algorithms are lambdas, which the CPU can run as well."""
    options = dict(experiment.options)
    if experiment.device != "cpu" and "device" in workload.choices.get("algorithm", ()):
        options["algorithm"] = "device"
    # With no store, as a traced run says nothing about an operation's time or memory.
    return Experiment(experiment.workload, experiment.limits, options)


def _measure(prober: Prober, host: TracedHost, progress: Progress) -> Trace:
    runs, failure = _climb(prober, host, progress)
    trace = Trace(
        prober.conditions,
        traced_sizes=[run.size for run in runs],
        sites=[],
        libraries=sorted({each.library for run in runs for each in run.maxima}),
        met_budget=bool(failure and failure.outcome.is_wall),
    )
    if failure and len(runs) < FEWEST_SIZES:
        trace = replace(trace, outcome=failure.outcome, summary=_failure_words(failure))
        if not failure.operation_ran:
            return trace
    else:
        sites = find_sites(runs, prober.counts)
        trace = replace(trace, sites=_without_hashes(sites, runs[-1].size, prober, host))
        trace = replace(trace, summary=f"{_findings(trace)} {_failure_words(failure)}".strip())
    if failure and was_disturbed(failure):
        return trace
    read = prober.dependencies.record(host.opening, *host.transcripts)
    return replace(trace, dependencies=list(dict.fromkeys(read)))


def _climb(
    prober: Prober, host: TracedHost, progress: Progress
) -> tuple[list[TracedRun], Probe | None]:
    """The runs that passed, in order of size, and the smallest that failed."""
    runs: list[TracedRun] = []
    costs: dict[int, int] = {}
    failure, slowest = None, 0.0
    while size := next_size(prober.smallest, costs, failure.size if failure else math.inf):
        progress.doing(f"Tracing {prober.conditions.workload.name} at size {size:,}")
        patience = max(_HANG_SECONDS, _HANG_FACTOR * slowest) if runs else math.inf
        probe = prober.probe_within(size, patience) or Probe(
            prober.conditions, size, Outcome.TIMEOUT
        )
        if probe.outcome is Outcome.OK:
            runs.append(TracedRun(size, prober.counts(size), host.maxima))
            costs[size], slowest = host.blocks, max(slowest, probe.wall_seconds)
        else:
            failure = probe
    return sorted(runs, key=lambda run: run.size), failure


def _without_hashes(sites: list[Site], top: int, prober: Prober, host: TracedHost) -> list[Site]:
    """Drop the sites that have wrapped many times by the size `top`, if its result is right."""
    others = [site for site in sites if site.bits == 16 or site.size * _MANY_WRAPS > top]
    if len(others) == len(sites) or "check" not in prober.workload.functions:
        return sites
    host.checking = True
    probe = prober.probe(top, fresh=True)
    return others if probe.outcome is Outcome.OK and probe.checked else sites


def _findings(trace: Trace) -> str:
    sizes = f"{len(trace.traced_sizes)} sizes up to {trace.traced_sizes[-1]:,}"
    if trace.sites:
        return f"Traced at {sizes}."
    where = ", ".join(trace.libraries) or "the traced libraries"
    return f"No narrow integer grew in {where}, at {sizes}. --library traces another library."


def _failure_words(failure: Probe | None) -> str:
    if failure is None:
        return ""
    if failure.outcome is Outcome.UNSUPPORTED:
        return failure.evidence.summary
    advice = {
        Outcome.OOM: "Traced runs need more memory than probes: raise --memory.",
        Outcome.TIMEOUT: "Traced runs are about 15 times slower than probes.",
    }
    cause = advice.get(failure.outcome, failure.evidence.summary)
    return f"The traced run at size {failure.size:,} ended with {failure.outcome}. {cause}"
