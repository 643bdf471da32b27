"""Graphs with epsilon arcs, and what removing those gives in k2 and in OpenFst.

OpenFst joins an epsilon path to the arcs that follow it. k2 joins it to those that precede it,
unless fewer follow, so the two results differ in size.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from k2scale.graphs.arrays import ArrayModule, require_int32
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.graphs.tiling import Link, Tiling, final_link, tile


@dataclass(frozen=True)
class Removal:
    k2_arcs: int
    openfst_arcs: int
    traced_arcs: int
    """The input arcs that k2's result arcs stand for, summed: the length of its arc map."""


@dataclass(frozen=True)
class EpsilonGraph:
    make: Callable[[int, ArrayModule], Graph]
    removal: Callable[[int], Removal]


_WORDS = 4
_UNIGRAM, _BIGRAM, _TRIGRAM = range(3)


def _words(source: int, destination: int) -> list[Link]:
    labels = range(1 + source * _WORDS, 1 + (source + 1) * _WORDS)
    return [Link(source, destination, label, hop, label) for hop, label in enumerate(labels, 1)]


_BACKOFF = [
    *_words(_UNIGRAM, _BIGRAM),
    final_link(_UNIGRAM),
    *_words(_BIGRAM, _TRIGRAM),
    Link(_BIGRAM, _UNIGRAM, EPSILON),
    *_words(_TRIGRAM, _TRIGRAM),
    Link(_TRIGRAM, _BIGRAM, EPSILON),
]


def _make_backoff(arcs: int, xp: ArrayModule) -> Graph:
    """A trigram model whose back-off arcs are epsilon, as LG's are once `#0` is erased."""
    return tile(_BACKOFF, Tiling.of_size(arcs, _BACKOFF), xp)


def _remove_backoff(arcs: int) -> Removal:
    tiling = Tiling.of_size(arcs, _BACKOFF)
    return Removal(*(tiling.count(n) for n in (7 * _WORDS + 2, 6 * _WORDS + 3, 14 * _WORDS + 4)))


def _split_loop(arcs: int) -> tuple[int, Tiling]:
    """Three arcs for each word and a final arc. The rest lead in."""
    words, spare = divmod(arcs - 2, 3)
    return (words, Tiling(1, spare + 1)) if words > 0 else (0, Tiling(0, arcs))


def _make_word_loop(arcs: int, xp: ArrayModule) -> Graph:
    """The closure of a union of words: epsilon arcs lead from one state to each, and back."""
    require_int32(arcs, "arcs")
    words, tiling = _split_loop(arcs)
    numbers = xp.arange(1, words + 1, dtype="int32")
    links = xp.zeros((3 * words + 1, len(Link._fields)), dtype="int32")
    source, destination, label, _, word = (links[:, column] for column in range(links.shape[1]))
    say = slice(words + 1, 2 * words + 1)
    destination[:words] = source[say] = label[say] = word[say] = numbers
    label[words] = FINAL_LABEL
    destination[say] = source[say.stop :] = words + numbers
    return tile(links, tiling, xp)


def _remove_word_loop(arcs: int) -> Removal:
    words, tiling = _split_loop(arcs)
    return Removal(
        tiling.count(words**2 + 3 * words + 1),
        tiling.count(words**2 + 3 * words + 1),
        tiling.count(3 * words**2 + 5 * words + 1),
    )


EPSILON_GRAPHS = {
    "backoff": EpsilonGraph(_make_backoff, _remove_backoff),
    "word-loop": EpsilonGraph(_make_word_loop, _remove_word_loop),
}
