"""Bisects a predicted overflow, and puts it to a probe where one fits."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from k2scale import predict
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.findings.change import Change
from k2scale.findings.regressions import (
    EXACT_MARGIN,
    describe_site,
    find_earlier_site,
    predicted_size,
)
from k2scale.findings.standing import Standing
from k2scale.history.boundary import Judgement, find_boundary
from k2scale.history.span import Blame, Span, describe, try_out
from k2scale.records import Outcome
from k2scale.search.confirm import probe_fits, probe_sites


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
    middle = math.sqrt(ends.size * (ends.counterpart.size if ends.counterpart else math.inf))

    def judge(position: int) -> Judgement:
        try:
            sooner = find_earlier_site(good, predict(position))
        except K2ScaleError as error:
            return span.skip(position, str(error))
        is_bad = sooner is not None and sooner.size <= middle
        verdict = Judgement.BAD if is_bad else Judgement.GOOD
        span.progress.note(f"{span.label(position)} is {verdict.value}.")
        return verdict

    boundary = find_boundary(len(span), judge)
    after = _predict(span, libraries, boundary.bad)
    change = find_earlier_site(predict(boundary.good), after) or find_earlier_site(good, after)
    if change is None:
        return Blame(f"Probes refute the overflow that {span.label(boundary.bad)} seemed to bring.")
    return _blame(span.part(boundary), change)


def _blame(step: Span, change: Change) -> Blame:
    size = change.size
    text = f"The bad side has an {change.after} in {change.function}; "
    text += f"the good side has {'an ' * bool(change.counterpart)}{change.before}. "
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
    return Blame(text, size, step, outcome, weight=change.gravity)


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
    ((_, trace),) = predict.each_trace(build, [span.experiment], libraries)
    if trace.outcome is not Outcome.OK:
        raise UnavailableError(f"It cannot be traced: {trace.summary}")
    with span.open_prober(position) as prober:
        return probe_sites(prober, Standing.of_trace(trace, build, span.experiment), below)
