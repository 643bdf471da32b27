"""Intersect a graph with a batch of network outputs, as MMI training and decoding do.

The graph has 4 arcs a state. `arcs` puts a start state before it, with that many equal arcs, so
that one frame of the lattice is far wider than the rest.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import Array, array_module, make_scores, require_int32, to_torch
from k2scale.graphs.graph import FINAL_LABEL, Graph, count_shape_elements
from k2scale.graphs.tiling import DECODING_TILE, Tiling, enter_by_bundle, scramble_labels, tile
from k2scale.workloads import _adapter, grown, require_at_least
from k2scale.workloads._checks import assert_count, leaving

UNIT = "utterances"
UNITS = {
    "grow=frames": "frames",
    "grow=states": "states",
    "grow=arcs": "arcs a frame",
    "grow=tokens": "tokens",
}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "frames", "states", "arcs", "tokens")}

# Utterances are windows, a frame apart, on one stretch of output.
_WINDOWS = 61
_OUTPUT_BEAM = 8.0
_SEARCH_BEAM = 20.0
_MIN_ACTIVE = 30
_TOLERANCE = 0.01
_LONG_RECORDING = 10_000


@dataclass(frozen=True)
class IntersectDenseInputs:
    graph: _adapter.Fsa
    graphs: _adapter.Fsa
    """A copy for each utterance, or for the pruned search one for all."""
    log_probs: _adapter.Tensor
    outputs: object
    n: SimpleNamespace


def setup(
    size: int,
    device: str,
    frames: int = 250,
    tokens: int = 500,
    states: int = 4096,
    pruned: bool = False,
    batch: int = 1,
    arcs: int = 0,
    max_active: int = 10_000,
    grow: str = "batch",
) -> IntersectDenseInputs:
    axes = {"batch": batch, "frames": frames, "states": states, "arcs": arcs, "tokens": tokens}
    n = _dimensions(size, grow=grow, pruned=pruned, max_active=max_active, **axes)
    require_int32(n.batch * (n.frames + 1), "frames")
    require_int32(n.tokens + 2, "columns of scores")
    if not pruned:
        require_int32(n.batch * n.graph_arcs, "arcs in the batch's graphs")
    xp = array_module(device)
    source = Graph(tile(DECODING_TILE, Tiling(n.tiles, lead=0), xp).arcs)
    scramble_labels(source, n.tokens, xp)
    scores = make_scores((n.frames + min(n.batch, _WINDOWS) - 1, n.tokens + 1), seed=2, xp=xp)
    if grow == "frames" or n.frames > _LONG_RECORDING:
        # k2 sums in float32, where only whole numbers stay exact over a long recording.
        xp.rint(source.scores, out=source.scores)
        xp.rint(scores, out=scores)
    if n.arcs:
        source = enter_by_bundle(source, n.arcs, n.tokens, xp)
    graph = _adapter.to_fsa_vec(source, device)
    picks = torch.zeros(n.batch, dtype=torch.int32, device=device)
    graphs = graph if pruned else k2.index_fsa(graph, picks)

    log_probs = to_torch(scores, device)
    segments = torch.zeros((n.batch, 3), dtype=torch.int32)
    segments[:, 1] = torch.arange(n.batch) % _WINDOWS
    segments[:, 2] = n.frames
    return IntersectDenseInputs(
        graph, graphs, log_probs, k2.DenseFsaVec(log_probs[None], segments), n
    )


def _dimensions(size: int, **options: Any) -> SimpleNamespace:
    n = grown(size, **options)
    if n.grow == "tokens":
        # The start state's arcs have the highest token, so every path must read it.
        n.arcs = max(1, n.arcs)
    other_states = 2 if n.arcs else 1
    n.tiles = max(1, n.states - other_states)
    n.states = n.tiles + other_states
    n.graph_arcs = n.arcs + n.tiles * len(DECODING_TILE)
    return n


def run(inputs: IntersectDenseInputs) -> _adapter.Fsa:
    if inputs.n.pruned:
        active = _MIN_ACTIVE, inputs.n.max_active
        return k2.intersect_dense_pruned(
            inputs.graphs, inputs.outputs, _SEARCH_BEAM, _OUTPUT_BEAM, *active
        )
    return k2.intersect_dense(inputs.graphs, inputs.outputs, _OUTPUT_BEAM)


def check(inputs: IntersectDenseInputs, result: _adapter.Fsa) -> None:
    """The first and the last lattice must hold the best path that a plain Viterbi search finds."""
    n = inputs.n
    assert_count(result.shape[0], n.batch, "lattices")
    # One of the equal arcs stands for all.
    graph = Graph(_adapter.to_graph(inputs.graph).arcs[max(0, n.arcs - 1) :])
    log_probs = inputs.log_probs.cpu().numpy()
    for utterance in {0, n.batch - 1}:
        expected = _viterbi(graph, log_probs[utterance % _WINDOWS :][: n.frames])
        lattice = _adapter.pick(result, utterance)
        found = float(lattice.get_tot_scores(True, False))
        # A pruned search may lose the best path, but must find one, and can never beat it.
        lowest = -np.inf if n.pruned else expected - _TOLERANCE
        assert lowest < found <= expected + _TOLERANCE, (
            f"The best path of lattice {utterance:,} scores {found:.3f}, not {expected:.3f}."
        )
        if n.arcs:
            arcs = _adapter.to_graph(lattice)
            labels = arcs.labels[: len(leaving(arcs, 0))]
            assert_count(int((labels == n.tokens).sum()), n.arcs, "right arcs in the first frame")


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
    batch: int, frames: int, tokens: int, states: int, arcs: int, max_active: int
) -> None:
    require_at_least(0, arcs=arcs)
    require_at_least(1, batch=batch, frames=frames, tokens=tokens)
    require_at_least(2, states=states)
    require_at_least(_MIN_ACTIVE + 1, max_active=max_active)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _dimensions(size, **options)
    # k2 adds a frame and a column for the final arc, and scores the states around every frame.
    found = {"lattices": n.batch, "scores": n.batch * (n.frames + 1) * (n.tokens + 2)}
    if n.pruned:
        found["hash_keys"] = n.batch * n.max_active
    else:
        found["state_scores"] = n.batch * (n.frames + 2) * n.states
        found["shape_elements"] = n.batch * count_shape_elements(n.states, n.graph_arcs)
    if n.arcs or n.grow == "states":
        found["input_arcs"] = n.batch * n.graph_arcs
    return found


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"lattices": result.shape[0], "arcs": _adapter.num_arcs(result)}
