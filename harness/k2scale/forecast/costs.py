"""Bytes and seconds per arc of a workload's result, fitted to recorded probes."""

from __future__ import annotations

import json
import statistics
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Optional

from k2scale.records import Options, Outcome, Probe
from k2scale.units import MIB

# The codec evaluates these annotations, and knows Optional only.
# ruff: noqa: UP045

# Below this, the allocator's slack is much of a peak.
_SMALLEST_PEAK = 16 * MIB
# Costs per arc drift with size, so only probes within this factor of the largest count.
_SPAN = 16


@dataclass(frozen=True)
class Rate:
    """An amount per arc: the median over the probes, and their range."""

    typical: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Rate:
        figures = (statistics.median(samples), min(samples), max(samples))
        return cls(*(float(f"{figure:.4g}") for figure in figures))


@dataclass(frozen=True)
class Cost:
    """For a workload whose result has no arcs, "arc" stands for its own unit of size."""

    workload: str
    options: Options
    version: str
    commit: Optional[str]
    package: str
    device: str
    bytes_per_arc: Rate
    """What the operation adds to its inputs, at its peak."""
    seconds_per_arc: Rate
    contended: bool
    """Other work held up some of the timed probes, so the times are too long."""
    process_bytes: int
    """The least that any probe of this build held before its operation."""
    largest_arcs: int
    probes: int


def fit_costs(probes: Iterable[Probe]) -> list[Cost]:
    """One cost for each build, workload, options and device with large enough probes."""
    groups: dict[Hashable, list[Probe]] = {}
    floors: dict[Hashable, int] = {}
    for probe in probes:
        if probe.outcome is not Outcome.OK or not probe.resident_bytes or probe.seconds is None:
            continue
        workload, peak = probe.conditions.workload, probe.peak_bytes or 0
        process, held = _process(probe), probe.resident_bytes - peak
        floors[process] = min(held, floors.get(process, held))
        if peak >= _SMALLEST_PEAK and not workload.files:
            subject = process, workload.name, json.dumps(workload.options, sort_keys=True)
            groups.setdefault(subject, []).append(probe)
    return [_fit(group, floors[_process(group[0])]) for group in groups.values()]


def _process(probe: Probe) -> Hashable:
    build = probe.conditions.build
    return build.package, build.version, build.commit, probe.conditions.device


def _arcs(probe: Probe) -> int:
    return probe.counts.get("arcs") or probe.expected_counts.get("arcs") or probe.size


def _fit(probes: list[Probe], process_bytes: int) -> Cost:
    largest = max(map(_arcs, probes))
    probes = [probe for probe in probes if _arcs(probe) * _SPAN >= largest]
    conditions = probes[0].conditions
    undisturbed = [probe for probe in probes if not probe.contended]
    timed = undisturbed if len(undisturbed) >= 2 else probes
    return Cost(
        workload=conditions.workload.name,
        options=conditions.workload.options,
        version=conditions.build.version,
        commit=conditions.build.commit,
        package=conditions.build.package,
        device=conditions.device,
        bytes_per_arc=Rate.of([(probe.peak_bytes or 0) / _arcs(probe) for probe in probes]),
        seconds_per_arc=Rate.of([(probe.seconds or 0) / _arcs(probe) for probe in timed]),
        contended=any(probe.contended for probe in timed),
        process_bytes=process_bytes,
        largest_arcs=largest,
        probes=len(probes),
    )
