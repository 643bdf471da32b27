"""Which of a workload's narrow values limit its axes: the first to wrap somewhere, rehearsed."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from k2scale.findings.card_limits import CardLimit
from k2scale.findings.margins import LAG_ELEMENTS, LEAST_ERROR
from k2scale.findings.wording import describe_failure
from k2scale.formulas import Point, Term
from k2scale.predict.axes import fits
from k2scale.predict.axes.fits import SAMPLES, Reals, values_at
from k2scale.predict.axes.samples import AxesSampler, RehearsalLine, Samples
from k2scale.predict.axes.space import Space
from k2scale.predict.axes.values import EXPONENT_NOISE, WORST_MISS, AxesFitter, AxesValue, Quality
from k2scale.predict.card import limited_counts
from k2scale.predict.fits import HIGH, LOW, TurningBranch
from k2scale.predict.process import TracedHost
from k2scale.predict.python_lines import locate
from k2scale.predict.rehearsals import Rehearser
from k2scale.predict.sites import find_value_groups, values_of
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Bound, Site, Verdict

_PATIENCE_SECONDS = 1800


def find_bounds(
    space: Space, prober: Prober, host: TracedHost, smallest: Point, asked: Experiment
) -> tuple[list[Bound], list[Bound]]:
    """Those of any device, and those that only a card has."""
    line, progress = RehearsalLine(space, prober, smallest), asked.progress
    sampler = AxesSampler(line, host, progress)
    samples = sampler.run(max(asked.limits.timeout_seconds, _PATIENCE_SECONDS))
    progress.doing("Fitting the laws")
    fitter = AxesFitter(samples, host.points, line)
    turns = sorted(fitter.turns(), key=lambda turn: turn[0].size)

    def rehearser_at(places: Mapping[int, int]) -> Rehearser:
        runs = {step: samples.reports[place] for step, place in places.items()}
        return Rehearser(line, host, runs, [turn for turn, _ in turns], progress)

    narrow, wide = map(rehearser_at, (samples.stages, {**samples.stages, **samples.detours}))
    bounds: dict[str, Bound] = {}
    growths = fitter.growths()
    for group in leading(find_value_groups(growths), bounds.values(), samples, fitter.questions):
        values = _as_rehearsed(group, samples)
        by_step = {value.signed_size: value for value in reversed(values)}
        rehearser = wide if group[0].point.is_wide else narrow
        for site in rehearser.rehearse(values):
            if site.guard and site.guard.held:
                bound = _refusal(site.guard.size, site.guard.function, turns)
            elif site.fails_from and (site.rehearsal or not _is_noise(group, sampler)):
                bound = _bound(site, by_step[site.bounds[0]], group)
            else:
                continue
            # Only the rehearsal tells that it is unsigned, and so has twice the room.
            if bound.formula in bounds or _is_covered(group, bound.limit, bounds.values(), samples):
                continue
            (located,) = locate([site], values_of([site], values), host, line, rehearser.costs)
            bounds[bound.formula] = replace(
                bound, python_line=located.python_line, python_call=located.python_call
            )
    counted = _card_bounds(growths, bounds.values(), samples, fitter.questions)
    values_of_card = dict(enumerate(value for value, _ in counted))
    of_card = locate([bound for _, bound in counted], values_of_card, host, line, narrow.costs)
    return list(bounds.values()), of_card


def _card_bounds(
    values: Sequence[AxesValue],
    others: Collection[Bound],
    samples: Samples,
    questions: Mapping[str, Reals],
) -> list[tuple[AxesValue, Bound]]:
    """Each count that may meet a window, and each that may be the first to pass an open end."""
    counted = limited_counts(values, [report.ranges for report in samples.reports])
    pairs = [(value, _card_bound(value, limit)) for value, limit in counted]
    exact = [bound for bound in others if bound.exact]
    sampled, found = fits.by_axis(samples.points), dict[str, tuple[AxesValue, Bound]]()

    def order(pair: tuple[AxesValue, Bound]) -> tuple[int, float]:
        shares = values_at(pair[0].law.terms, questions) / pair[1].limit
        return pair[0].law.quality, -float(np.log1p(abs(shares)).sum())

    for value, bound in sorted(pairs, key=order):
        ends = [own for _, own in found.values() if not own.until and own.exact]
        if bound.until:
            is_covered = False
        elif value.law.exact:
            shares = values_at(bound.terms, questions) / bound.limit
            is_covered = not any(shares > np.maximum(_envelope(ends, questions), 2**-8))
        else:
            envelope = _envelope([*ends, *exact], sampled, least=2**28) * bound.limit
            is_covered = _stays_below(value, envelope, samples)
        if not is_covered:
            found.setdefault(f"{bound.card_limit} {bound.formula}", (value, bound))
    return list(found.values())


def _card_bound(value: AxesValue, limit: CardLimit) -> Bound:
    law, (first, last) = value.law, limit.windows[0]
    return Bound(
        [] if law.quality is Quality.NONE else list(law.terms),
        first,
        limit.function,
        Verdict.KNOWN,
        limit.failure,
        law.error,
        limit.location,
        falls_short=bool((value.seen < value.due - 0.5)[:SAMPLES].any()),
        is_ceiling=law.quality >= Quality.CEILING,
        card_limit=limit.name,
        failing_count=first,
        until=None if last == math.inf else int(last),
    )


def _is_noise(group: Sequence[AxesValue], sampler: AxesSampler) -> bool:
    """An address or an unwritten byte may seem to grow. A count does so in a second run too."""

    def grows_again(value: AxesValue) -> bool:
        seen = np.where(value.seen > 0, value.seen, np.nan)
        ends = [int(np.nanargmin(seen)), int(np.nanargmax(seen))]
        rows = [
            report and report.ranges.get(value.point.key) for report in map(sampler.repeat, ends)
        ]
        if not (rows[0] and rows[1]):
            return True
        least, most = (-row[LOW] if value.falls else row[HIGH] for row in (rows[0], rows[1]))
        return bool(most > max(1, least) * np.sqrt(seen[ends[1]] / seen[ends[0]]))

    return not any(value.law.exact or grows_again(value) for value in group)


def leading(
    groups: Sequence[Sequence[AxesValue]],
    found: Collection[Bound],
    samples: Samples,
    questions: Mapping[str, Reals],
) -> Iterator[Sequence[AxesValue]]:
    """Those that would be the first to fail somewhere, given the bounds `found` so far."""
    shares = [values_at(group[0].law.terms, questions) / group[0].half_range for group in groups]
    left = set(range(len(groups)))
    while left:
        worst = _envelope(found, questions)
        # Far from every limit, on either side, it matters to nobody which comes first.
        floor = np.where(worst < 2**8, np.maximum(worst, 2**-8), np.inf)
        leads = {number: int((shares[number] > floor).sum()) for number in left}
        # A value with no law may come first anywhere, and one such leaves everything unknown.
        wanted = all(bound.terms for bound in found)
        left = {
            n for n in left if (wanted if groups[n][0].law.quality is Quality.NONE else leads[n])
        }
        order = {
            n: (-groups[n][0].law.quality, leads[n], np.log1p(abs(shares[n])).sum()) for n in left
        }
        for number in sorted(left, key=order.__getitem__)[-1:]:
            left.remove(number)
            if not _is_covered(groups[number], groups[number][0].half_range, found, samples):
                yield groups[number]


def _envelope(bounds: Collection[Bound], points: Mapping[str, Reals], least: int = 0) -> Reals:
    """The largest share of its limit that a harmful value takes, of limits from `least` up."""
    sure = (b for b in bounds if b.verdict is not Verdict.UNDECIDED and b.limit >= least)
    shares = [values_at(bound.terms, points) / bound.limit for bound in sure]
    highest: Reals = np.max([*shares, values_at([], points)], axis=0)
    return highest


def _is_covered(
    group: Sequence[AxesValue], limit: int, found: Collection[Bound], samples: Samples
) -> bool:
    """An estimate is rough, so its traced values say whether a bound comes before its `limit`."""
    if group[0].law.exact:
        return False
    envelope = _envelope(found, fits.by_axis(samples.points), group[0].half_range) * limit
    return all(_stays_below(value, envelope, samples) for value in group)


def _stays_below(value: AxesValue, envelope: Reals, samples: Samples) -> bool:
    seen = samples.without_corners(np.where(value.seen > 0, value.seen, np.nan))
    if not (seen > 0).any() or not envelope.any():
        return False
    # Constants blur the small values, and lesser terms those of a few thin shapes.
    above = ((seen - np.nanmedian(seen)) / np.maximum(envelope, 1) - 1)[seen > 0]
    if above.max() > WORST_MISS or np.quantile(above, 0.9) > LEAST_ERROR:
        return False
    # It will catch up if its law is steeper. One leap, in a branch that is seldom taken, is not.
    allowed = samples.exponents(envelope) + EXPONENT_NOISE
    steeper = samples.exponents(seen, spans=2) > allowed
    return not (steeper.any() and samples.excess(seen, envelope) > WORST_MISS)


def _as_rehearsed(group: Sequence[AxesValue], samples: Samples) -> list[AxesValue]:
    """An exact law is a mere ceiling if its value falls far short of it in the largest runs."""
    lead = group[0]
    exact = [value.seen for value in group if value.law.exact] or [lead.due]
    highest = np.where(lead.due < lead.half_range, np.fmax.reduce(exact), np.nan)
    if (highest < lead.due / 2 - LAG_ELEMENTS)[samples.held_out(highest)].any():
        lead = replace(lead, law=replace(lead.law, quality=Quality.CEILING))
        return [value.following(lead) for value in group]
    # An estimate beside an exact law is that law, rounded or lagging.
    return [value if value.law.exact else value.following(lead) for value in group]


def _refusal(step: int, function: str, turns: Sequence[tuple[TurningBranch, list[Term]]]) -> Bound:
    """A guard that refuses an input does no harm, but it ends an axis all the same."""
    turn, terms = next(pair for pair in turns if pair[0].size == step)
    return Bound(terms, turn.limit + 1, function, Verdict.REHEARSED, "the input is refused")


def _bound(site: Site, value: AxesValue, group: Sequence[AxesValue]) -> Bound:
    law, half = value.law, value.half_range
    own = [member.seen for member in group if member.law.terms == law.terms]
    return Bound(
        [] if law.quality is Quality.NONE else list(law.terms),
        half + value.falls if site.fails_from == site.bounds[0] else 2 * half,
        site.function,
        site.verdict,
        describe_failure(site),
        law.error,
        site.location,
        site.rehearsal,
        falls_short=all((seen < value.due - 0.5)[:SAMPLES].any() for seen in own),
        is_ceiling=law.quality >= Quality.CEILING,
    )
