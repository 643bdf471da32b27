"""H: the CTC topology, which maps frame labels to tokens, as k2.ctc_topo makes it.

Label 0 is the blank, and state t means "inside token t". `topo` is "standard" or "modified".
"""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import Array, ArrayModule, chunks, require_int32
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph


def count_topology(tokens: int, topo: str) -> int:
    """Count H's arcs. `tokens` leaves out the blank."""
    return 4 * tokens + 2 if topo == "modified" else (tokens + 1) * (tokens + 2)


def make_topology(tokens: int, topo: str, xp: ArrayModule = np) -> Graph:
    arcs = count_topology(tokens, topo)
    require_int32(arcs, "arcs in H")
    table, outputs = xp.empty((arcs, 4), dtype="int32"), xp.empty(arcs, dtype="int32")
    for rows in chunks(arcs, xp):
        part = topology_arcs(xp.arange(rows.start, rows.stop), tokens, topo, xp)
        table[rows], outputs[rows] = part.arcs, part.aux_labels
    return Graph(table, outputs)


def topology_arcs(numbers: Array, tokens: int, topo: str, xp: ArrayModule = np) -> Graph:
    """Make only the arcs with the given numbers."""
    describe = _modified if topo == "modified" else _standard
    sources, destinations, labels, puts_out = describe(numbers, tokens, xp)
    labels = xp.where(destinations == tokens + 1, FINAL_LABEL, labels)
    arcs = xp.stack([sources, destinations, labels, xp.zeros_like(labels)], axis=1)
    return Graph(arcs.astype("int32"), xp.where(puts_out, labels, EPSILON).astype("int32"))


def _standard(numbers: Array, tokens: int, xp: ArrayModule) -> tuple[Array, Array, Array, Array]:
    """Every state leads to every state. Only a move to another token puts that token out."""
    sources, destinations = numbers // (tokens + 2), numbers % (tokens + 2)
    return sources, destinations, destinations, sources != destinations


def _modified(numbers: Array, tokens: int, xp: ArrayModule) -> tuple[Array, Array, Array, Array]:
    """A token of one frame loops on state 0. A longer one enters its state, stays, and leaves."""
    from_blank = numbers < 2 * (tokens + 1)
    entered = xp.maximum(numbers - tokens, 0)
    sources = xp.maximum(numbers // 2 - tokens, 0)
    destinations = xp.where(from_blank, entered, sources * (1 - numbers % 2))
    labels = xp.where(from_blank, xp.where(entered > 0, entered, numbers), sources)
    return sources, destinations, labels, from_blank
