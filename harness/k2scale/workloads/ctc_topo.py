"""Build the CTC topology H with k2.ctc_topo. The standard one grows as the tokens squared."""

from __future__ import annotations

from dataclasses import dataclass

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import require_int32
from k2scale.graphs.topology import count_topology, topology_arcs
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, assert_same, sample

UNIT = "tokens"
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"topo": ("standard", "modified")}


@dataclass(frozen=True)
class CtcTopoInputs:
    tokens: int
    topo: str
    device: str


def setup(size: int, device: str, topo: str = "standard") -> CtcTopoInputs:
    require_int32(size, "tokens")
    return CtcTopoInputs(size, topo, device)


def run(inputs: CtcTopoInputs) -> _adapter.Fsa:
    _adapter.require("ctc_topo")
    return k2.ctc_topo(inputs.tokens, inputs.topo == "modified", torch.device(inputs.device))


def check(inputs: CtcTopoInputs, result: _adapter.Fsa) -> None:
    arcs = count_topology(inputs.tokens, inputs.topo)
    assert_count(_adapter.num_arcs(result), arcs, "arcs")
    assert_count(_adapter.num_states(result), inputs.tokens + 2, "states")
    for rows in sample(arcs):
        numbers = np.arange(rows.start, rows.stop, rows.step)
        expected = topology_arcs(numbers, inputs.tokens, inputs.topo)
        assert_same(_adapter.arc_table(result)[rows].cpu().numpy(), expected.arcs, "arcs")
        assert_same(result.aux_labels[rows].cpu().numpy(), expected.aux_labels, "aux_labels")


def counts(size: int, topo: str = "standard") -> dict[str, int]:
    return {"arcs": count_topology(size, topo)}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}
