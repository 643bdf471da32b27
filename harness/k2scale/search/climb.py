"""Runs at growing sizes, until one is large enough to measure or to extrapolate from."""

from __future__ import annotations

from typing import Callable, TypeVar

from k2scale.units import MAX_SIZE

Result = TypeVar("Result")


def climb(
    run: Callable[[int], Result],
    smallest: int,
    is_last: Callable[[Result, Result], object],
    step: int | Callable[[Result, Result], int],
    largest: int = MAX_SIZE,
) -> dict[int, Result]:
    """Each size's result, smallest first. The climb ends at `largest` if nothing ends it sooner.

    `is_last` and `step` get the first result and the latest. Each size is `step` times the last.
    """
    size, results = smallest, {smallest: run(smallest)}
    while size < largest and not is_last(results[smallest], results[size]):
        factor = step(results[smallest], results[size]) if callable(step) else step
        size = min(size * factor, largest)
        results[size] = run(size)
    return results
