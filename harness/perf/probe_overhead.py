"""What a probe costs beyond its operation, with torch and k2 loaded and each record stored."""

from __future__ import annotations

import statistics
import tempfile
import time

from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Budget
from k2scale.records.store import Store
from k2scale.units import GIB

PROBES = 200
TARGET_MS = 50


def main() -> None:
    build = next(select_builds(Sources(k2=("1.23.4",)), Progress()))
    overheads = []
    with tempfile.TemporaryDirectory() as empty:
        experiment = Experiment("index-ragged", Budget(GIB), store=Store(empty))
        with Prober(build, experiment) as prober:
            for size in range(1, PROBES + 1):
                start = time.perf_counter()
                probe = prober.probe(size)
                assert probe.checked and probe.seconds is not None
                overheads.append(1000 * (time.perf_counter() - start - probe.seconds))
    median, high = statistics.median(overheads), statistics.quantiles(overheads, n=20)[-1]
    print(f"measured over {PROBES} probes, set-up and check included:")
    print(f"median {median:.1f} ms, 95th percentile {high:.1f} ms (target: under {TARGET_MS} ms)")


if __name__ == "__main__":
    main()
