"""Which growing values will wrap together, and the sites that stand for them in a record."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from k2scale.findings.sites import judge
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


def share_of_range(site: Site, size: int, counts: Mapping[str, int]) -> float:
    """The site's value at `size` over its limit, so 1 where it fails. `counts` are that size's."""
    x = math.pow((counts[site.count] if site.count else size) / site.moved_by, site.exponent)
    return sum(c * x**power for power, c in enumerate(site.coefficients)) / site.limit


def _digest(path: str) -> str | None:
    try:
        return content_hash(path, Path(path).stat())[:12]
    except OSError:  # A workload may load a library from a file that it then removes.
        return None
