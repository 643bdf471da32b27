"""Decode a batch of streams with a transducer and a graph, as icefall's fast_beam_search does.

Every state of the graph reads every token, so with 2 states it is k2.trivial_graph. `arcs` puts a
start state before it, with that many equal arcs. `context` is the tokens that the decoder sees.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import array_module, make_scores, require_int32, to_torch
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.graphs.tiling import Tiling, enter_by_bundle, fan, tile
from k2scale.workloads import _adapter, grown, require_at_least
from k2scale.workloads._adapter import Tensor
from k2scale.workloads._checks import assert_count

UNIT = "streams"
UNITS = {
    "grow=frames": "frames",
    "grow=states": "states",
    "grow=arcs": "arcs a frame",
    "grow=tokens": "tokens",
}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "frames", "states", "arcs", "tokens")}

# icefall's defaults.
_BEAM, _MAX_STATES, _MAX_CONTEXTS = 20.0, 64, 8
# The streams take turns among a few recordings. Each repeats a stretch of frames.
_RECORDINGS, _STRETCH, _FRAMES_PER_TOKEN = 3, 30, 5
_BEST_OTHER_SCORE = -12.0


@dataclass(frozen=True)
class RnntDecodeInputs:
    graph: _adapter.Fsa
    said: Tensor
    """[frame of the stretch, recording]: the token, or the blank, which scores 0 there."""
    scores: Tensor
    """[frame of the stretch, recording, token]"""
    rows: list[int]
    """For each frame, which of the stretch it is."""
    n: SimpleNamespace


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    tokens: int = 500,
    states: int = 2,
    arcs: int = 0,
    context: int = 2,
    grow: str = "batch",
) -> RnntDecodeInputs:
    _adapter.require("RnntDecodingStreams")
    axes = {"batch": batch, "frames": frames, "states": states, "arcs": arcs, "tokens": tokens}
    n = _dimensions(size, grow=grow, context=context, **axes)
    require_int32(max(n.batch * n.frames, n.graph_arcs), "frames or arcs")
    xp = array_module(device)
    graph = tile(fan(n.tokens), Tiling(n.tiles, lead=0), xp)
    graph.scores[:] = 0
    if n.arcs:
        graph = enter_by_bundle(graph, n.arcs, n.tokens, xp)
    # An arc's word is the state that it enters, which lets the check follow a path.
    words = xp.where(graph.labels == FINAL_LABEL, EPSILON, 1 + graph.destinations).astype("int32")

    steps = torch.arange(_STRETCH, device=device)[:, None]
    said = n.tokens - steps * torch.arange(1, _RECORDINGS + 1, device=device) % n.tokens
    said *= steps % _FRAMES_PER_TOKEN == 0
    noise = make_scores((_STRETCH, _RECORDINGS, n.tokens + 1), seed=7, xp=xp)
    scores = to_torch(noise, device).add_(_BEST_OTHER_SCORE).scatter_(2, said[:, :, None], 0.0)
    # Newer builds spend the last frame on the final arc, so it holds a blank.
    rows = [*(frame % _STRETCH for frame in range(n.frames - 1)), 1]
    return RnntDecodeInputs(
        _adapter.to_fsa(Graph(graph.arcs, words), device), said, scores, rows, n
    )


def _dimensions(size: int, **options: Any) -> SimpleNamespace:
    n = grown(size, **options)
    n.frames = max(2, n.frames)
    n.tiles = max(1, n.states - (2 if n.arcs else 1))
    n.graph_arcs = n.arcs + n.tiles * (n.tokens + 1)
    return n


def run(inputs: RnntDecodeInputs) -> _adapter.Fsa:
    n = inputs.n
    config = k2.RnntDecodingConfig(n.tokens + 1, n.context, _BEAM, _MAX_STATES, _MAX_CONTEXTS)
    single_streams = [k2.RnntDecodingStream(inputs.graph) for _ in range(n.batch)]
    streams = k2.RnntDecodingStreams(single_streams, config)
    for row in inputs.rows:
        shape, contexts = streams.get_contexts()
        log_probs = inputs.scores[row][shape.row_ids(1).long() % _RECORDINGS]
        log_probs[:, 1:] += _decoder(contexts)[:, None]
        streams.advance(log_probs)
    streams.terminate_and_flush_to_streams()
    return streams.format_output([n.frames] * n.batch)


def _decoder(contexts: Tensor) -> Tensor:
    """A score that shows a wrong context, and is too small to change the best path."""
    return (contexts.sum(dim=1) % 61).float() / -1024


def check(inputs: RnntDecodeInputs, result: _adapter.Fsa) -> None:
    """The best path of the first and the last lattice must be what the recording says."""
    n = inputs.n
    assert_count(result.shape[0], n.batch, "lattices")
    graph = _adapter.to_graph(inputs.graph)
    for number in sorted({0, n.batch - 1}):
        said = inputs.said[inputs.rows, number % _RECORDINGS].cpu()
        said = said[said > 0]
        best = k2.shortest_path(_adapter.pick(result, number), use_double_scores=True)
        path = _adapter.to_graph(best)
        assert path.aux_labels is not None
        spoken = path.labels > 0
        assert np.array_equal(path.labels[spoken], said), f"Stream {number:,} has wrong tokens."
        assert path.aux_labels[spoken].tolist() == _follow(graph, said.tolist(), n), (
            f"Stream {number:,} has wrong words."
        )
        contexts = torch.cat([said.new_zeros(n.context), said[:-1]]).unfold(0, n.context, 1)
        assert np.array_equal(path.scores[spoken], _decoder(contexts)), (
            f"Stream {number:,} has wrong scores, or gave the decoder wrong contexts."
        )


def _follow(graph: Graph, tokens: list[int], n: SimpleNamespace) -> list[int]:
    """The words of the path that reads `tokens`."""
    state, words = 0, []
    for token in tokens:
        tile_number = state - 1 if n.arcs else state
        arc = 0 if tile_number < 0 else n.arcs + tile_number * (n.tokens + 1) + token - 1
        state = int(graph.destinations[arc])
        words.append(1 + state)
    return words


def check_options(
    batch: int, frames: int, tokens: int, states: int, arcs: int, context: int
) -> None:
    require_at_least(0, arcs=arcs)
    require_at_least(1, batch=batch, tokens=tokens, context=context)
    require_at_least(2, frames=frames, states=states)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _dimensions(size, **options)
    return {
        "lattices": n.batch,
        "input_arcs": n.graph_arcs,
        "scores": n.batch * n.frames * (n.tokens + 1),
    }


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"lattices": result.shape[0], "arcs": _adapter.num_arcs(result)}
