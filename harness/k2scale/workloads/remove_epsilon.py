"""Remove the epsilon arcs of a graph: the back-off arcs of LG, or those of a word loop."""

from __future__ import annotations

from dataclasses import dataclass

import k2

from k2scale.graphs.arrays import array_module
from k2scale.graphs.epsilons import EPSILON_GRAPHS
from k2scale.graphs.graph import EPSILON
from k2scale.workloads import _engines
from k2scale.workloads._checks import assert_count, assert_equivalent

UNIT = "arcs"
VERSION = 1
PRELOAD = ("torch", "k2")
WARM_UP_SIZE = 1000
CHOICES = {"graph": ("backoff", "word-loop"), "engine": ("k2", "openfst")}


@dataclass(frozen=True)
class RemoveEpsilonInputs:
    machine: _engines.Machine
    graph: str
    expected_arcs: int


def setup(
    size: int, device: str, graph: str = "backoff", engine: str = "k2"
) -> RemoveEpsilonInputs:
    source = EPSILON_GRAPHS[graph].make(size, array_module(device))
    return RemoveEpsilonInputs(
        _engines.load(source, engine, device), graph, counts(size, graph, engine)["arcs"]
    )


def run(inputs: RemoveEpsilonInputs) -> _engines.Machine:
    if _engines.is_k2(inputs.machine):
        return k2.remove_epsilon(inputs.machine)
    kaldifst = _engines.import_kaldifst()
    # OpenFst works in place. With a copy the input survives, as it does in k2.
    result = kaldifst.StdVectorFst(inputs.machine)
    kaldifst.rmepsilon(result, connect=False)
    return result


def check(inputs: RemoveEpsilonInputs, result: _engines.Machine) -> None:
    source, found = _engines.to_graph(inputs.machine), _engines.to_graph(result)
    assert_count(found.num_arcs, inputs.expected_arcs, "arcs")
    assert not (found.labels == EPSILON).any(), "The result still has epsilon arcs."
    if inputs.graph == "word-loop":
        # Each word of a sentence visits the whole loop, so one short sentence must do.
        assert_equivalent(found, source, count=1, walk=8)
    else:
        assert_equivalent(found, source)


def counts(size: int, graph: str = "backoff", engine: str = "k2") -> dict[str, int]:
    removal = EPSILON_GRAPHS[graph].removal(size)
    if engine == "openfst":
        return {"arcs": removal.openfst_arcs}
    return {"arcs": removal.k2_arcs, "traced_arcs": removal.traced_arcs}


def observed(result: _engines.Machine) -> dict[str, int]:
    return {"arcs": _engines.num_arcs(result)}


def stages(
    size: int, graph: str = "backoff", engine: str = "k2"
) -> list[tuple[str, dict[str, int], int]]:
    if engine == "openfst":
        return []
    return [("index-ragged", {"axes": 2}, counts(size, graph)["traced_arcs"])]
