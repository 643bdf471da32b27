"""Instructions across builds: compared, and bisected. They are exact, so one run tells."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.findings.change import Change, Kind
from k2scale.history.boundary import Judgement, find_boundary
from k2scale.history.costs import Finding
from k2scale.history.span import Blame, Span, try_out
from k2scale.predict import open_tracer
from k2scale.predict.counts import InstructionCounter
from k2scale.records import InstructionCount
from k2scale.units import MAX_SIZE

LEAST_RISE = 0.02
_NOISE = 50_000
"""Instructions. A few lines of Python take as many."""
_STEP, _TREND_SIZES = 4, 4
_AMPLE, _OVER_FIXED_COST = 30_000_000, 4
_COSTLY_BLOCKS, _COSTLY_SECONDS = 100_000_000, 10
_FURTHER_SIZES, _STEPS_AHEAD, _LEVELLING = 2, 8, 0.7

Counts = dict[int, InstructionCount]
"""By size, the smallest first. Each of them finished."""


def climb(counter: InstructionCounter, smallest: int, largest: int | None) -> Counts:
    """Up to a size at which the work that grows outweighs the fixed work."""
    counts: Counts = {}

    def add(size: int) -> bool:
        if size <= (largest or MAX_SIZE) and (count := counter.count(size)).finished:
            counts[size] = count
        return size in counts

    with counter:
        size = smallest
        while add(size) and not _is_enough(counts[size], counts[smallest]):
            size *= _STEP
        if 0 < len(counts) < _TREND_SIZES and not _is_costly(counts[max(counts)]):
            for doublings in range(_TREND_SIZES):
                if not add(smallest << doublings):
                    break
        if counts:
            counter.count(_repeated_size(sorted(counts)), repeat=1)
    return dict(sorted(counts.items()))


def compare_instructions(
    base: InstructionCounter,
    head: InstructionCounter,
    smallest: int,
    largest: int | None,
    min_effect: float,
    passing: int = MAX_SIZE,
) -> Finding:
    """A change at the largest size that both counted and pass, or a steeper growth of the head."""
    old, new = (climb(each, smallest, largest) for each in (base, head))
    sizes = [size for size in old if size in new and size <= passing]
    if not sizes:
        failed = (base if not old else head).count(smallest)
        label = failed.conditions.build.label
        return f"its instructions could not be counted on {label}. {failed.summary}"
    spread = max(_spread(base, old), _spread(head, new))
    pair = _Pair(base, head, sizes, min(min_effect, LEAST_RISE), spread)
    change = pair.change_at(sizes[-1])
    if change and change.is_rise:
        return change
    if steeper := pair.steeper(min(largest or passing, passing)):
        return steeper
    if spread > pair.least:
        return change or f"its instructions vary by {spread:.0%} from run to run."
    return change


def _is_enough(count: InstructionCount, first: InstructionCount) -> bool:
    ample = max(_AMPLE, _OVER_FIXED_COST * first.instructions)
    return count.instructions >= ample or _is_costly(count)


def _is_costly(count: InstructionCount) -> bool:
    """The time ends only a workload that sleeps or waits, which runs few blocks."""
    return count.blocks > _COSTLY_BLOCKS or count.wall_seconds > _COSTLY_SECONDS


def _repeated_size(sizes: Sequence[int]) -> int:
    """The second largest: it is as telling as the largest, and cheaper."""
    return sizes[-2:][0]


def _spread(counter: InstructionCounter, counts: Counts) -> float:
    """How far two runs differ, as they do where a workload draws numbers without a seed."""
    size = _repeated_size(list(counts))
    once, again = (counter.count(size, repeat).instructions for repeat in (0, 1))
    return max(0, abs(again - once) - _NOISE) / once


@dataclass(frozen=True)
class _Pair:
    base: InstructionCounter
    head: InstructionCounter
    sizes: list[int]
    least: float
    spread: float

    def change_at(self, size: int) -> Change | None:
        before, after = (each.count(size).instructions for each in (self.base, self.head))
        low, high = sorted((before, after))
        if high - low <= max(_NOISE, low * max(self.least, 3 * self.spread)):
            return None
        return self._change(size, "")

    def steeper(self, largest: int) -> Change | None:
        """A suspected trend must hold at further sizes, or become a rise there."""
        sizes = self.sizes
        for _ in range(_FURTHER_SIZES):
            if not self._is_steeper(sizes):
                return None
            size = sizes[-1] * sizes[-1] // sizes[-2]
            if size > largest or not all(_finishes(each, size) for each in (self.base, self.head)):
                break
            sizes = [*sizes, size]
            if (change := self.change_at(size)) and change.is_rise:
                return self._steeper_at(sizes) if self._is_steeper(sizes) else change
        return self._steeper_at(sizes) if self._is_steeper(sizes) else None

    def _steeper_at(self, sizes: Sequence[int]) -> Change:
        old, new = (_costs_of_an_element(each, sizes) for each in (self.base, self.head))
        was, now = (each[-1] / each[-2] - 1 for each in (old, new))
        trend = (
            ", and growing more steeply: in the last step, the cost of one more element changed "
            f"by {now:+.1%}, against {was:+.1%}"
        )
        return self._change(sizes[-1], trend)

    def _is_steeper(self, sizes: Sequence[int]) -> bool:
        """Whether the head's cost of one more element, over the base's, is on its way past `least`.

        That ratio is constant while both grow alike, whatever their fixed costs.
        """
        old, new = (_costs_of_an_element(each, sizes) for each in (self.base, self.head))
        if len(sizes) < _TREND_SIZES or min(*old, *new) <= 0:
            return False
        # A base whose cost falls is no sign of a head whose cost rises.
        first, second, last = (now / min(was, old[-1]) for was, now in zip(old, new, strict=True))
        noise = max(_NOISE / (old[-1] * (sizes[-1] - sizes[-2])), 3 * self.spread)
        if not (first < second and second + noise < last):
            return False
        pace = min((last - second) / (second - first), _STEP)
        ahead = (last - second) * sum(pace**step for step in range(1, _STEPS_AHEAD + 1))
        # A ratio that levels off shows only another mix of the same kinds of work.
        return pace > _LEVELLING and last + ahead > 1 + self.least

    def _change(self, size: int, trend: str) -> Change:
        before, after = (each.count(size) for each in (self.base, self.head))
        workload, ratio = after.conditions.workload, after.instructions / before.instructions
        texts = (
            f"{before.instructions:,} at {size:,} {workload.unit}",
            f"{after.instructions:,} (×{ratio:.3f}){trend}",
        )
        return Change(
            workload.label,
            workload.unit,
            size,
            Kind.INSTRUCTIONS,
            *texts,
            ratio=round(ratio, 4),
            steeper=bool(trend),
        )


def _finishes(counter: InstructionCounter, size: int) -> bool:
    with counter:
        return counter.count(size).finished


def _costs_of_an_element(counter: InstructionCounter, sizes: Sequence[int]) -> list[float]:
    """In each of the last steps from one size to the next."""
    return [
        (counter.count(high).instructions - counter.count(low).instructions) / (high - low)
        for low, high in itertools.pairwise(sizes[-_TREND_SIZES:])
    ]


def bisect_instructions(
    span: Span, min_effect: float, size: int | None, smallest: int | None, largest: int | None
) -> Blame:
    """Each build is good or bad by the end that its count is nearer to."""

    @functools.cache
    def counter_at(position: int) -> InstructionCounter:
        build = span.provision(position)
        try_out(build, span.experiment)
        return InstructionCounter(open_tracer(build, [span.experiment]), span.experiment)

    def count(position: int, at: int) -> int:
        counter = counter_at(position)
        with counter.process, counter:
            found = counter.count(at)
        if not found.finished:
            raise UnavailableError(found.summary)
        return found.instructions

    for end in (span.good_end, span.bad_end):
        with span.needing_end(end):
            counter_at(end)
    with span.open_prober(span.good_end) as prober:
        first = max(smallest or 1, prober.smallest)
    least = min(min_effect, LEAST_RISE)
    good, bad = counter_at(span.good_end), counter_at(span.bad_end)
    with good.process, bad.process:
        ends = compare_instructions(good, bad, size or first, size or largest, least)
    if isinstance(ends, str):
        raise UnavailableError(f"{span.experiment.workload} cannot be bisected, as {ends}")
    if ends is None:
        limit = f"{least:.0%}, or by no more than {_NOISE:,}"
        return Blame(f"The instructions of the two ends differ by no more than {limit}.", size)
    text = f"The good end's instructions are {ends.before}, and the bad end's {ends.after}."
    if not ends.is_rise:
        advice = "The bad end is the better one: swap --good and --bad to find where it improved."
        return Blame(f"{text} {advice}", ends.size)
    span.progress.note(text)
    at = ends.size

    def judge(position: int) -> Judgement:
        try:
            own = count(position, at)
        except K2ScaleError as error:
            return span.skip(position, str(error))
        is_bad = abs(own - count(span.bad_end, at)) < abs(own - count(span.good_end, at))
        verdict = Judgement.BAD if is_bad else Judgement.GOOD
        span.progress.note(f"{span.label(position)} is {verdict.value}.")
        return verdict

    boundary = find_boundary(len(span), judge)
    before, after = count(boundary.good, at), count(boundary.bad, at)
    whole = count(span.bad_end, at) - count(span.good_end, at)
    if abs(after - before) < min(least * before, abs(whole)) / 2:
        return Blame(f"{text} But the rise is gradual: no two neighbours differ by half of it.", at)
    step = (
        f"At size {at:,} the good side executes {before:,} instructions, and the bad side "
        f"{after:,} (×{after / before:.3f}). From end to end it is ×{ends.ratio:.3f}."
    )
    flags = ("--size", str(at)) * (not ends.steeper)
    return Blame(step, at, span.part(boundary), next_flags=flags, weight=(after / before,))
