"""Bundles of parallel arcs: the plainest way to a given number of arcs."""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import ArrayModule, chunks, random_scores, require_int32
from k2scale.graphs.graph import FINAL_LABEL, Graph

_LABEL = 1


def make_bundle(arcs: int, seed: int = 0, xp: ArrayModule = np, states: int = 2) -> Graph:
    """A chain of states, joined by parallel arcs that their scores tell apart.

    Where the arcs are too few for that, they skip states.
    """
    require_int32(arcs, "arcs")
    require_int32(states, "states")
    final = states - 1
    graph = Graph(xp.empty((arcs, 4), dtype="int32"))
    for rows in chunks(arcs, xp):
        places = xp.arange(rows.start, rows.stop + 1) * final // arcs
        graph.sources[rows] = places[:-1]
        graph.destinations[rows] = xp.maximum(places[:-1] + 1, places[1:])
        graph.labels[rows] = xp.where(graph.destinations[rows] == final, FINAL_LABEL, _LABEL)
        graph.scores[rows] = random_scores(xp.arange(rows.start, rows.stop, dtype="uint32"), seed)
    return graph


def enter_by_bundle(graph: Graph, arcs: int, label: int, xp: ArrayModule = np) -> Graph:
    """Lead into `graph` from a new start state, by equal arcs, which no beam can tell apart.

    The aux_labels are dropped.
    """
    require_int32(arcs + graph.num_arcs, "arcs")
    table = xp.empty((arcs + graph.num_arcs, 4), dtype="int32")
    table[:arcs] = xp.asarray([0, 1, label, 0], dtype="int32")
    table[arcs:] = graph.arcs
    table[arcs:, :2] += 1
    return Graph(table)
