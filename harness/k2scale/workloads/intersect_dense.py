"""Intersect a graph with a batch of network outputs, as MMI training and decoding do.

The default graph has 4 arcs a state. `arcs` puts a start state before it, with that many equal
arcs, so that one frame of the lattice is far wider than the rest. `graph` or `hlg_arcs` replaces it
with a decoding graph, and the random outputs with a trained model's.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import Array, array_module, make_scores, require_int32, to_torch
from k2scale.graphs.graph import FINAL_LABEL, Graph, count_shape_elements
from k2scale.graphs.tiling import DECODING_TILE, Tiling, enter_by_bundle, scramble_labels, tile
from k2scale.workloads import (
    _adapter,
    _decoding_graphs,
    grown,
    refuse_unused,
    require_at_least,
    require_positive,
)
from k2scale.workloads._checks import assert_count, leaving
from k2scale.workloads._search_checks import SearchCheck
from k2scale.workloads._speech import Speech, make_speech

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
FORMS = {
    "graph": ("batch", "frames", "tokens", "max_active"),
    "hlg_arcs": ("batch", "frames", "tokens", "max_active", "hlg_arcs"),
}

# Utterances are windows, a frame apart, on one stretch of output.
_WINDOWS = 61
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
    speech: Speech | None = None
    """With a decoding graph."""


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
    graph: str = "",
    hlg_arcs: int = 0,
    beam: float = 20.0,
    output_beam: float = 8.0,
    min_active: int = 30,
    lm_scale: float = 0.6,
    blanks: float = 0.8,
    temperature: float = 1.0,
) -> IntersectDenseInputs:
    n = _dimensions(**locals())
    require_int32(n.batch * (n.frames + 1), "frames")
    require_int32(n.tokens + 2, "columns of scores")
    return _speak(n, device) if graph or hlg_arcs else _make_noise(n, device)


def _speak(n: SimpleNamespace, device: str) -> IntersectDenseInputs:
    graph = _decoding_graphs.load(n, device, is_ctc=True)
    graphs = _for_batch(graph.fsa, n)
    speech = make_speech(graph.arrays, n, n.batch, is_ctc=True)
    log_probs = to_torch(speech.log_probs, device)
    outputs = _outputs(log_probs, torch.arange(n.batch), 0, n.frames)
    return IntersectDenseInputs(graph.fsa, graphs, log_probs, outputs, n, speech)


def _make_noise(n: SimpleNamespace, device: str) -> IntersectDenseInputs:
    if not n.pruned:
        require_int32(n.batch * n.graph_arcs, "arcs in the batch's graphs")
    xp = array_module(device)
    source = Graph(tile(DECODING_TILE, Tiling(n.tiles, lead=0), xp).arcs)
    scramble_labels(source, n.tokens, xp)
    scores = make_scores((n.frames + min(n.batch, _WINDOWS) - 1, n.tokens + 1), seed=2, xp=xp)
    if n.grow == "frames" or n.frames > _LONG_RECORDING:
        # k2 sums in float32, where only whole numbers stay exact over a long recording.
        xp.rint(source.scores, out=source.scores)
        xp.rint(scores, out=scores)
    if n.arcs:
        source = enter_by_bundle(source, n.arcs, n.tokens, xp)
    graph = _adapter.to_fsa_vec(source, device)
    graphs, log_probs = _for_batch(graph, n), to_torch(scores, device)
    outputs = _outputs(log_probs[None], 0, torch.arange(n.batch) % _WINDOWS, n.frames)
    return IntersectDenseInputs(graph, graphs, log_probs, outputs, n)


def _for_batch(graph: _adapter.Fsa, n: SimpleNamespace) -> _adapter.Fsa:
    if n.pruned:
        return graph
    require_int32(n.batch * _adapter.num_arcs(graph), "arcs in the batch's graphs")
    return k2.index_fsa(graph, torch.zeros(n.batch, dtype=torch.int32, device=graph.device))


def _outputs(log_probs: _adapter.Tensor, recordings: Any, starts: Any, frames: int) -> object:
    """An utterance for each of `recordings` or `starts`, either of which may be one number."""
    columns = torch.broadcast_tensors(*map(torch.as_tensor, (recordings, starts, frames)))
    return k2.DenseFsaVec(log_probs, torch.stack(columns, dim=1).int())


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
    n = inputs.n
    if n.pruned:
        return k2.intersect_dense_pruned(
            inputs.graphs, inputs.outputs, n.beam, n.output_beam, n.min_active, n.max_active
        )
    return k2.intersect_dense(inputs.graphs, inputs.outputs, n.output_beam)


def check(inputs: IntersectDenseInputs, result: _adapter.Fsa) -> None:
    assert_count(result.shape[0], inputs.n.batch, "lattices")
    if inputs.speech:
        alone = partial(_search_alone, inputs) if inputs.n.pruned else None
        SearchCheck(_adapter.to_graph(inputs.graph), inputs.speech, alone).check(result)
    else:
        _check_by_viterbi(inputs, result)


def _search_alone(inputs: IntersectDenseInputs, recording: int) -> _adapter.Fsa:
    outputs = _outputs(inputs.log_probs, [recording], 0, inputs.n.frames)
    return run(replace(inputs, outputs=outputs))


def _check_by_viterbi(inputs: IntersectDenseInputs, result: _adapter.Fsa) -> None:
    """The first and the last lattice must hold the best path that a plain Viterbi search finds."""
    n = inputs.n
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


def form_defaults(graph: str) -> dict[str, Any]:
    return {"pruned": True, **_decoding_graphs.default_tokens(graph)}


def check_options(**options: Any) -> None:
    n = SimpleNamespace(**options)
    _decoding_graphs.check_options(n, setup)
    require_at_least(0, arcs=n.arcs, min_active=n.min_active)
    require_at_least(1, batch=n.batch, frames=n.frames, tokens=n.tokens)
    require_at_least(2, states=n.states)
    require_at_least(n.min_active + 1, max_active=n.max_active)
    require_positive(output_beam=n.output_beam)
    if not n.pruned:
        reason = "belongs to the pruned search. Set pruned=true, or leave it out."
        refuse_unused(setup, n, ("beam", "min_active"), reason)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _dimensions(size, **options)
    # k2 adds a frame and a column for the final arc, and scores the states around every frame.
    found = {"lattices": n.batch, "scores": n.batch * (n.frames + 1) * (n.tokens + 2)}
    if n.pruned:
        found["hash_keys"] = n.batch * n.max_active
    elif not (n.graph or n.hlg_arcs):
        found["state_scores"] = n.batch * (n.frames + 2) * n.states
        found["shape_elements"] = n.batch * count_shape_elements(n.states, n.graph_arcs)
        found["input_states"] = n.batch * n.states
    if n.arcs or n.grow == "states":
        found["input_arcs"] = n.batch * n.graph_arcs
    return found


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"lattices": result.shape[0], "arcs": _adapter.num_arcs(result)}
