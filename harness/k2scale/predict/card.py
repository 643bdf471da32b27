"""Holds k2's limits on a card against the laws of the counts that tool/card.c reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from k2scale.findings.card_limits import CARD_LIMITS, CardLimit, Window, describe_chance
from k2scale.findings.margins import interval
from k2scale.findings.sites import judge
from k2scale.growth import first_reaching
from k2scale.predict.fits import LIMIT, GrowingValue, Ranges
from k2scale.predict.sites import make_site, not_before_others
from k2scale.records import Counts, Site
from k2scale.units import MAX_SIZE

Value = TypeVar("Value", bound=GrowingValue)


def limited_counts(
    values: Iterable[Value], runs: Sequence[Ranges]
) -> Iterator[tuple[Value, CardLimit]]:
    """Each count with its limit, which has the function and the windows of this very call."""
    for value in (value for value in values if value.point.counted):
        count, key = value.point.counted, value.point.key
        rows = {ranges[key][LIMIT] for ranges in runs if key in ranges}
        for limit in (limit for limit in CARD_LIMITS if count in limit.counts):
            yield value, limit.for_call(count, rows.pop() if len(rows) == 1 else math.inf)


def find_card_sites(
    values: Iterable[GrowingValue], runs: Sequence[Ranges], counts_at: Callable[[int], Counts]
) -> tuple[list[tuple[GrowingValue, Site]], list[str]]:
    """Where each limit is first met, and a sentence for each window that only chance would meet."""
    found: list[tuple[GrowingValue, Site]] = []
    chances: dict[str, tuple[int, str]] = {}
    for value, limit in limited_counts(values, runs):
        sites = (_site(value, limit, window, counts_at) for window in limit.windows)
        if not (site := next(filter(None, sites), None)):
            continue
        if site.until is None or site.exact:
            found.append((value, site))
        else:
            sentence = describe_chance(limit, *interval(site.limit, site.error or 0))
            chance = site.size, f"Around size {site.size:,}, {sentence}"
            chances[limit.name] = min(chance, chances.get(limit.name, chance))
    counted = dict(enumerate(value for value, _ in found))
    narrowed = not_before_others([site for _, site in found], counted)
    found = list(zip(counted.values(), narrowed, strict=True))
    # Each call has windows of its own, but of an open end only the first matters.
    first: dict[tuple[object, ...], tuple[GrowingValue, Site]] = {}
    for value, site in sorted(found, key=lambda pair: (_earliest(pair[1]), not pair[1].exact)):
        key = site.card_limit, site.until and site.size
        if (*key, True) not in first:
            first.setdefault((*key, site.exact), (value, site))
    return list(first.values()), [sentence for _, sentence in chances.values()]


def _earliest(site: Site) -> int:
    return round(site.size / (1 + (site.error or 0)))


def _site(
    value: GrowingValue, limit: CardLimit, window: Window, counts_at: Callable[[int], Counts]
) -> Site | None:
    """None where an exact law steps over the window."""
    law = value.law

    def count_at(size: int) -> int:
        return math.floor(law.at(counts_at(size).get(law.count, 0) if law.count else size))

    def reaching(count: float) -> int | None:
        start = min(value.peaks, default=1)
        return None if count == math.inf else first_reaching(count_at, int(count), start, MAX_SIZE)

    size, behind = reaching(window[0]), reaching(window[1] + 1)
    if size is None or (size == behind and law.exact):
        return None
    site = replace(
        make_site(replace(value, signed_size=size, unsigned_size=None), [value], True),
        function=limit.function,
        location=limit.location,
        library="",
        places=[limit.name],
        error=law.error_at(window[0]) or None,
        card_limit=limit.name,
        failing_count=window[0],
        until=behind and behind - 1,
    )
    return judge(site)
