"""Does one build cost more than another? The rules for memory, time and instructions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from k2scale.findings.change import Change, CostFinding, Kind
from k2scale.findings.missing import Undecided
from k2scale.growth import MEMORY_NOISE
from k2scale.records import Probe, WorkloadInfo
from k2scale.units import MIB, format_bytes, format_seconds

LEAST_INSTRUCTION_RISE = 0.02
INSTRUCTION_NOISE = 50_000
"""A few lines of Python take as many."""
TREND_SIZES = 4
_SPREADS = 3
"""A difference must be this many times that between two runs of one build."""
_STEPS_AHEAD = 8
"""A trend counts if it would become a rise within so many further steps of the size."""


@dataclass(frozen=True)
class SampledCost:
    """A cost that varies from run to run."""

    kind: Kind
    name: str
    read: Callable[[Probe], float | None]
    show: Callable[[float], str]
    floor: float
    """Smaller readings count as this much: differences among them are the meter's own."""
    ample: float
    """A reading from which the least rise stands clear of the noise."""
    noise: float = 0

    def least_rise(self, before: float, min_effect: float) -> float:
        """The smallest rise that makes a build worse, as a share of what it cost before."""
        return max(min_effect, self.noise / before)

    def samples_differ(
        self, one: Sequence[float], other: Sequence[float], min_effect: float
    ) -> bool:
        """Whether every sample of one build is above every sample of the other."""
        return any(
            min(higher) / max(lower) > 1 + self.least_rise(max(lower), min_effect)
            for lower, higher in ((one, other), (other, one))
        )

    def change(self, workload: WorkloadInfo, size: int, before: float, ratio: float) -> Change:
        was, now = (
            f"at most {self.show(cost)}" if cost == self.floor else self.show(cost)
            for cost in (before, before * ratio)
        )
        texts = f"{was} at {size:,} {workload.unit}", f"{now} (×{ratio:.2f})"
        return Change(workload.label, workload.unit, size, self.kind, *texts, ratio=round(ratio, 3))


def _operation_seconds(probe: Probe) -> float | None:
    """Time spent queueing for a core is most of a busy machine's noise, and not the build's."""
    return None if probe.seconds is None else probe.seconds - probe.waited_seconds


TIME = SampledCost(Kind.TIME, "time", _operation_seconds, format_seconds, floor=1e-5, ample=0.05)
MEMORY = SampledCost(
    Kind.MEMORY,
    "peak memory",
    attrgetter("device_peak_bytes"),
    format_bytes,
    floor=4 * MIB,
    ample=12 * MEMORY_NOISE,  # Or the noise would hide a rise of 10%.
    noise=MEMORY_NOISE,
)


def may_cost_more(base: Sequence[Probe], head: Sequence[Probe], min_effect: float) -> bool:
    """Whether a few probes of each build, at the same sizes, call for samples."""
    if not base or [probe.size for probe in base] != [probe.size for probe in head]:
        return True

    def all_rose(cost: SampledCost) -> bool:
        old, new = ([max(cost.read(p) or 0, cost.floor) for p in own] for own in (base, head))
        pairs = zip(old, new, strict=True)
        return all(now > was * (1 + cost.least_rise(was, min_effect) / 2) for was, now in pairs)

    return all_rose(TIME) or all_rose(MEMORY)


def instruction_spread(once: int, again: int) -> float:
    """How far two runs differ, as they do where a workload draws numbers without a seed."""
    return max(0, abs(again - once) - INSTRUCTION_NOISE) / once


@dataclass(frozen=True)
class InstructionComparison:
    workload: WorkloadInfo
    counts: Mapping[int, tuple[int, int]]
    """The base's and the head's by size, the smallest first."""
    min_effect: float
    spread: float

    @property
    def least_rise(self) -> float:
        return min(self.min_effect, LEAST_INSTRUCTION_RISE)

    @property
    def finding(self) -> CostFinding:
        """A change at the largest size, or a steeper growth of the head."""
        size = max(self.counts)
        before, after = self.counts[size]
        if not (self.is_steeper or self._differ):
            is_hidden = self.spread > self.least_rise
            varying = f"its instructions vary by {self.spread:.0%} from run to run."
            return Undecided(varying) if is_hidden else None
        return Change(
            self.workload.label,
            self.workload.unit,
            size,
            Kind.INSTRUCTIONS,
            f"{before:,} at {size:,} {self.workload.unit}",
            f"{after:,} (×{after / before:.3f}){self._describe_trend()}",
            ratio=round(after / before, 4),
            steeper=self.is_steeper,
        )

    @property
    def is_only_a_trend(self) -> bool:
        """The head grows more steeply, but costs no more yet. Larger sizes would tell."""
        before, after = self.counts[max(self.counts)]
        return self.is_steeper and not (self._differ and after > before)

    @property
    def is_steeper(self) -> bool:
        """Whether the head's cost of one more element, over the base's, keeps rising.

        That ratio is constant while both grow alike, whatever their fixed costs.
        """
        old, new = self._marginal_costs
        if len(self.counts) < TREND_SIZES or min(*old, *new) <= 0:
            return False
        # A base whose cost falls is no sign of a head whose cost rises.
        first, second, last = (now / min(was, old[-1]) for was, now in zip(old, new, strict=True))
        *_, smaller, larger = self.counts
        noise = max(INSTRUCTION_NOISE / (old[-1] * (larger - smaller)), _SPREADS * self.spread)
        # Less linear work beside the same sort raises the ratio too, but not the difference.
        gain = (new[-1] - new[-2] - max(0, old[-1] - old[-2])) / old[-1]
        if not (first < second and min(last - second, gain) > noise):
            return False
        # A ratio that levels off shows only another mix of the same kinds of work.
        pace = (last - second) / (second - first)
        ahead = (last - second) * sum(pace**step for step in range(1, _STEPS_AHEAD + 1))
        return last + ahead > 1 + self.least_rise

    @property
    def _differ(self) -> bool:
        low, high = sorted(self.counts[max(self.counts)])
        least = low * max(self.least_rise, _SPREADS * self.spread)
        return high - low > max(INSTRUCTION_NOISE, least)

    @property
    def _marginal_costs(self) -> list[list[float]]:
        """For each build, the cost of one more element in the last steps from size to size."""
        steps = list(itertools.pairwise(list(self.counts)[-TREND_SIZES:]))
        return [
            [(self.counts[hi][build] - self.counts[lo][build]) / (hi - lo) for lo, hi in steps]
            for build in (0, 1)
        ]

    def _describe_trend(self) -> str:
        if not self.is_steeper:
            return ""
        was, now = (costs[-1] / costs[-2] - 1 for costs in self._marginal_costs)
        return (
            ", and growing more steeply: in the last step, the cost of one more element changed "
            f"by {now:+.1%}, against {was:+.1%}"
        )
