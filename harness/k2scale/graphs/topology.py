"""H: the CTC topology, which maps frame labels to tokens. Label 0 is the blank."""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import ArrayModule, require_int32
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph


def count_topology(tokens: int, topo: str) -> int:
    """Count H's arcs. `topo` is "standard" or "modified"; `tokens` leaves out the blank."""
    return 4 * tokens + 2 if topo == "modified" else (tokens + 1) * (tokens + 2)


def make_topology(tokens: int, topo: str, xp: ArrayModule = np) -> Graph:
    """Make the graph that k2.ctc_topo makes, arc for arc. State t means "inside token t"."""
    arcs = count_topology(tokens, topo)
    require_int32(arcs, "arcs in H")
    graph = Graph(xp.zeros((arcs, 4), dtype="int32"), xp.zeros(arcs, dtype="int32"))
    fill = _fill_modified if topo == "modified" else _fill_standard
    fill(graph, tokens, xp)
    return graph


def _fill_standard(graph: Graph, tokens: int, xp: ArrayModule) -> None:
    """Every state leads to every state. Only a move to another token puts that token out."""
    assert graph.aux_labels is not None
    states = xp.arange(tokens + 2, dtype="int32")
    labels = states.copy()
    labels[-1] = FINAL_LABEL
    arcs = graph.arcs.reshape(tokens + 1, tokens + 2, 4)
    arcs[:, :, 0] = states[:-1, None]
    arcs[:, :, 1] = states
    arcs[:, :, 2] = labels
    graph.aux_labels.reshape(tokens + 1, tokens + 2)[:] = labels
    graph.aux_labels[:: tokens + 3] = EPSILON


def _fill_modified(graph: Graph, tokens: int, xp: ArrayModule) -> None:
    """A token of one frame loops on state 0. A longer one visits its own state and returns."""
    assert graph.aux_labels is not None
    each = xp.arange(1, tokens + 1, dtype="int32")
    final = 2 * tokens + 1
    loop, enter = slice(1, tokens + 1), slice(tokens + 1, final)
    stay, leave = slice(final + 1, None, 2), slice(final + 2, None, 2)
    for rows in (loop, enter, stay, leave):
        graph.labels[rows] = each
    graph.aux_labels[loop] = graph.aux_labels[enter] = each
    graph.sources[stay] = graph.sources[leave] = each
    graph.destinations[enter] = graph.destinations[stay] = each
    graph.destinations[final] = tokens + 1
    graph.labels[final] = graph.aux_labels[final] = FINAL_LABEL
