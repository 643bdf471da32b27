"""Which growing values will wrap together, and the sites that stand for them in a record."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from k2scale.findings.margins import LEAST_ERROR
from k2scale.findings.sites import judge
from k2scale.growth import fit_power_law
from k2scale.predict.exchange import Use
from k2scale.predict.fits import GrowingValue
from k2scale.probe.reuse import content_hash
from k2scale.records import Site

ValueGroup = Sequence[GrowingValue]
"""Points of any function that follow one law, give or take a constant. The first to wrap leads."""

Value = TypeVar("Value", bound=GrowingValue)


def find_value_groups(values: Iterable[Value]) -> list[list[Value]]:
    """For laws in one axis or in several. The first to wrap comes first."""
    groups: dict[Hashable, list[list[Value]]] = defaultdict(list)
    for value in sorted((value for value in values if not value.point.counted), key=_urgency):
        alike = groups[value.point.bits, value.falls]
        if group := next((group for group in alike if _is_same_value(value, group[0])), None):
            group.append(value)
        else:
            alike.append([value])
    found = (_without_repeats(group) for alike in groups.values() for group in alike)
    return sorted(found, key=lambda group: group[0].signed_size)


def _urgency(value: GrowingValue) -> tuple[int, int, float]:
    """Exact laws first. Of those that wrap at one size, the largest value leads."""
    return value.law.looseness, value.signed_size, -value.law.constant


def _is_same_value(value: GrowingValue, lead: GrowingValue) -> bool:
    # A wide product and the sum that is made of it differ by a lesser term.
    if value.law.exact and not value.point.is_wide:
        return value.trails(lead) and value.law.shape == lead.law.shape
    return value.is_near(lead)


def _without_repeats(group: Sequence[Value]) -> list[Value]:
    """A point in a loop's tail has both a share in an exact law and an estimate of it."""
    first: dict[int, Value] = {}
    for value in group:
        first.setdefault(value.point.key, value)
    return list(first.values())


def by_function(value_group: ValueGroup) -> list[ValueGroup]:
    groups: dict[Hashable, list[GrowingValue]] = defaultdict(list)
    for value in value_group:
        groups[value.point.code.scope].append(value)
    return list(groups.values())


def unblamed_sites(value_group: ValueGroup, signed: bool | None = None) -> list[Site]:
    """One for each function that computes the value. Those that only pass it on get none."""
    groups = by_function(value_group)
    makers = [group for group in groups if any(value.point.made for value in group)]
    uses = {value.point.use for value in value_group}
    if signed is None and uses & {Use.SIGNED, Use.UNSIGNED}:
        signed = Use.SIGNED in uses
    return [make_site(group[0], group, signed) for group in makers or groups[:1]]


def make_site(lead: GrowingValue, members: ValueGroup, signed: bool | None) -> Site:
    """`lead` gives the law, and `members` are the points of the site's function."""
    code = next((value for value in members if value.point.made), members[0]).point.code
    sizes = [lead.signed_size, lead.unsigned_size]
    # An int32 or int64 is most often signed, and a narrower integer is not.
    size, other_size = sizes if lead.point.bits >= 32 or not lead.unsigned_size else sizes[::-1]
    assert size
    law, coefficients = lead.law, lead.law.coefficients
    if law.logarithmic:
        coefficients = Fraction(), law.at(size) / size
    site = Site(
        size=size,
        bits=lead.point.bits,
        exact=law.exact,
        law=f"-({law})" if lead.falls else str(law),
        function=code.function,
        library=code.library,
        other_size=other_size,
        location=code.location,
        places=list(dict.fromkeys(value.point.code.place for value in members)),
        library_digest=_digest(code.path),
        count=law.count,
        coefficients=[float(factor) for factor in coefficients],
        exponent=law.exponent,
        error=lead.error or None,
        observed_count=lead.observed.count if lead.observed else None,
        per_observed=float(lead.observed.coefficients[1]) if lead.observed else 0.0,
        bound=None if signed is None else sizes[not signed],
    )
    return judge(site)


def values_of(sites: Sequence[Site], values: Sequence[GrowingValue]) -> dict[int, GrowingValue]:
    """By the site's number, a value with its law, and if possible one that is computed there."""
    by_place = defaultdict[tuple[str, int], list[GrowingValue]](list)
    for value in (value for value in values if value.peaks):
        by_place[value.point.code.place, value.point.bits].append(value)
    return {
        number: min(
            own, key=lambda value: (not value.point.made, abs(value.signed_size - site.bounds[0]))
        )
        for number, site in enumerate(sites)
        if (own := [value for place in site.places for value in by_place[place, site.bits]])
    }


def not_before_others(sites: Sequence[Site], values: Mapping[int, GrowingValue]) -> list[Site]:
    """However rough an estimate is, an exact failure that stays nearer its limit comes first."""
    failures = [
        (values[number], site)
        for number, site in enumerate(sites)
        if number in values and site.exact and not site.until
        if site.failed_rehearsal or site.card_limit
    ]
    found = list(sites)
    for number, value in values.items():
        site = sites[number]
        if not site.error:
            continue
        errors = [
            max(LEAST_ERROR, round(site.bounds[0] / own.fails_from - 1, 4))
            for other, own in failures
            if own.fails_from and own.fails_from < site.bounds[0]
            if _stays_behind(value, site, other, own)
        ]
        if errors:
            found[number] = replace(site, error=min(site.error, *errors))
    return found


def _stays_behind(value: GrowingValue, site: Site, other: GrowingValue, failure: Site) -> bool:
    """In the runs that the estimate rests on, and by their trend until the other value fails."""
    sizes = [size for size, peak in value.peaks.items() if peak >= value.law.fitted[0]]
    if not all(other.peaks.get(size, 0) > 0 for size in sizes):
        return False
    limit = site.failing_count or value.half_range
    shares = [value.peaks[size] / limit / (other.peaks[size] / failure.limit) for size in sizes]
    trend = fit_power_law(sizes, shares)
    return trend is not None and max(*shares, trend.at(failure.fails_from or 0)) <= 1


def share_of_range(site: Site, size: int, counts: Mapping[str, int]) -> float:
    """The site's value at `size` over its limit, so 1 where it fails. `counts` are that size's."""
    x = math.pow((counts[site.count] if site.count else size) / site.moved_by, site.exponent)
    return sum(c * x**power for power, c in enumerate(site.coefficients)) / site.limit


def _digest(path: str) -> str | None:
    try:
        return content_hash(path, Path(path).stat())[:12]
    except OSError:  # A workload may load a library from a file that it then removes.
        return None
