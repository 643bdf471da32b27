"""G: an n-gram model with back-off arcs, in the form that icefall reads from an ARPA file.

A state is a history, and state 0 is the empty one. Words are 1..W, the commonest first. Each
other history has one back-off arc, labelled `#0` (W + 1), which puts out epsilon.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from k2scale.graphs.arrays import (
    Array,
    ArrayModule,
    chunks,
    random_bits,
    random_scores,
    require_int32,
)
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph

# The vocabulary of LibriSpeech's models.
USUAL_WORDS = 200_000


@dataclass(frozen=True)
class GrammarShape:
    """For each order from 1 up: how many n-grams there are, and how many histories they extend."""

    ngrams: tuple[int, ...]
    histories: tuple[int, ...]

    @classmethod
    def with_ngrams(cls, ngrams: int, order: int = 3) -> GrammarShape:
        # Past the usual vocabulary, words grow just enough for no history to run out of them.
        usual = min(USUAL_WORDS, math.ceil(ngrams**0.8))
        words = ngrams if order == 1 else max(usual, math.ceil(ngrams ** (2 / 3)))
        longer = [(ngrams - words + turn) // (order - 1) for turn in reversed(range(order - 1))]
        longer = [count for count in longer if count]
        histories = [min(words, (count + 1) // 2) for count in longer[:1]]
        histories += [(count + 3) // 4 for count in longer[1:]]
        return cls((words, *longer), (1, *histories))

    @classmethod
    def with_arcs(cls, arcs: int, order: int = 3) -> GrammarShape:
        fits, too_many = 0, arcs
        while too_many - fits > 1:
            middle = (fits + too_many) // 2
            if cls.with_ngrams(middle, order).num_arcs <= arcs:
                fits = middle
            else:
                too_many = middle
        shape = cls.with_ngrams(fits, order)
        # A further word adds exactly one arc.
        return cls((shape.words + arcs - shape.num_arcs, *shape.ngrams[1:]), shape.histories)

    @property
    def words(self) -> int:
        return self.ngrams[0]

    @property
    def backoff_label(self) -> int:
        return self.words + 1

    @property
    def num_arcs(self) -> int:
        """After its n-grams, each history has one more arc: to back off, or for state 0 to end."""
        return sum(self.ngrams) + sum(self.histories)


def make_grammar(shape: GrammarShape, seed: int = 0, xp: ArrayModule = np) -> Graph:
    """Make an arc-sorted, deterministic G."""
    require_int32(shape.num_arcs, "arcs in G")
    graph = Graph(xp.empty((shape.num_arcs, 4), dtype="int32"))
    splits = _split_ngrams(shape, xp)
    states = len(splits) - 1
    splits += xp.arange(states + 1)

    for rows in chunks(shape.num_arcs, xp):
        positions = xp.arange(rows.start, rows.stop)
        sources = xp.searchsorted(splits, positions, side="right") - 1
        degrees = splits[sources + 1] - splits[sources] - 1
        jitter = random_bits(positions, seed).astype("float64") / 2**32
        graph.sources[rows] = sources
        graph.labels[rows] = _pick_words(positions - splits[sources], degrees, jitter, shape, xp)
        graph.scores[rows] = random_scores(positions, seed + 1)

    histories = _Histories(graph, shape, xp)
    for rows in chunks(shape.num_arcs, xp):
        graph.destinations[rows] = histories.after(graph.sources[rows], graph.labels[rows])

    last_arcs = splits[1:] - 1
    graph.destinations[last_arcs] = histories.backoffs
    graph.labels[last_arcs] = shape.backoff_label
    aux_labels = graph.labels.copy()
    aux_labels[last_arcs] = EPSILON
    graph.destinations[shape.words] = states
    graph.labels[shape.words] = aux_labels[shape.words] = FINAL_LABEL
    return Graph(graph.arcs, aux_labels)


def _split_ngrams(shape: GrammarShape, xp: ArrayModule) -> Array:
    """Share the n-grams among the histories: one each, and the rest by a power law of rank."""
    parts, done = [xp.zeros(1, dtype="int64")], 0
    for ngrams, histories in zip(shape.ngrams, shape.histories):
        ranks = xp.arange(1, histories + 1)
        further = xp.floor(xp.sqrt(ranks / histories) * (ngrams - histories)).astype("int64")
        parts.append(done + ranks + further)
        done += ngrams
    return xp.concatenate(parts)


def _pick_words(
    places: Array, degrees: Array, jitter: Array, shape: GrammarShape, xp: ArrayModule
) -> Array:
    """Give a history's arcs distinct words in rising order, most of them common."""
    share = xp.minimum((places + jitter) / xp.maximum(degrees, 1), 1.0)
    share *= share
    share *= share
    return places + 1 + (share * (shape.words - degrees)).astype("int64")


class _Histories:
    """Which n-grams are themselves histories, and where each of those backs off to."""

    def __init__(self, graph: Graph, shape: GrammarShape, xp: ArrayModule) -> None:
        self._xp = xp
        self._order = len(shape.ngrams)
        self._span = shape.backoff_label + 1
        # A state's key is the (state, word) that it extends. States are numbered in key order.
        self._keys = xp.full(1, -1, dtype="int64")
        self.backoffs = xp.zeros(1, dtype="int64")
        first_arc = 0
        for level, count in enumerate(shape.histories[1:]):
            arcs = shape.ngrams[level] + shape.histories[level]
            self._add(graph.arcs[first_arc : first_arc + arcs], count, shape.ngrams[level])
            first_arc += arcs

    def _add(self, arcs: Array, count: int, ngrams: int) -> None:
        """Make histories of `count` of one order's n-grams, spread evenly."""
        xp = self._xp
        # A state's last arc is no n-gram.
        ngram_rows = xp.flatnonzero(arcs[:-1, 0] == arcs[1:, 0])
        chosen = Graph(arcs[ngram_rows[xp.arange(count) * ngrams // count]])
        sources, words = chosen.sources, chosen.labels
        backoffs = xp.where(sources > 0, self.after(self.backoffs[sources], words), 0)
        self._keys = xp.concatenate([self._keys, sources.astype("int64") * self._span + words])
        self.backoffs = xp.concatenate([self.backoffs, backoffs])

    def after(self, states: Array, words: Array) -> Array:
        """Find the longest history that each state, followed by its word, ends with."""
        xp = self._xp
        found = xp.zeros(len(states), dtype="int64")
        for _ in range(self._order):
            keys = states.astype("int64") * self._span + words
            places = xp.searchsorted(self._keys, keys, side="right") - 1
            found = xp.where((found == 0) & (self._keys[places] == keys), places, found)
            states = self.backoffs[states]
        return found
