"""An ARPA model as the G that icefall gets from kaldilm."""

from __future__ import annotations

import numpy as np

from k2scale.forecast.grammar import NONE, Grammar
from k2scale.graphs.arrays import Array
from k2scale.graphs.count import pair_keys
from k2scale.graphs.files.arpa import Arpa
from k2scale.graphs.graph import FINAL_LABEL

_START, _EMPTY_HISTORY = 0, 1


def compile_arpa(arpa: Arpa, sentence_start: int, sentence_end: int) -> Grammar:
    """Each n-gram below the highest order is a state. One whose history is missing is dropped."""
    histories = _Histories(sentence_start)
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

    sources, targets, words, scores = map(np.concatenate, zip(*columns, strict=True))
    grammar = Grammar(
        sources, targets, words, scores, np.concatenate(backoffs), np.concatenate(backoff_scores)
    )
    return grammar.select(np.argsort(sources, kind="stable")).trimmed()


class _Histories:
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
