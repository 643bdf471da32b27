"""What the workloads with an `engine` option share. A machine is k2's Fsa or OpenFst's Fst."""

from __future__ import annotations

from typing import Any

import k2

from k2scale.graphs.graph import Graph
from k2scale.workloads import _adapter, _openfst

Machine = Any


def load(graph: Graph, engine: str, device: str) -> Machine:
    if engine == "k2":
        return _adapter.to_fsa(graph, device)
    _openfst.import_kaldifst(device)
    return _openfst.to_openfst(graph)


def is_k2(machine: Machine) -> bool:
    return isinstance(machine, k2.Fsa)


def to_graph(machine: Machine) -> Graph:
    return _adapter.to_graph(machine) if is_k2(machine) else _openfst.from_openfst(machine)


def num_arcs(machine: Machine) -> int:
    return _adapter.num_arcs(machine) if is_k2(machine) else _openfst.num_arcs(machine)
