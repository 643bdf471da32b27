"""Compose the CTC topology H with LG: the last and largest step of icefall's HLG build.

The size is LG's arcs. With lg=dense it is LG's states, and with lg=FILE it is rounded up to whole
copies of that file.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import k2

from k2scale.graphs.arrays import array_module
from k2scale.graphs.topology import make_topology
from k2scale.workloads import _adapter, _engines, require_at_least
from k2scale.workloads._checks import assert_composition, assert_count
from k2scale.workloads._lg_sources import LgSource, find_source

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
class ComposeHlgInputs:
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
) -> ComposeHlgInputs:
    if engine == "openfst":
        _engines.import_kaldifst(device)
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
    expected_arcs = _count_arcs(source, size, on_device)
    LG = source.make(size, xp)
    if engine == "openfst":
        pair = _engines.sorted_pair(_engines.to_openfst(H), _engines.to_openfst(LG))
        return ComposeHlgInputs(*pair, _engines.compose_pair, expected_arcs)
    if on_device:
        # This algorithm reads epsilon as a label, so H's blanks need loops in LG to match.
        looped = k2.arc_sort(k2.add_epsilon_self_loops(_adapter.to_fsa_vec(LG, device)))
        compose = partial(_adapter.compose_on_device, inner_labels="tokens")
        return ComposeHlgInputs(_adapter.to_fsa_vec(H, device), looped, compose, expected_arcs)
    compose = partial(k2.compose, inner_labels="tokens")
    return ComposeHlgInputs(
        _adapter.to_fsa(H), k2.arc_sort(_adapter.to_fsa(LG)), compose, expected_arcs
    )


def _takes_device_algorithm(algorithm: str, device: str) -> bool:
    return algorithm == "device" or device != "cpu"


def _count_arcs(source: LgSource, size: int, on_device: bool) -> int:
    # That algorithm does not know the start state when an arc leads back there, and makes it twice.
    return source.count_hlg_arcs(size) + (source.count_start_arcs(size) if on_device else 0)


def run(inputs: ComposeHlgInputs) -> Any:
    return inputs.compose(inputs.H, inputs.LG)


def check(inputs: ComposeHlgInputs, result: Any) -> None:
    H, LG, HLG = (_engines.to_graph(graph) for graph in (inputs.H, inputs.LG, result))
    assert_count(HLG.num_arcs, inputs.expected_arcs, "arcs")
    assert_composition(HLG, H, LG)


def check_options(tokens: int, topo: str, lg: str, algorithm: str, engine: str) -> None:
    require_at_least(1, tokens=tokens)
    if engine == "openfst" and algorithm == "device":
        raise ValueError("algorithm=device is k2's. Leave it out with engine=openfst.")
    reason = find_source(lg, tokens, topo, engine).why_unusable()
    if reason:
        raise ValueError(reason)


def counts(
    size: int, tokens: int, topo: str, lg: str, algorithm: str, engine: str, device: str
) -> dict[str, int]:
    source = find_source(lg, tokens, topo, engine)
    return {"arcs": _count_arcs(source, size, _takes_device_algorithm(algorithm, device))}


def observed(result: Any) -> dict[str, int]:
    return {"arcs": _engines.num_arcs(result)}


def stages(
    size: int, tokens: int, topo: str, lg: str, algorithm: str, engine: str, device: str
) -> list[tuple[str, dict[str, int], int]]:
    """k2 ends by indexing LG's ragged aux_labels, with one index for each arc of the result."""
    source = find_source(lg, tokens, topo, engine)
    if engine != "k2" or not source.has_ragged_words():
        return []
    indexes = _count_arcs(source, size, _takes_device_algorithm(algorithm, device))
    return [("index-ragged", {"axes": 2}, indexes)]
