"""The sizes at which a workload's counts pass the ends of integer types: a search's survey."""

from __future__ import annotations

from typing import Callable, Mapping

from k2scale.growth import first_reaching
from k2scale.units import MAX_SIZE

CountsAt = Callable[[int], Mapping[str, int]]

TYPE_ENDS = (2**15, 2**16, 2**31, 2**32)
ELEMENT_BYTES = (1, 2, 4, 8, 16, 32)
THRESHOLDS = sorted({end // width for end in TYPE_ENDS for width in ELEMENT_BYTES})
DEFAULT_LARGEST_COUNT = 2**33


def size_with_count(counts_at: CountsAt, count: int, smallest: int) -> int:
    """Where the largest count reaches `count`. The size itself is always a count."""
    found = first_reaching(
        lambda size: max([size, *counts_at(size).values()]), count, smallest, MAX_SIZE
    )
    return found or MAX_SIZE


def find_crossings(counts_at: CountsAt, smallest: int, largest: int) -> dict[int, int]:
    """Map the first size past each threshold to that threshold, for every count."""
    counters: list[Callable[[int], int]] = [lambda size: size]
    counters += [_counter(counts_at, name) for name in counts_at(smallest)]
    crossings: dict[int, int] = {}
    for threshold in THRESHOLDS:
        for counter in counters:
            size = first_reaching(counter, threshold + 1, smallest, largest)
            if size is not None and size > smallest:
                # Where a size passes several at once, the end of an int32 says the most.
                crossings[size] = 2**31 if crossings.get(size) == 2**31 else threshold
    return crossings


def _counter(counts_at: CountsAt, name: str) -> Callable[[int], int]:
    return lambda size: counts_at(size).get(name, 0)


# Above a wall there may be time for only a few probes: an int32 count first, then an int32
# byte offset of 4-byte elements, then the unsigned ends.
_LIKELIEST = (2**31, 2**29, 2**32, 2**30)
_SAME_CROSSING = 1.001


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
