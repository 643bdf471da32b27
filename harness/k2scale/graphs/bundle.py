"""The plainest graph with a given number of arcs."""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import ArrayModule, chunks, random_scores, require_int32
from k2scale.graphs.graph import FINAL_LABEL, Graph


def make_bundle(arcs: int, seed: int = 0, xp: ArrayModule = np) -> Graph:
    """Two states, joined by `arcs` parallel arcs that their scores tell apart."""
    require_int32(arcs, "arcs")
    graph = Graph(xp.empty((arcs, 4), dtype="int32"))
    for rows in chunks(arcs, xp):
        graph.sources[rows] = 0
        graph.destinations[rows] = 1
        graph.labels[rows] = FINAL_LABEL
        graph.scores[rows] = random_scores(xp.arange(rows.start, rows.stop, dtype="uint32"), seed)
    return graph
