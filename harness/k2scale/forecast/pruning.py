"""Smaller versions of a grammar: its likeliest n-grams, as a count cut-off would leave them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from k2scale.forecast.grammar import NONE, Grammar
from k2scale.graphs.arrays import Array
from k2scale.graphs.graph import FINAL_LABEL

_ROUNDS = 8
# A sentence starts about once in twenty words.
_START_SCORE = -3.0
_UNREACHED_SCORE = -1e4


class Pruner:
    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self._is_unigram = _last_resorts(grammar)[grammar.sources]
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


def _last_resorts(grammar: Grammar) -> Array:
    """Mark where backing off ends: in an n-gram model, the state of the unigrams."""
    is_target = np.zeros(grammar.states, bool)
    is_target[grammar.backoffs[grammar.backoffs != NONE]] = True
    return is_target & (grammar.backoffs == NONE)


def _joint_scores(grammar: Grammar) -> Array:
    """Score each n-gram with its history, so that none outranks the n-gram that leads to it."""
    scores = np.clip(grammar.scores, _UNREACHED_SCORE, -1e-3)
    histories = np.where(_last_resorts(grammar), 0, _UNREACHED_SCORE).astype(np.float32)
    histories[0] = max(histories[0], _START_SCORE)
    for _ in range(_ROUNDS):
        is_new = histories == _UNREACHED_SCORE
        leading = np.flatnonzero(~is_new[grammar.sources] & is_new[grammar.targets])
        if not len(leading):
            break
        reached = histories[grammar.sources[leading]] + scores[leading]
        np.maximum.at(histories, grammar.targets[leading], reached)
    return histories[grammar.sources] + scores
