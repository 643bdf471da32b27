"""Where to probe next inside a boundary. A wrong guess costs a probe, never the answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator

from k2scale.limits.fits import fit_power_law
from k2scale.limits.observations import Observation, Observations
from k2scale.records import Budget, Outcome

# A probe just past a crossing c = 2^k + 1 failed. Onsets cluster at c - 2, c - 1 and c, so the
# first step goes to the bottom of that cluster, and one more probe settles either usual case.
_STEPS_DOWN = (2, 3, 5, 17, 257)
_STEPS_UP = (16,)
_DECODED_GUESSES = 4
_WALL_GUESSES = 4
_WORTH_WEIGHING_SECONDS = 0.5


class Gap:
    """Sizes between `low`, which is outside a regime, and `high`, which is in it."""

    def __init__(self, seen: Observations, low: Observation, high: Observation) -> None:
        self.seen, self.low, self.high = seen, low, high

    def holds(self, size: int) -> bool:
        return self.low.size < size < self.high.size

    def split(self, size: int) -> None:
        found = self.seen.at(size)
        if found.regime is self.high.regime:
            self.high = found
        else:
            self.low = found


def exact_guesses(gap: Gap, crossings: Collection[int], known: Collection[int]) -> Iterator[int]:
    """Sizes to try for an exact boundary, best first. Each takes in the results before it."""
    for size in known:
        yield from (size, size - 1) if gap.holds(size) or gap.holds(size - 1) else ()
    attempts = iter(range(_DECODED_GUESSES))
    yield from _decoded(gap, attempts)
    if gap.low.noisy and gap.high.size in crossings:
        # Behind a wall each size that does not overflow fills the memory, so start at the top.
        yield from [gap.high.size - step for step in _STEPS_DOWN[:2]]
    # Narrow to one octave, between sizes that are likely boundaries themselves.
    while True:
        marks = sorted(filter(gap.holds, [*crossings, *(2**k + 1 for k in range(63))]))
        if not marks:
            break
        yield marks[(len(marks) - 1) // 2]
    top, bottom = gap.high.size, gap.low.size
    # A size that was expected to be an onset may already lie within the cluster.
    if mark := next((size for size in range(top, top + 3) if _is_mark(size, crossings)), None):
        for step in (step for step in _STEPS_DOWN if step**2 <= top - bottom):
            yield mark - step
            yield from _decoded(gap, attempts)
    if _is_mark(bottom, crossings) and gap.low.size == bottom:
        yield from (bottom + step for step in _STEPS_UP if step**2 <= top - bottom)
    # Each further failure brings a message, which may say more than the first.
    while True:
        yield from _decoded(gap, attempts)
        yield middle(gap)


def wall_guesses(
    gap: Gap, limits: Budget, tolerance: float, known: Collection[int]
) -> Iterator[int]:
    """Sizes to try for a memory or time wall: a pair that straddles the predicted one."""
    aims = [float(size) / (1 + tolerance / 2) for size in known if gap.holds(size)][:1]
    for _ in range(_WALL_GUESSES):
        wall = aims.pop() if aims else predict_wall(gap.seen, gap.low, gap.high.regime, limits)
        if wall is None or not gap.low.size / (1 + tolerance) < wall < gap.high.size * (
            1 + tolerance
        ):
            return
        closing_up = int(gap.low.size * (1 + tolerance))
        closing_down = math.ceil(gap.high.size / (1 + tolerance))
        if wall < closing_up:
            yield max(closing_up, gap.low.size + 1)
        elif wall > closing_down:
            yield min(closing_down, gap.high.size - 1)
        else:
            size = max(int(wall / (1 + tolerance / 2)), gap.low.size + 1)
            yield size
            if gap.high.size == size:
                return  # Memory jumps here, so the fit has nothing more to say.


def middle(gap: Gap) -> int:
    """Bisect, leaning toward the end at which probes are cheaper."""
    low, high = gap.low, gap.high
    if high.size > 2 * low.size:
        point = math.sqrt(low.size) * math.sqrt(high.size)
        return min(high.size - 1, max(low.size + 1, int(point)))
    sixths = 3
    if max(low.seconds, high.seconds) > _WORTH_WEIGHING_SECONDS:
        sixths += (low.seconds > 4 * high.seconds) - (high.seconds > 4 * low.seconds)
    return low.size + max(1, (high.size - low.size) * sixths // 6)


def _is_mark(size: int, crossings: Collection[int]) -> bool:
    return size in crossings or (size - 1) & (size - 2) == 0


def _decoded(gap: Gap, attempts: Iterator[int]) -> Iterator[int]:
    """Follow the wrapped numbers in the failure messages to where they would just fit."""
    while (size := _decode(gap)) and next(attempts, None) is not None:
        yield size
        if gap.low.size == size:
            yield from (size + 1, size + 2)
        elif not _decode(gap):
            yield from (size - 1, size - 2)


def _decode(gap: Gap) -> int | None:
    failures = [
        (each.size, each.overshoot or 0)
        for each in gap.seen
        if each.size >= gap.high.size
        and each.regime is gap.high.regime
        and (each.overshoot or 0) > 0
    ]
    if not failures or failures[0][1] <= 1:
        return None
    size, overshoot = failures[0]
    # A second message gives the power by which the quantity grows, unless it wrapped again.
    slopes = [
        math.log(more / overshoot) / math.log1p((far - size) / size) for far, more in failures[1:2]
    ]
    power = next((slope for slope in slopes if 0.5 < slope < 4), 1.0)
    guess = math.ceil(size / math.pow(overshoot, 1 / power) - 1e-6)
    # Within a few elements of the failure, a message's own offsets outweigh it.
    useful = gap.low.size - 2 <= guess < gap.high.size - _STEPS_DOWN[1]
    return max(guess, gap.low.size + 1) if useful else None


def predict_wall(
    seen: Observations, last: Observation, wall: Outcome | None, limits: Budget
) -> float | None:
    """The size at which memory or time runs out, from the passes up to `last`."""
    use: Callable[[Observation], float]
    if wall is Outcome.OOM:
        use, limit = (lambda each: each.resident_bytes), float(limits.memory_bytes)
    elif wall is Outcome.TIMEOUT:
        use, limit = (lambda each: each.seconds), limits.timeout_seconds
    else:
        return None
    passes = [each for each in seen if each.passed and each.size <= last.size]
    base = min(map(use, passes), default=0)
    if not last.passed or use(last) - base < 0.02 * (limit - base) or base >= limit:
        return None
    pair = [*[each for each in passes if each.size <= last.size / 1.5][-1:], last]
    fit = fit_power_law([each.size for each in pair], [use(each) - base for each in pair])
    exponent = min(3.0, max(0.5, fit.exponent)) if fit else 1.0
    return last.size * math.pow((limit - base) / (use(last) - base), 1 / exponent)
