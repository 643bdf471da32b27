"""Rescore whole lattices with a 4-gram model and take their best paths, as icefall does.

Two words compete in the lattices, and the model has every n-gram of them. So each state of a
lattice meets 15 histories. `ngrams` adds n-grams that no lattice reaches, as most in a real model.

When memory runs out, icefall prunes the lattices and tries again. This is its first try.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import Array, make_scores, require_int32, to_torch
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.graphs.lattice import LatticeShape, make_lattice
from k2scale.workloads import _adapter, grown, require_at_least
from k2scale.workloads._checks import assert_close, assert_count

UNIT = "lattices"
UNITS = {
    "grow=frames": "frames",
    "grow=states": "states a frame",
    "grow=arcs": "arcs a state",
    "grow=ngrams": "n-grams",
}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "frames", "states", "arcs", "ngrams")}

_WORDS = (1, 2)
_LONGEST_HISTORY = 3
_HISTORIES = [
    history
    for length in range(_LONGEST_HISTORY + 1)
    for history in itertools.product(_WORDS, repeat=length)
]
# A lattice starts with these further frames: three of words, and three in which to back off.
_LEAD = 2 * _LONGEST_HISTORY
# The label of an arc that has no word. The others have their word as their label.
_SILENCE = 3
_LM_SCALE = 0.5


@dataclass(frozen=True)
class RescoreInputs:
    lattices: _adapter.Fsa
    G: _adapter.Fsa
    shape: LatticeShape


class Rescored(NamedTuple):
    lattices: _adapter.Fsa
    best_paths: _adapter.Fsa


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    states: int = 5,
    arcs: int = 2,
    ngrams: int = 100_000,
    grow: str = "batch",
) -> RescoreInputs:
    axes = {"batch": batch, "frames": frames, "states": states, "arcs": arcs, "ngrams": ngrams}
    n = _dimensions(size, grow=grow, **axes)
    require_int32(n.batch * n.shape.num_arcs, "arcs in the lattices")
    G = _adapter.to_fsa_vec(_make_model(n.ngrams), device)
    G = k2.arc_sort(k2.add_epsilon_self_loops(G))
    G.lm_scores = G.scores.clone()
    picks = torch.zeros(n.batch, dtype=torch.int32, device=device)
    lattices = k2.index_fsa(_adapter.to_fsa_vec(_make_lattice(n.shape), device), picks)
    lattices.scores, lattices.lm_scores = (
        to_torch(make_scores((n.batch * n.shape.num_arcs,), seed), device) for seed in (5, 6)
    )
    return RescoreInputs(lattices, G, n.shape)


def _dimensions(size: int, **options: Any) -> SimpleNamespace:
    n = grown(size, **options)
    n.shape = LatticeShape(_LEAD + n.frames, n.states, max(len(_WORDS), n.arcs))
    return n


def _make_model(ngrams: int) -> Graph:
    """It backs off by epsilon. Each further n-gram has a history of its own, which backs off."""
    require_int32(3 * ngrams + 5 * len(_HISTORIES), "arcs in G")
    final_state, links = len(_HISTORIES) + ngrams, []
    for state, history in enumerate(_HISTORIES):
        links += [(state, _HISTORIES.index(history[1:]), EPSILON)] if history else []
        for word in _WORDS:
            links.append((state, _HISTORIES.index((*history, word)[-_LONGEST_HISTORY:]), word))
        links.append((state, final_state, FINAL_LABEL))
    model = Graph(np.zeros((len(links) + 2 * ngrams, 4), "int32"))
    model.arcs[: len(links), :3] = links
    further = model.arcs[len(links) :].reshape(ngrams, 2, 4)
    further[:, :, 0] = np.arange(len(_HISTORIES), final_state, dtype="int32")[:, None]
    further[:, 1, 2] = max(_WORDS) + 1
    model.scores[:] = make_scores((model.num_arcs,), seed=7)
    return model


def _make_lattice(shape: LatticeShape) -> Graph:
    """Its words are ragged, as those of an HLG are. After the lead, one arc of a frame has one."""
    lattice = make_lattice(shape)
    labels, _ = shape.by_frame(lattice.labels)
    labels[:] = _SILENCE
    labels[:_LONGEST_HISTORY] = np.resize(_WORDS, shape.arcs)
    labels[_LEAD:, 0, 0] = np.resize(_WORDS, shape.frames - _LEAD)
    has_word = lattice.labels != _SILENCE
    splits = np.zeros(shape.num_arcs + 1, "int32")
    np.cumsum(has_word, out=splits[1:])
    return Graph(lattice.arcs, lattice.labels[has_word], splits)


def run(inputs: RescoreInputs) -> Rescored:
    lattices = inputs.lattices
    lattices.scores = lattices.scores - lattices.lm_scores
    del lattices.lm_scores
    by_words = k2.invert(lattices)
    models = torch.zeros(lattices.shape[0], dtype=torch.int32, device=lattices.device)
    matched = k2.intersect_device(inputs.G, by_words, models, sorted_match_a=True)
    matched = k2.top_sort(k2.connect(matched))
    rescored = k2.invert(matched)
    acoustic_scores = rescored.scores - rescored.lm_scores
    rescored.scores = acoustic_scores / _LM_SCALE + rescored.lm_scores
    return Rescored(rescored, k2.shortest_path(rescored, use_double_scores=True))


def check(inputs: RescoreInputs, result: Rescored) -> None:
    """Every best path must score what a plain Viterbi search finds, and put out its own words."""
    batch, paths = inputs.lattices.shape[0], _adapter.to_graph(result.best_paths)
    assert_count(paths.num_arcs, batch * (inputs.shape.frames + 1), "arcs in its best paths")
    totals = paths.scores.reshape(batch, -1).sum(axis=1, dtype="float64")
    assert_close(totals - _viterbi(inputs), 0, "error in the score of a best path")
    assert paths.aux_labels is not None
    spoken = paths.labels[np.isin(paths.labels, _WORDS)]
    assert np.array_equal(paths.aux_labels[paths.aux_labels > EPSILON], spoken), (
        "The best paths have the wrong words."
    )


def _viterbi(inputs: RescoreInputs) -> Array:
    """The best score of each lattice. `best` holds one for each state, lattice and history."""
    shape, histories, model = inputs.shape, len(_HISTORIES), _make_model(ngrams=0)
    ending = model.labels == FINAL_LABEL
    inner = Graph(model.arcs[~ending])
    moves = np.full((len(_WORDS) + 1, histories, histories), -np.inf)
    moves[inner.labels, inner.sources, inner.destinations] = inner.scores
    np.fill_diagonal(moves[EPSILON], 0)

    words, _ = shape.by_frame(_make_lattice(shape).labels % _SILENCE)
    scores = inputs.lattices.scores.cpu().numpy().reshape(-1, shape.num_arcs).T / _LM_SCALE
    frames = scores[: -shape.states].reshape(*words.shape, -1, 1)
    arcs = np.arange(shape.arcs)
    sources = (np.arange(shape.states)[:, None] - arcs) % shape.states
    best = np.full((shape.states, scores.shape[1], histories), -np.inf)
    best[:, :, 0] = 0
    for own_words, own_scores in zip(words, frames):
        moved = np.stack([(best[..., None] + move).max(axis=2) for move in moves])
        best = (moved[own_words[sources, arcs], sources] + own_scores[sources, arcs]).max(axis=1)
    return (best + scores[-shape.states :, :, None] + model.scores[ending]).max(axis=(0, 2))


def check_options(batch: int, frames: int, states: int, arcs: int, ngrams: int) -> None:
    require_at_least(1, batch=batch, frames=frames, states=states, ngrams=ngrams)
    require_at_least(len(_WORDS), arcs=arcs)


def counts(size: int, **options: Any) -> dict[str, int]:
    """An arc with a word is made once for each history. One without may also back off."""
    n = _dimensions(size, **options)
    width, histories = n.states * n.shape.arcs, len(_HISTORIES)
    lead = width * (1 + 2 + 4 + 2 * (8 + 12 + 14))
    frame = histories + (width - 1) * (2 * histories - 1)
    return {
        "lattices": n.batch,
        "input_arcs": n.batch * n.shape.num_arcs,
        "arcs": n.batch * (lead + n.frames * frame + n.states * histories),
        "ngrams": n.ngrams,
    }


def observed(result: Rescored) -> dict[str, int]:
    return {"lattices": result.best_paths.shape[0], "arcs": _adapter.num_arcs(result.lattices)}
