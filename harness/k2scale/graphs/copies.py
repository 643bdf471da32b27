"""Copies of a user's own graph side by side, to see how it would fare if it grew."""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import require_int32
from k2scale.graphs.graph import FINAL_LABEL, Graph

_ENTRY_LABEL = 1


def join_copies(graph: Graph, copies: int) -> Graph:
    """Lead from a new start state to each copy, by an arc with no word. All end in one state."""
    total = copies * (graph.num_arcs + 1)
    states = graph.num_states - 1
    final_state = 1 + copies * states
    require_int32(max(total, final_state + 1), "arcs and states in LG")
    starts = 1 + states * np.arange(copies, dtype="int32")

    joined = Graph(np.zeros((total, 4), dtype="int32"))
    joined.destinations[:copies] = starts
    joined.labels[:copies] = _ENTRY_LABEL
    body = joined.arcs[copies:].reshape(copies, graph.num_arcs, 4)
    body[:] = graph.arcs
    body[:, :, :2] += starts[:, None, None]
    body[:, graph.labels == FINAL_LABEL, 1] = final_state

    if graph.aux_labels is None:
        return joined
    require_int32(copies * len(graph.aux_labels), "aux_labels in LG")
    words = np.tile(graph.aux_labels, copies)
    if graph.aux_row_splits is None:
        return Graph(joined.arcs, np.concatenate([np.zeros(copies, dtype="int32"), words]))
    splits = np.zeros(total + 1, dtype="int32")
    ends = splits[copies + 1 :].reshape(copies, graph.num_arcs)
    ends[:] = graph.aux_row_splits[1:]
    ends += len(graph.aux_labels) * np.arange(copies, dtype="int32")[:, None]
    return Graph(joined.arcs, words, splits)
