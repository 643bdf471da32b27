"""Costs from repeated, interleaved probes: time, and memory that no replay settles."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from statistics import median

from k2scale.errors import BadInputError, UnavailableError
from k2scale.findings.change import Change, CostFinding
from k2scale.findings.missing import Missing, Remedy, Undecided
from k2scale.findings.rises import MEMORY, TIME, SampledCost
from k2scale.history.bisector import SWAP_THE_ENDS, Bisector, Blame
from k2scale.history.boundary import Bracket, Judgement
from k2scale.history.ratios import Sampler, find_nearer_end, measure_change, measure_ratio
from k2scale.history.span import describe, require_runnable
from k2scale.probe.prober import Prober
from k2scale.records import Outcome, Probe
from k2scale.search.climb import climb

Opener = Callable[[], Prober]
_Probes = tuple[Probe, Probe]

_MEMORY_SAMPLES = 3
_MOST_TIME_SAMPLES = 26
_SHORTEST_SECONDS = 0.005
_STEPS = 2, 4, 8, 16
_OVER_FIXED_COST = 2
_LARGEST_SIZE = 2**33
_SLOW_PROBE_SECONDS = 5


class FailedSampleError(BadInputError):
    def __init__(self, probe: Probe, cost: SampledCost) -> None:
        self.failure = f"{probe.conditions.build.label} {describe(probe)} at size {probe.size:,}"
        reason = f"its {cost.name} was not compared, as {self.failure}."
        self.undecided = Undecided(reason, is_excused=probe.outcome.is_wall)
        super().__init__(
            f"{self.failure}, so its {cost.name} cannot be compared. "
            "Give a smaller --size, or bisect the failure with --metric limit."
        )


def measure_costs(
    openers: tuple[Opener, Opener],
    smallest: int,
    largest: int,
    min_effect: float,
    memory_up_to: int | None,
) -> tuple[CostFinding, CostFinding]:
    """The memory and the time of the second build, beside those of the first.

    Without `memory_up_to`, memory is read from the probes that find the size to time. They show
    what a replay leaves out, such as a buffer that only the first call makes.
    """
    with openers[0]() as base, openers[1]() as head:
        size = _find_ample_size(base, head, TIME, smallest, largest)
        ample = memory_up_to and _find_ample_size(base, head, MEMORY, smallest, memory_up_to)
        memory = _measure_memory(base, head, ample or size, min_effect)
        time = _measure_time(base, head, size, min_effect)
    if not isinstance(time, Change):
        return memory, time
    # One process can be slower than its twin, so the change must show in new ones too.
    with openers[0]() as base, openers[1]() as head:
        again = _measure_time(base, head, size, min_effect)
    agrees = not isinstance(again, Change) or again.is_rise == time.is_rise
    return memory, again if agrees else Undecided("its time changes between processes.")


def _measure_memory(base: Prober, head: Prober, size: int, min_effect: float) -> CostFinding:
    """Memory hardly varies, so a change must show between any two of a few probes."""
    old: list[float] = []
    new: list[float] = []
    for repeat in range(_MEMORY_SAMPLES):
        try:
            old.append(_sample(base, MEMORY, size, fresh=repeat > 0))
            new.append(_sample(head, MEMORY, size, fresh=repeat > 0))
        except FailedSampleError as failure:
            return failure.undecided
        if not MEMORY.samples_differ(old, new, min_effect):
            return None
    return MEMORY.change(head.conditions.workload, size, median(old), median(new) / median(old))


def _measure_time(base: Prober, head: Prober, size: int, min_effect: float) -> CostFinding:
    seconds: list[float] = []

    def sample_base() -> float:
        seconds.append(_sample(base, TIME, size))
        return seconds[-1]

    if max(TIME.read(prober.probe(size)) or 0 for prober in (base, head)) < _SHORTEST_SECONDS:
        return Undecided("it is too quick to be timed at the sizes that pass.", is_excused=True)
    try:
        sample_head = partial(_sample, head, TIME, size)
        ratio = measure_change(sample_base, sample_head, min_effect, _MOST_TIME_SAMPLES)
    except FailedSampleError as failure:
        return failure.undecided
    if ratio.shows_change(min_effect):
        return TIME.change(head.conditions.workload, size, median(seconds), ratio.estimate)
    if ratio.rules_out_increase(min_effect):
        return None
    return Undecided(f"its time is too noisy to rule out a rise: {ratio}.")


def _find_ample_size(
    one: Prober, other: Prober, cost: SampledCost, smallest: int | None, largest: int
) -> int:
    """A size whose cost is ample, and well above what the operation costs at any size."""

    def readings(pair: _Probes) -> list[float]:
        return [cost.read(probe) or 0 for probe in pair]

    def passes(pair: _Probes) -> bool:
        return all(probe.outcome is Outcome.OK for probe in pair)

    def is_last(first: _Probes, latest: _Probes) -> bool:
        fixed, (low, high) = min(readings(first)), sorted(readings(latest))
        is_ample = high >= cost.ample and low >= _OVER_FIXED_COST * fixed
        seconds = max(probe.busy_seconds for probe in latest)
        return not passes(latest) or is_ample or seconds >= _SLOW_PROBE_SECONDS

    def step(first: _Probes, latest: _Probes) -> int:
        """Many samples follow, so it steps no further than linear growth calls for."""
        fixed = min(readings(first))
        wanted = max(cost.ample, _OVER_FIXED_COST * fixed) - fixed
        grown = max(readings(latest)) - fixed
        return next((factor for factor in _STEPS if grown * factor >= wanted), _STEPS[-1])

    start = max(smallest or 1, one.smallest)
    pairs = climb(lambda size: (one.probe(size), other.probe(size)), start, is_last, step, largest)
    return max((size for size, pair in pairs.items() if passes(pair)), default=start)


def _sample(prober: Prober, cost: SampledCost, size: int, fresh: bool = True) -> float:
    """A time must be fresh: a stored probe ran under another load."""
    probe = require_runnable(prober.probe(size, fresh=fresh))
    value = cost.read(probe)
    if probe.outcome is not Outcome.OK or value is None:
        raise FailedSampleError(probe, cost)
    return max(value, cost.floor)


class _CostBisector(Bisector):
    """Each build runs in turns with both ends, and is like the one that its cost is nearer to."""

    is_noisy = True
    cost: SampledCost

    def compare_ends(self) -> Blame | None:
        span, request = self.span, self.request
        with span.open_prober(span.good_end) as good, span.open_prober(span.bad_end) as bad:
            bounds = request.smallest, request.largest or _LARGEST_SIZE
            self.size = self.size or _find_ample_size(good, bad, self.cost, *bounds)
            span.progress.show_probes = False
            before = _sample(good, self.cost, self.size, fresh=False)
            self._least = least = self.cost.least_rise(before, request.min_effect)
            self._overall = ratio = measure_ratio(self._sampler(good), self._sampler(bad), least)
        self._ends = ends = (
            f"At size {self.size:,}, the {self.cost.name} of {span.end_name(span.bad_end)} over "
            f"that of {span.end_name(span.good_end)} is {ratio}."
        )
        if ratio.shows_increase(least):
            span.progress.note(ends)
            return None
        if ratio.high < 1 / (1 + least):
            return Blame(f"{ends} {SWAP_THE_ENDS}", self.size)
        if ratio.rules_out_increase(least):
            return Blame(f"{ends} That rules out a rise of {least:.0%}.", self.size)
        return self._undecided(f"That neither shows nor rules out a rise of {least:.0%}.")

    def is_bad(self, position: int, again: bool) -> bool:
        span = self.span
        with (
            span.open_prober(position) as candidate,
            span.open_prober(span.good_end) as good,
            span.open_prober(span.bad_end) as bad,
        ):
            try:
                return find_nearer_end(*map(self._sampler, (good, bad, candidate))) is Judgement.BAD
            except FailedSampleError as error:
                raise UnavailableError(f"{error.failure}.") from None

    def blame(self, neighbours: Bracket) -> Blame:
        # Half the effect, or a rise just above the minimum would be confirmed only by luck.
        span, least = self.span, self._least / 2
        with span.open_prober(neighbours.good) as good, span.open_prober(neighbours.bad) as bad:
            step = measure_ratio(self._sampler(good), self._sampler(bad), least)
        if not step.shows_increase(least):
            return self._undecided(
                "But no step between two neighbours held up when it was measured again: "
                "the rise is gradual, or the machine is too noisy."
            )
        text = (
            f"At size {self.size:,} the bad side's {self.cost.name} over the good side's is "
            f"{step}. From end to end it is ×{self._overall.estimate:.2f}."
        )
        flags = ("--size", str(self.size), "--min-effect", f"{min(1, self._least):.2g}")
        return Blame(text, self.size, span.part(neighbours), next_flags=flags)

    def _undecided(self, reason: str) -> Blame:
        return Blame(size=self.size, missing=[Missing(f"{self._ends} {reason}", Remedy.QUIET)])

    def _sampler(self, prober: Prober) -> Sampler:
        return partial(_sample, prober, self.cost, self.size)


class TimeBisector(_CostBisector):
    cost = TIME


class SampledMemoryBisector(_CostBisector):
    cost = MEMORY
