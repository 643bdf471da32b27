"""Pick copies of one graph from an FsaVec, as MMI training does for each batch."""

from __future__ import annotations

from dataclasses import dataclass

import k2
import torch

from k2scale.graphs.arrays import array_module, require_int32
from k2scale.graphs.bundle import make_bundle
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, require_at_least, sample

UNIT = "copies"
VERSION = 1
PRELOAD = ("torch", "k2")


@dataclass(frozen=True)
class Inputs:
    graphs: _adapter.Fsa
    indexes: _adapter.Tensor


def setup(size: int, device: str, arcs: int = 1_048_576) -> Inputs:
    require_int32(size, "indexes")
    graphs = _adapter.to_fsa_vec(make_bundle(arcs, xp=array_module(device)), device)
    return Inputs(graphs, torch.zeros(size, dtype=torch.int32, device=device))


def run(inputs: Inputs) -> _adapter.Fsa:
    return k2.index_fsa(inputs.graphs, inputs.indexes)


def check(inputs: Inputs, result: _adapter.Fsa) -> None:
    original, copies = _adapter.arc_table(inputs.graphs), len(inputs.indexes)
    total = copies * len(original)
    assert_count(result.shape[0], copies, "graphs")
    assert_count(_adapter.num_states(result), 2 * copies, "states")
    assert_count(_adapter.num_arcs(result), total, "arcs")
    table = _adapter.arc_table(result)
    for rows in sample(total):
        picked = torch.arange(rows.start, rows.stop, rows.step, device=table.device)
        expected = original[picked % len(original)]
        assert torch.equal(table[rows], expected), "A copy's arcs differ from the original's."


def check_options(arcs: int = 1_048_576) -> None:
    require_at_least(1, arcs=arcs)


def counts(size: int, arcs: int = 1_048_576) -> dict[str, int]:
    return {"arcs": size * arcs}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}
