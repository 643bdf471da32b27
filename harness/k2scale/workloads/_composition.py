"""Check a composition against its two inputs, at a cost that ignores their size."""

from __future__ import annotations

import random
from typing import Iterator

import numpy as np

from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.workloads._checks import sample
from k2scale.workloads._paths import leaving, words_of

_STEPS = 200
_TOLERANCE = 1e-3


def assert_composition(result: Graph, left: Graph, right: Graph) -> None:
    """Walk `result` at random. The inputs, taken together, must be able to follow every step.

    `left` has one aux label an arc. Of a ragged row only the first word counts, as in OpenFst.
    """
    _assert_well_formed(result)
    choice = random.Random(0).choice
    state, pairs = 0, {(0, 0)}
    for _ in range(_STEPS):
        arcs = leaving(result, state)
        if not arcs:
            assert state != 0, "The result's start state has no arcs."
            state, pairs = 0, {(0, 0)}
            continue
        arc = choice(arcs)
        label, score = int(result.labels[arc]), float(result.scores[arc])
        words = words_of(result, arc)[:1]
        pairs = {
            following
            for pair in pairs
            for following, its_score, its_words in _moves(left, right, pair, label)
            if (its_score == score or abs(its_score - score) <= _TOLERANCE * (1 + abs(score)))
            and (its_words == words or label == FINAL_LABEL)
        }
        assert pairs, f"Arc {arc:,} of the result matches no arcs of the inputs."
        state = int(result.destinations[arc])


def _assert_well_formed(result: Graph) -> None:
    if result.aux_row_splits is not None:
        assert result.aux_labels is not None
        assert len(result.aux_row_splits) == result.num_arcs + 1, "aux_labels lack rows."
        assert result.aux_row_splits[-1] == len(result.aux_labels), "aux_labels lack values."
    for rows in sample(result.num_arcs):
        assert (np.diff(result.sources[rows]) >= 0).all(), "The result's states are out of order."
        assert (result.destinations[rows] >= 0).all(), "The result has a negative state."


def _moves(
    left: Graph, right: Graph, pair: tuple[int, int], label: int
) -> Iterator[tuple[tuple[int, int], float, tuple[int, ...]]]:
    """Yield the pair reached, the score and the word of each way for the inputs to read `label`."""
    assert left.aux_labels is not None
    here, there = pair
    if label == EPSILON:
        for other in _reading(right, there, EPSILON):
            reached = (here, int(right.destinations[other]))
            yield reached, float(right.scores[other]), words_of(right, other)[:1]
    for arc in _reading(left, here, label):
        output, following = int(left.aux_labels[arc]), int(left.destinations[arc])
        if output == EPSILON:
            yield (following, there), float(left.scores[arc]), ()
            continue
        for other in _reading(right, there, output):
            score = float(left.scores[arc] + right.scores[other])
            yield (following, int(right.destinations[other])), score, words_of(right, other)[:1]


def _reading(graph: Graph, state: int, label: int) -> list[int]:
    arcs = leaving(graph, state)
    return [arcs[i] for i in np.flatnonzero(graph.labels[arcs.start : arcs.stop] == label)]
