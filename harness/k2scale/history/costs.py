"""Bisects a rise in time or memory, from repeated, interleaved probes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from k2scale.errors import BadInputError, K2ScaleError
from k2scale.history.boundary import Boundary, Verdict, find_boundary
from k2scale.history.ratios import Ratio, Sampler, compare, nearer_end
from k2scale.history.span import Finding, Row, describe, require_runnable
from k2scale.records import Outcome, Probe
from k2scale.runner.prober import Prober
from k2scale.units import MIB


@dataclass(frozen=True)
class Cost:
    name: str
    read: Callable[[Probe], float | None]
    floor: float
    """Smaller readings count as this much: differences among them are the meter's own."""
    ample: float
    """With no size given, the size grows until a reading reaches this."""


def _own_seconds(probe: Probe) -> float | None:
    """Time spent queueing for a core is most of a busy machine's noise, and not the build's."""
    return None if probe.seconds is None else probe.seconds - probe.waited_seconds


TIME = Cost("time", _own_seconds, floor=1e-5, ample=0.05)
MEMORY = Cost("peak memory", lambda probe: probe.peak_bytes, floor=4 * MIB, ample=64 * MIB)

_ATTEMPTS = 3
_GROWTH = 4
_LARGEST_SIZE = 2**33
_SLOW_PROBE_SECONDS = 5


class _FailedProbeError(Exception):
    def __init__(self, position: int, probe: Probe) -> None:
        super().__init__(position)
        self.position, self.probe = position, probe


def bisect_cost(
    row: Row,
    cost: Cost,
    min_effect: float,
    size: int | None,
    smallest: int | None,
    largest: int | None,
) -> Finding:
    size = size or _ample_size(row, cost, smallest, largest or _LARGEST_SIZE)
    row.progress.show_probes = False
    try:
        return _CostSearch(row, cost, min_effect, size).run()
    except _FailedProbeError as failure:
        position, probe = failure.position, failure.probe
        raise BadInputError(
            f"At size {size:,}, {row.label(position)} {describe(probe)}, so its {cost.name} cannot "
            "be compared. Give a smaller --size, or bisect the failure with --metric limit."
        ) from None


def _ample_size(row: Row, cost: Cost, smallest: int | None, largest: int) -> int:
    with row.prober(row.good_end) as good, row.prober(row.bad_end) as bad:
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
    row: Row
    cost: Cost
    min_effect: float
    size: int

    def run(self) -> Finding:
        row = self.row
        overall = self._compare(Boundary(row.good_end, row.bad_end), self.min_effect)
        ends = (
            f"At size {self.size:,}, the {self.cost.name} of {row.end_name(row.bad_end)} over that "
            f"of {row.end_name(row.good_end)} is {overall}."
        )
        if not overall.shows_increase(self.min_effect):
            return Finding(f"{ends} {self._why_not(overall)}", self.size)
        row.progress.note(ends)
        # One wrong turn in the noise ends at two builds that do not differ, so search again.
        for _ in range(_ATTEMPTS):
            boundary = find_boundary(len(row), self._judge)
            # Half the effect, or a rise just above the minimum would be confirmed only by luck.
            step = self._compare(boundary, self.min_effect / 2)
            if step.shows_increase(self.min_effect / 2):
                return self._found(boundary, step, overall)
        return Finding(
            f"{ends} But no step between two neighbours held up when it was measured again: "
            "the rise is gradual, or the machine is too noisy.",
            self.size,
        )

    def _found(self, boundary: Boundary, step: Ratio, overall: Ratio) -> Finding:
        text = (
            f"At size {self.size:,} the bad side's {self.cost.name} over the good side's is "
            f"{step}. From end to end it is ×{overall.estimate:.2f}."
        )
        flags = ("--size", str(self.size), "--min-effect", f"{self.min_effect:g}")
        return Finding(text, self.size, boundary, next_flags=flags)

    def _why_not(self, ratio: Ratio) -> str:
        if ratio.high < 1 / (1 + self.min_effect):
            return "The bad end is the better one: swap --good and --bad to find where it improved."
        if ratio.rules_out_increase(self.min_effect):
            return f"That rules out a rise of {self.min_effect:.0%}."
        return (
            f"That neither shows nor rules out a rise of {self.min_effect:.0%}: "
            "try a larger --size or a quieter machine."
        )

    def _compare(self, pair: Boundary, min_effect: float) -> Ratio:
        row = self.row
        with row.prober(pair.good) as good, row.prober(pair.bad) as bad:
            return compare(self._sampler(pair.good, good), self._sampler(pair.bad, bad), min_effect)

    def _judge(self, position: int) -> Verdict:
        row = self.row
        try:
            with (
                row.prober(position) as candidate,
                row.prober(row.good_end) as good,
                row.prober(row.bad_end) as bad,
            ):
                verdict = nearer_end(
                    self._sampler(row.good_end, good),
                    self._sampler(row.bad_end, bad),
                    self._sampler(position, candidate),
                )
        except K2ScaleError as error:
            return row.skip(position, str(error))
        except _FailedProbeError as failure:
            if failure.position != position:
                raise
            return row.skip(position, f"It {describe(failure.probe)}.")
        row.progress.note(f"{row.label(position)} is {verdict.value}.")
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
