"""Apply Zipformer's activation, Swoosh, to a tensor.

`call` is `forward` for decoding, `gradient` for training through autograd, or `derivative` for the
backward pass of Zipformer's feed-forward modules, which works the activation out again.
"""

from __future__ import annotations

from dataclasses import dataclass

import k2
import torch

from k2scale.workloads import _adapter, require_at_least
from k2scale.workloads._adapter import Tensor
from k2scale.workloads._checks import assert_count

UNIT = "elements"
UNITS = {"channels": "frames"}
VERSION = 1
PRELOAD = ("torch", "k2")
WARM_UP_SIZE = 1000
AXES = ()
CHOICES = {"activation": ("l", "r"), "call": ("forward", "gradient", "derivative")}

_SUFFIXES = {"forward": "_forward", "gradient": "", "derivative": "_forward_and_deriv"}
_SHIFTS_AND_OFFSETS = {"l": (4.0, 0.035), "r": (1.0, 0.313261687)}
_SLOPE = 0.08
# A prime, so that a position that wrapped at a power of two holds another value.
_PERIOD = 251
_CHECKED_AT_ONCE = 1024 * _PERIOD
# For autograd, k2 keeps the derivative in 8 bits.
_TOLERANCES = {"outputs": 1e-4, "derivatives": 5e-3}


@dataclass(frozen=True)
class SwooshInputs:
    values: Tensor
    activation: str
    call: str
    function: str


def setup(
    size: int, device: str, activation: str = "l", call: str = "forward", channels: int = 1
) -> SwooshInputs:
    function = f"swoosh_{activation}{_SUFFIXES[call]}"
    _adapter.require(function)
    count = size * channels
    values = torch.linspace(-6, 10, _PERIOD, device=device).repeat(-(-count // _PERIOD))[:count]
    return SwooshInputs(values.requires_grad_(call == "gradient"), activation, call, function)


def run(inputs: SwooshInputs) -> dict[str, Tensor]:
    result = getattr(k2, inputs.function)(inputs.values)
    if inputs.call == "forward":
        return {"outputs": result}
    if inputs.call == "derivative":
        return {"outputs": result[0], "derivatives": result[1]}
    result.sum().backward()
    return {"outputs": result.detach(), "derivatives": inputs.values.grad}


def check(inputs: SwooshInputs, result: dict[str, Tensor]) -> None:
    """Every element, against the formula in torch."""
    shift, offset = _SHIFTS_AND_OFFSETS[inputs.activation]
    # The input repeats, so its start stands for every later piece.
    start = inputs.values.detach()[:_CHECKED_AT_ONCE]
    expected = {
        "outputs": torch.nn.functional.softplus(start - shift) - _SLOPE * start - offset,
        "derivatives": torch.sigmoid(start - shift) - _SLOPE,
    }
    for name, found in result.items():
        assert_count(len(found), len(inputs.values), name)
        for first in range(0, len(found), _CHECKED_AT_ONCE):
            piece = found[first : first + _CHECKED_AT_ONCE]
            is_right = (piece - expected[name][: len(piece)]).abs() <= _TOLERANCES[name]
            assert is_right.all(), (
                f"The {name} are wrong from element {first + int((~is_right).nonzero()[0]):,}."
            )


def check_options(channels: int) -> None:
    require_at_least(1, channels=channels)


def counts(size: int, channels: int) -> dict[str, int]:
    return {"elements": size * channels}


def observed(result: dict[str, Tensor]) -> dict[str, int]:
    return {"elements": len(result["outputs"])}
