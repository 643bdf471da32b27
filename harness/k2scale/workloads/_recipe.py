"""icefall's HLG build, with each stage recorded as a step of the probe.

A graph is dropped exactly where icefall drops it, so the peaks are those that its users see: a
stage's input lives until the stage ends, and H, L, G and the finished LG live to the end.
"""

from __future__ import annotations

import functools
import tempfile
from dataclasses import dataclass
from typing import IO, Callable

import k2

from k2scale.graphs.graph import Graph
from k2scale.graphs.openfst_text import write_openfst_text
from k2scale.graphs.topology import make_topology
from k2scale.worker.meter import step
from k2scale.workloads import _adapter
from k2scale.workloads._adapter import Fsa


@dataclass(frozen=True)
class HlgInputs:
    """L has disambiguation symbols, and G has `#0` on its backoff arcs. Both lie on the CPU."""

    L: Fsa
    G: Fsa | IO[str]
    """The graph, or the open file of its OpenFst text."""
    tokens: int
    backoff_token: int
    backoff_word: int
    topo: str


def as_text_file(G: Graph) -> IO[str]:
    # The file has no name, so a probe that is killed leaves nothing behind.
    file = tempfile.TemporaryFile("w+")  # noqa: SIM115 (it lives as long as the inputs)
    write_openfst_text(G, file)
    file.seek(0)
    return file


def load_text(file: IO[str]) -> Fsa:
    # Forks that run on the same inputs share the position.
    file.seek(0)
    return k2.Fsa.from_openfst(file.read(), acceptor=False)


def build_hlg(inputs: HlgInputs) -> Fsa:
    H = _adapter.to_fsa(make_topology(inputs.tokens, inputs.topo))
    G = inputs.G
    if not isinstance(G, k2.Fsa):
        with step("load-graph") as counts:
            G = load_text(G)
            counts.update(_size(G))
    L = _stage("arc-sort-l", k2.arc_sort, inputs.L)
    G = _stage("arc-sort-g", k2.arc_sort, G)

    def remove_epsilon(fsa: Fsa) -> Fsa:
        _adapter.erase_disambiguation(fsa, inputs.backoff_token, inputs.backoff_word)
        return k2.remove_epsilon(fsa)

    LG = _stage("compose-lg", functools.partial(_compose, L), G)
    LG = _stage("connect-lg", k2.connect, LG)
    LG = _stage("determinize", k2.determinize, LG)
    LG = _stage("connect-determinized", k2.connect, LG)
    LG = _stage("remove-epsilon", remove_epsilon, LG)
    LG = _stage("connect-epsilon-free", k2.connect, LG)
    _adapter.drop_epsilon_words(LG)
    LG = _stage("arc-sort-lg", k2.arc_sort, LG)

    HLG = _stage("compose-hlg", functools.partial(_compose, H, inner_labels="tokens"), LG)
    HLG = _stage("connect-hlg", k2.connect, HLG)
    return _stage("arc-sort-hlg", k2.arc_sort, HLG)


def _compose(left: Fsa, right: Fsa, inner_labels: str | None = None) -> Fsa:
    result = k2.compose(left, right, inner_labels=inner_labels)
    # Old builds keep the properties of the inner labels, and would skip the next stages.
    _adapter.forget_properties(result)
    return result


def _stage(name: str, operation: Callable[[Fsa], Fsa], fsa: Fsa) -> Fsa:
    with step(name) as counts:
        result = operation(fsa)
        counts.update(input_arcs=_adapter.num_arcs(fsa), **_size(result))
    return result


def _size(fsa: Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(fsa), "states": _adapter.num_states(fsa)}
