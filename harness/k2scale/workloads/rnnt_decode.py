"""Decode a batch of streams with a transducer and a graph, as icefall's fast_beam_search does.

Every state of the default graph reads every token, so with 2 states it is k2.trivial_graph. `arcs`
puts a start state before it, with that many equal arcs. `graph` or `hlg_arcs` replaces it with a
decoding graph. `context` is the tokens that the decoder sees.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Sequence

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import Array, array_module, make_scores, require_int32, to_torch
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.graphs.tiling import Tiling, enter_by_bundle, fan, tile
from k2scale.workloads import _adapter, _decoding_graphs, grown, require_at_least
from k2scale.workloads._adapter import Tensor
from k2scale.workloads._checks import assert_count
from k2scale.workloads._search_checks import SearchCheck
from k2scale.workloads._speech import RECORDINGS, Speech, make_speech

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
AXES = ("batch", "frames", "states", "arcs", "tokens")
FORMS = {
    "graph": ("batch", "frames", "tokens"),
    "hlg_arcs": ("batch", "frames", "tokens", "hlg_arcs"),
}

# With the default graph, each recording repeats a stretch of frames.
_STRETCH, _FRAMES_PER_TOKEN = 30, 5
_BEST_OTHER_SCORE = -12.0


@dataclass(frozen=True)
class RnntDecodeInputs:
    graph: _adapter.Fsa
    scores: Tensor
    """[frame of the stretch, recording, token]"""
    rows: Sequence[int]
    """For each frame, which of the stretch it is."""
    n: SimpleNamespace
    speech: Speech | None = None
    """With a decoding graph."""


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
    graph: str = "",
    hlg_arcs: int = 0,
    beam: float = 20.0,
    max_states: int = 64,
    max_contexts: int = 8,
    lm_scale: float = 0.01,
    blanks: float = 0.8,
    temperature: float = 1.0,
) -> RnntDecodeInputs:
    n = _dimensions(**locals())
    _adapter.require("RnntDecodingStreams")
    require_int32(max(n.batch * n.frames, n.graph_arcs), "frames or arcs")
    return _speak(n, device) if graph or hlg_arcs else _repeat_stretch(n, device)


def _speak(n: SimpleNamespace, device: str) -> RnntDecodeInputs:
    graph = _decoding_graphs.load(n, device, is_ctc=False)
    speech = make_speech(graph.arrays, n, min(n.batch, RECORDINGS), is_ctc=False)
    scores = to_torch(speech.log_probs, device).transpose(0, 1)
    return RnntDecodeInputs(graph.fsa, scores, range(n.frames), n, speech)


def _repeat_stretch(n: SimpleNamespace, device: str) -> RnntDecodeInputs:
    xp = array_module(device)
    graph = tile(fan(n.tokens), Tiling(n.tiles, lead=0), xp)
    graph.scores[:] = 0
    if n.arcs:
        graph = enter_by_bundle(graph, n.arcs, n.tokens, xp)
    # An arc's word is the state that it enters, which lets the check follow a path.
    words = xp.where(graph.labels == FINAL_LABEL, EPSILON, 1 + graph.destinations).astype("int32")

    steps = torch.arange(_STRETCH, device=device)[:, None]
    said = n.tokens - steps * torch.arange(1, RECORDINGS + 1, device=device) % n.tokens
    said *= steps % _FRAMES_PER_TOKEN == 0
    noise = make_scores((_STRETCH, RECORDINGS, n.tokens + 1), seed=7, xp=xp)
    scores = to_torch(noise, device).add_(_BEST_OTHER_SCORE).scatter_(2, said[:, :, None], 0.0)
    # Newer builds spend the last frame on the final arc, so it holds a blank.
    rows = [*(frame % _STRETCH for frame in range(n.frames - 1)), 1]
    return RnntDecodeInputs(_adapter.to_fsa(Graph(graph.arcs, words), device), scores, rows, n)


def _dimensions(size: int, **options: Any) -> SimpleNamespace:
    n = grown(size, **options)
    n.frames = max(2, n.frames)
    n.tiles = max(1, n.states - (2 if n.arcs else 1))
    n.graph_arcs = n.arcs + n.tiles * (n.tokens + 1)
    return n


def run(inputs: RnntDecodeInputs) -> _adapter.Fsa:
    n = inputs.n
    config = k2.RnntDecodingConfig(n.tokens + 1, n.context, n.beam, n.max_states, n.max_contexts)
    single_streams = [k2.RnntDecodingStream(inputs.graph) for _ in range(n.batch)]
    streams = k2.RnntDecodingStreams(single_streams, config)
    for row in inputs.rows:
        shape, contexts = streams.get_contexts()
        log_probs = inputs.scores[row][shape.row_ids(1).long() % RECORDINGS]
        log_probs[:, 1:] += _decoder(contexts)[:, None]
        streams.advance(log_probs)
    streams.terminate_and_flush_to_streams()
    return streams.format_output([n.frames] * n.batch)


def _decoder(contexts: Tensor) -> Tensor:
    """A score that shows a wrong context, and is too small to change the best path."""
    return (contexts.sum(dim=1) % 61).float() / -1024


def _decoder_scores(context: int, sentence: Array) -> Array:
    """What `_decoder` adds to each token."""
    history = torch.cat([torch.zeros(context).long(), torch.as_tensor(sentence).long()])
    return _decoder(history.unfold(0, context, 1)[:-1]).numpy()


def check(inputs: RnntDecodeInputs, result: _adapter.Fsa) -> None:
    assert_count(result.shape[0], inputs.n.batch, "lattices")
    graph, decoder = _adapter.to_graph(inputs.graph), partial(_decoder_scores, inputs.n.context)
    if inputs.speech:
        SearchCheck(graph, inputs.speech, partial(_search_alone, inputs), decoder).check(result)
    else:
        _check_stretch(inputs, graph, result)


def _search_alone(inputs: RnntDecodeInputs, recording: int) -> _adapter.Fsa:
    n = SimpleNamespace(**{**vars(inputs.n), "batch": 1})
    return run(replace(inputs, scores=inputs.scores[:, recording:], n=n))


def _check_stretch(inputs: RnntDecodeInputs, graph: Graph, result: _adapter.Fsa) -> None:
    """The best path of the first and the last lattice must be what the recording says."""
    n = inputs.n
    for number in sorted({0, n.batch - 1}):
        said = inputs.scores[:, number % RECORDINGS].argmax(dim=1)[inputs.rows].cpu()
        said = said[said > 0]
        best = k2.shortest_path(_adapter.pick(result, number), use_double_scores=True)
        path = _adapter.to_graph(best)
        assert path.aux_labels is not None
        spoken = path.labels > 0
        assert np.array_equal(path.labels[spoken], said), f"Stream {number:,} has wrong tokens."
        assert path.aux_labels[spoken].tolist() == _follow(graph, said.tolist(), n), (
            f"Stream {number:,} has wrong words."
        )
        assert np.array_equal(path.scores[spoken], _decoder_scores(n.context, said)), (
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


def form_defaults(graph: str) -> dict[str, int]:
    return _decoding_graphs.default_tokens(graph)


def check_options(**options: Any) -> None:
    n = SimpleNamespace(**options)
    _decoding_graphs.check_options(n, setup)
    require_at_least(0, arcs=n.arcs)
    require_at_least(1, batch=n.batch, tokens=n.tokens, context=n.context)
    # The default graph's final arc ties with the last blank, and may take the only place.
    require_at_least(1 if n.graph or n.hlg_arcs else 2, max_states=n.max_states)
    require_at_least(1, max_contexts=n.max_contexts)
    require_at_least(2, frames=n.frames, states=n.states)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _dimensions(size, **options)
    found = {"lattices": n.batch, "scores": n.batch * n.frames * (n.tokens + 1)}
    return found if n.graph else {**found, "input_arcs": n.hlg_arcs or n.graph_arcs}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"lattices": result.shape[0], "arcs": _adapter.num_arcs(result)}
