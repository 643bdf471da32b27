"""L: the lexicon, which maps tokens to words, in the form of icefall's L_disambig.

Words are 1..W, and W + 1 is the word `#0`. Tokens are 1..V, V + 1 is the token `#0`, and the
labels above it tell apart words that sound alike.
"""

from __future__ import annotations

import numpy as np

from k2scale.graphs.arrays import Array, ArrayModule, random_below, require_int32
from k2scale.graphs.graph import FINAL_LABEL, Graph

_SPARE_LENGTHS = 3


def make_lexicon(words: int, tokens: int, seed: int = 0, xp: ArrayModule = np) -> Graph:
    """Make L for invented words. Like icefall's, it is not arc-sorted."""
    return compile_lexicon(_invent_spellings(words, tokens, seed, xp), tokens, xp)


def _invent_spellings(words: int, tokens: int, seed: int, xp: ArrayModule) -> Array:
    """Rare words are longer, and so are all words when tokens are few. Low tokens are common."""
    radix = max(2, tokens // 4)
    steps = [radix**power for power in range(1, 32) if radix**power < words]
    width = len(steps) + _SPARE_LENGTHS
    require_int32(words * (width + 1), "tokens in L")
    ranks = xp.arange(words)
    lengths = 1 + random_below(_SPARE_LENGTHS, ranks, seed)
    for step in steps:
        lengths[step:] += 1
    spellings = xp.zeros((words, width), dtype="int32")
    for position in range(width):
        counters = ranks * width + position
        bounds = 1 + random_below(tokens, counters, seed + 1)
        drawn = 1 + random_below(bounds, counters, seed + 2)
        spellings[:, position] = drawn * (position < lengths)
    return spellings


def compile_lexicon(spellings: Array, tokens: int, xp: ArrayModule = np) -> Graph:
    """Row i of `spellings` holds the tokens of word i + 1, padded with zeros.

    Each word is a chain from state 0 back to state 0, and its first arc puts the word out.
    """
    table = disambiguate(spellings, tokens, xp)
    words = len(table)
    inner_lengths = (table[:, 1:] != 0).sum(axis=1)
    inner_ends = xp.cumsum(inner_lengths)
    inner_labels = table[:, 1:][table[:, 1:] != 0]
    inner_states = len(inner_labels)
    total = words + 2 + inner_states
    graph = Graph(xp.zeros((total, 4), dtype="int32"), xp.zeros(total, dtype="int32"))
    assert graph.aux_labels is not None

    graph.destinations[:words] = xp.where(inner_lengths > 0, inner_ends - inner_lengths + 1, 0)
    graph.labels[:words] = table[:, 0]
    # The `#0` loop lets G's back-off arcs through.
    graph.labels[words] = tokens + 1
    graph.aux_labels[: words + 1] = xp.arange(1, words + 2)
    graph.destinations[words + 1] = inner_states + 1
    graph.labels[words + 1] = graph.aux_labels[words + 1] = FINAL_LABEL

    inner = Graph(graph.arcs[words + 2 :])
    inner.sources[:] = xp.arange(1, inner_states + 1)
    inner.destinations[:] = inner.sources + 1
    inner.destinations[inner_ends[inner_lengths > 0] - 1] = 0
    inner.labels[:] = inner_labels
    return graph


def disambiguate(spellings: Array, tokens: int, xp: ArrayModule) -> Array:
    """End a spelling with #1, #2, ... if another equals or extends it, so L∘G can determinize."""
    words, width = spellings.shape
    table = xp.zeros((words, width + 1), dtype="int32")
    table[:, :width] = spellings
    if words < 2:
        return table
    # In dictionary order, a spelling stands right before those that equal or extend it.
    order = xp.lexsort(xp.ascontiguousarray(spellings.T[::-1]))
    this, following = spellings[order[:-1]], spellings[order[1:]]
    repeats = xp.zeros(words, dtype="bool")
    repeats[1:] = (this == following).all(axis=1)
    ambiguous = repeats.copy()
    ambiguous[:-1] |= ((this == following) | (this == 0)).all(axis=1)
    first_of_group = xp.flatnonzero(~repeats)[xp.cumsum(~repeats) - 1]
    symbols = tokens + 2 + xp.arange(words) - first_of_group
    marked = order[ambiguous]
    table[marked, (spellings[marked] != 0).sum(axis=1)] = symbols[ambiguous]
    return table
