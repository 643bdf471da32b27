"""G as a back-off model, as icefall gets it from kaldilm, and its prunings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.count import pair_keys, reachable_states
from k2scale.graphs.files.arpa import Arpa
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


_START, _EMPTY_HISTORY = 0, 1


def compile_arpa(arpa: Arpa, sentence_start: int, sentence_end: int) -> Grammar:
    """Each n-gram below the highest order is a state. One whose history is missing is dropped."""
    histories = _ArpaHistories(sentence_start)
    columns: list[tuple[Array, Array, Array, Array]] = []
    backoffs = [np.array([_EMPTY_HISTORY, NONE], np.int32)]
    backoff_scores = [np.zeros(2, np.float32)]
    for order, ngrams in enumerate(arpa.orders, 1):
        sources, last_words = histories.find(ngrams.words[:, :-1]), ngrams.words[:, -1]
        rows = np.flatnonzero((sources != NONE) & (last_words != sentence_start))
        keys, firsts = np.unique(pair_keys(sources[rows], last_words[rows]), return_index=True)
        rows = rows[firsts]
        sources, words = sources[rows], last_words[rows]

        goes_on = words != sentence_end
        targets, ends = sources.copy(), ngrams.words[rows[goes_on], 1:]
        if order < len(arpa.orders):
            backoffs.append(histories.find_longest(ends))
            backoff_scores.append(ngrams.backoffs[rows[goes_on]])
            targets[goes_on] = histories.add(keys[goes_on])
        else:
            # The highest order leads straight to the history that it ends with, made if need be.
            found = histories.find(ends)
            made, numbers = np.unique(ends[found == NONE], axis=0, return_inverse=True)
            found[found == NONE] = sum(map(len, backoffs)) + numbers.ravel()
            backoffs.append(histories.find_longest(made[:, 1:]))
            backoff_scores.append(np.zeros(len(made), np.float32))
            targets[goes_on] = found
        words[~goes_on] = FINAL_LABEL
        columns.append((sources, targets, words, ngrams.scores[rows]))

    sources, targets, words, scores = map(np.concatenate, zip(*columns))
    grammar = Grammar(
        sources, targets, words, scores, np.concatenate(backoffs), np.concatenate(backoff_scores)
    )
    return grammar.select(np.argsort(sources, kind="stable")).trimmed()


class _ArpaHistories:
    """For each length, the sorted keys (state of all but the last word, last word)."""

    def __init__(self, sentence_start: int) -> None:
        self._sentence_start = sentence_start
        self._keys: list[Array] = []
        self._first_states = [_EMPTY_HISTORY + 1]

    def add(self, keys: Array) -> Array:
        first = self._first_states[-1]
        self._keys.append(keys)
        self._first_states.append(first + len(keys))
        return np.arange(first, first + len(keys))

    def find(self, words: Array) -> Array:
        """The state of each row of words, or NONE."""
        states = np.full(len(words), _EMPTY_HISTORY, np.int32)
        for length, column in enumerate(words.T):
            keys, wanted = self._keys[length], pair_keys(states, column)
            # Searching in order is several times faster than jumping about a large table.
            order = np.argsort(wanted)
            places = np.empty_like(order)
            places[order] = np.searchsorted(keys, wanted[order])
            found = np.append(keys, np.iinfo(np.int64).max)[places] == wanted
            states = np.where(found, places + self._first_states[length], NONE).astype(np.int32)
            if length == 0:
                states[column == self._sentence_start] = _START
        return states

    def find_longest(self, words: Array) -> Array:
        """The state of the longest end of each row that has one."""
        states = self.find(words)
        if (missing := np.flatnonzero(states == NONE)).size:
            states[missing] = self.find_longest(words[missing, 1:])
        return states


_ROUNDS = 8
# A sentence starts about once in twenty words.
_START_SCORE = -3.0
_UNREACHED_SCORE = -1e4


class Pruner:
    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._is_unigram = _unigram_states(grammar)[grammar.sources]
        ranks = np.empty(grammar.ngrams, np.int32)
        ranks[np.argsort(-_joint_scores(grammar), kind="stable")] = np.arange(grammar.ngrams)
        self._ranks = ranks

    def keep(self, ngrams: int) -> Grammar:
        """Prune as users do: the vocabulary goes last."""
        ranks = self._ranks - self._is_unigram * np.int32(self.grammar.ngrams)
        return self._select(ranks < np.partition(ranks, ngrams)[ngrams])

    def miniature(self, ngrams: int) -> Grammar:
        """Prune the vocabulary too, so that even a small sample has n-grams of every order."""
        return self._select(self._ranks < ngrams)

    def _select(self, chosen: Array) -> Grammar:
        grammar = self.grammar.select(chosen).trimmed()
        # Every sentence must still be able to end.
        stuck = grammar.backoffs == NONE
        stuck[grammar.sources[grammar.words == FINAL_LABEL]] = False
        states = np.flatnonzero(stuck)
        places = np.searchsorted(grammar.sources, states)
        return replace(
            grammar,
            sources=np.insert(grammar.sources, places, states),
            targets=np.insert(grammar.targets, places, states),
            words=np.insert(grammar.words, places, FINAL_LABEL),
            scores=np.insert(grammar.scores, places, 0),
        )


def _unigram_states(grammar: Grammar) -> Array:
    """Mark where backing off ends: in an n-gram model, the state of the unigrams."""
    is_target = np.zeros(grammar.states, bool)
    is_target[grammar.backoffs[grammar.backoffs != NONE]] = True
    return is_target & (grammar.backoffs == NONE)


def _joint_scores(grammar: Grammar) -> Array:
    """Score each n-gram with its history, so that none outranks the n-gram that leads to it."""
    scores = np.clip(grammar.scores, _UNREACHED_SCORE, -1e-3)
    histories = np.where(_unigram_states(grammar), 0, _UNREACHED_SCORE).astype(np.float32)
    histories[0] = max(histories[0], _START_SCORE)
    for _ in range(_ROUNDS):
        is_new = histories == _UNREACHED_SCORE
        leading = np.flatnonzero(~is_new[grammar.sources] & is_new[grammar.targets])
        if not len(leading):
            break
        reached = histories[grammar.sources[leading]] + scores[leading]
        np.maximum.at(histories, grammar.targets[leading], reached)
    return histories[grammar.sources] + scores
