"""Sort each state's arcs by label, and their ragged aux_labels with them."""

from __future__ import annotations

import k2

from k2scale.graphs.arrays import array_module
from k2scale.graphs.graph import Graph
from k2scale.graphs.tiling import Tiling, fan, scramble_labels, tile
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, leaving, words_of

UNIT = "arcs"
VERSION = 1
PRELOAD = ("torch", "k2")
WARM_UP_SIZE = 1000

_TOKENS = 500
_CHECKED_STATES = 200
# As in LG, only some arcs put a word out.
_PATTERN = [link._replace(word=link.hop if link.hop % 4 == 0 else 0) for link in fan(31)]


def setup(size: int, device: str) -> _adapter.Fsa:
    xp = array_module(device)
    graph = tile(_PATTERN, Tiling.of_size(size, _PATTERN), xp)
    scramble_labels(graph, _TOKENS, xp)
    return _adapter.to_fsa(graph, device)


def run(inputs: _adapter.Fsa) -> _adapter.Fsa:
    return k2.arc_sort(inputs)


def check(inputs: _adapter.Fsa, result: _adapter.Fsa) -> None:
    source, found = _adapter.to_graph(inputs), _adapter.to_graph(result)
    assert_count(found.num_arcs, source.num_arcs, "arcs")
    last = int(source.sources[-1])
    for state in {last * turn // _CHECKED_STATES for turn in range(_CHECKED_STATES + 1)}:
        # k2 compares labels without their sign, so the final arc comes last.
        labels = [int(found.labels[arc]) % 2**32 for arc in leaving(found, state)]
        assert labels == sorted(labels), f"The arcs of state {state:,} are not sorted."
        assert _arcs(found, state) == _arcs(source, state), f"State {state:,} has other arcs."


def _arcs(graph: Graph, state: int) -> list[tuple[int, ...]]:
    return sorted((*graph.arcs[arc], *words_of(graph, arc)) for arc in leaving(graph, state))


def counts(size: int) -> dict[str, int]:
    return {"arcs": size}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}


def stages(size: int) -> list[tuple[str, dict[str, int], int]]:
    return [("index-ragged", {"axes": 2}, size)]
