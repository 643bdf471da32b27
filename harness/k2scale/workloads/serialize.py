"""Send an FsaVec through as_dict and back, as saving and loading a graph does."""

from __future__ import annotations

import k2

from k2scale.graphs.arrays import array_module
from k2scale.graphs.tiling import make_bundle
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, assert_same

UNIT = "arcs"
VERSION = 1
PRELOAD = ("torch", "k2")


def setup(size: int, device: str) -> _adapter.Fsa:
    return _adapter.to_fsa_vec(make_bundle(size, xp=array_module(device)), device)


def run(inputs: _adapter.Fsa) -> _adapter.Fsa:
    return k2.Fsa.from_dict(inputs.as_dict())


def check(inputs: _adapter.Fsa, result: _adapter.Fsa) -> None:
    assert result.shape == inputs.shape, f"The result has the shape {result.shape}."
    assert_count(_adapter.num_states(result), _adapter.num_states(inputs), "states")
    assert_same(_adapter.arc_table(result), _adapter.arc_table(inputs), "arcs")


def counts(size: int) -> dict[str, int]:
    return {"arcs": size}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}
