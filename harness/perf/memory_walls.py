"""Predict the wall at 12 GiB from probes under 1 GiB, then probe 10% either side of it.

python harness/perf/memory_walls.py [WORKLOAD...]
"""

from __future__ import annotations

import math
import sys

import k2scale
from k2scale.findings.cost import fit_memory
from k2scale.probe.experiment import Build
from k2scale.records import Outcome
from k2scale.units import GIB, format_bytes

WORKLOADS = ("index-fsa", "ctc-topo", "serialize")
SMALL, LARGE = GIB, 12 * GIB
TOLERANCE = 0.1


def wall_is_as_predicted(build: Build, workload: str) -> bool:
    ladder = k2scale.measure_scaling(workload, build=build, memory=SMALL, results=None).points
    law = fit_memory({probe.size: probe.resident_bytes or 0 for probe in ladder})
    if not law:
        print(f"{workload}: no law fits its probes")
        return False
    wall = law.wall(LARGE)
    sizes = math.ceil(wall / (1 + TOLERANCE)), math.floor(wall / (1 - TOLERANCE))
    below, above = (
        k2scale.run_probe(workload, size, build=build, memory=LARGE, results=None) for size in sizes
    )
    print(
        f"{workload}: predicted {wall:,} from sizes up to {ladder[-1].size:,}. "
        f"{below.size:,} is {below.outcome} in {format_bytes(below.resident_bytes or 0)} "
        f"(predicted {format_bytes(law.at(below.size))}), and {above.size:,} is {above.outcome}."
    )
    return (below.outcome, above.outcome) == (Outcome.OK, Outcome.OOM)


if __name__ == "__main__":
    k2 = k2scale.get_build(k2="1.23.4")
    verdicts = [wall_is_as_predicted(k2, name) for name in sys.argv[1:] or WORKLOADS]
    sys.exit(not all(verdicts))
