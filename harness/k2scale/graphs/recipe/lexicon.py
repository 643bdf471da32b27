"""The user's lexicon with disambiguation symbols, and L as icefall builds it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.count import GraphSize, expand_ranges
from k2scale.graphs.files.lang import BACKOFF, LONGEST_SPELLING, Lang
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.graphs.lexicon import disambiguate

_HALF = np.float32(math.log(0.5)).view(np.int32)


@dataclass(frozen=True)
class Lexicon:
    spellings: Array
    """Distinct rows in dictionary order, none a prefix of another, padded with 0."""
    lengths: Array
    words: Array
    tokens: int
    backoff_token: int
    """This label and those above it disambiguate."""
    backoff_word: int
    silence: int | None

    @classmethod
    def from_lang(cls, lang: Lang) -> Lexicon:
        backoff_token = lang.token_ids[BACKOFF]
        table = disambiguate(lang.spellings, backoff_token - 1, np)
        order = np.lexsort(table.T[::-1])
        return cls(
            spellings=table[order],
            lengths=np.count_nonzero(table, axis=1).astype(np.int32)[order],
            words=lang.words[order],
            tokens=lang.tokens,
            backoff_token=backoff_token,
            backoff_word=lang.word_ids[BACKOFF],
            silence=lang.silence,
        )

    @property
    def size(self) -> GraphSize:
        """Of L."""
        words, tokens = len(self.words), int(self.lengths.sum())
        if self.silence is None:
            return GraphSize(tokens - words + 2, tokens + 2)
        return GraphSize(tokens - words + 4, tokens + words + 5)

    def only(self, words: Array) -> Lexicon:
        kept = np.isin(self.words, words)
        kept[0] |= not kept.any()  # L needs a word.
        return replace(
            self, spellings=self.spellings[kept], lengths=self.lengths[kept], words=self.words[kept]
        )

    def rows_of(self, words: Array) -> tuple[Array, Array]:
        """List the rows that spell any of `words`, each with the index of its word."""
        beyond = int(self.words.max()) + 1
        splits = np.concatenate([[0], np.cumsum(np.bincount(self.words, minlength=beyond + 1))])
        words = np.where((words < 0) | (words > beyond), beyond, words)
        places, owners = expand_ranges(splits[words], splits[words + 1])
        return np.argsort(self.words, kind="stable")[places], owners

    def to_graph(self) -> Graph:
        """Each word is a chain from the loop state back to it, or to the state before a silence."""
        loop, pause, first_inner = (0, 0, 1) if self.silence is None else (1, 2, 3)
        rows, depths = np.nonzero(self.spellings)
        is_last = depths + 1 == self.lengths[rows]
        inner = first_inner - 1 + np.cumsum(~is_last)
        final = int(inner[-1]) + 1
        chains = np.zeros((len(rows), 5), np.int32)
        chains[:, 0] = np.where(depths == 0, loop, np.roll(inner, 1))
        chains[:, 1] = np.where(is_last, loop, inner)
        chains[:, 2] = self.spellings[rows, depths]
        chains[:, 4] = np.where(depths == 0, self.words[rows], EPSILON)
        others = [
            (loop, loop, self.backoff_token, 0, self.backoff_word),
            (loop, final, FINAL_LABEL, 0, FINAL_LABEL),
        ]
        if self.silence is not None:
            chains[is_last, 3] = _HALF
            to_pause = chains[is_last]
            to_pause[:, 1] = pause
            chains = np.concatenate([chains, to_pause])
            others += [(0, state, EPSILON, int(_HALF), EPSILON) for state in (loop, pause)]
            others.append((pause, loop, self.silence, 0, EPSILON))
        table = np.concatenate([chains, np.array(others, np.int32)])
        table = table[np.argsort(table[:, 0], kind="stable")]
        return Graph(table[:, :4].copy(), table[:, 4].copy())


def respell(lang: Lang, graph: Graph) -> Lang | None:
    """Take the spellings and the silence from L itself. None if it is not of icefall's form."""
    ends = graph.sources[graph.labels == FINAL_LABEL]
    if len(ends) != 1 or graph.aux_labels is None or graph.aux_row_splits is not None:
        return None
    loop, silence = int(ends[0]), None
    kept = graph.aux_labels != lang.word_ids[BACKOFF]
    if loop != 0:
        pauses = graph.destinations[(graph.sources == 0) & (graph.destinations != loop)]
        silences = graph.labels[np.isin(graph.sources, pauses)]
        if len(pauses) != 1 or len(silences) != 1:
            return None
        silence = int(silences[0])
        kept &= (graph.destinations != pauses[0]) & (graph.sources != 0)

    entering = kept & (graph.sources == loop) & (graph.aux_labels > EPSILON)
    inner = np.flatnonzero(kept & (graph.sources != loop))
    if not entering.any() or (np.diff(graph.sources[inner]) == 0).any():
        return None
    # A finished word waits in the loop state, adding zeros.
    onward = np.full(graph.num_states, loop)
    labels = np.zeros(graph.num_states, np.int32)
    onward[graph.sources[inner]] = graph.destinations[inner]
    labels[graph.sources[inner]] = graph.labels[inner]
    columns, states = [graph.labels[entering]], graph.destinations[entering]
    while (states != loop).any():
        if len(columns) > LONGEST_SPELLING:
            return None
        columns.append(labels[states])
        states = onward[states]
    spellings = np.stack(columns, axis=1)
    spellings[spellings >= lang.token_ids[BACKOFF]] = 0
    if (spellings[:, 0] <= 0).any() or ((spellings[:, :-1] <= 0) & (spellings[:, 1:] != 0)).any():
        return None
    return replace(lang, spellings=spellings, words=graph.aux_labels[entering], silence=silence)
