"""Trim the dead ends and unreachable states of a graph, as icefall does after each compose."""

from __future__ import annotations

from k2scale.graphs.arrays import array_module
from k2scale.graphs.tiling import Link, Tiling, bypass_lead, final_link, tile
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, assert_equivalent

UNIT = "arcs"
VERSION = 1
PRELOAD = ("torch", "k2")
WARM_UP_SIZE = 1000

_WORDS = range(1, 9)
_DEAD_END, _UNREACHABLE = len(_WORDS) + 1, len(_WORDS) + 2
# Eight words of two tokens, and three useless arcs.
_USEFUL = [
    *(Link(0, word, word, word=word) for word in _WORDS),
    final_link(0),
    *(Link(word, 0, word, hop=word) for word in _WORDS),
]
_USELESS = [Link(0, _DEAD_END, 9, word=9), Link(1, _DEAD_END, 9), Link(_UNREACHABLE, 0, 9, hop=1)]
_PATTERN = sorted(_USEFUL + _USELESS, key=lambda link: link.source)


def setup(size: int, device: str) -> _adapter.Fsa:
    tiling = Tiling.of_size(size, _PATTERN)
    graph = tile(_PATTERN, tiling, array_module(device))
    bypass_lead(graph, tiling)
    return _adapter.to_fsa(graph, device)


def run(inputs: _adapter.Fsa) -> _adapter.Fsa:
    return _adapter.connect(inputs)


def check(inputs: _adapter.Fsa, result: _adapter.Fsa) -> None:
    size = _adapter.num_arcs(inputs)
    states = 2 + Tiling.of_size(size, _PATTERN).copies * (1 + len(_WORDS))
    assert_count(_adapter.num_arcs(result), counts(size)["arcs"], "arcs")
    assert_count(_adapter.num_states(result), states, "states")
    assert_equivalent(_adapter.to_graph(result), _adapter.to_graph(inputs))


def counts(size: int) -> dict[str, int]:
    """A new copy has fewer states than the chain that it replaces, and no count may fall.

    So `most_states` is of the inputs up to this size. It is the input's own wherever it rises.
    """
    tiling, states = Tiling.of_size(size, _PATTERN), _UNREACHABLE + 1
    before = Tiling(tiling.copies - 1, lead=len(_PATTERN)).count(states) if tiling.copies else 0
    return {
        "input_arcs": size,
        "arcs": 1 + tiling.copies * len(_USEFUL),
        "most_states": 1 + max(before, tiling.count(states)),
    }


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}


def stages(size: int) -> list[tuple[str, dict[str, int], int]]:
    return [("index-ragged", {"axes": 2}, counts(size)["arcs"])]
