"""MMI's denominator graph: the standard CTC topology composed with a bigram of tokens.

icefall removes the bigram's back-off arcs, so each token leads both to its own history and to the
empty one. For V tokens, state 0 is a blank with the empty history. V states follow for each of:
inside a token with its history, inside a token with the empty one, and a blank after a token.
Every pair of tokens has its bigram, so no such graph is larger.
"""

from __future__ import annotations

import math

import numpy as np

from k2scale.graphs.arrays import ArrayModule, chunks, require_int32
from k2scale.graphs.count import GraphSize
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph

# The probabilities of a token's two arcs sum to 1, so the graph favours no transcript.
HISTORY_SCORE = -0.5
_BACKOFF_SCORE = math.log(1 - math.exp(HISTORY_SCORE))


def count_denominator(tokens: int) -> GraphSize:
    """A state has a blank, two arcs for each token and a final arc. A repeated token has one."""
    return GraphSize(3 * tokens + 2, (3 * tokens + 1) * (2 * tokens + 2) - 2 * tokens)


def count_numerator(symbols: int) -> GraphSize:
    """The denominator graph, composed with one transcript."""
    return GraphSize(4 * symbols + 2, 14 * symbols - 1)


def make_denominator(tokens: int, xp: ArrayModule = np) -> Graph:
    """It is arc-sorted, and puts out tokens."""
    size = count_denominator(tokens)
    require_int32(size.arcs, "arcs in the denominator graph")
    outputs = xp.empty(size.arcs, dtype="int32")
    graph, done = Graph(xp.empty((size.arcs, 4), dtype="int32"), outputs), 0
    for rows in chunks(size.arcs + 2 * tokens, xp):
        sources, places = divmod(xp.arange(rows.start, rows.stop), 2 * tokens + 2)
        labels, backs_off = (places + 1) // 2, places % 2 == 0
        kinds, last_tokens = (sources - 1) // tokens, (sources - 1) % tokens + 1
        repeats = (labels == last_tokens) & ((kinds == 0) | (kinds == 1))
        is_blank, is_final = labels == 0, labels > tokens
        is_new = ~(repeats | is_blank | is_final)

        after_blank = xp.where((kinds == 0) | (kinds == 2), 2 * tokens + last_tokens, 0)
        destinations = xp.where(repeats, sources, labels + tokens * backs_off)
        destinations = xp.where(is_blank, after_blank, destinations)
        destinations[is_final], labels[is_final] = size.states - 1, FINAL_LABEL
        scores = xp.where(backs_off, _BACKOFF_SCORE, HISTORY_SCORE) * is_new

        kept = ~(repeats & backs_off)
        written = slice(done, done + int(kept.sum()))
        graph.arcs[written, :3] = xp.stack([sources, destinations, labels], axis=1)[kept]
        graph.scores[written] = scores[kept]
        outputs[written] = xp.where(is_new | is_final, labels, EPSILON)[kept]
        done = written.stop
    return graph
