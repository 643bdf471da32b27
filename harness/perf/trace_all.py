"""The time and memory that it takes to trace every built-in workload of one build."""

from __future__ import annotations

import argparse
import os
import resource
import threading
import time

import k2scale
from k2scale.runner.sampling import sample_below
from k2scale.units import format_bytes

TARGET_SECONDS, BUDGET = 180, "2GiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--k2", default="1.23.4")
    flags = parser.parse_args()
    k2scale.get_build(k2=flags.k2)
    peak, finished = 0, threading.Event()

    def watch_memory() -> None:
        nonlocal peak
        while not finished.wait(0.5):
            peak = max(peak, sample_below(os.getpid()).bytes)

    threading.Thread(target=watch_memory, daemon=True).start()
    start, in_workloads = time.perf_counter(), 0.0
    sources = k2scale.Sources(k2=(flags.k2,))
    for trace in k2scale.sweep_traces(flags.workloads, sources, memory=BUDGET, results=None):
        in_workloads += trace.wall_seconds
        print(
            f"{trace.conditions.workload.name:<24} {trace.outcome:<12} {trace.wall_seconds:5.1f} s"
            f" {len(trace.sites):4} sites, up to size {max(trace.traced_sizes, default=0):,}",
            flush=True,
        )
    seconds = time.perf_counter() - start
    finished.set()
    own = resource.getrusage(resource.RUSAGE_SELF)
    print(
        f"start-up: {seconds - in_workloads:.1f} s; fits and watching: {own.ru_utime:.1f} s of CPU"
    )
    print(f"measured: {seconds:.1f} s and {format_bytes(peak)} in all traced processes")
    print(f"target: under {TARGET_SECONDS} s and {BUDGET}")


if __name__ == "__main__":
    main()
