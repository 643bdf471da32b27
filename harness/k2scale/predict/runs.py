"""The traced runs of one workload, and the record that follows from them."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from k2scale.errors import BadInputError, UnavailableError
from k2scale.findings.card_limits import PREDICTED_NOTE
from k2scale.findings.sites import judge
from k2scale.predict.axes.space import load_declaration
from k2scale.predict.card import find_card_sites
from k2scale.predict.coverage import missing_instruction
from k2scale.predict.fits import GrowingValue, TurningBranch
from k2scale.predict.ladder import FEWEST_SIZES
from k2scale.predict.process import TracedHost, TracedProcess
from k2scale.predict.python_lines import locate
from k2scale.predict.rehearsals import Rehearser
from k2scale.predict.series import TraceSeries
from k2scale.predict.sites import find_value_groups, not_before_others, values_of
from k2scale.predict.stand_in import stand_in, why_no_stand_in
from k2scale.probe.catalog import convert_options, describe_workload, find_workload
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.probe.reuse import Dependencies, was_disturbed
from k2scale.progress import Progress
from k2scale.records import Guard, InstructionCount, Outcome, Probe, Site, Trace

R = TypeVar("R", Trace, InstructionCount)

METHOD = 13
"""Raise it when the tool, the sizes or the fits change, so that stored traces are made anew."""
_MANY_WRAPS = 8


def run_trace(
    process: TracedProcess,
    experiment: Experiment,
    libraries: Sequence[str],
    wanted: Collection[int] = (),
) -> Trace:
    """Trace one workload, and save the record. Sites at the `wanted` sizes are always rehearsed."""
    build, workload = process.build, find_workload(experiment.workload)
    if not {"setup", "run"} <= set(workload.functions):
        # A file that lacks them after all is refused far sooner without valgrind.
        Prober(build, _on_cpu(experiment, workload)).close()
    smallest = workload.smallest
    if workload.command:
        with Prober(build, _on_cpu(experiment, workload)) as plain:
            smallest = plain.smallest_accepted()
    experiment.progress.doing(f"Starting {build.info.label} under the tracer")
    process.start()
    began = time.monotonic()
    host = TracedHost(process, workload, experiment.limits)
    with open_traced(process, _on_cpu(experiment, workload), host) as prober:
        options = {**prober.form_defaults, **convert_options(prober.workload, experiment.options)}
        asked = describe_workload(prober.workload, options)
        conditions = replace(prober.conditions, workload=asked, device=experiment.device)
        if obstacle := experiment.device != "cpu" and why_no_stand_in(prober.workload):
            trace = Trace(conditions, [], [], Outcome.UNSUPPORTED, obstacle)
        else:
            trace = _measure(build, prober, host, smallest, experiment, wanted)
    if experiment.device != "cpu" and trace.outcome is Outcome.OK:
        trace = replace(trace, summary=f"{PREDICTED_NOTE} {trace.summary}")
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


def rehearse(
    process: TracedProcess, experiment: Experiment, libraries: Sequence[str], sizes: Collection[int]
) -> Trace:
    """Trace again what has been traced, with a rehearsal of the sites at these sizes."""
    trace = run_trace(process, experiment, libraries, sizes)
    if trace.outcome is not Outcome.OK:
        raise UnavailableError(trace.summary)
    return trace


def plain_trace(build: Build, experiment: Experiment) -> Trace | BadInputError:
    """What tracing would find of plain Python. It costs so little that it is not stored."""
    try:
        with Prober(build, replace(experiment, store=None, progress=Progress())) as prober:
            summary = "It is plain Python, so no native library is at work."
            return Trace(prober.conditions, [], [], summary=summary, method=METHOD)
    except BadInputError as error:
        return error


def reusable(kind: type[R], build: Build, experiment: Experiment) -> list[R]:
    """The valid stored results, oldest first. Under valgrind, every machine gives the same."""
    store, workload = experiment.store, find_workload(experiment.workload)
    if store is None or experiment.fresh:
        return []
    try:
        options = convert_options(workload, experiment.options)
    except BadInputError:  # The loaded file may yet know the option.
        return []
    if workload.form_axes(options):
        _, options = load_declaration(build, experiment)
    asked = describe_workload(workload, options)
    dependencies = Dependencies(build, workload, options)

    def is_valid(record: R) -> bool:
        was, known = record.conditions, record.conditions.workload
        return (
            (was.build.key, was.device) == (build.info.key, experiment.device)
            and (known.name, known.files) == (asked.name, asked.files)
            and all(known.options.get(key) == asked.options[key] for key in options)
            and set(known.changed) <= set(options)
            and (not record.met_budget or was.limits == experiment.limits)
            and dependencies.unchanged(record.dependencies)
        )

    return list(filter(is_valid, store.read(kind, containing=build.info.key)))


def open_traced(process: TracedProcess, experiment: Experiment, host: TracedHost) -> Prober:
    try:
        return Prober(process.build, experiment, host)
    except BadInputError as error:
        Prober(process.build, experiment).close()  # It raises too, if the file is at fault.
        entries = (f"skipped {entry}" for entry in find_workload(experiment.workload).preload)
        events = process.opening.last
        causes = (events[entry]["cause"] for entry in entries if entry in events)
        raise UnavailableError(
            f"{experiment.workload} loads, but not under valgrind, which has no AVX-512 and "
            "computes a long double in 64 bits. Try another version of what it imports, with "
            f"--needs. {next(causes, error)}"
        ) from error


def _on_cpu(experiment: Experiment, workload: Declaration) -> Experiment:
    """With no store, as a traced run says nothing about an operation's time or memory."""
    standing_in = stand_in(workload, experiment)
    return Experiment(experiment.workload, standing_in.limits, standing_in.options)


def _measure(
    build: Build,
    prober: Prober,
    host: TracedHost,
    smallest: int,
    asked: Experiment,
    wanted: Collection[int],
) -> Trace:
    series = TraceSeries(prober, host, asked.progress)
    series.climb(max(smallest, prober.smallest))
    runs, failure, remark, doubts = series.runs, series.failure, "", list[str]()
    trace = Trace(prober.conditions, [], [], met_budget=bool(failure and failure.outcome.is_wall))
    if failure and missing_instruction(failure):
        trace = replace(trace, outcome=Outcome.UNSUPPORTED, summary=failure_words(failure))
    elif failure and len(runs) < FEWEST_SIZES:
        trace = replace(trace, outcome=failure.outcome, summary=failure_words(failure))
        if not failure.operation_ran:
            return trace
    else:
        growths, turns = series.fit()
        rehearser = Rehearser(prober, host, {run.size: run for run in runs}, turns, asked.progress)
        settled = rehearser.settle(find_value_groups(growths), wanted)
        sites = sorted(settled, key=lambda site: site.size)
        # Leave out a harmless value that has wrapped many times within the traced sizes.
        largest = runs[-1].size
        sites = [site for site in sites if site.fails_from or site.size * _MANY_WRAPS > largest]
        sites = [_behind_refusal(series.failure, site) for site in sites]
        values = values_of(sites, growths)
        sites = locate(not_before_others(sites, values), values, host, prober, series.costs)
        remark = _untraced_branch(sites, turns)
        doubts += _failure_under_tracer_only(build, prober, series.failure, sites)
        met_budget, turn = (
            trace.met_budget or rehearser.met_budget,
            turns[0].size if remark else None,
        )
        if asked.device != "cpu":
            sites, remark = _with_card_sites(sites, remark, growths, series, prober, host)
        trace = replace(trace, sites=sites, met_budget=met_budget, untraced_from=turn)
    trace = replace(
        trace,
        traced_sizes=sorted(series.costs),
        traced_blocks=[run.blocks for run in runs],
        libraries=host.coverage.library_names(traced=True),
        untraced=host.coverage.library_names(traced=False),
        sources=host.coverage.source_names(),
        compared_output=host.coverage.compared_output,
        doubts=[*host.coverage.doubts(_has_failed_rehearsal(trace.sites)), *doubts],
    )
    if trace.outcome is Outcome.OK:
        sentences = *trace.doubts, _describe_sizes(trace), failure_words(series.failure), remark
        trace = replace(trace, summary=" ".join(filter(None, dict.fromkeys(sentences))))
    if failure and was_disturbed(failure):
        return trace
    read = prober.dependencies.record(host.opening, *host.transcripts)
    return replace(trace, dependencies=read)


def _with_card_sites(
    sites: Sequence[Site],
    remark: str,
    growths: Sequence[GrowingValue],
    series: TraceSeries,
    prober: Prober,
    host: TracedHost,
) -> tuple[list[Site], str]:
    found, chances = find_card_sites(growths, [run.ranges for run in series.runs], prober.counts)
    values = dict(enumerate(value for value, _ in found))
    own = locate([site for _, site in found], values, host, prober, series.costs)
    return sorted([*sites, *own], key=lambda site: site.size), " ".join([*chances, remark]).strip()


def _behind_refusal(failure: Probe | None, site: Site) -> Site:
    """An exception in a traced run may be a refusal, which keeps larger sizes from the site."""
    if not failure or failure.outcome is not Outcome.ERROR or site.guard:
        return site
    is_hidden = (site.fails_from or 0) > failure.size
    guard = Guard(failure.size, "the operation", failure.evidence.wording)
    return judge(site, guard=guard) if is_hidden else site


def _has_failed_rehearsal(sites: Sequence[Site]) -> bool:
    return any(site.failed_rehearsal and site.fails_from for site in sites)


def _untraced_branch(sites: Sequence[Site], turns: Sequence[TurningBranch]) -> str:
    is_refused = any(site.guard and site.guard.held for site in sites)
    if not turns or is_refused or _has_failed_rehearsal(sites):
        return ""
    return (
        f"A branch in {turns[0].point.code.function} turns at {turns[0].size:,}, and the code "
        "behind it was not traced."
    )


def _failure_under_tracer_only(
    build: Build, prober: Prober, failure: Probe | None, sites: Sequence[Site]
) -> Iterator[str]:
    """A failure that no site explains and no probe repeats lies in code that valgrind can't run."""
    if not failure or failure.outcome.is_wall or missing_instruction(failure):
        return
    if any(site.fails_from and site.fails_from <= failure.size for site in sites):
        return
    with Prober(build, prober.experiment) as plain:
        if plain.probe(failure.size).outcome is Outcome.OK:
            yield (
                f"A probe passes at size {failure.size:,}, where the traced run failed, so the "
                "code from there on is not traced. Probe the size that you need."
            )


def _describe_sizes(trace: Trace) -> str:
    sizes = f"{len(trace.traced_sizes)} sizes up to {trace.traced_sizes[-1]:,}"
    if trace.sites or trace.doubts:
        return f"Traced at {sizes}."
    if not trace.libraries:
        return f"No narrow integer grew, as no traced library was at work, at {sizes}."
    return f"No narrow integer grew in {', '.join(trace.libraries)}, at {sizes}."


def failure_words(failure: Probe | None) -> str:
    if failure is None:
        return ""
    if failure.outcome is Outcome.UNSUPPORTED:
        return failure.evidence.summary
    if sentence := missing_instruction(failure):
        return sentence
    advice = {
        Outcome.OOM: "Traced runs need more memory than probes: raise --memory.",
        Outcome.TIMEOUT: "Traced runs are about 15 times slower than probes.",
    }
    cause = advice.get(failure.outcome, failure.evidence.summary)
    return f"The traced run at size {failure.size:,} ended with {failure.outcome}. {cause}"
