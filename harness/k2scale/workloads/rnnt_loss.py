"""Take the RNN-T loss of a batch and its gradient, as icefall's transducers do.

`pruned` is their whole recipe: the smoothed loss finds a band, in which the joiner, here a sum,
gives the pruned loss.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import k2
import torch

from k2scale.graphs.arrays import array_module, make_scores, to_torch
from k2scale.workloads import _adapter, _transcripts
from k2scale.workloads._adapter import Tensor
from k2scale.workloads._checks import assert_close, assert_count
from k2scale.workloads._transcripts import BLANK

UNIT = "utterances"
UNITS = {"grow=frames": "frames", "grow=symbols": "symbols", "grow=tokens": "tokens"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {
    "grow": ("batch", "frames", "symbols", "tokens"),
    "loss": ("pruned", "simple", "smoothed"),
}

# icefall's defaults.
_LM_SCALE, _SIMPLE_SCALE, _PRUNE_RANGE = 0.25, 0.5, 5
# With these logits, all alignments but one are too unlikely to show in a float.
_AM_BLANK, _LM_BLANK, _AM_SYMBOL = 30.0, 12.0, 44.0

check_options = _transcripts.check_options


@dataclass(frozen=True)
class Inputs:
    am: Tensor
    lm: Tensor
    symbols: Tensor
    boundary: Tensor
    times: Tensor
    loss: str


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    symbols: int = 50,
    tokens: int = 500,
    loss: str = "pruned",
    grow: str = "batch",
) -> Inputs:
    _adapter.require(f"rnnt_loss_{loss}")
    axes = {"batch": batch, "frames": frames, "symbols": symbols, "tokens": tokens}
    n = _transcripts.dimensions(size, grow=grow, **axes)
    transcripts, times = _transcripts.make_transcripts(n, device)
    xp = array_module(device)
    am = to_torch(make_scores((n.batch, n.frames, n.tokens + 1), seed=5, xp=xp), device)
    lm = to_torch(make_scores((n.batch, n.symbols + 1, n.tokens + 1), seed=6, xp=xp), device)
    lm /= 8
    am[:, :, BLANK], lm[:, :, BLANK] = _AM_BLANK, _LM_BLANK
    am[torch.arange(n.batch, device=device)[:, None], times, transcripts] = _AM_SYMBOL
    boundary = torch.tensor([0, 0, n.symbols, n.frames], device=device).repeat(n.batch, 1)
    return Inputs(am.requires_grad_(), lm.requires_grad_(), transcripts, boundary, times, loss)


def run(inputs: Inputs) -> Tensor:
    am, lm = inputs.am, inputs.lm
    common = {
        "symbols": inputs.symbols,
        "termination_symbol": BLANK,
        "boundary": inputs.boundary,
        "reduction": "none",
    }
    if inputs.loss == "simple":
        losses = k2.rnnt_loss_simple(lm, am, **common)
    else:
        losses, gradients = k2.rnnt_loss_smoothed(
            lm, am, lm_only_scale=_LM_SCALE, am_only_scale=0.0, return_grad=True, **common
        )
    if inputs.loss == "pruned":
        ranges = k2.get_rnnt_prune_ranges(*gradients, inputs.boundary, _PRUNE_RANGE)
        logits = torch.add(*k2.do_rnnt_pruning(am, lm, ranges))
        losses = _SIMPLE_SCALE * losses + k2.rnnt_loss_pruned(logits, ranges=ranges, **common)
    losses.sum().backward()
    return losses.detach()


def check(inputs: Inputs, result: Tensor) -> None:
    """The first and the last utterance against the score of their one likely alignment."""
    assert_count(len(result), len(inputs.am), "losses")
    for number in sorted({0, len(result) - 1}):
        am, lm = (each.detach()[number].cpu().requires_grad_() for each in (inputs.am, inputs.lm))
        loss = _aligned_loss(am, lm, inputs.symbols[number].cpu(), inputs.times.cpu(), inputs.loss)
        loss.backward()
        assert_close(float(result[number]), float(loss), f"loss of utterance {number:,}")
        what = f"gradient of utterance {number:,}"
        assert_close(inputs.am.grad[number].cpu().numpy(), am.grad.numpy(), what)
        # A row of lm sums the rounding of all its frames.
        assert_close(inputs.lm.grad[number].cpu().numpy(), lm.grad.numpy(), what, 1e-5 * len(am))


def _aligned_loss(am: Tensor, lm: Tensor, symbols: Tensor, times: Tensor, loss: str) -> Tensor:
    """Each symbol comes at its frame, and then every frame ends with a blank."""
    said = torch.bincount(times, minlength=len(am)).cumsum(0)
    rows = torch.cat([lm[:-1], lm[said]])
    labels = torch.cat([symbols, torch.full_like(said, BLANK)])

    def score(logits: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(logits, labels, reduction="none").double().sum()

    joint = score(torch.cat([am[times], am]) + rows)
    smoothed = (1 - _LM_SCALE) * joint + _LM_SCALE * score(rows)
    return {"simple": joint, "smoothed": smoothed, "pruned": _SIMPLE_SCALE * smoothed + joint}[loss]


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _transcripts.dimensions(size, **options)
    band = min(_PRUNE_RANGE, n.symbols + 1) if n.loss == "pruned" else 1
    return {
        "losses": n.batch,
        "logits": n.batch * n.frames * band * (n.tokens + 1),
        "state_scores": n.batch * (n.frames + 1) * (n.symbols + 1),
    }


def observed(result: Tensor) -> dict[str, int]:
    return {"losses": len(result)}
