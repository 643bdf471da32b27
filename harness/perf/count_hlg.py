"""Counting H∘LG against composing it, and the count's memory. It needs 4 GiB."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.graphs.count import count_hlg
from k2scale.graphs.files import read_graph
from k2scale.graphs.graph import Graph
from k2scale.graphs.lg import make_lg
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Budget
from k2scale.units import GIB
from k2scale.worker.meter import measure

ARCS, TOKENS = 10_000_000, 500
MEMORY_SIZES = (10_000_000, 30_000_000, 100_000_000)
TARGET_SPEEDUP, TUNED_SPEEDUP = 10, 20


def time_count(graph: Graph) -> float:
    seconds = []
    for _ in range(3):
        with measure() as reading:
            count_hlg(graph, TOKENS)
        seconds.append(reading.seconds)
    return min(seconds)


def shuffled(graph: Graph) -> Graph:
    """With states numbered at random, reachability needs a search and caches don't help."""
    names = np.arange(graph.num_states, dtype=np.int32)
    np.random.default_rng(0).shuffle(names[1:-1])
    arcs = graph.arcs.copy()
    arcs[:, :2] = names[arcs[:, :2]]
    return Graph(arcs.take(np.argsort(arcs[:, 0]), axis=0))


def time_from_text(graph: Graph) -> tuple[float, float]:
    """Return the seconds of reading alone, and of the whole command."""
    columns = (graph.sources, graph.destinations, graph.labels, graph.labels, graph.scores)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "LG.txt")
        pd.DataFrame(dict(enumerate(columns))).to_csv(path, sep=" ", header=False, index=False)
        with path.open("a") as file:
            file.write(f"{graph.num_states - 1}\n")
        with measure() as reading:
            read_graph(path)
        start = time.perf_counter()
        command = ["check", "--lg", str(path), "--tokens", str(TOKENS), "--memory", "1TiB"]
        subprocess.run([sys.executable, "-m", "k2scale", *command], check=True, capture_output=True)
        return reading.seconds, time.perf_counter() - start


def compare_with_compose() -> None:
    build = next(select_builds(Sources(), Progress()))
    with Prober(build, Experiment("compose-hlg", Budget(4 * GIB))) as prober:
        probe = prober.probe(ARCS)
    graph = make_lg(ARCS, TOKENS)
    assert probe.seconds, probe.evidence.summary
    assert count_hlg(graph, TOKENS).arcs == probe.counts["arcs"]
    print(f"LG of {ARCS:,} arcs, H∘LG of {probe.counts['arcs']:,}, measured:")
    print(f"  compose on {build.info.label:<16}{probe.seconds:6.2f} s")
    target = f"target: {TARGET_SPEEDUP} x, toward {TUNED_SPEEDUP} x"
    for name, variant in (("count", graph), ("count, states shuffled", shuffled(graph))):
        seconds = time_count(variant)
        print(f"  {name:<27}{seconds:6.2f} s  {probe.seconds / seconds:5.1f} x  {target}")
    reading, command = time_from_text(graph)
    print(f"  reading it as text         {reading:6.2f} s")
    print(f"  check --lg, end to end     {command:6.2f} s")


def measure_memory() -> None:
    print("Memory that the count adds to LG, measured. Target: the same per arc at each size.")
    for arcs in MEMORY_SIZES:
        graph = Graph(make_lg(arcs, TOKENS).arcs)
        with measure() as reading:
            count_hlg(graph, TOKENS)
        per_arc = reading.peak_bytes / arcs
        print(f"  {arcs:>11,} arcs  {per_arc:5.1f} B an arc  {reading.seconds:.2f} s")
        del graph


if __name__ == "__main__":
    compare_with_compose()
    measure_memory()
