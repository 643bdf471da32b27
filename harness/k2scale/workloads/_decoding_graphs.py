"""The graphs that `graph=FILE` and `hlg_arcs=N` give to intersect-dense and rnnt-decode."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Callable

import torch

from k2scale.errors import BadInputError
from k2scale.graphs.files import read_graph
from k2scale.graphs.graph import Graph
from k2scale.graphs.hlg import FEWEST_ARCS, make_hlg
from k2scale.workloads import _adapter, refuse_unused, require_at_least, require_positive


@dataclass(frozen=True)
class DecodingGraph:
    arrays: Graph
    fsa: _adapter.Fsa
    """Its attribute `origins` numbers the arcs from 1, so a lattice's arc names the one it took."""


def load(n: SimpleNamespace, device: str, is_ctc: bool) -> DecodingGraph:
    if n.graph:
        return _load_file(n.graph, n.lm_scale, device, is_ctc)
    return _prepare(make_hlg(n.hlg_arcs, n.tokens), n.lm_scale, device, is_ctc)


# A probe has a process to itself, but the many small runs of a trace or a replay share one.
@functools.lru_cache(maxsize=1)
def _load_file(name: str, lm_scale: float, device: str, is_ctc: bool) -> DecodingGraph:
    graph = _read(name)
    _read.cache_clear()  # Its scores are about to change.
    return _prepare(graph, lm_scale, device, is_ctc)


def _prepare(graph: Graph, lm_scale: float, device: str, is_ctc: bool) -> DecodingGraph:
    """An HLG gets as many attributes as icefall's has: `origins` takes the room of `tokens`."""
    graph.scores[:] *= lm_scale
    fsa = (_adapter.to_fsa_vec if is_ctc else _adapter.to_fsa)(graph, device)
    fsa.origins = torch.arange(1, graph.num_arcs + 1, dtype=torch.int32, device=device)
    if is_ctc:
        fsa.lm_scores = fsa.scores.clone()
    return DecodingGraph(graph, fsa)


@functools.lru_cache(maxsize=1)
def _read(name: str) -> Graph:
    path = Path(name).expanduser()
    if path.is_fifo() or path.is_char_device():
        raise BadInputError(f"{name} can be read only once, but each run reads it. Give a file.")
    return read_graph(path)


@functools.lru_cache(maxsize=1)
def _highest_label(name: str) -> int:
    try:
        return int(_read(name).labels.max())
    except BadInputError as error:
        raise ValueError(str(error)) from error


def default_tokens(graph: str) -> dict[str, int]:
    return {"tokens": max(1, _highest_label(graph))} if graph else {}


def check_options(n: SimpleNamespace, setup: Callable[..., Any]) -> None:
    """Those that both workloads have for these graphs."""
    require_positive(beam=n.beam, lm_scale=n.lm_scale, temperature=n.temperature)
    if not (n.graph or n.hlg_arcs):
        reason = "needs a real decoding graph. Set graph=FILE or hlg_arcs=N, or leave it out."
        refuse_unused(setup, n, ("lm_scale", "blanks", "temperature"), reason)
        return
    if n.graph and n.hlg_arcs:
        raise ValueError("graph and hlg_arcs each give the graph. Leave out one of them.")
    reason = "shapes the default graph, which graph or hlg_arcs replaces. Leave it out."
    refuse_unused(setup, n, ("states", "arcs"), reason)
    if n.grow not in ("batch", "frames"):
        raise ValueError(f"This graph is fixed, so grow takes batch or frames, not {n.grow}.")
    if not 0 <= n.blanks <= 1:
        raise ValueError(f"blanks is a share of the frames, from 0 to 1, not {n.blanks:g}.")
    if n.hlg_arcs:
        require_at_least(FEWEST_ARCS, hlg_arcs=n.hlg_arcs)
    elif (highest := _highest_label(n.graph)) > n.tokens:
        raise ValueError(
            f"{n.graph} has labels up to {highest}, but tokens is {n.tokens}. "
            f"Leave out tokens, or set it to {highest} or more."
        )
