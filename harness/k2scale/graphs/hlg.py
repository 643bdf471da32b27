"""An HLG of an exact number of arcs, made without composing.

Each history of the language model has the same small tree of tokens, whose leaves put out a word
and lead to another history. As in CTC, a node of the tree is two states: inside its token, and in
the blanks after it.
"""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import chunks, random_below, random_scores
from k2scale.graphs.graph import EPSILON, Graph
from k2scale.graphs.tiling import LEAD_LABEL, Link, Tiling, bypass_lead, final_link, tile

FEWEST_ARCS = 1000
"""Enough for a whole tree."""

_BRANCHES = 64
_ROUTES = 16
"""The branches that spell the same words, as back-off and homophones make a real graph do. With
this many, a lattice is about as large as that of a real HLG."""
_NODES = 1 + 2 * _BRANCHES


def make_hlg(arcs: int, tokens: int = 500) -> Graph:
    """Make an HLG with ragged aux_labels. It needs FEWEST_ARCS, and is not sorted by label."""
    pattern = _tree_with_blanks()
    tiling = Tiling.of_size(arcs, pattern)
    graph = tile(pattern, tiling)
    bypass_lead(graph, tiling)
    for rows in chunks(arcs, np):
        part = Graph(graph.arcs[rows])
        # Each history draws its own token for each label of the pattern.
        histories = (part.destinations - tiling.lead) // (2 * _NODES)
        drawn = 1 + random_below(tokens, histories * _NODES + part.labels, seed=1)
        reads = part.labels > EPSILON
        part.labels[reads] = drawn[reads]
        enters = reads & (part.sources != part.destinations)
        part.scores[:] = np.where(enters, random_scores(part.destinations, seed=2), 0)
    return graph


def _tree_with_blanks() -> list[Link]:
    """Each branch has a word of two tokens and one of three. A child 0 is the next root."""
    branches = range(1, _BRANCHES + 1)
    children = [
        list(branches),
        *([0, _BRANCHES + branch] for branch in branches),
        *([0] for _ in branches),
    ]
    spellings = [1 + (branch - 1) // _ROUTES for branch in branches]
    labels = [LEAD_LABEL, *(2 * own for own in spellings), *(2 * own + 1 for own in spellings)]
    links = []
    for node, following in enumerate(children):
        inside, after = 2 * node, 2 * node + 1
        links.append(Link(inside, inside, labels[node]))
        for state in (inside, after):
            links.append(Link(state, after, EPSILON))
            for child in following:
                word = EPSILON if child else labels[node]
                links.append(Link(state, 2 * child, labels[child], hop=word, word=word))
            links += [] if node else [final_link(state)]
    return links
