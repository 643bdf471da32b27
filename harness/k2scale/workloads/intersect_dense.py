"""Intersect a graph with a batch of network outputs, as MMI training and decoding do."""

from __future__ import annotations

from dataclasses import dataclass

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import Array, array_module, random_scores, require_int32, to_torch
from k2scale.graphs.graph import FINAL_LABEL, Graph
from k2scale.graphs.tiling import Tiling, fan, scramble_labels, tile
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, require_at_least

UNIT = "utterances"
VERSION = 1
PRELOAD = ("torch", "k2")

_PATTERN = fan(3)
# Utterances are windows, a frame apart, on one stretch of output.
_WINDOWS = 61
_OUTPUT_BEAM = 8.0
_SEARCH_BEAM = 20.0
_MIN_ACTIVE, _MAX_ACTIVE = 30, 10_000
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Inputs:
    graph: _adapter.Fsa
    graphs: _adapter.Fsa
    """A copy for each utterance, or for the pruned search one for all."""
    log_probs: _adapter.Tensor
    outputs: object
    batch: int
    pruned: bool


def setup(
    size: int,
    device: str,
    frames: int = 250,
    tokens: int = 500,
    states: int = 4096,
    pruned: bool = False,
) -> Inputs:
    require_int32(size * (frames + 1), "frames")
    if not pruned:
        require_int32(size * (states - 1) * len(_PATTERN), "arcs in the batch's graphs")
    xp = array_module(device)
    source = Graph(tile(_PATTERN, Tiling(states - 1, lead=0), xp).arcs)
    scramble_labels(source, tokens, xp)
    graph = _adapter.to_fsa_vec(source, device)
    picks = torch.zeros(size, dtype=torch.int32, device=device)
    graphs = graph if pruned else k2.index_fsa(graph, picks)

    scores = random_scores(xp.arange((frames + _WINDOWS - 1) * (tokens + 1)), seed=2)
    log_probs = to_torch(scores, device).reshape(-1, tokens + 1)
    segments = torch.zeros((size, 3), dtype=torch.int32)
    segments[:, 1] = torch.arange(size) % _WINDOWS
    segments[:, 2] = frames
    return Inputs(graph, graphs, log_probs, k2.DenseFsaVec(log_probs[None], segments), size, pruned)


def run(inputs: Inputs) -> _adapter.Fsa:
    if inputs.pruned:
        return k2.intersect_dense_pruned(
            inputs.graphs, inputs.outputs, _SEARCH_BEAM, _OUTPUT_BEAM, _MIN_ACTIVE, _MAX_ACTIVE
        )
    return k2.intersect_dense(inputs.graphs, inputs.outputs, _OUTPUT_BEAM)


def check(inputs: Inputs, result: _adapter.Fsa) -> None:
    """The first and the last lattice must hold the best path that a plain Viterbi search finds."""
    assert_count(result.shape[0], inputs.batch, "lattices")
    graph, log_probs = _adapter.to_graph(inputs.graph), inputs.log_probs.cpu().numpy()
    frames = len(log_probs) - _WINDOWS + 1
    for utterance in {0, inputs.batch - 1}:
        expected = _viterbi(graph, log_probs[utterance % _WINDOWS :][:frames])
        pick = torch.tensor([utterance], dtype=torch.int32, device=result.device)
        found = float(k2.index_fsa(result, pick).get_tot_scores(True, False))
        # A pruned search may lose the best path, but must find one, and can never beat it.
        lowest = -np.inf if inputs.pruned else expected - _TOLERANCE
        assert lowest < found <= expected + _TOLERANCE, (
            f"The best path of lattice {utterance:,} scores {found:.3f}, not {expected:.3f}."
        )


def _viterbi(graph: Graph, log_probs: Array) -> float:
    final = Graph(graph.arcs[graph.labels == FINAL_LABEL])
    plain = graph.arcs[graph.labels != FINAL_LABEL]
    arcs = Graph(plain[np.argsort(plain[:, 1])])
    reached, first_arcs = np.unique(arcs.destinations, return_index=True)
    best = np.full(graph.num_states, -np.inf)
    best[0] = 0
    for frame in log_probs:
        arriving = best[arcs.sources] + arcs.scores + frame[arcs.labels]
        best[:] = -np.inf
        best[reached] = np.maximum.reduceat(arriving, first_arcs)
    return float((best[final.sources] + final.scores).max())


def check_options(
    frames: int = 250, tokens: int = 500, states: int = 4096, pruned: bool = False
) -> None:
    require_at_least(1, frames=frames, tokens=tokens)
    require_at_least(2, states=states)


def counts(
    size: int, frames: int = 250, tokens: int = 500, states: int = 4096, pruned: bool = False
) -> dict[str, int]:
    # k2 adds a frame and a column for the final arc, and scores the states around every frame.
    scores = size * (frames + 1) * (tokens + 2)
    if pruned:
        return {"lattices": size, "scores": scores, "hash_keys": size * _MAX_ACTIVE}
    return {"lattices": size, "scores": scores, "state_scores": size * (frames + 2) * states}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"lattices": result.shape[0], "arcs": _adapter.num_arcs(result)}
