"""Instructions across builds: compared, and bisected. They are exact, so one run tells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from k2scale.errors import UnavailableError
from k2scale.findings.change import CostFinding
from k2scale.findings.missing import Missing, Remedy, Undecided
from k2scale.findings.rises import (
    INSTRUCTION_NOISE,
    LEAST_INSTRUCTION_RISE,
    TREND_SIZES,
    InstructionComparison,
    instruction_spread,
)
from k2scale.history.bisector import SWAP_THE_ENDS, Bisector, Blame
from k2scale.history.boundary import Bracket
from k2scale.history.span import try_out
from k2scale.predict import open_tracer
from k2scale.predict.counts import InstructionCounter
from k2scale.records import InstructionCount
from k2scale.search.climb import climb
from k2scale.units import MAX_SIZE

_STEP = 4
_AMPLE, _OVER_FIXED_COST = 30_000_000, 4
_COSTLY_BLOCKS, _COSTLY_SECONDS = 100_000_000, 10
_FURTHER_SIZES = 2

Counts = dict[int, InstructionCount]
"""By size, the smallest first. Each of them finished."""


def count_until_ample(counter: InstructionCounter, smallest: int, largest: int | None) -> Counts:
    """Up to a size at which the work that grows outweighs the fixed work."""

    top = largest or MAX_SIZE

    def is_last(first: InstructionCount, latest: InstructionCount) -> bool:
        is_ample = latest.instructions >= max(_AMPLE, _OVER_FIXED_COST * first.instructions)
        # A trend is judged over steps of one length, so there is no shorter last one.
        return not latest.finished or is_ample or _is_costly(latest) or latest.size * _STEP > top

    with counter:
        climbed = climb(counter.count, smallest, is_last, _STEP)
        counts = {size: count for size, count in climbed.items() if count.finished}
        if 0 < len(counts) < TREND_SIZES and not _is_costly(counts[max(counts)]):
            for size in (smallest << doublings for doublings in range(TREND_SIZES)):
                if size > top or not counter.count(size).finished:
                    break
                counts[size] = counter.count(size)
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
) -> CostFinding:
    """A change at the largest size that both counted and pass, or a steeper growth of the head."""
    old, new = (count_until_ample(counter, smallest, largest) for counter in (base, head))
    sizes = [size for size in old if size in new and size <= passing]
    if not sizes:
        failed = (base if not old else head).count(smallest)
        label = failed.conditions.build.label
        return Undecided(f"its instructions could not be counted on {label}. {failed.summary}")
    comparison = InstructionComparison(
        new[sizes[0]].conditions.workload,
        {size: (old[size].instructions, new[size].instructions) for size in sizes},
        min_effect,
        spread=max(_spread(base, old), _spread(head, new)),
    )
    # A suspected trend must hold at further sizes, or become a rise there.
    for _further in range(_FURTHER_SIZES):
        if not comparison.is_only_a_trend:
            break
        *_, smaller, larger = comparison.counts
        size = larger * larger // smaller
        if size > min(largest or passing, passing):
            break
        before, after = (_count_alone(counter, size) for counter in (base, head))
        if not (before.finished and after.finished):
            break
        counts = {**comparison.counts, size: (before.instructions, after.instructions)}
        comparison = replace(comparison, counts=counts)
    return comparison.finding


def _is_costly(count: InstructionCount) -> bool:
    """The time ends only a workload that sleeps or waits, which runs few blocks."""
    return count.blocks > _COSTLY_BLOCKS or count.wall_seconds > _COSTLY_SECONDS


def _repeated_size(sizes: Sequence[int]) -> int:
    """The second largest: it shows the spread as well as the largest, and is cheaper."""
    return sizes[-2:][0]


def _spread(counter: InstructionCounter, counts: Counts) -> float:
    size = _repeated_size(list(counts))
    return instruction_spread(*(counter.count(size, repeat).instructions for repeat in (0, 1)))


def _count_alone(counter: InstructionCounter, size: int) -> InstructionCount:
    """It leaves the traced process free for another workload."""
    with counter:
        return counter.count(size)


class InstructionBisector(Bisector):
    """Each build is like the end that its count is nearer to."""

    keeps_size = False

    def compare_ends(self) -> Blame | None:
        span, request = self.span, self.request
        self._least = min(request.min_effect, LEAST_INSTRUCTION_RISE)
        self._counters: dict[int, InstructionCounter] = {}
        with span.open_prober(span.good_end) as prober:
            first = max(request.smallest or 1, prober.smallest)
        bounds = request.size or first, request.size or request.largest
        good, bad = self._counter(span.good_end), self._counter(span.bad_end)
        with good.process, bad.process:
            ends = compare_instructions(good, bad, *bounds, request.min_effect)
        if isinstance(ends, Undecided):
            reason = f"The workload cannot be bisected, as {ends.reason}"
            return Blame(size=request.size, missing=[Missing(reason)])
        if ends is None:
            limit = f"{self._least:.0%}, or by no more than {INSTRUCTION_NOISE:,}"
            alike = f"The instructions of the two ends differ by no more than {limit}."
            return Blame(alike, request.size)
        self._ends, self.size = ends, ends.size
        if not ends.is_rise:
            return Blame(f"{self._describe_ends()} {SWAP_THE_ENDS}", ends.size)
        span.progress.note(self._describe_ends())
        return None

    def is_bad(self, position: int, again: bool) -> bool:
        own, good, bad = map(self._count, (position, self.span.good_end, self.span.bad_end))
        return abs(own - bad) < abs(own - good)

    def blame(self, neighbours: Bracket) -> Blame:
        span, size = self.span, self.size
        before, after = self._count(neighbours.good), self._count(neighbours.bad)
        whole = self._count(span.bad_end) - self._count(span.good_end)
        if abs(after - before) < min(self._least * before, abs(whole)) / 2:
            gradual = "But the rise is gradual: no two neighbours differ by half of it."
            reason = Missing(f"{self._describe_ends()} {gradual}", Remedy.GRADUAL)
            return Blame(size=size, missing=[reason])
        text = (
            f"At size {size:,} the good side executes {before:,} instructions, and the bad side "
            f"{after:,} (×{after / before:.3f}). From end to end it is ×{self._ends.ratio:.3f}."
        )
        flags = () if self._ends.steeper else ("--size", str(size))
        return Blame(text, size, span.part(neighbours), next_flags=flags, weight=(after / before,))

    def _describe_ends(self) -> str:
        ends = self._ends
        return f"The good end's instructions are {ends.before}, and the bad end's {ends.after}."

    def _counter(self, position: int) -> InstructionCounter:
        if position not in self._counters:
            build, experiment = self.span.provision(position), self.span.experiment
            try_out(build, experiment)
            process = open_tracer(build, [experiment])
            self._counters[position] = InstructionCounter(process, experiment)
        return self._counters[position]

    def _count(self, position: int) -> int:
        counter = self._counter(position)
        with counter.process:
            count = _count_alone(counter, self.size)
        if not count.finished:
            raise UnavailableError(count.summary)
        return count.instructions
