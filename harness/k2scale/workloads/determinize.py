"""Determinize a graph shaped like L∘G, whose words share their first tokens."""

from __future__ import annotations

import k2

from k2scale.graphs.tiling import Link, Tiling, bundle_lead, final_link, tile
from k2scale.workloads import _engines
from k2scale.workloads._checks import assert_count, assert_equivalent

UNIT = "arcs"
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"engine": ("k2", "openfst")}
DEVICES = ("cpu",)

_LENGTH = 4
_WORDS = 2**_LENGTH
# The chains merge into a binary tree, and the final arc stays.
_ARCS_AFTER = 2 * _WORDS - 1


def _spell(word: int) -> list[Link]:
    """A chain from the history's state to a successor, with one token for each bit of `word`."""
    inner = range(1 + word * (_LENGTH - 1), 1 + (word + 1) * (_LENGTH - 1))
    links = [
        Link(source, destination, label=1 + 2 * place + (word >> place & 1))
        for place, (source, destination) in enumerate(zip([0, *inner], [*inner, 0]))
    ]
    return [links[0]._replace(word=word + 1), *links[1:-1], links[-1]._replace(hop=word + 1)]


_PATTERN = sorted(
    [*(link for word in range(_WORDS) for link in _spell(word)), final_link(0)],
    key=lambda link: link.source,
)


def setup(size: int, device: str, engine: str = "k2") -> _engines.Machine:
    tiling = Tiling.of_size(size, _PATTERN)
    graph = tile(_PATTERN, tiling)
    bundle_lead(graph, tiling)
    return _engines.load(graph, engine, device)


def run(inputs: _engines.Machine) -> _engines.Machine:
    if _engines.is_k2(inputs):
        return k2.determinize(inputs)
    return _engines.import_kaldifst().determinize(inputs)


def check(inputs: _engines.Machine, result: _engines.Machine) -> None:
    source, found = _engines.to_graph(inputs), _engines.to_graph(result)
    assert_count(found.num_arcs, counts(source.num_arcs)["arcs"], "arcs")
    assert_equivalent(found, source)


def counts(size: int, engine: str = "k2") -> dict[str, int]:
    return {"input_arcs": size, "arcs": 1 + Tiling.of_size(size, _PATTERN).copies * _ARCS_AFTER}


def observed(result: _engines.Machine) -> dict[str, int]:
    return {"arcs": _engines.num_arcs(result)}
