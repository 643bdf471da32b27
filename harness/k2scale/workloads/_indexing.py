"""What index-ragged and index-skewed share: pick one filled row, then an empty row many times."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from k2scale.graphs.arrays import array_module, require_int32, to_torch
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_count, assert_same


@dataclass(frozen=True)
class Inputs:
    source: _adapter.Ragged
    indexes: _adapter.Tensor
    axes: int


def make_inputs(size: int, device: str, row: int, axes: int) -> Inputs:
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
    return Inputs(_adapter.make_ragged(values, *splits), to_torch(indexes, device), axes)


def run(inputs: Inputs) -> _adapter.Ragged:
    return _adapter.index_ragged(inputs.source, inputs.indexes)


def check(inputs: Inputs, result: _adapter.Ragged) -> None:
    source, size = inputs.source, len(inputs.indexes)
    assert_count(_adapter.num_rows(result), size, "rows")
    assert_same(_adapter.ragged_values(result), _adapter.ragged_values(source), "values")
    splits = _adapter.row_splits(result)
    assert int(splits[0]) == 0, "The result's row splits do not start at 0."
    # Every row ends where the first does. `expand` repeats that number without memory.
    assert_same(splits[1:], _adapter.row_splits(source)[1:2].expand(size), "row ends")
    if inputs.axes == 3:
        assert_same(_adapter.row_splits(result, 2), _adapter.row_splits(source, 2), "inner splits")


def observed(result: _adapter.Ragged) -> dict[str, int]:
    return {"indexes": _adapter.num_rows(result)}
