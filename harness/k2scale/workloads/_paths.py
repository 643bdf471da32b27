"""Follow single sentences through a graph: a check of meaning whose cost ignores the graph's size.

Nothing here uses k2, so a result is judged by code that shares no fault with the operation.
"""

from __future__ import annotations

import bisect
import random
from dataclasses import dataclass
from typing import Iterator, Sequence

import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph

_SENTENCES = 8
_WALK = 40
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Path:
    score: float = 0.0
    labels: tuple[int, ...] = ()
    words: tuple[int, ...] = ()
    """From the aux_labels. Neither sequence holds epsilon or the final label."""

    def extended(self, graph: Graph, arc: int) -> Path:
        label = int(graph.labels[arc])
        return Path(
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


def random_paths(graph: Graph, count: int = _SENTENCES, walk: int = _WALK) -> Iterator[Path]:
    """Accepted paths, the same each time: a random walk, then on to the final state."""
    choice = random.Random(0).choice
    for _ in range(count):
        path, state = Path(), 0
        for _ in range(walk):
            arc = choice(leaving(graph, state))
            following = int(graph.destinations[arc])
            if leaving(graph, following):
                path, state = path.extended(graph, arc), following
        yield _finish(graph, path, state)


def _finish(graph: Graph, path: Path, state: int) -> Path:
    """Search depth first, last arc first: in a language model that arc backs off."""
    pending: list[tuple[Path, int]] = []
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
) -> Path | None:
    """The best path that reads `sentence`, or None. Arcs with the symbol `epsilon` read nothing.

    The sentence is of labels, or with `by_words` of aux_labels, which must be one for each arc.
    """
    symbols = graph.aux_labels if by_words else graph.labels

    def advance(paths: dict[int, Path], symbol: int, best: dict[int, Path]) -> dict[int, Path]:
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

    active = {0: Path()}
    for symbol in (*sentence, FINAL_LABEL):
        fresh = dict(active)
        while fresh and epsilon is not None:
            fresh = advance(fresh, epsilon, active)
        active = advance(active, symbol, {})
    return max(active.values(), key=lambda path: path.score, default=None)


def _matching(symbols: Array, arcs: range, symbol: int) -> list[int]:
    return [arcs.start + int(i) for i in np.flatnonzero(symbols[arcs.start : arcs.stop] == symbol)]


def assert_score(found: Path | None, expected: float) -> Path:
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
