"""What passing probes say about an estimated site.

A pass beyond an estimate may only show that the value grew more slowly than its law. So it clears
the site only if a count that the probe observed tells that the value did wrap.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Sequence

from k2scale.findings.margins import error_of, interval
from k2scale.growth import PowerLaw, fit_power_law
from k2scale.records import Probe, Site

_WRAPPED = 1.02, 2
"""A value at these multiples of its limit has surely wrapped, and only once."""


def after_passes(site: Site, passes: Sequence[Probe], failures: Sequence[Probe]) -> Site:
    """The site with the bounds that `passes` clear, and moved to where they leave it.

    The passes were checked. Both lists are in order of size.
    """
    site = replace(site, passed=[], moved_by=1.0)
    observing = [probe for probe in passes if probe.counts.get(site.observed_count or "")]
    values = {p.size: site.per_observed * p.counts[site.observed_count or ""] for p in observing}
    limits = dict(zip(site.bounds, (2 ** (site.bits - 1), 2**site.bits)))
    passed = [
        bound
        for bound, limit in limits.items()
        if any(_WRAPPED[0] <= value / limit < _WRAPPED[1] for value in values.values())
    ]
    site = replace(site, passed=passed)
    if not site.open_bounds:
        return site
    bound = site.open_bounds[0]
    low, high = interval(bound, error_of(site))
    # Above a failure that may be this site's, a pass may lie behind the end of its window.
    end = next((probe.size for probe in failures if probe.size >= low), math.inf)
    sizes = [probe.size for probe in passes if probe.size < end]
    shares = {size: values[size] / limits[bound] for size in sizes if size in values}
    if shares:
        return replace(site, moved_by=_size_by_value(site, bound, shares) / bound)
    # A pass just past the interval refutes the estimate. One far above it may follow a window.
    is_refuted = any(high <= size < 2 * high for size in sizes)
    beyond = [size for size in sizes if bound <= size and (is_refuted or size < high)]
    return move_beyond(site, beyond[-1]) if beyond else site


def move_beyond(site: Site, passed: int) -> Site:
    """So far that its interval begins at the size that passed."""
    return replace(site, moved_by=passed * (1 + error_of(site)) / site.open_bounds[0])


def _size_by_value(site: Site, bound: int, shares: dict[int, float]) -> float:
    """From the largest pass at which the value had not wrapped. `shares` are of its limit."""
    unwrapped = [size for size, share in shares.items() if share < _WRAPPED[0]]
    if not unwrapped:
        return bound
    size = unwrapped[-1]
    exponent = math.log(2, site.bounds[1] / site.bounds[0]) if len(set(site.bounds)) > 1 else 1
    due = max(size / math.pow(shares[size], 1 / exponent), size * _WRAPPED[0])
    # Within its interval the estimate stands, so that each new probe does not shift it.
    return bound if size < bound and interval(bound, error_of(site)).holds(round(due)) else due


def with_observed_count(site: Site, passes: Sequence[Probe], largest_traced: int) -> Site:
    """For a site that was stored before traced runs observed counts: the count that its value
    grows like at the largest traced size, going by the passes on both sides of that."""
    below = [probe for probe in passes if probe.size <= largest_traced][-1:]
    above = [probe for probe in passes if probe.size > largest_traced][:1]
    if site.error or site.count or not (below and above and site.coefficients):
        return site

    def value(size: float) -> float:
        x = math.pow(size, site.exponent)
        return sum(factor * x**power for power, factor in enumerate(site.coefficients))

    def growth(name: str) -> PowerLaw | None:
        around = (*below, *above)
        return fit_power_law([p.size for p in around], [p.counts.get(name, 0) for p in around])

    sizes = below[0].size, above[0].size
    own = fit_power_law(sizes, [value(size) for size in sizes])
    alike = [
        (abs(law.exponent - own.exponent), name, law.at(largest_traced))
        for name in above[0].counts
        if own
        and (law := growth(name))
        and abs(law.exponent - own.exponent) <= error_of(site) * own.exponent
    ]
    if not alike:
        return site
    _, name, count = min(alike)
    return replace(site, observed_count=name, per_observed=value(largest_traced) / count)
