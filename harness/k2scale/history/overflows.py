"""Bisects a predicted overflow, and probes it where one fits."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from k2scale import predict
from k2scale.errors import UnavailableError
from k2scale.findings.change import Change
from k2scale.findings.missing import Missing, missing_in_trace
from k2scale.findings.regressions import (
    EXACT_MARGIN,
    describe_site,
    find_earlier_site,
    find_moved_sites,
    missing_in_sites,
    predicted_size,
)
from k2scale.findings.standing import Standing
from k2scale.history.bisector import Bisector, Blame
from k2scale.history.boundary import Bracket
from k2scale.history.span import Span, describe, try_out
from k2scale.predict.runs import rehearse
from k2scale.records import Outcome, Trace
from k2scale.search.confirm import probe_fits, probe_sites


class OverflowBisector(Bisector):
    """Between the ends, only a site that is the bad end's, or would hide it, is probed.

    Where the bad end's first site is no sooner, it follows one behind the first failure.
    """

    keeps_size = False

    def compare_ends(self) -> Blame | None:
        span = self.span
        with span.needing_end(span.bad_end):
            bad = self._predict(span.bad_end)
        self._below = EXACT_MARGIN * min(map(predicted_size, bad.limiting), default=math.inf)
        with span.needing_end(span.good_end):
            good = self._predict(span.good_end, self._below)
        self._standings = {span.good_end: good, span.bad_end: bad}
        self._is_behind = not (self.further or find_earlier_site(good, bad))
        ends, unsettled = self._sooner(span.good_end, span.bad_end)
        if ends is None:
            missing = *_gaps(good), *_gaps(bad), *missing_in_sites(good, bad), *unsettled
            return Blame(_why_not(span, good, bad), missing=missing)
        # Halfway, so that of several steps the largest is the likeliest to be found.
        later = ends.counterpart.size if ends.counterpart else math.inf
        self._middle = math.sqrt(ends.size * later)
        return None

    def is_bad(self, position: int, again: bool) -> bool:
        good = self._standings[self.span.good_end]
        own = self._standings[position] = self._predict(position, self._below)
        sooner, unsettled = self._sooner(self.span.good_end, position)
        if sooner and sooner.size <= self._middle:
            return True
        if missing := unsettled if _gaps(good) else [*_gaps(own), *unsettled]:
            raise UnavailableError(missing[0].sentence)
        return False

    def blame(self, neighbours: Bracket) -> Blame:
        span = self.span
        self._standings[neighbours.bad] = self._predict(neighbours.bad)
        for position in (neighbours.good, span.good_end):
            change, _ = self._sooner(position, neighbours.bad)
            if change:
                return _blame(span.part(neighbours), change, self._is_behind)
        suspect = span.label(neighbours.bad)
        return Blame(f"Probes refute the overflow that {suspect} seemed to bring.")

    def _sooner(self, good: int, bad: int) -> tuple[Change | None, list[Missing]]:
        """The site that is followed, and those of which no rehearsal could tell."""
        old, new = self._standings[good], self._standings[bad]
        if not self._is_behind:
            return find_earlier_site(old, new), []
        rehearsing = (partial(self._rehearse, position) for position in (good, bad))
        moved, workload = find_moved_sites(old, new, *rehearsing), new.conditions.workload
        change = next((own.as_change(workload) for own in moved if own.is_harmful), None)
        return change, [own.as_missing(workload) for own in moved if own.is_open]

    def _rehearse(self, position: int, sizes: Collection[int]) -> Trace:
        experiment, libraries = self.span.experiment, self.request.libraries
        with predict.open_tracer(self.span.provision(position), [experiment], libraries) as tracer:
            trace = rehearse(tracer, experiment, libraries, sizes)
        self._standings[position] = replace(self._standings[position], traces=[trace])
        return trace

    def _predict(self, position: int, below: float = math.inf) -> Standing:
        build, experiment = self.span.provision(position), self.span.experiment
        try_out(build, experiment)
        ((_, trace),) = predict.each_trace(build, [experiment], self.request.libraries)
        if trace.outcome is not Outcome.OK:
            raise UnavailableError(f"It cannot be traced: {trace.summary}")
        with self.span.open_prober(position) as prober:
            return probe_sites(prober, Standing.of_trace(trace, build, experiment), below)


def _gaps(standing: Standing) -> list[Missing]:
    return missing_in_trace(standing.conditions, standing.trace)


def _blame(step: Span, change: Change, is_behind: bool) -> Blame:
    size = change.size
    before = f"an {change.before}" if change.counterpart else change.before
    text = f"The bad side has an {change.after} in {change.function}; the good side has {before}. "
    if is_behind:
        text += "No probe confirms it, as the first failure would end one of that size."
        return Blame(text, size, step, weight=change.gravity)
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
    firsts = [next(iter(end.limiting), None) for end in (good, bad)]
    unit = good.conditions.workload.unit
    of_good, of_bad = (f"an {describe_site(s, unit)}" if s else "no site" for s in firsts)
    return (
        f"By their traces, {span.end_name(span.good_end)} has {of_good}, and "
        f"{span.end_name(span.bad_end)} has {of_bad}."
    )
