"""What a search is asked, and the sizes that it means to probe.

Most are crossings: the sizes at which a workload's counts pass the ends of integer types.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Callable, Mapping, Sequence

from k2scale.findings.card_limits import BY_NAME
from k2scale.findings.sites import limiting, testing_sizes
from k2scale.growth import first_reaching
from k2scale.records import Basis, Budget, Onset, Outcome, Site
from k2scale.search.observations import Observation
from k2scale.units import MAX_SIZE

DEFAULT_TOLERANCE = 0.02
DEFAULT_PATIENCE = 120.0
_LIKELY_TESTS = 12
"""Behind a failure, this many tests of sites come before the crossings."""

CountsAt = Callable[[int], Mapping[str, int]]
PeakAt = Callable[[int], float]
"""A probe's predicted resident bytes at a size."""

TYPE_ENDS = (2**15, 2**16, 2**31, 2**32)
ELEMENT_BYTES = (1, 2, 4, 8, 16, 32)
THRESHOLDS = sorted({end // width for end in TYPE_ENDS for width in ELEMENT_BYTES})
DEFAULT_LARGEST_COUNT = 2**33
# Above a wall there may be time for only a few probes: an int32 count first, then an int32
# byte offset of 4-byte elements, then the unsigned ends.
_LIKELIEST = (2**31, 2**29, 2**32, 2**30)
_SAME_CROSSING = 1.001
# The counts just above a power of two, whose logarithm a float rounds down to that power.
_NARROW_WINDOWS = (
    *BY_NAME["float-logarithm"].windows,
    *((2**power + 1, 2**power + 1) for power in range(31, 63)),
)
# The sum of two positions overflows above 2^30, but a kernel may first need a whole tile there.
_PAST_HALF_AN_INT32 = (2**30 + 1, 2**30 + 2**12)


class Goal(Enum):
    ALL = "all"
    FIRST = "first"
    FIRST_OVERFLOW = "first-overflow"

    def is_met_by(self, observation: Observation) -> bool:
        if self is Goal.FIRST_OVERFLOW:
            return observation.regime is Outcome.OVERFLOW
        return self is Goal.FIRST and not observation.passed


@dataclass(frozen=True)
class Plan:
    smallest: int
    largest: int
    crossings: Mapping[int, int]
    limits: Budget
    goal: Goal = Goal.ALL
    tolerance: float = DEFAULT_TOLERANCE
    """How wide the bracket of a memory wall may be."""
    patience: float = DEFAULT_PATIENCE
    """Seconds for probes behind the first failure, which only look for further ones."""
    hints: Sequence[Onset] = ()
    """A neighbouring build's onsets."""
    sites: Sequence[Site] = ()
    is_traced: bool = False
    """A trace without gaps watched the native code, so `sites` holds all that will wrap in it."""
    may_spare: bool = False
    """Nothing else is likely to fail either, so costly sizes below a wall may be left out."""
    replay: Callable[[], PeakAt | None] = lambda: None
    """It takes seconds when it is first called."""
    windows: Mapping[int, int] = field(default_factory=dict)
    """Ranges so narrow that only aim can hit them: the first size of each, and the one past it."""

    @cached_property
    def expected(self) -> set[int]:
        """Where the outcome should change, to the element."""
        exact = [site for site in limiting(self.sites) if site.exact]
        sizes = {size for site in exact for size in site.open_bounds}
        sizes |= {site.guard.size for site in exact if site.guard}
        sizes |= {*self.windows, *self.windows.values()}
        return {*sizes, *self._hinted, *(hint.until + 1 for hint in self.hints if hint.until)}

    @cached_property
    def survey(self) -> list[int]:
        """The sizes to probe, the likeliest first. Hints only ever add to them."""
        plain = survey_sizes(self.crossings, self.smallest, self.largest)
        sizes = *self._hinted, *self._tests[:_LIKELY_TESTS], *plain, *self._tests
        return [size for size in dict.fromkeys(sizes) if self.smallest < size <= self.largest]

    @cached_property
    def ladder(self) -> list[int]:
        """The sizes to probe on the way up. Behind a failure, a window is worth no probe."""
        return sorted({*self.survey, *self.windows})

    @cached_property
    def dispensable(self) -> set[int]:
        """The survey's sizes that only guess at a wrap, where the trace has seen none."""
        needed = {*self._hinted, *self._tests, *self.windows, self.largest}
        return set(self.survey) - needed if self.may_spare else set()

    def suspects_above(self, size: int) -> set[int]:
        """Where a failure is expected: the hints, the next site, and the next that is rehearsed."""
        sites = limiting(self.sites)
        tests = (
            [test for site in group for test in testing_sizes(site) if test > size]
            for group in (sites, [site for site in sites if site.failed_rehearsal])
        )
        return {*self._hinted, *map(min, filter(None, tests))}

    @cached_property
    def _tests(self) -> list[int]:
        return [size for site in limiting(self.sites) for size in testing_sizes(site)]

    @property
    def _hinted(self) -> list[int]:
        exact = (hint for hint in self.hints if not hint.outcome.is_wall)
        return [hint.size for hint in exact if hint.basis is Basis.MEASURED]


def size_with_count(counts_at: CountsAt, count: int, smallest: int) -> int:
    """Where the largest count reaches `count`. The size itself is always a count."""
    found = first_reaching(
        lambda size: max([size, *counts_at(size).values()]), count, smallest, MAX_SIZE
    )
    return found or MAX_SIZE


def find_crossings(counts_at: CountsAt, smallest: int, largest: int) -> dict[int, int]:
    """Map the first size past each threshold to that threshold, for every count."""
    crossings: dict[int, int] = {}
    for threshold in THRESHOLDS:
        for counter in _counters(counts_at, smallest):
            size = first_reaching(counter, threshold + 1, smallest, largest)
            if size is not None and size > smallest:
                # Where a size passes several at once, the end of an int32 says the most.
                crossings[size] = 2**31 if crossings.get(size) == 2**31 else threshold
    return crossings


def find_card_windows(
    counts_at: CountsAt, smallest: int, largest: int, sites: Sequence[Site] = ()
) -> dict[int, int]:
    """The `windows` of a search on a card, for every count and site. They are only sizes to try."""
    windows = {site.size: site.until + 1 for site in sites if site.until}
    for counter in _counters(counts_at, smallest):
        for count in _PAST_HALF_AN_INT32:
            if size := first_reaching(counter, count, smallest, largest):
                windows.setdefault(size, size + 1)
        for first, last in _NARROW_WINDOWS:
            size = first_reaching(counter, first, smallest, largest)
            if size and counter(size) <= last:
                past = first_reaching(counter, int(last) + 1, size, largest) or largest + 1
                windows[size] = max(past, windows.get(size, 0))
    return {size: past for size, past in windows.items() if smallest < size <= largest}


def _counters(counts_at: CountsAt, smallest: int) -> list[Callable[[int], int]]:
    return [lambda size: size, *(_counter(counts_at, name) for name in counts_at(smallest))]


def _counter(counts_at: CountsAt, name: str) -> Callable[[int], int]:
    return lambda size: counts_at(size).get(name, 0)


def survey_sizes(crossings: Mapping[int, int], smallest: int, largest: int) -> list[int]:
    """The crossings, the top, and rungs that keep each step near 4 times. The likeliest first."""
    ordered = sorted(crossings)
    # Counts such as n and n + 1 cross together. One probe past both will do.
    distinct = [
        size
        for size, above in zip(ordered, [*ordered[1:], None])
        if above is None or above > size * _SAME_CROSSING
    ]
    fixed = [smallest, *distinct, largest]
    rungs = [
        rung
        for rung in (4**power + 1 for power in range(1, 32))
        if smallest < rung < largest and not any(rung / 1.9 < size < rung * 1.9 for size in fixed)
    ]

    def rank(size: int) -> tuple[int, int]:
        if crossings.get(size) in _LIKELIEST:
            return _LIKELIEST.index(crossings[size]), size
        return len(_LIKELIEST) + (size not in crossings), size

    return sorted({*fixed, *rungs}, key=rank)
