"""Predicted overflows across builds: traced, put to a probe where one fits, and bisected."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from k2scale import tracing
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.history.boundary import Judgement, find_boundary
from k2scale.history.compare import EXACT_MARGIN, find_earlier_site, predicted_size
from k2scale.history.span import Blame, Span, describe, try_out
from k2scale.limits.confirm import probe_fits, probe_sites
from k2scale.limits.standing import Standing
from k2scale.limits.summary import describe_failure
from k2scale.records import Outcome, Site, Trace
from k2scale.runner.catalog import find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.tracing.libraries import library_patterns, may_run_compiled_code


class Tracer:
    """Traces each build once, for all workloads: most of a trace's time is its process's start."""

    def __init__(
        self, experiments: Sequence[Experiment], enabled: bool, libraries: Sequence[str] = ()
    ) -> None:
        self._experiments, self._enabled, self._libraries = experiments, enabled, libraries
        self._traces: dict[str, list[tuple[Experiment, Trace | str]]] = {}
        self.notes = [] if enabled else ["Predicted limits were not compared, for --no-trace."]
        """Why predicted limits were not compared."""

    def trace(self, build: Build, experiment: Experiment) -> tuple[Trace | None, str]:
        """The trace, or why it could not be had. Plain Python needs none, and has neither."""
        if not self._enabled:
            return None, ""
        if build.info.key not in self._traces:
            self._traces[build.info.key] = self._trace_all(build)
        found = next((t for each, t in self._traces[build.info.key] if each is experiment), "")
        if isinstance(found, Trace):
            if found.outcome is Outcome.OK:
                return found, ""
            found = f"{found.conditions.workload.label} on {build.info.label}: {found.summary}"
        if found and (note := f"Predicted limits were not compared. {found}") not in self.notes:
            self.notes.append(note)
        return None, found

    def _trace_all(self, build: Build) -> list[tuple[Experiment, Trace | str]]:
        traced = [
            each
            for each in self._experiments
            if may_run_compiled_code(build, find_workload(each.workload), self._libraries)
        ]
        for each in traced:  # A wrong --library is the user's to mend, and no trait of the build.
            library_patterns(build, find_workload(each.workload), self._libraries)
        try:
            traces = tracing.trace_workloads(build, traced, libraries=self._libraries)
        except K2ScaleError as error:
            return [(each, str(error)) for each in traced]
        return list(zip(traced, traces, strict=True))


def describe_site(site: Site, unit: str) -> str:
    where = f"{'about ' * (not site.exact)}{predicted_size(site):,} {unit}"
    harm = f", {describe_failure(site)}" if site.failed_rehearsal and not site.failed_at else ""
    return f"overflow at {where} ({site.verdict}: {site.law}{harm})"


def bisect_overflow(span: Span, libraries: Sequence[str]) -> Blame:
    """Between the ends, only a site that is the bad end's, or would hide it, is probed."""
    with span.needing_end(span.bad_end):
        bad = _predict(span, libraries, span.bad_end)
    first = min(map(predicted_size, bad.limiting), default=math.inf)
    predict = functools.cache(
        functools.partial(_predict, span, libraries, below=first * EXACT_MARGIN)
    )
    with span.needing_end(span.good_end):
        good = predict(span.good_end)
    ends = find_earlier_site(good, bad)
    if ends is None:
        return Blame(_why_not(span, good, bad))
    # Halfway, so that of several steps the largest is the likeliest to be found.
    middle = math.sqrt(predicted_size(ends[0]) * (predicted_size(ends[1]) if ends[1] else math.inf))

    def judge(position: int) -> Judgement:
        try:
            sooner = find_earlier_site(good, predict(position))
        except K2ScaleError as error:
            return span.skip(position, str(error))
        is_bad = sooner is not None and predicted_size(sooner[0]) <= middle
        verdict = Judgement.BAD if is_bad else Judgement.GOOD
        span.progress.note(f"{span.label(position)} is {verdict.value}.")
        return verdict

    boundary = find_boundary(len(span), judge)
    after = _predict(span, libraries, boundary.bad)
    sites = find_earlier_site(predict(boundary.good), after) or find_earlier_site(good, after)
    if sites is None:
        return Blame(f"Probes refute the overflow that {span.label(boundary.bad)} seemed to bring.")
    return _blame(span.part(boundary), *sites, after.conditions.workload.unit)


def _blame(step: Span, site: Site, later: Site | None, unit: str) -> Blame:
    size = predicted_size(site)
    before = f"an {describe_site(later, unit)}" if later else "none"
    text = f"The bad side has an {describe_site(site, unit)} in {site.function}; "
    text += f"the good side has {before}. "
    outcome = None
    with step.open_prober(step.bad_end) as bad:
        probe = bad.probe(size) if probe_fits(bad, size) else None
    if probe is None or probe.outcome.is_wall:
        text += "No probe confirms it: one of that size needs a larger --memory or --timeout."
    else:
        with step.open_prober(step.good_end) as good:
            other = good.probe(size)
        outcome = None if probe.outcome is Outcome.OK else probe.outcome
        text += f"There the bad side {describe(probe)}, and the good side {describe(other)}."
    lost = predicted_size(later) / size if later else math.inf
    return Blame(text, size, step, outcome, weight=(lost,))


def _why_not(span: Span, good: Standing, bad: Standing) -> str:
    if find_earlier_site(bad, good):
        return "The bad end's overflow comes later: swap --good and --bad to find where it moved."
    firsts = [next(iter(each.limiting), None) for each in (good, bad)]
    unit = good.conditions.workload.unit
    of_good, of_bad = (f"an {describe_site(s, unit)}" if s else "no site" for s in firsts)
    return (
        f"By their traces, {span.end_name(span.good_end)} has {of_good}, and "
        f"{span.end_name(span.bad_end)} has {of_bad}."
    )


def _predict(
    span: Span, libraries: Sequence[str], position: int, below: float = math.inf
) -> Standing:
    build = span.provision(position)
    try_out(build, span.experiment)
    (trace,) = tracing.trace_workloads(build, [span.experiment], libraries=libraries)
    if trace.outcome is not Outcome.OK:
        raise UnavailableError(f"It cannot be traced: {trace.summary}")
    with span.open_prober(position) as prober:
        return probe_sites(prober, Standing(prober.conditions, traces=[trace]), below)
