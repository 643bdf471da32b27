"""Score a batch of sentences with one language model, as n-best rescoring does."""

from __future__ import annotations

from dataclasses import dataclass

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import array_module, chunks, random_below, require_int32, to_torch
from k2scale.graphs.graph import FINAL_LABEL, Graph
from k2scale.graphs.tiling import Link, Tiling, final_link, tile
from k2scale.workloads import _adapter, require_at_least
from k2scale.workloads._checks import assert_close, assert_count, assert_same, sample

UNIT = "arcs"
VERSION = 2
PRELOAD = ("torch", "k2")
WARM_UP_SIZE = 1000
# k2 cannot index the scores of a graph with one arc.
SMALLEST = 2
CHOICES = {"matching": ("sorted", "unsorted")}

_LENGTH = 8
"""The arcs of a sentence, its final arc included. The last sentence may be shorter."""
_HISTORIES = 7


@dataclass(frozen=True)
class IntersectDeviceInputs:
    model: _adapter.Fsa
    sentences: _adapter.Fsa
    model_of_sentence: _adapter.Tensor
    sorted_matching: bool


def setup(
    size: int, device: str, words: int = 1000, matching: str = "sorted"
) -> IntersectDeviceInputs:
    count = -(-size // _LENGTH)
    require_int32(size + count, "states")
    xp = array_module(device)
    model = Graph(tile(_model_links(words), Tiling(copies=1, lead=0), xp).arcs)
    labels = xp.empty(size - count, dtype="int32")
    for rows in chunks(len(labels), xp):
        places = xp.arange(rows.start, rows.stop)
        choices = xp.where(places % (_LENGTH - 1) == 0, words, _common(words))
        labels[rows] = 1 + random_below(choices, places, seed=0)
    splits = xp.arange(count + 1, dtype="int32") * (_LENGTH - 1)
    splits[-1] = len(labels)
    sentences = _adapter.make_ragged(to_torch(labels, device), to_torch(splits, device))
    return IntersectDeviceInputs(
        _adapter.to_fsa_vec(model, device),
        k2.linear_fsa(sentences),
        torch.zeros(count, dtype=torch.int32, device=device),
        matching == "sorted",
    )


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
    return k2.intersect_device(
        inputs.model,
        inputs.sentences,
        inputs.model_of_sentence,
        sorted_match_a=inputs.sorted_matching,
    )


def check(inputs: IntersectDeviceInputs, result: _adapter.Fsa) -> None:
    """The model is deterministic, so each sentence comes back as it was, with scores."""
    count = len(inputs.model_of_sentence)
    assert_count(result.shape[0], count, "graphs")
    table = _adapter.arc_table(result)
    assert_same(table[:, :3], _adapter.arc_table(inputs.sentences)[:, :3], "arcs")
    model, found = _adapter.to_graph(inputs.model), Graph(table.cpu().numpy())
    starts = np.searchsorted(model.sources, np.arange(_HISTORIES + 2))
    for rows in sample(found.num_arcs):
        arcs = np.arange(rows.start, rows.stop, rows.step)
        labels = found.labels[arcs]
        states = np.where(arcs % _LENGTH, 1 + found.labels[arcs - 1] % _HISTORIES, 0)
        taken = np.where(labels == FINAL_LABEL, starts[states + 1], starts[states] + labels) - 1
        assert_close(found.scores[arcs], model.scores[taken], "score of an arc")


def check_options(words: int = 1000, matching: str = "sorted") -> None:
    require_at_least(1, words=words)


def counts(size: int, words: int = 1000, matching: str = "sorted") -> dict[str, int]:
    """k2 advances all sentences an arc at a time, with room for every state that it may reach."""
    states = keys = 0
    for position in range(_LENGTH):
        active = (size - position + _LENGTH - 1) // _LENGTH
        leaving = 1 + (_common(words) if position else words)
        states += active
        keys = max(keys, states + active * (1 if matching == "sorted" else leaving))
    return {"arcs": size, "hash_keys": keys}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}
