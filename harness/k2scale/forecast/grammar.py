"""G as a back-off model: states, their n-grams, and where each state backs off to."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.count import reachable_states
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph

NONE = -1


@dataclass(frozen=True)
class Grammar:
    """State 0 is the start. N-grams are ordered by source, one array element each."""

    sources: Array
    targets: Array
    words: Array
    """The end of a sentence has FINAL_LABEL here, and its own source as its target."""
    scores: Array
    backoffs: Array
    """A state for each state, or NONE."""
    backoff_scores: Array

    @property
    def ngrams(self) -> int:
        return len(self.words)

    @property
    def states(self) -> int:
        return len(self.backoffs)

    @property
    def arcs(self) -> int:
        return self.ngrams + int(np.count_nonzero(self.backoffs != NONE))

    @classmethod
    def from_graph(cls, graph: Graph, backoff_word: int) -> Grammar:
        backs_off = (graph.labels == backoff_word) | (graph.labels == EPSILON)
        ngrams, backoff_arcs = Graph(graph.arcs[~backs_off]), Graph(graph.arcs[backs_off])
        backoffs = np.full(graph.num_states - 1, NONE, np.int32)
        backoff_scores = np.zeros(len(backoffs), np.float32)
        backoffs[backoff_arcs.sources] = backoff_arcs.destinations
        backoff_scores[backoff_arcs.sources] = backoff_arcs.scores
        targets = np.where(ngrams.labels == FINAL_LABEL, ngrams.sources, ngrams.destinations)
        sources, words, scores = ngrams.sources.copy(), ngrams.labels.copy(), ngrams.scores.copy()
        return cls(sources, targets, words, scores, backoffs, backoff_scores)

    def to_graph(self, backoff_label: int) -> Graph:
        backing = np.flatnonzero(self.backoffs != NONE)
        targets = np.where(self.words == FINAL_LABEL, self.states, self.targets)
        graph = Graph(np.empty((self.arcs, 4), np.int32))
        graph.sources[:] = np.concatenate([self.sources, backing])
        graph.destinations[:] = np.concatenate([targets, self.backoffs[backing]])
        graph.labels[:] = np.concatenate([self.words, np.full(len(backing), backoff_label)])
        graph.scores[:] = np.concatenate([self.scores, self.backoff_scores[backing]])
        arcs = graph.arcs.take(np.argsort(graph.sources, kind="stable"), axis=0)
        return Graph(arcs, np.where(arcs[:, 2] == backoff_label, np.int32(EPSILON), arcs[:, 2]))

    def select(self, chosen: Array) -> Grammar:
        return replace(
            self,
            sources=self.sources[chosen],
            targets=self.targets[chosen],
            words=self.words[chosen],
            scores=self.scores[chosen],
        )

    def trimmed(self) -> Grammar:
        """Drop the states that the start does not lead to."""
        backing = np.flatnonzero(self.backoffs != NONE)
        sources = np.concatenate([self.sources, backing], dtype=np.int32)
        order = np.argsort(sources, kind="stable")
        targets = np.concatenate([self.targets, self.backoffs[backing]])[order]
        reached = reachable_states(sources[order], targets, self.states)
        kept = self.select(reached[self.sources])
        # The last entry maps NONE to itself.
        names = np.append(np.cumsum(reached, dtype=np.int32) - 1, np.int32(NONE))
        return replace(
            kept,
            sources=names[kept.sources],
            targets=names[kept.targets],
            backoffs=names[self.backoffs[reached]],
            backoff_scores=self.backoff_scores[reached],
        )
