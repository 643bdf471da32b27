"""Result checks whose cost ignores the result's size: on samples, sentences and single states."""

from __future__ import annotations

import bisect
import random
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph

_WHOLE_UP_TO = 2**20
_END = 2**16
# A prime, so that the sample does not fall in step with a structure of the data.
_STRIDE = 1021
_STEPS = 200
_SCORE_TOLERANCE = 1e-3
_SENTENCES = 8
_WALK = 40
_TOLERANCE = 0.02


def sample(count: int) -> list[slice]:
    """Cover all of a short range. Of a long one, cover both ends and a stride through the rest."""
    if count <= _WHOLE_UP_TO:
        return [slice(0, count, 1)]
    return [slice(0, _END, 1), slice(_END, count, _STRIDE), slice(count - _END, count, 1)]


def assert_count(found: int, expected: int, what: str) -> None:
    assert found == expected, f"The result has {found:,} {what}, not {expected:,}."


def assert_same(found: Any, expected: Any, what: str) -> None:
    """Compare two tensors, or two arrays, on a sample of their rows."""
    assert_count(len(found), len(expected), what)
    for rows in sample(len(expected)):
        assert bool((found[rows] == expected[rows]).all()), f"The result's {what} are wrong."


def assert_close(found: Any, expected: Any, what: str, slack: float = 0.0) -> None:
    """Compare numbers or arrays within float32's rounding, and `slack` more. NaN is never close."""
    close = np.isclose(found, expected, rtol=_SCORE_TOLERANCE, atol=_TOLERANCE + slack)
    if not close.all():
        got, wanted = (
            np.broadcast_to(x, close.shape).flat[close.argmin()] for x in (found, expected)
        )
        raise AssertionError(f"The {what} has {got:.3f} in place of {wanted:.3f}.")


@dataclass(frozen=True)
class ScoredPath:
    score: float = 0.0
    labels: tuple[int, ...] = ()
    words: tuple[int, ...] = ()
    """From the aux_labels. Neither sequence holds epsilon or the final label."""

    def extended(self, graph: Graph, arc: int) -> ScoredPath:
        label = int(graph.labels[arc])
        return ScoredPath(
            self.score + float(graph.scores[arc]),
            (*self.labels, label) if label > EPSILON else self.labels,
            self.words + words_of(graph, arc),
        )


def words_of(graph: Graph, arc: int) -> tuple[int, ...]:
    if graph.aux_labels is None:
        return ()
    first, end = (arc, arc + 1) if graph.aux_row_splits is None else graph.aux_row_splits[arc:][:2]
    return tuple(int(word) for word in graph.aux_labels[first:end] if word > EPSILON)


def leaving(graph: Graph, state: int) -> range:
    """The numbers of a state's arcs."""
    # numpy's searchsorted would first copy the whole column.
    first = bisect.bisect_left(graph.sources, state)
    return range(first, bisect.bisect_right(graph.sources, state, first))


def random_paths(graph: Graph, count: int = _SENTENCES, walk: int = _WALK) -> Iterator[ScoredPath]:
    """Accepted paths, the same each time: a random walk, then on to the final state."""
    choice = random.Random(0).choice
    for _ in range(count):
        path, state = ScoredPath(), 0
        for _ in range(walk):
            arc = choice(leaving(graph, state))
            following = int(graph.destinations[arc])
            if leaving(graph, following):
                path, state = path.extended(graph, arc), following
        yield _finish(graph, path, state)


def _finish(graph: Graph, path: ScoredPath, state: int) -> ScoredPath:
    """Search depth first, last arc first: in a language model that arc backs off."""
    pending: list[tuple[ScoredPath, int]] = []
    seen = set()
    while True:
        arcs = range(0) if state in seen else leaving(graph, state)
        seen.add(state)
        for arc in _matching(graph.labels, arcs, FINAL_LABEL):
            return path.extended(graph, arc)
        pending += ((path, arc) for arc in arcs)
        path, arc = pending.pop()
        path, state = path.extended(graph, arc), int(graph.destinations[arc])


def best_path(
    graph: Graph, sentence: Sequence[int], by_words: bool = False, epsilon: int | None = EPSILON
) -> ScoredPath | None:
    """The best path that reads `sentence`, or None. Arcs with the symbol `epsilon` read nothing.

    The sentence is of labels, or with `by_words` of aux_labels, which must be one for each arc.
    """
    symbols = graph.aux_labels if by_words else graph.labels

    def advance(
        paths: dict[int, ScoredPath], symbol: int, best: dict[int, ScoredPath]
    ) -> dict[int, ScoredPath]:
        """Cross one arc from each of `paths`, and return those that improved on `best`."""
        column = graph.labels if symbol == FINAL_LABEL else symbols
        improved = {}
        for state, path in paths.items():
            for arc in _matching(column, leaving(graph, state), symbol):
                if symbol != FINAL_LABEL and graph.labels[arc] == FINAL_LABEL:
                    continue
                following, longer = int(graph.destinations[arc]), path.extended(graph, arc)
                if following not in best or longer.score > best[following].score:
                    best[following] = improved[following] = longer
        return improved

    active = {0: ScoredPath()}
    for symbol in (*sentence, FINAL_LABEL):
        fresh = dict(active)
        while fresh and epsilon is not None:
            fresh = advance(fresh, epsilon, active)
        active = advance(active, symbol, {})
    return max(active.values(), key=lambda path: path.score, default=None)


def _matching(symbols: Array, arcs: range, symbol: int) -> list[int]:
    return [arcs.start + int(i) for i in np.flatnonzero(symbols[arcs.start : arcs.stop] == symbol)]


def assert_score(found: ScoredPath | None, expected: float) -> ScoredPath:
    assert found is not None, "The result rejects a sentence that it should accept."
    assert abs(found.score - expected) <= _TOLERANCE, (
        f"The result scores a sentence {found.score:.3f}, not {expected:.3f}."
    )
    return found


def assert_equivalent(
    result: Graph, source: Graph, count: int = _SENTENCES, walk: int = _WALK
) -> None:
    """Sentences drawn from `source` must keep their best score and their words in `result`."""
    for drawn in random_paths(source, count, walk):
        expected = best_path(source, drawn.labels)
        assert expected is not None
        found = assert_score(best_path(result, drawn.labels), expected.score)
        assert found.words == expected.words, "The result gives a sentence the wrong words."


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
            if (its_score == score or abs(its_score - score) <= _SCORE_TOLERANCE * (1 + abs(score)))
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
    return _matching(graph.labels, leaving(graph, state), label)
