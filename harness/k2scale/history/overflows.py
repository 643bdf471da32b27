"""Predicted overflows across builds: traced, put to a probe where one fits, and bisected."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from k2scale import tracing
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.history.boundary import Judgement, find_boundary
from k2scale.history.compare import EXACT_MARGIN, find_earlier_site, limiting_sites, predicted_size
from k2scale.history.span import Blame, Span, describe, try_out
from k2scale.limits.predictions import refuting_sizes
from k2scale.limits.standing import Standing
from k2scale.records import Outcome, Site, SiteStatus, Trace
from k2scale.runner.catalog import find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober
from k2scale.tracing.libraries import may_run_compiled_code
from k2scale.units import MIB

# A probe with this much memory or time is enough to extrapolate from.
_TELLING_BYTES = 64 * MIB
_TELLING_SECONDS = 3
_GROWTH = 8


class Tracer:
    """Traces each build once, for all workloads: most of a trace's time is its process's start."""

    def __init__(self, experiments: Sequence[Experiment], enabled: bool) -> None:
        self._experiments, self._enabled = experiments, enabled
        self._traces: dict[str, list[tuple[Experiment, Trace]]] = {}
        self.notes = [] if enabled else ["Predicted limits were not compared, for --no-trace."]
        """Why predicted limits were not compared."""

    def trace(self, build: Build, experiment: Experiment) -> Trace | None:
        if not self._enabled:
            return None
        if build.info.key not in self._traces:
            self._traces[build.info.key] = self._trace_all(build)
        trace = next((t for each, t in self._traces[build.info.key] if each is experiment), None)
        if trace and trace.outcome is not Outcome.OK:
            self._note(f"{trace.conditions.workload.label} on {build.info.label}: {trace.summary}")
            return None
        return trace

    def _trace_all(self, build: Build) -> list[tuple[Experiment, Trace]]:
        try:
            traced = [
                each
                for each in self._experiments
                if may_run_compiled_code(build, find_workload(each.workload), ())
            ]
            return list(zip(traced, tracing.trace_workloads(build, traced), strict=True))
        except K2ScaleError as error:
            self._note(str(error))
            return []

    def _note(self, reason: str) -> None:
        if (note := f"Predicted limits were not compared. {reason}") not in self.notes:
            self.notes.append(note)


def probe_sites(prober: Prober, standing: Standing, below: float = math.inf) -> Standing:
    """Probe the first exact site and, while they are refuted, the next, as long as they fit."""
    tried = set()
    while site := next((each for each in limiting_sites(standing) if each.exact), None):
        bound = next(each for each in site.bounds if each not in site.passed)
        settled = site.status is SiteStatus.CONFIRMED or (bound, site.function) in tried
        if settled or bound >= below or not _probe_fits(prober, bound):
            break
        tried.add((bound, site.function))
        probes = [prober.probe(bound)]
        if probes[0].outcome is Outcome.OK:
            probes.append(prober.probe(refuting_sizes(site, bound)[0]))
        elif not probes[0].outcome.is_wall and bound > prober.smallest:
            probes.append(prober.probe(bound - 1))
        standing = replace(standing, probes=[*standing.probes, *probes])
    return standing


def describe_site(site: Site, unit: str) -> str:
    where = f"{'about ' * (not site.exact)}{predicted_size(site):,} {unit}"
    return f"overflow at {where} ({site.status}: {site.law})"


def bisect_overflow(span: Span) -> Blame:
    """Between the ends, only a site that would hide the bad end's is probed."""
    with span.needing_end(span.bad_end):
        bad = _predict(span, span.bad_end)
    first = min((predicted_size(s) for s in limiting_sites(bad) if s.exact), default=math.inf)
    predict = functools.cache(functools.partial(_predict, span, below=first / EXACT_MARGIN))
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
    after = _predict(span, boundary.bad)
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
        probe = bad.probe(size) if _probe_fits(bad, size) else None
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
    firsts = [next(iter(limiting_sites(each)), None) for each in (good, bad)]
    unit = good.conditions.workload.unit
    of_good, of_bad = (f"an {describe_site(s, unit)}" if s else "no site" for s in firsts)
    return (
        f"By their traces, {span.end_name(span.good_end)} has {of_good}, and "
        f"{span.end_name(span.bad_end)} has {of_bad}."
    )


def _predict(span: Span, position: int, below: float = math.inf) -> Standing:
    build = span.provision(position)
    try_out(build, span.experiment)
    (trace,) = tracing.trace_workloads(build, [span.experiment])
    if trace.outcome is not Outcome.OK:
        raise UnavailableError(f"It cannot be traced: {trace.summary}")
    with span.open_prober(position) as prober:
        return probe_sites(prober, Standing(prober.conditions, traces=[trace]), below)


def _probe_fits(prober: Prober, size: int) -> bool:
    """Whether `size` should stay within the budget, going by smaller probes."""
    first = last = prober.probe(prober.smallest)
    idle, grown = first.device_held_bytes or 0, 0
    while last.size * _GROWTH < size and grown < _TELLING_BYTES:
        if (last.seconds or 0) >= _TELLING_SECONDS:
            break
        last = prober.probe(last.size * _GROWTH)
        if last.outcome.is_wall:
            return False
        grown = (last.device_held_bytes or idle) - idle
    factor = size / last.size
    in_time = (last.seconds or 0) * factor <= prober.conditions.limits.timeout_seconds
    return in_time and idle + grown * factor <= (last.device_budget_bytes or math.inf)
