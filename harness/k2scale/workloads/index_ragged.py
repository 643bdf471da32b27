"""Index axis 0 of a small ragged tensor whose rows are mostly empty.

compose(H, LG) ends with this operation, on LG's aux_labels, with one index per output arc.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from k2scale.graphs.arrays import array_module, require_int32, to_torch
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, assert_same

UNIT = "indexes"
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"axes": (2, 3)}


@dataclass(frozen=True)
class IndexRaggedInputs:
    source: _adapter.Ragged
    indexes: _adapter.Tensor
    axes: int


def setup(size: int, device: str, axes: int = 2) -> IndexRaggedInputs:
    return make_inputs(size, device, row=2, axes=axes)


def make_inputs(size: int, device: str, row: int, axes: int) -> IndexRaggedInputs:
    """The source is [[1 .. row] []], or [[[1 .. row]] []] with 3 axes."""
    require_int32(size, "indexes")
    require_int32(row, "values")
    xp = array_module(device)
    # numpy asks for huge pages, so it fills gigabytes faster than torch does.
    indexes = xp.ones(size, dtype="int32")
    indexes[:1] = 0
    layers = [[0, row, row]] if axes == 2 else [[0, 1, 1], [0, row]]
    splits = [torch.tensor(layer, dtype=torch.int32, device=device) for layer in layers]
    values = torch.arange(row, dtype=torch.int32, device=device).add_(1)
    return IndexRaggedInputs(_adapter.make_ragged(values, *splits), to_torch(indexes, device), axes)


def run(inputs: IndexRaggedInputs) -> _adapter.Ragged:
    return _adapter.index_ragged(inputs.source, inputs.indexes)


def check(inputs: IndexRaggedInputs, result: _adapter.Ragged) -> None:
    source, size = inputs.source, len(inputs.indexes)
    assert_count(_adapter.num_rows(result), size, "rows")
    assert_same(_adapter.ragged_values(result), _adapter.ragged_values(source), "values")
    splits = _adapter.row_splits(result)
    assert int(splits[0]) == 0, "The result's row splits do not start at 0."
    # Every row ends where the first does. `expand` repeats that number without memory.
    assert_same(splits[1:], _adapter.row_splits(source)[1:2].expand(size), "row ends")
    if inputs.axes == 3:
        assert_same(_adapter.row_splits(result, 2), _adapter.row_splits(source, 2), "inner splits")


def counts(size: int, **_: object) -> dict[str, int]:
    return {"indexes": size}


def observed(result: _adapter.Ragged) -> dict[str, int]:
    return {"indexes": _adapter.num_rows(result)}
