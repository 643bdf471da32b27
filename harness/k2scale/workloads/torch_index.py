"""Index a tensor of bytes with a mask that keeps half of them. Needs only torch."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from k2scale.workloads._checks import assert_count, sample

UNIT = "elements"
VERSION = 1
LIBRARY = "torch"
PRELOAD = ("torch",)
WARM_UP_SIZE = 1000

# Primes, so that a position that wrapped at a power of two holds another value.
_PERIOD = 251
_KEPT = 127


@dataclass(frozen=True)
class TorchIndexInputs:
    values: torch.Tensor
    mask: torch.Tensor


def setup(size: int, device: str) -> TorchIndexInputs:
    period = torch.arange(_PERIOD, device=device).to(torch.uint8)
    values = period.repeat(-(-size // _PERIOD))[:size]
    return TorchIndexInputs(values, values < _KEPT)


def run(inputs: TorchIndexInputs) -> torch.Tensor:
    return inputs.values[inputs.mask]


def check(inputs: TorchIndexInputs, result: torch.Tensor) -> None:
    assert_count(len(result), counts(len(inputs.values))["kept"], "elements")
    for rows in sample(len(result)):
        places = torch.arange(rows.start, rows.stop, rows.step)
        found = result[rows].cpu().long()
        assert torch.equal(found, places % _KEPT), "The result holds the wrong elements."


def counts(size: int) -> dict[str, int]:
    periods, rest = divmod(size, _PERIOD)
    return {"elements": size, "kept": periods * _KEPT + min(rest, _KEPT)}


def observed(result: torch.Tensor) -> dict[str, int]:
    return {"kept": len(result)}
