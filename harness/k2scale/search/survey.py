"""The sizes that a search looks at before it narrows anything down."""

from __future__ import annotations

from typing import Mapping

# Above a wall there may be time for only a few probes: an int32 count first, then an int32
# byte offset of 4-byte elements, then the unsigned ends.
_MOST_TELLING = (2**31, 2**29, 2**32, 2**30)
_SAME_CROSSING = 1.001


def survey_sizes(crossings: Mapping[int, int], smallest: int, largest: int) -> list[int]:
    """The crossings and the top of the range, with rungs so that no step is far over 4 times."""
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
    return sorted({*fixed, *rungs})


def most_telling_first(sizes: list[int], crossings: Mapping[int, int]) -> list[int]:
    def rank(size: int) -> tuple[int, int]:
        if crossings.get(size) in _MOST_TELLING:
            return _MOST_TELLING.index(crossings[size]), size
        return len(_MOST_TELLING) + (size not in crossings), size

    return sorted(sizes, key=rank)
