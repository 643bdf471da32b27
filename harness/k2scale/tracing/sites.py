"""From the maxima of traced runs to the list of predicted overflows."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Callable, Hashable, Iterator, Mapping, Sequence

from k2scale.growth import first_reaching
from k2scale.records import Counts, Site
from k2scale.tracing.laws import Law, Variables, estimated_law, exact_law

_BOUNDS = {32: (2**31, 2**32), 16: (2**16, 2**15)}
"""For each width, the bounds behind a site's `size` and its `other_size`."""
_FARTHEST_SIZE = 2**36
_LOWEST_ADDRESS = 2**26
"""Valgrind maps nothing of the traced program below this."""
_LAG_ELEMENTS = 64
"""The most that one turn of an unrolled vector loop takes."""
_TAIL_VALUES = 16
_SAME_ESTIMATE = 0.1


@dataclass(frozen=True)
class Instruction:
    library: str
    offset: int
    bits: int
    function: str
    """Empty in a stripped library."""
    location: str | None = None

    @property
    def group(self) -> tuple[str, str, int]:
        return self.library, self.function, self.bits

    @property
    def place(self) -> str:
        return f"{self.library}+{self.offset:#x}"


@dataclass(frozen=True)
class TracedRun:
    size: int
    counts: Counts
    maxima: Mapping[Instruction, int]
    """Of every instruction that ran."""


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

    groups: dict[Hashable, list[Instruction]] = defaultdict(list)
    # Code that no longer runs at the largest size is for small inputs only.
    for each in sorted(runs[-1].maxima, key=lambda each: each.offset):
        groups[each.group].append(each)
    reached = [_values_by_group(run) for run in runs]
    sites = []
    for group, instructions in groups.items():
        found = []
        for each, law in _laws(instructions, runs, variables, [run[group] for run in reached]):
            size, other_size = (size_reaching(law, bound) for bound in _BOUNDS[each.bits])
            if size:
                found.append(_site(each, law, size, other_size))
        sites += _merged(found)

    def order(site: Site) -> tuple[object, ...]:
        """Of those that overflow at one size, the one that is furthest beyond comes first."""
        share = share_of_range(site, site.size, counts_at(site.size) if site.count else {})
        return site.size, not site.exact, -share, site.function

    return sorted(sites, key=order)


def share_of_range(site: Site, size: int, counts: Mapping[str, int]) -> float:
    """The site's value at `size` over its bound, so 1 at `site.size`. `counts` are that size's."""
    x = math.pow(counts[site.count] if site.count else size, site.exponent)
    return sum(c * x**power for power, c in enumerate(site.coefficients)) / _BOUNDS[site.bits][0]


def _values_by_group(run: TracedRun) -> dict[Hashable, set[int]]:
    values: dict[Hashable, set[int]] = defaultdict(set)
    for each, value in run.maxima.items():
        values[each.group].add(value)
    return values


def _laws(
    instructions: Sequence[Instruction],
    runs: Sequence[TracedRun],
    variables: Variables,
    reached: Sequence[set[int]],
) -> Iterator[tuple[Instruction, Law]]:
    """Those instructions of one group that grow. `reached` are all the group's values, by run."""
    wrap = min(_BOUNDS[instructions[0].bits])

    @functools.lru_cache(maxsize=None)
    def law_of(values: tuple[int | None, ...]) -> Law | None:
        if not _may_grow([value for value in values if value is not None]):
            return None
        own = [() if value is None else (value,) for value in values]
        if law := exact_law(variables, own, wrap, 1) or exact_law(variables, own, wrap, 2):
            return law
        estimate = estimated_law(variables, values, wrap)
        return estimate and (_shared_law(variables, values, reached, estimate, wrap) or estimate)

    for each in instructions:
        if law := law_of(tuple(run.maxima.get(each) for run in runs)):
            yield each, law


def _may_grow(values: Sequence[int]) -> bool:
    """False for a constant, and for the low half of an address or the bits of a float."""
    low, high = min(values), max(values)
    return low < high and high > 0 and (low < _LOWEST_ADDRESS or high >= 2 * low)


def _shared_law(
    variables: Variables,
    values: Sequence[int | None],
    reached: Sequence[set[int]],
    estimate: Law,
    wrap: int,
) -> Law | None:
    """An exact law that a function's instructions reach between them, close to `values`.

    A vector loop stops a few elements short, and which instruction of its tail takes the last
    element depends on the size. So none of them follows the law alone.
    """
    choices: list[list[int]] = []
    for amount, value, others in zip(variables[estimate.count], values, reached):
        lag = _LAG_ELEMENTS * (estimate.at(amount + 1) - estimate.at(amount))
        if value is None:
            choices.append([])
        else:
            reach = value + min(float(lag), _SAME_ESTIMATE * abs(value))
            choices.append(sorted(v for v in others if value <= v <= reach)[:_TAIL_VALUES])
    return exact_law(variables, choices, wrap, degree=1)


def _site(instruction: Instruction, law: Law, size: int, other_size: int | None) -> Site:
    return Site(
        size=size,
        bits=instruction.bits,
        exact=law.exact,
        law=str(law),
        function=instruction.function or instruction.place,
        library=instruction.library,
        other_size=other_size,
        location=instruction.location,
        places=[instruction.place],
        count=law.count,
        coefficients=[float(each) for each in law.coefficients],
        exponent=law.exponent,
    )


def _merged(sites: Sequence[Site]) -> list[Site]:
    """One site for each law of a function: the first to overflow, with the places of all."""
    kept: list[Site] = []
    for site in sorted(sites, key=lambda site: (not site.exact, site.size)):
        same = next((i for i, earlier in enumerate(kept) if _same_growth(earlier, site)), None)
        if same is None:
            kept.append(site)
        else:
            kept[same] = replace(kept[same], places=kept[same].places + site.places)
    return kept


def _same_growth(kept: Site, site: Site) -> bool:
    if not site.exact:
        return abs(site.size - kept.size) <= _SAME_ESTIMATE * kept.size
    # An index and its bound differ only in the constant.
    parallel = (kept.count, kept.coefficients[1:]) == (site.count, site.coefficients[1:])
    return parallel and site.size - kept.size <= _LAG_ELEMENTS
