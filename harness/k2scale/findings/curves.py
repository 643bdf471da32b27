"""Time and memory against size, from the probes that passed."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Optional

from k2scale.findings.cost import fit_memory
from k2scale.findings.deciding import Estimate
from k2scale.findings.results import NamedBuild, WorkloadHistory
from k2scale.findings.standing import Standing
from k2scale.growth import FLOOR_BYTES, FLOOR_SECONDS, PowerLaw, fit_growth
from k2scale.records import Outcome, Probe
from k2scale.units import MIB

# The codec evaluates the annotations of `ArcCost`, and knows Optional only.
# ruff: noqa: UP045

_POINTS_PER_OCTAVE = 2
_FEWEST_SIZES = 3
# Below this, the allocator's slack is much of a peak.
_SMALLEST_PEAK = 16 * MIB
# Costs per arc drift with size, so only probes within this factor of the largest count.
_SPAN = 16
_COMPOSITION = "compose-hlg"
# A law of memory is tilted by the freed blocks that its largest probe held, and may bend beyond it.
_SLACK_BYTES, _ERROR_PER_DOUBLING = 40 * MIB, 0.02


@dataclass(frozen=True)
class CurvePoint:
    """The medians of the probes at one size."""

    size: int
    seconds: float | None
    peak_bytes: float | None
    elements: int
    """What the cost is divided by: the result's arcs where it counts them, else the size."""


@dataclass(frozen=True)
class Curve:
    history: WorkloadHistory
    build: NamedBuild
    points: list[CurvePoint]
    by_arcs: bool
    time: PowerLaw | None
    memory: PowerLaw | None
    contended: bool
    """The times include some from a busy machine, for want of others."""
    huge_pages: bool
    """Every probe of a curve had the same allocator setting. A user's process has none."""
    law: PowerLaw | None
    """Of the whole process."""
    held: dict[int, float]
    """The bytes that `law` was fitted to, by size."""

    def peak_at(self, size: int) -> Estimate | None:
        """By the law, with an error that grows away from the nearest probe."""
        if not self.law or size < 1:
            return None
        doublings, nearest = min((abs(math.log2(size / probed)), probed) for probed in self.held)
        typical, near = self.law.at(size), self.law.at(nearest)
        tilt = _SLACK_BYTES / (max(self.held.values()) - min(self.held.values()))
        miss = abs(near - self.held[nearest]) + tilt * abs(typical - near)
        return Estimate.around(typical, miss / max(1, typical) + _ERROR_PER_DOUBLING * doublings)

    @property
    def standing(self) -> Standing:
        return self.history.standings[self.build]

    @property
    def timed(self) -> list[CurvePoint]:
        """Empty where every probe shared its card."""
        return [point for point in self.points if point.seconds]

    @property
    def quality(self) -> tuple[bool, bool, bool]:
        """Higher is better to show: with a fit, with a user's allocator, and on a quiet machine."""
        return self.time is not None, not self.huge_pages, not self.contended


def make_curve(history: WorkloadHistory, build: NamedBuild) -> Curve | None:
    series: dict[bool, dict[int, list[Probe]]] = {False: {}, True: {}}
    for probe in history.standings[build].probes:
        has_cost = _is_positive(probe.seconds) or probe.shared_card
        if probe.outcome is Outcome.OK and probe.size > 0 and has_cost:
            series[probe.conditions.huge_pages].setdefault(probe.size, []).append(probe)
    # Huge pages move both time and memory, so they serve only where the others are too few.
    huge_pages = len(series[False]) < min(_FEWEST_SIZES, len(series[True]))
    repeats = series[huge_pages]
    if not repeats:
        return None
    probes = [probe for alike in repeats.values() for probe in alike if probe.seconds]
    # A tiny probe is always quiet, and says nothing about the operation.
    quiet = {p.size for p in probes if not p.contended and (p.seconds or 0) >= FLOOR_SECONDS}
    contended = len(quiet) < 2 and any(p.contended and p.size not in quiet for p in probes)
    timed = {probe.size for probe in probes}
    chosen = [repeats[size] for size in _thinned(repeats, quiet, timed)]
    by_arcs = all(_arcs(probes[-1]) > 0 for probes in chosen)
    points = [
        CurvePoint(
            probes[0].size,
            _median(probe.seconds for probe in probes if contended or not probe.contended),
            _median(probe.device_peak_bytes for probe in probes),
            _arcs(probes[-1]) if by_arcs else probes[0].size,
        )
        for probes in chosen
    ]
    time = fit_growth([(at.size, at.seconds) for at in points], FLOOR_SECONDS)
    memory = fit_growth([(at.size, at.peak_bytes) for at in points], FLOOR_BYTES)
    held = {
        size: amount
        for size, alike in repeats.items()
        if (amount := _median(probe.device_held_bytes for probe in alike))
    }
    law = fit_memory(held)
    return Curve(history, build, points, by_arcs, time, memory, contended, huge_pages, law, held)


def curve_with_law(history: WorkloadHistory) -> Curve | None:
    """That of the newest build, or of an older one where it has too few probes for a law."""
    builds = (build for build in reversed(history.standings) if build.age <= history.newest.age)
    curves = (make_curve(history, build) for build in builds)
    return next((curve for curve in curves if curve and curve.law), None)


def _thinned(sizes: Iterable[int], quiet: set[int], timed: set[int]) -> list[int]:
    """A search crowds its probes at the onset, where they would outweigh all others."""
    last_wins = sorted(sizes, key=lambda size: (size in quiet, size in timed, size))
    steps = {round(math.log2(size) * _POINTS_PER_OCTAVE): size for size in last_wins}
    return sorted(steps.values())


def _arcs(probe: Probe) -> int:
    arcs = probe.counts.get("arcs") or probe.expected_counts.get("arcs")
    return arcs if isinstance(arcs, int) else 0


def _is_positive(value: float | None) -> bool:
    return value is not None and 0 < value < math.inf


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value and _is_positive(value)]
    return statistics.median(known) if known else None


@dataclass(frozen=True)
class Rate:
    """An amount per arc: the median over the probes, and their range."""

    low: float = 0
    typical: float = 0
    high: float = 0


@dataclass(frozen=True)
class ArcCost:
    """For a workload whose result has no arcs, "arc" stands for its own unit of size."""

    step: Optional[str] = None
    """One that follows `compose-hlg` in a build. Its bytes count from the start of that one."""
    bytes_per_arc: Rate = Rate()
    """What the operation adds to its inputs, at its peak."""
    seconds_per_arc: float = 0
    contended: bool = False
    """Other work held up some of the timed probes, so the times are too long."""
    largest_arcs: int = 0
    probes: int = 0


class _CostSample(NamedTuple):
    probe: Probe
    arcs: int
    peak_bytes: int
    seconds: float


def arc_costs(probes: Iterable[Probe]) -> Iterator[ArcCost]:
    """Of one workload's largest probes: the whole operation's, and then each later step's."""
    whole = [
        _CostSample(p, _arcs(p) or p.size, p.device_peak_bytes or 0, p.seconds)
        for p in probes
        if p.outcome is Outcome.OK
        and p.seconds is not None
        and (p.device_peak_bytes or 0) >= _SMALLEST_PEAK
    ]
    largest = max((sample.arcs for sample in whole), default=0)
    by_step: dict[str | None, list[_CostSample]] = defaultdict(list)
    for sample in (sample for sample in whole if sample.arcs * _SPAN >= largest):
        by_step[None].append(sample)
        steps = [*itertools.dropwhile(lambda step: step.name != _COMPOSITION, sample.probe.steps)]
        for step in steps[1:]:
            start = (steps[0].resident_bytes or 0) - (steps[0].peak_bytes or 0)
            added = (step.resident_bytes or 0) - start
            by_step[step.name].append(sample._replace(peak_bytes=added, seconds=step.seconds or 0))
    return itertools.starmap(_arc_cost, by_step.items())


def _arc_cost(step: str | None, samples: Sequence[_CostSample]) -> ArcCost:
    sized = _newest_series(samples)
    timed = _newest_series([sample for sample in samples if not sample.probe.contended]) or sized
    rates = [sample.peak_bytes / sample.arcs for sample in sized]
    return ArcCost(
        step,
        Rate(*map(_round, (min(rates), statistics.median(rates), max(rates)))),
        _round(statistics.median(sample.seconds / sample.arcs for sample in timed)),
        contended=any(sample.probe.contended for sample in timed),
        largest_arcs=max(sample.arcs for sample in sized),
        probes=len(sized),
    )


def _newest_series(samples: Sequence[_CostSample]) -> list[_CostSample]:
    """A user's malloc has no huge pages, and two machines' times do not mix."""

    def series(probe: Probe) -> tuple[bool, str]:
        return probe.conditions.huge_pages, probe.conditions.machine.id

    probes = (sample.probe for sample in samples)
    newest = max(probes, key=lambda p: (not p.conditions.huge_pages, p.time), default=None)
    return [sample for sample in samples if newest and series(sample.probe) == series(newest)]


def _round(figure: float) -> float:
    return float(f"{figure:.4g}")
