"""Where to probe next. A wrong guess costs a probe, never the answer.

A guesser reads a gap and yields sizes, best first. It starts no probe: the search tries each size
that lies inside the gap, and narrows the gap before it asks for the next.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Callable, Iterator

from k2scale.growth import fit_power_law
from k2scale.limits.observations import Boundary, Observation, Observations
from k2scale.limits.plan import Plan
from k2scale.limits.predictions import refuting_sizes
from k2scale.records import Budget, Outcome, limiting

# A probe just past a crossing c = 2^k + 1 failed. Onsets cluster at c - 2, c - 1 and c, so the
# first step goes to the bottom of that cluster, and one more probe settles either usual case.
_STEPS_DOWN = (2, 3, 5, 17, 257)
_STEP_UP = 16
_DECODED_GUESSES = 4
_WALL_GUESSES = 4
_WORTH_WEIGHING_SECONDS = 0.5
_NEAR_THE_WALL = 1.1
_CLOSE_SITES = 1.2
# Where a count that grows as the size, or as its square, is well past 2^32 and positive again.
_PAST_A_WRAP = (2.5, 1.5)


@dataclass
class Gap:
    """Sizes between `low`, which is outside a regime, and `high`, which is in it."""

    plan: Plan
    seen: Observations
    low: Observation
    high: Observation
    decodings: Iterator[int] = field(default_factory=lambda: iter(range(_DECODED_GUESSES)))
    """Messages can mislead, so all guessers together follow only so many."""

    def holds(self, size: int) -> bool:
        return self.low.size < size < self.high.size

    def narrow(self, found: Observation) -> None:
        if found.regime is self.high.regime:
            self.high = found
        else:
            self.low = found

    @property
    def is_settled(self) -> bool:
        return Boundary(self.low, self.high).is_settled(self.plan.tolerance)


Guesser = Callable[[Gap], Iterator[int]]


def sizes_to_try(gap: Gap, noisy: bool) -> Iterator[int]:
    """Without end while the gap is open, as each line of guessers ends in bisection."""
    guessers = _FOR_A_WALL if noisy else _FOR_AN_EXACT_ONSET
    return filter(gap.holds, itertools.chain.from_iterable(each(gap) for each in guessers))


def known_onsets(gap: Gap) -> Iterator[int]:
    """Both sides of an onset that another search found."""
    for size in _known_sizes(gap):
        yield from (size, size - 1)


def traced_bounds(gap: Gap) -> Iterator[int]:
    """Both sides of each size at which an exact law leaves its integer's range, lowest first."""
    bounds = {bound for site in gap.plan.sites if site.exact for bound in site.bounds}
    for bound in () if gap.high.passed else sorted(bounds):
        yield from (bound, bound - 1)


def wrapped_numbers(gap: Gap) -> Iterator[int]:
    """Follow the wrapped numbers in the failure messages to where they would just fit."""
    while (size := _decode(gap)) and next(gap.decodings, None) is not None:
        yield size
        if gap.low.size == size:
            yield from (size + 1, size + 2)
        elif not _decode(gap):
            yield from (size - 1, size - 2)


def top_behind_a_wall(gap: Gap) -> Iterator[int]:
    """Behind a wall each size that does not overflow fills the memory, so start at the top."""
    if gap.low.noisy and gap.high.size in gap.plan.crossings:
        yield from [gap.high.size - step for step in _STEPS_DOWN[:2]]


def octaves(gap: Gap) -> Iterator[int]:
    """Bisect among the sizes that are likely boundaries themselves."""
    marks = [*gap.plan.crossings, *(2**k + 1 for k in range(63))]
    while inside := sorted(filter(gap.holds, marks)):
        yield inside[(len(inside) - 1) // 2]


def beside_a_mark(gap: Gap) -> Iterator[int]:
    """Small steps inward from an end that is a crossing or a power of two."""
    top, bottom = gap.high.size, gap.low.size
    # A size that was expected to be an onset may already lie within the cluster.
    if mark := next((size for size in range(top, top + 3) if _is_mark(gap, size)), None):
        for step in (step for step in _STEPS_DOWN if step**2 <= top - bottom):
            yield mark - step
            yield from wrapped_numbers(gap)
    if _is_mark(gap, bottom) and gap.low.size == bottom and top - bottom >= _STEP_UP**2:
        yield bottom + _STEP_UP


def decoding_bisection(gap: Gap) -> Iterator[int]:
    """Each further failure brings a message, which may say more than the first."""
    while True:
        yield from wrapped_numbers(gap)
        yield _middle(gap)


def stored_sizes(gap: Gap) -> Iterator[int]:
    """A wall has many right brackets, and the one that an earlier search found is free."""
    while inside := sorted(filter(gap.holds, gap.plan.stored)):
        yield inside[len(inside) // 2]


def toward_a_fit(gap: Gap) -> Iterator[int]:
    """Bisect until a pass uses enough of the budget to predict the wall from."""
    while predict_wall(gap.seen, gap.low, gap.high.regime, gap.plan.limits) is None:
        if any(map(gap.holds, _known_sizes(gap))):
            return
        yield _middle(gap)


def fitted_wall(gap: Gap) -> Iterator[int]:
    """A pair of sizes that straddles the wall which the passes so far predict."""
    width, half_width = 1 + gap.plan.tolerance, 1 + gap.plan.tolerance / 2
    aims = [size / half_width for size in _known_sizes(gap) if gap.holds(size)][:1]
    for _ in range(_WALL_GUESSES):
        low, high = gap.low, gap.high
        wall = aims.pop() if aims else predict_wall(gap.seen, low, high.regime, gap.plan.limits)
        if wall is None or not low.size / width < wall < high.size * width:
            return
        closing_up, closing_down = int(low.size * width), math.ceil(high.size / width)
        if wall < closing_up:
            yield max(closing_up, low.size + 1)
        elif wall > closing_down:
            yield min(closing_down, high.size - 1)
        else:
            size = max(int(wall / half_width), low.size + 1)
            yield size
            if gap.high.size == size:
                return  # Memory jumps here, so the fit has nothing more to say.


def bisection(gap: Gap) -> Iterator[int]:
    while True:
        yield _middle(gap)


_FOR_AN_EXACT_ONSET: tuple[Guesser, ...] = (
    known_onsets,
    traced_bounds,
    wrapped_numbers,
    top_behind_a_wall,
    octaves,
    beside_a_mark,
    decoding_bisection,
)
_FOR_A_WALL: tuple[Guesser, ...] = (stored_sizes, toward_a_fit, fitted_wall, bisection)


def site_tests(plan: Plan) -> list[int]:
    """Survey sizes at which a pass refutes the traced sites, one for those that lie close."""
    tests: list[int] = []
    ranges = [
        refuting_sizes(site, bound) for site in limiting(plan.sites) for bound in site.open_bounds
    ]
    for each in sorted(ranges, key=lambda each: -each.start):
        served = tests and tests[-1] in each and tests[-1] < each.start * _CLOSE_SITES
        if plan.smallest < each.start <= plan.largest and not served:
            tests.append(each.start)
    # A guard that refuses an input does so at once.
    guards = (site.guard.size for site in limiting(plan.sites) if site.guard)
    return sorted({*tests, *(size for size in guards if plan.smallest < size <= plan.largest)})


def likely_onsets(plan: Plan) -> list[int]:
    """Where exact laws should fail. If one does, a single probe more proves the onset."""
    likely = (site for site in plan.sites if site.exact and (site.bits == 32 or site.bound))
    sizes = sorted({site.fails_from for site in likely if site.fails_from})
    firsts = (n for below, n in zip([0, *sizes], sizes) if n >= below * _CLOSE_SITES)
    return [size for size in firsts if plan.smallest < size <= plan.largest]


def around_the_wall(plan: Plan, seen: Observations, size: int) -> list[int]:
    """The two sides of the memory wall, if that is expected beside or below `size`."""
    below = seen.below(size)
    wall = predict_wall(seen, below, Outcome.OOM, plan.limits)
    if wall is None or wall > size * _NEAR_THE_WALL:
        return []
    under = max(below.size, int(wall / (1 + plan.tolerance / 2)))
    over = max(under + 1, int(under * (1 + plan.tolerance)))
    return [min(each, plan.largest) for each in (under, over)]


def inside_a_window(seen: Observations, last: int) -> Iterator[int]:
    """A count that wraps fails in many windows, and two of them must not be taken for one."""
    start = seen.last_pass_below(last)
    sizes = (int(start * factor) for factor in _PAST_A_WRAP)
    return (size for size in sizes if start < size < last and size not in seen)


def _known_sizes(gap: Gap) -> list[int]:
    onsets = [*gap.plan.expected, *gap.plan.guesses]
    if gap.high.passed:
        return [onset.until + 1 for onset in onsets if onset.until]
    return [onset.size for onset in onsets if onset.outcome is gap.high.regime]


def _middle(gap: Gap) -> int:
    """Bisect, leaning toward the end at which probes are cheaper."""
    low, high = gap.low, gap.high
    if high.size > 2 * low.size:
        point = math.sqrt(low.size) * math.sqrt(high.size)
        return min(high.size - 1, max(low.size + 1, int(point)))
    sixths = 3
    if max(low.seconds, high.seconds) > _WORTH_WEIGHING_SECONDS:
        sixths += (low.seconds > 4 * high.seconds) - (high.seconds > 4 * low.seconds)
    return low.size + max(1, (high.size - low.size) * sixths // 6)


def _is_mark(gap: Gap, size: int) -> bool:
    return size in gap.plan.crossings or (size - 1) & (size - 2) == 0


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
        use, limit = (
            (lambda each: each.resident_bytes),
            float(last.budget_bytes or limits.memory_bytes),
        )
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
