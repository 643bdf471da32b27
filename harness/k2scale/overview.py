"""A first look at one build: how compose and index scale, and where they stop."""

from __future__ import annotations

from dataclasses import dataclass, replace

from k2scale.predict import try_tracing
from k2scale.probe.experiment import Build, Experiment, default_memory
from k2scale.records import Limit
from k2scale.search.find import find_limit
from k2scale.search.scale import Scaling, measure_scaling
from k2scale.units import GIB

WORKLOADS = ("compose-hlg", "index-ragged", "index-fsa")
# Probes take time in proportion to the memory that they fill.
_ENOUGH_MEMORY = GIB


@dataclass(frozen=True)
class Overview:
    scalings: list[Scaling]
    limits: list[Limit]


def overview_budget() -> int:
    return min(_ENOUGH_MEMORY, default_memory())


def measure_overview(build: Build, template: Experiment) -> Overview:
    compose, ragged, batch = (replace(template, workload=name) for name in WORKLOADS)
    scalings = [measure_scaling(build, experiment) for experiment in (compose, ragged, batch)]
    # After the timings, which it would disturb.
    of_compose, of_ragged, of_batch = try_tracing(build, [compose, ragged, batch])
    return Overview(
        scalings,
        [
            find_limit(build, compose, stop_at_first=True, trace=of_compose),
            find_limit(build, ragged, stop_at_first=True, trace=of_ragged),
            # Its overflow strikes before memory is touched, so a small budget can reach it.
            find_limit(build, batch, trace=of_batch),
        ],
    )
