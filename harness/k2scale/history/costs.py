"""Time and memory across builds, from repeated, interleaved probes: compared, and bisected."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from statistics import median

from k2scale.errors import BadInputError, K2ScaleError
from k2scale.findings.change import Change, Kind
from k2scale.growth import MEMORY_NOISE
from k2scale.history.boundary import Bracket, Judgement, find_boundary
from k2scale.history.ratios import Ratio, Sampler, find_nearer_end, measure_change, measure_ratio
from k2scale.history.span import Blame, Span, describe, require_runnable
from k2scale.probe.prober import Prober
from k2scale.records import Outcome, Probe
from k2scale.units import MIB, format_bytes, format_seconds


@dataclass(frozen=True)
class CostMetric:
    kind: Kind
    name: str
    read: Callable[[Probe], float | None]
    show: Callable[[float], str]
    floor: float
    """Smaller readings count as this much: differences among them are the meter's own."""
    ample: float
    """With no size given, the size grows until a reading reaches this."""
    noise: float = 0

    def least_rise(self, before: float, min_effect: float) -> float:
        """The smallest rise that makes a build worse, as a share of what it cost before."""
        return max(min_effect, self.noise / before)

    def change(self, probed: Prober, size: int, before: float, ratio: float) -> Change:
        workload = probed.conditions.workload
        was, now = (
            "at most " * (each == self.floor) + self.show(each) for each in (before, before * ratio)
        )
        texts = f"{was} at {size:,} {workload.unit}", f"{now} (×{ratio:.2f})"
        return Change(workload.label, workload.unit, size, self.kind, *texts, ratio=round(ratio, 3))


def _own_seconds(probe: Probe) -> float | None:
    """Time spent queueing for a core is most of a busy machine's noise, and not the build's."""
    return None if probe.seconds is None else probe.seconds - probe.waited_seconds


TIME = CostMetric(Kind.TIME, "time", _own_seconds, format_seconds, floor=1e-5, ample=0.05)
MEMORY = CostMetric(
    Kind.MEMORY,
    "peak memory",
    attrgetter("device_peak_bytes"),
    format_bytes,
    floor=4 * MIB,
    ample=12 * MEMORY_NOISE,  # Or the noise would hide a rise of 10%.
    noise=MEMORY_NOISE,
)

Finding = Change | str | None
"""A change; or why one is not ruled out; or neither."""
Opener = Callable[[], Prober]

_MEMORY_SAMPLES = 3
_MOST_TIME_SAMPLES = 26
_SHORTEST_SECONDS = 0.005
_ATTEMPTS = 3
_LONGEST_STEP = 16
_OVER_FIXED_COST = 2
_LARGEST_SIZE = 2**33
_SLOW_PROBE_SECONDS = 5


class _FailedProbeError(Exception):
    def __init__(self, probe: Probe) -> None:
        super().__init__(probe.size)
        self.probe = probe


def check_min_effect(min_effect: float) -> None:
    if not 0 < min_effect <= 1:
        raise BadInputError(
            "--min-effect is a fraction above 0 and up to 1, such as 0.1 for a rise of 10%."
        )


def measure_costs(
    openers: tuple[Opener, Opener], smallest: int, largest: int, min_effect: float
) -> tuple[Finding, Finding]:
    """The memory and the time of the second build, beside those of the first."""
    with openers[0]() as base, openers[1]() as head:
        size = _find_ample_size(base, head, MEMORY, smallest, largest)
        memory = _measure_memory(base, head, size, min_effect)
        size = _find_ample_size(base, head, TIME, smallest, largest)
        time = _measure_time(base, head, size, min_effect)
    if not isinstance(time, Change):
        return memory, time
    # One process can be slower than its twin, so the change must show in new ones too.
    with openers[0]() as base, openers[1]() as head:
        again = _measure_time(base, head, size, min_effect)
    agrees = not isinstance(again, Change) or again.is_rise == time.is_rise
    return memory, again if agrees else "its time changes between processes."


def _measure_memory(base: Prober, head: Prober, size: int, min_effect: float) -> Finding:
    """Memory hardly varies, so a change must show between any two of a few probes."""

    def is_above(lower: list[float], higher: list[float]) -> bool:
        return min(higher) / max(lower) > 1 + MEMORY.least_rise(max(lower), min_effect)

    old: list[float] = []
    new: list[float] = []
    for repeat in range(_MEMORY_SAMPLES):
        try:
            old.append(_sample(base, MEMORY, size, fresh=repeat > 0))
            new.append(_sample(head, MEMORY, size, fresh=repeat > 0))
        except _FailedProbeError as failure:
            return _not_compared(MEMORY, failure.probe)
        if not (is_above(old, new) or is_above(new, old)):
            return None
    return MEMORY.change(head, size, median(old), median(new) / median(old))


def _measure_time(base: Prober, head: Prober, size: int, min_effect: float) -> Finding:
    seconds: list[float] = []

    def sample_base() -> float:
        seconds.append(_sample(base, TIME, size))
        return seconds[-1]

    if max(TIME.read(each.probe(size)) or 0 for each in (base, head)) < _SHORTEST_SECONDS:
        return "it is too quick to be timed at the sizes that pass."
    try:
        sample_head = partial(_sample, head, TIME, size)
        ratio = measure_change(sample_base, sample_head, min_effect, _MOST_TIME_SAMPLES)
    except _FailedProbeError as failure:
        return _not_compared(TIME, failure.probe)
    if ratio.shows_change(min_effect):
        return TIME.change(head, size, median(seconds), ratio.estimate)
    if ratio.rules_out_increase(min_effect):
        return None
    return f"its time is too noisy to rule out a rise: {ratio}."


def _not_compared(cost: CostMetric, probe: Probe) -> str:
    why = f"{probe.conditions.build.label} {describe(probe)} at {probe.size:,}"
    return f"its {cost.name} was not compared, as {why}."


def bisect_cost(
    span: Span,
    cost: CostMetric,
    min_effect: float,
    size: int | None,
    smallest: int | None,
    largest: int | None,
) -> Blame:
    if not size:
        with span.open_prober(span.good_end) as good, span.open_prober(span.bad_end) as bad:
            size = _find_ample_size(good, bad, cost, smallest, largest or _LARGEST_SIZE)
    span.progress.show_probes = False
    try:
        with span.open_prober(span.good_end) as good:
            least = cost.least_rise(_sample(good, cost, size, fresh=False), min_effect)
        return _CostSearch(span, cost, least, size).run()
    except _FailedProbeError as failure:
        probe = failure.probe
        raise BadInputError(
            f"At size {size:,}, {probe.conditions.build.label} {describe(probe)}, so its "
            f"{cost.name} cannot be compared. Give a smaller --size, or bisect the failure with "
            "--metric limit."
        ) from None


def _find_ample_size(
    one: Prober, other: Prober, cost: CostMetric, smallest: int | None, largest: int
) -> int:
    """A size whose cost is ample, and well above what the operation costs at any size."""
    size = passed = max(smallest or 1, one.smallest)
    fixed = None
    while True:
        probes = [one.probe(size), other.probe(size)]
        if any(probe.outcome is not Outcome.OK for probe in probes):
            return passed
        readings = [cost.read(probe) or 0 for probe in probes]
        fixed = min(readings) if fixed is None else fixed
        ample = max(readings) >= cost.ample and min(readings) >= _OVER_FIXED_COST * fixed
        slow = max((p.setup_seconds or 0) + (_own_seconds(p) or 0) for p in probes)
        if ample or slow >= _SLOW_PROBE_SECONDS or size >= largest:
            return size
        # Many samples follow, so it steps no further than linear growth calls for.
        grown, wanted = max(readings) - fixed, max(cost.ample, _OVER_FIXED_COST * fixed) - fixed
        step = 2
        while step < _LONGEST_STEP and grown * step < wanted:
            step *= 2
        passed, size = size, min(size * step, largest)


def _sample(prober: Prober, cost: CostMetric, size: int, fresh: bool = True) -> float:
    """A time must be fresh: a stored probe ran under another load."""
    probe = require_runnable(prober.probe(size, fresh=fresh))
    value = cost.read(probe)
    if probe.outcome is not Outcome.OK or value is None:
        raise _FailedProbeError(probe)
    return max(value, cost.floor)


@dataclass(frozen=True)
class _CostSearch:
    span: Span
    cost: CostMetric
    min_effect: float
    size: int

    def run(self) -> Blame:
        span = self.span
        overall = self._compare(Bracket(span.good_end, span.bad_end), self.min_effect)
        ends = (
            f"At size {self.size:,}, the {self.cost.name} of {span.end_name(span.bad_end)} over "
            f"that of {span.end_name(span.good_end)} is {overall}."
        )
        if not overall.shows_increase(self.min_effect):
            return Blame(f"{ends} {self._why_not(overall)}", self.size)
        span.progress.note(ends)
        # One wrong turn in the noise ends at two builds that do not differ, so search again.
        for _ in range(_ATTEMPTS):
            boundary = find_boundary(len(span), self._judge)
            # Half the effect, or a rise just above the minimum would be confirmed only by luck.
            step = self._compare(boundary, self.min_effect / 2)
            if step.shows_increase(self.min_effect / 2):
                return self._found(boundary, step, overall)
        return Blame(
            f"{ends} But no step between two neighbours held up when it was measured again: "
            "the rise is gradual, or the machine is too noisy.",
            self.size,
        )

    def _found(self, boundary: Bracket, step: Ratio, overall: Ratio) -> Blame:
        text = (
            f"At size {self.size:,} the bad side's {self.cost.name} over the good side's is "
            f"{step}. From end to end it is ×{overall.estimate:.2f}."
        )
        flags = ("--size", str(self.size), "--min-effect", f"{min(1, self.min_effect):.2g}")
        return Blame(text, self.size, self.span.part(boundary), next_flags=flags)

    def _why_not(self, ratio: Ratio) -> str:
        if ratio.high < 1 / (1 + self.min_effect):
            return "The bad end is the better one: swap --good and --bad to find where it improved."
        if ratio.rules_out_increase(self.min_effect):
            return f"That rules out a rise of {self.min_effect:.0%}."
        return (
            f"That neither shows nor rules out a rise of {self.min_effect:.0%}: "
            "try a larger --size or a quieter machine."
        )

    def _compare(self, pair: Bracket, min_effect: float) -> Ratio:
        span = self.span
        with span.open_prober(pair.good) as good, span.open_prober(pair.bad) as bad:
            return measure_ratio(self._sampler(good), self._sampler(bad), min_effect)

    def _judge(self, position: int) -> Judgement:
        span = self.span
        try:
            with (
                span.open_prober(position) as candidate,
                span.open_prober(span.good_end) as good,
                span.open_prober(span.bad_end) as bad,
            ):
                verdict = find_nearer_end(
                    self._sampler(good),
                    self._sampler(bad),
                    self._sampler(candidate),
                )
        except K2ScaleError as error:
            return span.skip(position, str(error))
        except _FailedProbeError as failure:
            if failure.probe.conditions.build != span.provision(position).info:
                raise
            return span.skip(position, f"It {describe(failure.probe)}.")
        span.progress.note(f"{span.label(position)} is {verdict.value}.")
        return verdict

    def _sampler(self, prober: Prober) -> Sampler:
        return partial(_sample, prober, self.cost, self.size)
