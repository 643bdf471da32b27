"""The search for index-ragged's limit, beside plain doubling and bisection. Needs 12 GiB."""

from __future__ import annotations

import argparse
import tempfile
import time

from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.limits.find import find_limit
from k2scale.progress import Progress
from k2scale.records import Budget, Outcome, Probe
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober
from k2scale.store import Store
from k2scale.units import GIB, parse_size

TARGET = 5


def plain_search(build: Build, experiment: Experiment, largest: int) -> tuple[int, list[Probe]]:
    """Double, then bisect, with a new process for each probe."""
    probes: list[Probe] = []

    def passes(size: int) -> bool:
        with Prober(build, experiment) as prober:
            probes.append(prober.probe(size))
        return probes[-1].outcome is Outcome.OK

    low, high = 0, 1
    while passes(high):
        if high == largest:
            raise SystemExit(f"Nothing fails up to {largest:,}.")
        low, high = high, min(2 * high, largest)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return high, probes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="index-ragged")
    parser.add_argument("--k2", default="1.23.4")
    parser.add_argument("--to", type=parse_size, default=600_000_000)
    flags = parser.parse_args()
    build = next(select_builds(Sources(k2=(flags.k2,)), Progress()))
    limits = Budget(12 * GIB)

    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        ours = find_limit(
            build, Experiment(flags.workload, limits, store=Store(empty)), 1, flags.to
        )
        our_seconds = time.perf_counter() - start
    print(f"k2scale: onset {ours.onsets[0].size:,}, {ours.probes} probes, {our_seconds:.1f} s")

    start = time.perf_counter()
    onset, probes = plain_search(build, Experiment(flags.workload, limits), flags.to)
    plain_seconds = time.perf_counter() - start
    print(f"plain:   onset {onset:,}, {len(probes)} probes, {plain_seconds:.1f} s")

    floor = sum(probe.wall_seconds for probe in probes if probe.size in (onset - 1, onset))
    print(f"the two probes at the onset alone: {floor:.1f} s")
    print(f"measured speed-up: {plain_seconds / our_seconds:.1f} times (target: {TARGET} or more)")
    if onset != ours.onsets[0].size:
        raise SystemExit("The two searches disagree.")


if __name__ == "__main__":
    main()
