"""Take the RNN-T loss of a batch and its gradient, as icefall's transducers do.

With `loss=pruned` the smoothed loss finds a band of `prune_range` symbols for the joiner.
`joiner=512` is icefall's: it prunes tensors of that width, and only then maps them to the tokens.
With `joiner=0` the joiner is a sum of tensors as wide as the vocabulary.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import k2
import torch

from k2scale.graphs.arrays import array_module, make_scores, to_torch
from k2scale.workloads import _adapter, _transcripts, refuse_unused, require_at_least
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
_LM_SCALE, _SIMPLE_SCALE = 0.25, 0.5
# With these logits, all alignments but one are too unlikely to show in a float.
_AM_BLANK, _LM_BLANK, _AM_SYMBOL = 30.0, 12.0, 44.0
# The same for the joiner's first channel: its slope, and what it takes from the blank's logit.
_GATE_SLOPE, _GATE_WEIGHT = 16.0, 40.0


@dataclass(frozen=True)
class Joiner:
    """Its two inputs, and the weight of its output layer. A sum has none."""

    encoded: Tensor
    decoded: Tensor
    weight: Tensor | None = None

    def logits(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        if self.weight is None:
            return encoded + decoded
        return torch.nn.functional.linear(torch.tanh(encoded + decoded), self.weight)


@dataclass(frozen=True)
class RnntLossInputs:
    am: Tensor
    lm: Tensor
    joiner: Joiner
    symbols: Tensor
    boundary: Tensor
    times: Tensor
    loss: str
    prune_range: int


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    symbols: int = 50,
    tokens: int = 500,
    loss: str = "pruned",
    grow: str = "batch",
    joiner: int = 0,
    prune_range: int = 5,
) -> RnntLossInputs:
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
    am, lm = am.requires_grad_(), lm.requires_grad_()
    joins = _make_joiner(n, joiner, times, device) if joiner else Joiner(am, lm)
    return RnntLossInputs(am, lm, joins, transcripts, boundary, times, loss, prune_range)


def _make_joiner(n: SimpleNamespace, width: int, times: Tensor, device: str) -> Joiner:
    """Its first channel forbids the blank while a symbol is due, and forbids all else after."""
    shapes = (n.batch, n.frames, width), (n.batch, n.symbols + 1, width), (n.tokens + 1, width)
    encoded, decoded, weight = (
        to_torch(make_scores(shape, seed, array_module(device)), device).div_(4).add_(1)
        for seed, shape in enumerate(shapes, 7)
    )
    # The other channels then add a noise of about 1 to each logit, whatever their number.
    encoded /= width**0.5
    decoded /= width**0.5
    encoded[:, :, 0] = _GATE_SLOPE * (_said(times, n.frames) - 0.5)
    decoded[:, :, 0] = -_GATE_SLOPE * torch.arange(n.symbols + 1, device=device)
    weight[BLANK, 0] = -_GATE_WEIGHT
    return Joiner(encoded.requires_grad_(), decoded.requires_grad_(), weight.requires_grad_())


def _said(times: Tensor, frames: int) -> Tensor:
    """How many symbols have come by the end of each frame."""
    return torch.bincount(times, minlength=frames).cumsum(0)


def run(inputs: RnntLossInputs) -> Tensor:
    am, lm, joiner = inputs.am, inputs.lm, inputs.joiner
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
        ranges = k2.get_rnnt_prune_ranges(*gradients, inputs.boundary, inputs.prune_range)
        logits = joiner.logits(*k2.do_rnnt_pruning(joiner.encoded, joiner.decoded, ranges))
        losses = _SIMPLE_SCALE * losses + k2.rnnt_loss_pruned(logits, ranges=ranges, **common)
    losses.sum().backward()
    return losses.detach()


def check(inputs: RnntLossInputs, result: Tensor) -> None:
    """The first and the last utterance against the score of their one likely alignment."""
    assert_count(len(result), len(inputs.am), "losses")
    leaves, weight = [inputs.am, inputs.lm], inputs.joiner.weight
    if weight is not None:
        leaves += [inputs.joiner.encoded, inputs.joiner.decoded]
        weight = weight.detach().cpu()
    for number in sorted({0, len(result) - 1}):
        copies = [leaf.detach()[number].cpu().requires_grad_() for leaf in leaves]
        joiner = Joiner(copies[-2], copies[-1], weight)
        loss = _aligned_loss(inputs, number, copies[0], copies[1], joiner)
        loss.backward()
        assert_close(float(result[number]), float(loss), f"loss of utterance {number:,}")
        # A row of the decoder's side sums the rounding of all its frames.
        for leaf, copy, slack in zip(leaves, copies, [0, 1e-5 * len(copies[0])] * 2):
            found = leaf.grad[number].cpu().numpy()
            assert_close(found, copy.grad.numpy(), f"gradient of utterance {number:,}", slack)


def _aligned_loss(
    inputs: RnntLossInputs, number: int, am: Tensor, lm: Tensor, joiner: Joiner
) -> Tensor:
    """Each symbol comes at its frame, and then every frame ends with a blank."""
    times = inputs.times.cpu()
    said = _said(times, len(am))
    frames = torch.cat([times, torch.arange(len(am))])
    places = torch.cat([torch.arange(len(times)), said])
    labels = torch.cat([inputs.symbols[number].cpu(), torch.full_like(said, BLANK)])

    def score(logits: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(logits, labels, reduction="none").double().sum()

    simple = score(am[frames] + lm[places])
    if inputs.loss == "simple":
        return simple
    smoothed = (1 - _LM_SCALE) * simple + _LM_SCALE * score(lm[places])
    if inputs.loss == "smoothed":
        return smoothed
    joined = joiner.logits(joiner.encoded[frames], joiner.decoded[places])
    return _SIMPLE_SCALE * smoothed + score(joined)


def check_options(**options: Any) -> None:
    n = SimpleNamespace(**options)
    _transcripts.check_options(n.batch, n.frames, n.symbols, n.tokens)
    require_at_least(0, joiner=n.joiner)
    require_at_least(2, prune_range=n.prune_range)
    if n.loss != "pruned":
        reason = f"is unused, as loss={n.loss} has no joiner. Leave it out, or set loss=pruned."
        refuse_unused(setup, n, ("joiner", "prune_range"), reason)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _transcripts.dimensions(size, **options)
    band = min(n.prune_range, n.symbols + 1) if n.loss == "pruned" else 1
    found = {
        "losses": n.batch,
        "logits": n.batch * n.frames * band * (n.tokens + 1),
        "state_scores": n.batch * (n.frames + 1) * (n.symbols + 1),
    }
    if n.joiner:
        found["joiner_inputs"] = n.batch * n.frames * band * n.joiner
    return found


def observed(result: Tensor) -> dict[str, int]:
    return {"losses": len(result)}
