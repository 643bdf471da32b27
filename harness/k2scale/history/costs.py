"""Bisects a rise in time or memory, from repeated, interleaved probes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from k2scale.errors import BadInputError, K2ScaleError
from k2scale.history.boundary import Bracket, Judgement, find_boundary
from k2scale.history.ratios import Ratio, Sampler, find_nearer_end, measure_ratio
from k2scale.history.span import Blame, Span, describe, require_runnable
from k2scale.records import Outcome, Probe
from k2scale.runner.prober import Prober
from k2scale.units import MIB


@dataclass(frozen=True)
class CostMetric:
    name: str
    read: Callable[[Probe], float | None]
    floor: float
    """Smaller readings count as this much: differences among them are the meter's own."""
    ample: float
    """With no size given, the size grows until a reading reaches this."""


def _own_seconds(probe: Probe) -> float | None:
    """Time spent queueing for a core is most of a busy machine's noise, and not the build's."""
    return None if probe.seconds is None else probe.seconds - probe.waited_seconds


TIME = CostMetric("time", _own_seconds, floor=1e-5, ample=0.05)
MEMORY = CostMetric(
    "peak memory", lambda probe: probe.device_peak_bytes, floor=4 * MIB, ample=64 * MIB
)

_ATTEMPTS = 3
_GROWTH = 4
_LARGEST_SIZE = 2**33
_SLOW_PROBE_SECONDS = 5


class _FailedProbeError(Exception):
    def __init__(self, position: int, probe: Probe) -> None:
        super().__init__(position)
        self.position, self.probe = position, probe


def bisect_cost(
    span: Span,
    cost: CostMetric,
    min_effect: float,
    size: int | None,
    smallest: int | None,
    largest: int | None,
) -> Blame:
    size = size or _find_ample_size(span, cost, smallest, largest or _LARGEST_SIZE)
    span.progress.show_probes = False
    try:
        return _CostSearch(span, cost, min_effect, size).run()
    except _FailedProbeError as failure:
        position, probe = failure.position, failure.probe
        raise BadInputError(
            f"At size {size:,}, {span.label(position)} {describe(probe)}, so its {cost.name} "
            "cannot be compared. Give a smaller --size, or bisect the failure with --metric limit."
        ) from None


def _find_ample_size(span: Span, cost: CostMetric, smallest: int | None, largest: int) -> int:
    with span.open_prober(span.good_end) as good, span.open_prober(span.bad_end) as bad:
        size = passed = max(smallest or 1, good.smallest)
        while True:
            probes = [good.probe(size), bad.probe(size)]
            if any(probe.outcome is not Outcome.OK for probe in probes):
                return passed
            ample = max(cost.read(probe) or 0 for probe in probes) >= cost.ample
            slow = max((p.setup_seconds or 0) + (p.seconds or 0) for p in probes)
            if ample or slow >= _SLOW_PROBE_SECONDS or size >= largest:
                return size
            passed, size = size, min(size * _GROWTH, largest)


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
        flags = ("--size", str(self.size), "--min-effect", f"{self.min_effect:g}")
        return Blame(text, self.size, boundary, next_flags=flags)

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
            return measure_ratio(
                self._sampler(pair.good, good), self._sampler(pair.bad, bad), min_effect
            )

    def _judge(self, position: int) -> Judgement:
        span = self.span
        try:
            with (
                span.open_prober(position) as candidate,
                span.open_prober(span.good_end) as good,
                span.open_prober(span.bad_end) as bad,
            ):
                verdict = find_nearer_end(
                    self._sampler(span.good_end, good),
                    self._sampler(span.bad_end, bad),
                    self._sampler(position, candidate),
                )
        except K2ScaleError as error:
            return span.skip(position, str(error))
        except _FailedProbeError as failure:
            if failure.position != position:
                raise
            return span.skip(position, f"It {describe(failure.probe)}.")
        span.progress.note(f"{span.label(position)} is {verdict.value}.")
        return verdict

    def _sampler(self, position: int, prober: Prober) -> Sampler:
        def sample() -> float:
            # Never a stored probe: it was taken under another load.
            probe = require_runnable(prober.probe(self.size, fresh=True))
            value = self.cost.read(probe)
            if probe.outcome is not Outcome.OK or value is None:
                raise _FailedProbeError(position, probe)
            return max(value, self.cost.floor)

        return sample
