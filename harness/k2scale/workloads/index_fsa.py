"""Pick copies of one graph from an FsaVec, as MMI training does for each batch."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import k2
import torch

from k2scale.graphs.arrays import array_module, require_int32
from k2scale.graphs.graph import count_shape_elements
from k2scale.graphs.tiling import make_bundle
from k2scale.workloads import _adapter, grown, require_at_least
from k2scale.workloads._checks import assert_count, sample

UNIT = "copies"
UNITS = {"grow=arcs": "arcs", "grow=states": "states"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "arcs", "states")}


@dataclass(frozen=True)
class IndexFsaInputs:
    graphs: _adapter.Fsa
    indexes: _adapter.Tensor


def setup(
    size: int,
    device: str,
    arcs: int = 1_048_576,
    states: int = 2,
    batch: int = 64,
    grow: str = "batch",
) -> IndexFsaInputs:
    n = _dimensions(size, grow=grow, batch=batch, arcs=arcs, states=states)
    require_int32(n.batch, "indexes")
    graph = make_bundle(n.arcs, xp=array_module(device), states=n.states)
    indexes = torch.zeros(n.batch, dtype=torch.int32, device=device)
    return IndexFsaInputs(_adapter.to_fsa_vec(graph, device), indexes)


def _dimensions(size: int, **options: Any) -> SimpleNamespace:
    n = grown(size, **options)
    n.states = max(2, n.states)
    return n


def run(inputs: IndexFsaInputs) -> _adapter.Fsa:
    return k2.index_fsa(inputs.graphs, inputs.indexes)


def check(inputs: IndexFsaInputs, result: _adapter.Fsa) -> None:
    original, copies = _adapter.arc_table(inputs.graphs), len(inputs.indexes)
    total = copies * len(original)
    assert_count(result.shape[0], copies, "graphs")
    assert_count(_adapter.num_states(result), copies * _adapter.num_states(inputs.graphs), "states")
    assert_count(_adapter.num_arcs(result), total, "arcs")
    table = _adapter.arc_table(result)
    for rows in sample(total):
        picked = torch.arange(rows.start, rows.stop, rows.step, device=table.device)
        expected = original[picked % len(original)]
        assert torch.equal(table[rows], expected), "A copy's arcs differ from the original's."


def check_options(arcs: int, states: int, batch: int) -> None:
    require_at_least(1, arcs=arcs, batch=batch)
    require_at_least(2, states=states)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _dimensions(size, **options)
    shape_elements = n.batch * count_shape_elements(n.states, n.arcs)
    return {"arcs": n.batch * n.arcs, "shape_elements": shape_elements}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}
