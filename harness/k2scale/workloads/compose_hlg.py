"""Compose the CTC topology H with LG: the last and largest step of icefall's HLG build.

The size is LG's arcs. With lg=dense it is LG's states, and with lg=FILE it is rounded up to whole
copies of that file.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import k2

from k2scale.graphs.arrays import array_module
from k2scale.graphs.graph import Graph
from k2scale.graphs.topology import make_topology
from k2scale.workloads import _adapter, _openfst
from k2scale.workloads._checks import assert_composition, assert_count, require_at_least
from k2scale.workloads._lg_sources import find_source

UNIT = "arcs"
UNITS = {"lg=dense": "states"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {
    "topo": ("standard", "modified"),
    "algorithm": ("auto", "host", "device"),
    "engine": ("k2", "openfst"),
}


@dataclass(frozen=True)
class Inputs:
    H: Any
    LG: Any
    compose: Callable[[Any, Any], Any]
    expected_arcs: int


def setup(
    size: int,
    device: str,
    tokens: int = 500,
    topo: str = "standard",
    lg: str = "lexicon",
    algorithm: str = "auto",
    engine: str = "k2",
) -> Inputs:
    if engine == "openfst":
        _openfst.import_kaldifst(device)
    if algorithm == "host" and device != "cpu":
        raise NotImplementedError("k2's host algorithm runs on the CPU only.")
    on_device = _takes_device_algorithm(algorithm, device)
    source = find_source(lg, tokens, topo, engine)
    if (on_device or engine == "openfst") and source.has_epsilons():
        raise NotImplementedError(
            f"{lg} has epsilon arcs, which only k2's host algorithm composes as icefall does."
        )
    xp = array_module(device)
    H = make_topology(tokens, topo, xp)
    expected_arcs = counts(size, tokens, topo, lg, algorithm, engine, device)["arcs"]
    LG = source.make(size, xp)
    if engine == "openfst":
        return Inputs(*_for_openfst(H, LG), _compose_openfst, expected_arcs)
    if on_device:
        # This algorithm reads epsilon as a label, so H's blanks need loops in LG to match.
        looped = k2.arc_sort(k2.add_epsilon_self_loops(_adapter.to_fsa_vec(LG, device)))
        return Inputs(_adapter.to_fsa_vec(H, device), looped, _compose_device, expected_arcs)
    return Inputs(_adapter.to_fsa(H), k2.arc_sort(_adapter.to_fsa(LG)), _compose, expected_arcs)


def _takes_device_algorithm(algorithm: str, device: str) -> bool:
    return algorithm == "device" or device != "cpu"


def _for_openfst(H: Graph, LG: Graph) -> tuple[_openfst.Fst, _openfst.Fst]:
    left, right = _openfst.to_openfst(H), _openfst.to_openfst(LG)
    _openfst.import_kaldifst().arcsort(left, sort_type="olabel")
    _openfst.import_kaldifst().arcsort(right, sort_type="ilabel")
    return left, right


def _compose(H: _adapter.Fsa, LG: _adapter.Fsa) -> _adapter.Fsa:
    return k2.compose(H, LG, inner_labels="tokens")


def _compose_device(H: _adapter.Fsa, LG: _adapter.Fsa) -> _adapter.Fsa:
    return _adapter.compose_on_device(H, LG, inner_labels="tokens")


def _compose_openfst(H: _openfst.Fst, LG: _openfst.Fst) -> _openfst.Fst:
    # k2.compose does not connect either.
    return _openfst.import_kaldifst().compose(H, LG, connect=False)


def run(inputs: Inputs) -> Any:
    return inputs.compose(inputs.H, inputs.LG)


def check(inputs: Inputs, result: Any) -> None:
    view = _adapter.to_graph if isinstance(result, k2.Fsa) else _openfst.from_openfst
    HLG = view(result)
    assert_count(HLG.num_arcs, inputs.expected_arcs, "arcs")
    assert_composition(HLG, view(inputs.H), view(inputs.LG))


def check_options(tokens: int, topo: str, lg: str, algorithm: str, engine: str) -> None:
    require_at_least(1, tokens=tokens)
    if engine == "openfst" and algorithm == "device":
        raise ValueError("algorithm=device is k2's. Leave it out with engine=openfst.")
    objection = find_source(lg, tokens, topo, engine).objection()
    if objection:
        raise ValueError(objection)


def counts(
    size: int,
    tokens: int = 500,
    topo: str = "standard",
    lg: str = "lexicon",
    algorithm: str = "auto",
    engine: str = "k2",
    device: str = "cpu",
) -> dict[str, int]:
    source = find_source(lg, tokens, topo, engine)
    arcs = source.count_hlg_arcs(size)
    if _takes_device_algorithm(algorithm, device):
        # It does not know the start state when an arc leads back there, and makes it a second time.
        arcs += source.count_start_arcs(size)
    return {"arcs": arcs}


def observed(result: Any) -> dict[str, int]:
    count = _adapter.num_arcs if isinstance(result, k2.Fsa) else _openfst.num_arcs
    return {"arcs": count(result)}


def stages(
    size: int,
    tokens: int = 500,
    topo: str = "standard",
    lg: str = "lexicon",
    algorithm: str = "auto",
    engine: str = "k2",
    device: str = "cpu",
) -> list[tuple[str, dict[str, int], int]]:
    """k2 ends by indexing LG's ragged aux_labels, with one index for each arc of the result."""
    if engine != "k2" or not find_source(lg, tokens, topo, engine).has_ragged_words():
        return []
    indexes = counts(size, tokens, topo, lg, algorithm, engine, device)["arcs"]
    return [("index-ragged", {"axes": 2}, indexes)]
