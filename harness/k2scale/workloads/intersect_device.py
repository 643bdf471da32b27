"""Score a batch of sentences with one language model, as n-best rescoring does.

`matching=swapped` makes the model the second graph, all of whose arcs k2 tries. The first is then
one lattice, whose sentences have a word each.
"""

from __future__ import annotations

from dataclasses import dataclass

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import (
    ArrayModule,
    array_module,
    chunks,
    random_below,
    require_int32,
    to_torch,
)
from k2scale.graphs.graph import FINAL_LABEL, Graph
from k2scale.graphs.lattice import LatticeShape, make_lattice
from k2scale.graphs.tiling import Link, Tiling, final_link, tile
from k2scale.workloads import _adapter, require_at_least
from k2scale.workloads._checks import assert_close, assert_count, assert_same, sample

UNIT = "arcs"
UNITS = {"matching=swapped": "sentences"}
VERSION = 2
PRELOAD = ("torch", "k2")
WARM_UP_SIZE = 1000
# k2 cannot index the scores of a graph with one arc.
SMALLEST = 2
CHOICES = {"matching": ("sorted", "unsorted", "swapped")}

_LENGTH = 8
"""The arcs of a sentence, its final arc included. The last sentence may be shorter."""
_HISTORIES = 7


@dataclass(frozen=True)
class IntersectDeviceInputs:
    model: _adapter.Fsa
    sentences: _adapter.Fsa
    first_of_second: _adapter.Tensor
    """For each of the second graphs, the first graph that it meets."""
    matching: str


def setup(
    size: int, device: str, words: int = 1000, matching: str = "sorted"
) -> IntersectDeviceInputs:
    xp = array_module(device)
    model = Graph(tile(_model_links(words), Tiling(copies=1, lead=0), xp).arcs)
    make = _make_lattice if matching == "swapped" else _make_sentences
    sentences = make(size, words, xp, device)
    firsts = torch.zeros(sentences.shape[0], dtype=torch.int32, device=device)
    return IntersectDeviceInputs(_adapter.to_fsa_vec(model, device), sentences, firsts, matching)


def _make_sentences(size: int, words: int, xp: ArrayModule, device: str) -> _adapter.Fsa:
    count = -(-size // _LENGTH)
    require_int32(size + count, "states")
    labels = xp.empty(size - count, dtype="int32")
    for rows in chunks(len(labels), xp):
        places = xp.arange(rows.start, rows.stop)
        choices = xp.where(places % (_LENGTH - 1) == 0, words, _common(words))
        labels[rows] = 1 + random_below(choices, places, seed=0)
    splits = xp.arange(count + 1, dtype="int32") * (_LENGTH - 1)
    splits[-1] = len(labels)
    return k2.linear_fsa(_adapter.make_ragged(to_torch(labels, device), to_torch(splits, device)))


def _make_lattice(size: int, words: int, xp: ArrayModule, device: str) -> _adapter.Fsa:
    lattice = Graph(make_lattice(LatticeShape(frames=1, states=size, arcs=1), xp).arcs)
    for rows in chunks(size, xp):
        lattice.labels[rows] = 1 + xp.arange(rows.start, rows.stop) * words // size
    return _adapter.to_fsa_vec(lattice, device)


def _common(words: int) -> int:
    return max(1, words // 10)


def _model_links(words: int) -> list[Link]:
    """As in a real model, the start state has every word, and the others only the common ones."""
    require_int32(words + 1 + _HISTORIES * (_common(words) + 1), "arcs in the model")
    links = []
    for state, degree in enumerate([words] + [_common(words)] * _HISTORIES):
        links += [Link(state, 1 + word % _HISTORIES, word) for word in range(1, degree + 1)]
        links.append(final_link(state))
    return links


def run(inputs: IntersectDeviceInputs) -> _adapter.Fsa:
    first, second = inputs.model, inputs.sentences
    if inputs.matching == "swapped":
        first, second = second, first
    is_sorted = inputs.matching != "unsorted"
    return k2.intersect_device(first, second, inputs.first_of_second, sorted_match_a=is_sorted)


def check(inputs: IntersectDeviceInputs, result: _adapter.Fsa) -> None:
    """The model is deterministic, so each sentence comes back as it was, with scores."""
    assert_count(result.shape[0], inputs.sentences.shape[0], "graphs")
    table = _adapter.arc_table(result)
    assert_same(table[:, :3], _adapter.arc_table(inputs.sentences)[:, :3], "arcs")
    model, found = _adapter.to_graph(inputs.model), Graph(table.cpu().numpy())
    starts = np.searchsorted(model.sources, np.arange(_HISTORIES + 2))
    to_previous = found.num_arcs // 2 if inputs.matching == "swapped" else 1
    for rows in sample(found.num_arcs):
        arcs = np.arange(rows.start, rows.stop, rows.step)
        labels = found.labels[arcs]
        states = np.where(found.sources[arcs], 1 + found.labels[arcs - to_previous] % _HISTORIES, 0)
        taken = np.where(labels == FINAL_LABEL, starts[states + 1], starts[states] + labels) - 1
        assert_close(found.scores[arcs], model.scores[taken], "score of an arc")


def check_options(words: int = 1000, matching: str = "sorted") -> None:
    require_at_least(1, words=words)


def counts(size: int, words: int = 1000, matching: str = "sorted") -> dict[str, int]:
    """k2 advances all sentences an arc at a time, with room for every state that it may reach."""
    if matching == "swapped":
        return {"arcs": 2 * size, "tried_arcs": max(1 + words, size * (1 + _common(words)))}
    states = keys = 0
    for position in range(_LENGTH):
        active = (size - position + _LENGTH - 1) // _LENGTH
        leaving = 1 + (_common(words) if position else words)
        states += active
        keys = max(keys, states + active * (1 if matching == "sorted" else leaving))
    return {"arcs": size, "hash_keys": keys}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}
