"""Sort each row of a ragged tensor of integers, in place."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from k2scale.graphs.arrays import require_int32
from k2scale.workloads import _adapter, require_at_least
from k2scale.workloads._checks import assert_count, assert_same, sample

UNIT = "elements"
VERSION = 1
PRELOAD = ("torch", "k2")
WARM_UP_SIZE = 10_000
AXES = ()


@dataclass(frozen=True)
class SortRaggedInputs:
    ragged: _adapter.Ragged
    size: int
    row: int


def setup(size: int, device: str, row: int = 1000) -> SortRaggedInputs:
    """The values are 0, -1, -2 and so on. The last row may be shorter."""
    _adapter.require("RaggedTensor.sort_")
    require_int32(size, "elements")
    splits = torch.arange(0, size + row, row, device=device).clamp_(max=size).int()
    values = torch.arange(size, dtype=torch.int32, device=device).neg_()
    return SortRaggedInputs(_adapter.make_ragged(values, splits), size, row)


def run(inputs: SortRaggedInputs) -> _adapter.Tensor:
    inputs.ragged.sort_()
    return _adapter.ragged_values(inputs.ragged)


def check(inputs: SortRaggedInputs, result: _adapter.Tensor) -> None:
    """Each row must have turned round."""
    assert_count(len(result), inputs.size, "elements")
    for part in sample(inputs.size):
        places = torch.arange(part.start, part.stop, part.step, device=result.device)
        first = places - places % inputs.row
        last = (first + inputs.row).clamp(max=inputs.size) - 1
        assert_same(result[part].long(), places - first - last, "values")


def check_options(row: int) -> None:
    require_at_least(1, row=row)


def counts(size: int) -> dict[str, int]:
    return {"elements": size}


def observed(result: _adapter.Tensor) -> dict[str, int]:
    return {"elements": len(result)}
