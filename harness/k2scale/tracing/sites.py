"""From the maxima of traced runs to the list of predicted overflows."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Callable, Hashable, Iterator, Mapping, Optional, Sequence, Tuple

from k2scale.growth import first_reaching
from k2scale.records import Counts, Site
from k2scale.tracing.laws import Law, Variables, estimated_law, exact_laws

Values = Tuple[Optional[int], ...]
"""An instruction's largest value at each traced size; None where it did not run."""

_BOUNDS = {32: (2**31, 2**32), 16: (2**16, 2**15)}
"""For each width, the bounds behind a site's `size` and its `other_size`."""
_FARTHEST_SIZE = 2**36
_LOWEST_ADDRESS = 2**26
"""Valgrind maps nothing of the traced program below this."""
_LAG_ELEMENTS = 64
"""The most that one turn of an unrolled vector loop takes."""
_SHARED_SIZES = 5
_SAME_ESTIMATE = 0.1


@dataclass(frozen=True)
class Instruction:
    library: str
    offset: int
    bits: int
    function: str
    """Empty in a stripped library."""
    location: str | None = None
    library_digest: str | None = None

    @property
    def place(self) -> str:
        return f"{self.library}+{self.offset:#x}"

    @property
    def short_place(self) -> str:
        return f"{self.library.partition('.')[0]}+{self.offset:#x}"


@dataclass(frozen=True)
class TracedRun:
    size: int
    counts: Counts
    maxima: Mapping[Instruction, int]
    """Of every instruction that ran, in the order in which they first did."""


def find_sites(runs: Sequence[TracedRun], counts_at: Callable[[int], Counts]) -> list[Site]:
    """The sites, smallest size first. `runs` are in order of size."""
    variables: dict[str | None, list[int]] = {None: [run.size for run in runs]}
    for name in runs[-1].counts:
        variables[name] = [run.counts.get(name, 0) for run in runs]

    @functools.lru_cache(maxsize=None)
    def size_reaching(law: Law, bound: int) -> int | None:
        def value_at(size: int) -> int:
            return math.floor(law.at(counts_at(size).get(law.count, 0) if law.count else size))

        # A parabola may start high, below the sizes at which it holds.
        start = next((run.size for run in runs if value_at(run.size) < bound), runs[0].size)
        return first_reaching(value_at, bound, start, _FARTHEST_SIZE)

    groups: dict[Hashable, dict[Instruction, Values]] = defaultdict(dict)
    for each in dict.fromkeys(each for run in reversed(runs) for each in run.maxima):
        values = tuple(run.maxima.get(each) for run in runs)
        groups[each.library, each.function, each.bits][each] = values
    sites = []
    for group in groups.values():
        found = []
        for each, law in _laws(group, variables):
            size, other_size = (size_reaching(law, bound) for bound in _BOUNDS[each.bits])
            if size:
                found.append(_site(each, law, size, other_size))
        sites += _merged(found)

    def order(site: Site) -> tuple[object, ...]:
        """Of those that overflow at one size, the furthest beyond, and then the first to run."""
        share = share_of_range(site, site.size, counts_at(site.size) if site.count else {})
        return site.size, not site.exact, -share

    return sorted(sites, key=order)


def share_of_range(site: Site, size: int, counts: Mapping[str, int]) -> float:
    """The site's value at `size` over its bound, so 1 at `site.size`. `counts` are that size's."""
    x = math.pow(counts[site.count] if site.count else size, site.exponent)
    return sum(c * x**power for power, c in enumerate(site.coefficients)) / _BOUNDS[site.bits][0]


def _laws(
    group: Mapping[Instruction, Values], variables: Variables
) -> Iterator[tuple[Instruction, Law]]:
    """Those instructions of one function and width that grow, each with its law."""
    wrap = min(_BOUNDS[next(iter(group)).bits])
    growing = {each: values for each, values in group.items() if _may_grow(values)}
    shared = _shared_laws(list(growing.values()), variables, wrap)

    @functools.lru_cache(maxsize=None)
    def laws_of(values: Values) -> list[Law]:
        own = [() if value is None else (value,) for value in values]
        if exact := exact_laws(variables, own, wrap, 1) or exact_laws(variables, own, wrap, 2):
            return exact[:1]
        touched = [law for law in shared if _touches(law, variables[law.count], values, wrap)]
        highest = max(touched, key=lambda law: law.at(variables[law.count][-1]), default=None)
        return list(filter(None, [highest, estimated_law(variables, values, wrap)]))

    for each, values in growing.items():
        # Code that no longer runs at the largest size is for small inputs only.
        if values[-1] is not None:
            yield from ((each, law) for law in laws_of(values))


def _shared_laws(group: Sequence[Values], variables: Variables, wrap: int) -> list[Law]:
    """The lines that a function's instructions follow between them.

    A vector loop stops short, and which instruction of its tail takes the last element depends on
    the size. Among so many values a line is soon met by chance, so it must hold at more sizes.
    """
    reached = [{value for value in column if value is not None} for column in zip(*group)]
    return [
        law
        for law in exact_laws(variables, reached, wrap, 1)
        if sum(law.at(amount) in values for amount, values in zip(variables[law.count], reached))
        >= min(_SHARED_SIZES, len(reached))
    ]


def _may_grow(values: Values) -> bool:
    """False for a constant, and for the low half of an address or the bits of a float."""
    seen = [value for value in values if value is not None]
    low, high = min(seen), max(seen)
    return (
        high > 0 and (low < high or len(seen) == 1) and (low < _LOWEST_ADDRESS or high >= 2 * low)
    )


def _touches(law: Law, amounts: Sequence[int], values: Values, wrap: int) -> bool:
    """Whether the values meet the law at one of its largest sizes; at small ones, many do."""
    pairs = [(law.at(amount), value) for amount, value in zip(amounts, values)]
    return any(due == seen for due, seen in [pair for pair in pairs if pair[0] < wrap][-3:])


def _site(instruction: Instruction, law: Law, size: int, other_size: int | None) -> Site:
    return Site(
        size=size,
        bits=instruction.bits,
        exact=law.exact,
        law=str(law),
        function=instruction.function or instruction.short_place,
        library=instruction.library,
        other_size=other_size,
        location=instruction.location,
        places=[instruction.place],
        library_digest=instruction.library_digest,
        count=law.count,
        coefficients=[float(each) for each in law.coefficients],
        exponent=law.exponent,
    )


def _merged(sites: Sequence[Site]) -> list[Site]:
    """One site for each law of a function: the first to overflow, with the places of all."""
    kept: list[Site] = []
    for site in sorted(sites, key=lambda site: (not site.exact, site.size, -site.coefficients[0])):
        same = next((i for i, earlier in enumerate(kept) if _same_growth(earlier, site)), None)
        if same is None:
            kept.append(site)
        else:
            places = dict.fromkeys(kept[same].places + site.places)
            kept[same] = replace(kept[same], places=list(places))
    return kept


def _same_growth(kept: Site, site: Site) -> bool:
    if not site.exact:
        return abs(site.size - kept.size) <= _SAME_ESTIMATE * kept.size
    # An index and its bound differ only in the constant.
    parallel = (kept.count, kept.coefficients[1:]) == (site.count, site.coefficients[1:])
    return parallel and site.size - kept.size <= _LAG_ELEMENTS
