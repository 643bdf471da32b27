"""The dense LG: the largest H∘LG for its number of states, since every token enters every state.

State s has an arc to (s + t) mod S for each token t, and state 0 is also final.
"""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import ArrayModule, chunks, random_scores, require_int32
from k2scale.graphs.graph import FINAL_LABEL, Graph

_TOKENS_PER_WORD = 50


def count_dense_hlg_arcs(states: int, tokens: int, topo: str) -> int:
    if topo == "modified":
        return states * (4 * tokens + 1) + 1
    return states * (tokens + 1) ** 2 + tokens + 1


def make_dense_lg(states: int, tokens: int = 500, seed: int = 0, xp: ArrayModule = np) -> Graph:
    """Every 50th token puts out a word, so the ragged aux_labels are mostly empty."""
    arcs = states * tokens + 1
    require_int32(arcs, "arcs in LG")
    state_words = tokens // _TOKENS_PER_WORD
    splits = xp.empty(arcs + 1, dtype="int32")
    words = xp.arange(states * state_words + 1, dtype="int32")
    words[:state_words] += 1
    graph = Graph(xp.empty((arcs, 4), dtype="int32"), words, splits)
    for rows in chunks(arcs, xp):
        numbers = xp.arange(rows.start, rows.stop)
        # State 0's final arc shifts all that follow it.
        shift = (numbers > tokens).astype("int64")
        sources, places = (numbers - shift) // tokens, (numbers - shift) % tokens
        graph.sources[rows] = sources
        graph.destinations[rows] = (sources + places + 1) % states
        graph.labels[rows] = places + 1
        graph.scores[rows] = random_scores(numbers, seed)
        splits[rows] = sources * state_words + places // _TOKENS_PER_WORD + shift
    graph.arcs[tokens] = xp.asarray([0, states, FINAL_LABEL, 0])
    words[state_words] = FINAL_LABEL
    splits[-1] = len(words)
    return graph
