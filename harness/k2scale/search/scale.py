"""Time and memory over a ladder of sizes."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

from k2scale.growth import FLOOR_BYTES, FLOOR_SECONDS, PowerLaw, fit_growth
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Conditions, Outcome, Probe
from k2scale.search.find import resolve_range
from k2scale.search.plan import size_with_count

_FIRST_COUNT = 2**12
_FEWEST_STEPS = 4
_POINT_FIELDS = (
    "size",
    "outcome",
    "seconds",
    "contended",
    "setup_seconds",
    "unchecked",
    "resident_bytes",
    "counts",
)


@dataclass(frozen=True)
class Scaling:
    conditions: Conditions
    points: list[Probe]
    """The probes that passed."""
    stopped_by: Probe | None
    time: PowerLaw | None
    memory: PowerLaw | None

    def to_json(self) -> dict[str, Any]:
        stop = self.stopped_by
        return {
            **asdict(self.conditions),
            "points": [
                {
                    **{name: getattr(probe, name) for name in _POINT_FIELDS},
                    "peak_bytes": probe.device_peak_bytes,
                }
                for probe in self.points
            ],
            "stopped_by": stop
            and {"size": stop.size, "outcome": stop.outcome, "phase": stop.phase},
            "fits": {"seconds": _fit_json(self.time), "peak_bytes": _fit_json(self.memory)},
        }


def _fit_json(fit: PowerLaw | None) -> dict[str, Any] | None:
    if fit is None:
        return None
    return {"coefficient": fit.coefficient, "exponent": fit.exponent, "basis": "predicted"}


def measure_scaling(
    build: Build, experiment: Experiment, smallest: int | None = None, largest: int | None = None
) -> Scaling:
    """Double the size up to `largest`, or to the first failure."""
    with Prober(build, experiment) as prober:
        low, high = resolve_range(prober, smallest, largest)
        start = low
        if smallest is None:
            start = max(low, min(size_with_count(prober.counts, _FIRST_COUNT, low), high // 16))
        points, stopped_by = _climb(prober, ladder(start, high))
        if stopped_by and len(points) < _FEWEST_STEPS:
            # It fails so early that its curve lies among the sizes that were passed over.
            lower, stopped_lower = _climb(prober, ladder(low, start)[:-1])
            points = lower if stopped_lower else lower + points
            stopped_by = stopped_lower or stopped_by
    return Scaling(
        prober.conditions,
        points,
        stopped_by,
        time=fit_growth([(probe.size, probe.seconds) for probe in points], FLOOR_SECONDS),
        memory=fit_growth([(p.size, p.device_peak_bytes) for p in points], FLOOR_BYTES),
    )


def _climb(prober: Prober, sizes: list[int]) -> tuple[list[Probe], Probe | None]:
    """The probes that pass, and the first that does not."""
    points: list[Probe] = []
    for size in sizes:
        probe = prober.probe(size)
        if probe.outcome is not Outcome.OK:
            return points, probe
        if probe.contended:
            probe = min(probe, prober.probe_again(size), key=_disturbance)
        points.append(probe)
    return points, None


def _disturbance(probe: Probe) -> tuple[bool, float]:
    return probe.outcome is not Outcome.OK, probe.waited_seconds


def ladder(smallest: int, largest: int) -> list[int]:
    """Doublings from `smallest`, and `largest`. A narrow range gets finer steps."""
    doublings = math.log2(largest / smallest)
    if doublings < _FEWEST_STEPS - 1:
        rungs = [
            round(smallest * 2 ** (doublings * i / _FEWEST_STEPS)) for i in range(1, _FEWEST_STEPS)
        ]
    else:
        rungs = [smallest << i for i in range(math.ceil(doublings))]
    return sorted({smallest, *(rung for rung in rungs if smallest < rung < largest), largest})
