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
    MovedSite,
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
        self._followed: MovedSite | None = None
        ends = find_earlier_site(good, bad)
        moved = [] if ends else self._moved_at_ends(span.good_end, span.bad_end)
        if followed := next((own for own in moved if own.is_harmful), None):
            self._followed, ends = followed, followed.as_change(bad.conditions.workload)
        if ends is None:
            missing = [*_gaps(good), *_gaps(bad), *missing_in_sites(good, bad)]
            missing += (own.as_missing(bad.conditions.workload) for own in moved if own.is_open)
            return Blame(self._why_not(good, bad), missing=missing)
        # Halfway, so that of several steps the largest is the likeliest to be found.
        later = ends.counterpart.size if ends.counterpart else math.inf
        self._middle = math.sqrt(ends.size * later)
        return None

    def is_bad(self, position: int, again: bool) -> bool:
        good = self._standings[self.span.good_end]
        own = self._standings[position] = self._predict(position, self._below)
        if followed := self._followed:
            # Unless the bad end is worse than this build, and by most of the way, it has the site.
            moved = filter(followed.is_like, self._moved(position, self.span.bad_end))
            if all(step.was and predicted_size(step.was) <= self._middle for step in moved):
                return True
        elif (sooner := find_earlier_site(good, own)) and sooner.size <= self._middle:
            return True
        if _gaps(own) and not _gaps(good):
            raise UnavailableError(_gaps(own)[0].sentence)
        return False

    def blame(self, neighbours: Bracket) -> Blame:
        if self._followed:
            return self._blame_behind(neighbours, self._followed)
        span, after = self.span, self._predict(neighbours.bad)
        for position in (neighbours.good, span.good_end):
            if change := find_earlier_site(self._standings[position], after):
                return _blame(span.part(neighbours), change)
        suspect = span.label(neighbours.bad)
        return Blame(f"Probes refute the overflow that {suspect} seemed to bring.")

    def _blame_behind(self, neighbours: Bracket, followed: MovedSite) -> Blame:
        for own in filter(followed.is_like, self._moved(neighbours.good, neighbours.bad)):
            if own.is_harmful:
                change = own.as_change(self._standings[neighbours.bad].conditions.workload)
                text = f"{_describe(change)} No probe gets past the first failure to confirm it."
                step = self.span.part(neighbours)
                return Blame(text, change.size, step, weight=change.gravity, is_behind=True)
        suspect = self.span.label(neighbours.bad)
        doubt = f"{suspect} seems to bring the overflow, but no rehearsal showed its harm there."
        return Blame(missing=[Missing(doubt)])

    def _why_not(self, good: Standing, bad: Standing) -> str:
        span = self.span
        if find_earlier_site(bad, good) or any(
            own.is_harmful for own in self._moved_at_ends(span.bad_end, span.good_end)
        ):
            return (
                "The bad end's overflow comes later: swap --good and --bad to find where it moved."
            )
        firsts = [next(iter(end.limiting), None) for end in (good, bad)]
        unit = good.conditions.workload.unit
        of_good, of_bad = (f"an {describe_site(s, unit)}" if s else "no site" for s in firsts)
        return (
            f"By their traces, {span.end_name(span.good_end)} has {of_good}, and "
            f"{span.end_name(span.bad_end)} has {of_bad}."
        )

    def _moved_at_ends(self, old: int, new: int) -> list[MovedSite]:
        return self._moved(old, new) if self.request.looks_behind and not self.further else []

    def _moved(self, old: int, new: int) -> list[MovedSite]:
        rehearsing = (partial(self._rehearse, position) for position in (old, new))
        return find_moved_sites(self._standings[old], self._standings[new], *rehearsing)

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


def _describe(change: Change) -> str:
    before = f"an {change.before}" if change.counterpart else change.before
    return f"The bad side has an {change.after}, in {change.function}; the good side has {before}."


def _blame(step: Span, change: Change) -> Blame:
    size, text = change.size, f"{_describe(change)} "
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
