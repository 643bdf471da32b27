"""Take the CTC loss of a batch and its gradient, as icefall's CTC training does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import k2
import torch

from k2scale.graphs.arrays import array_module, make_scores, to_torch
from k2scale.workloads import _adapter, _transcripts
from k2scale.workloads._checks import assert_close, assert_count

UNIT = "utterances"
UNITS = {"grow=frames": "frames", "grow=symbols": "symbols", "grow=tokens": "tokens"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "frames", "symbols", "tokens")}

_BEAM = 10.0
# As in a trained network, each symbol sounds at its frame or the next, so the beam loses next to
# nothing, and every utterance has the same loss.
_ALIGNED_SCORE, _LATE_SCORE, _BEST_OTHER_SCORE = -0.25, -2.0, -16.0
_LOST_PER_SYMBOL = 1e-3

check_options = _transcripts.check_options


@dataclass(frozen=True)
class CtcLossInputs:
    log_probs: _adapter.Tensor
    segments: _adapter.Tensor
    transcripts: list[list[int]]


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    symbols: int = 50,
    tokens: int = 500,
    grow: str = "batch",
) -> CtcLossInputs:
    _adapter.require("ctc_graph", "ctc_loss")
    axes = {"batch": batch, "frames": frames, "symbols": symbols, "tokens": tokens}
    n = _transcripts.dimensions(size, grow=grow, **axes)
    transcripts, times = _transcripts.make_transcripts(n, device)
    noise = make_scores((n.batch, n.frames, n.tokens + 1), seed=4, xp=array_module(device))
    log_probs = to_torch(noise, device).add_(_BEST_OTHER_SCORE)
    alignment = torch.full((n.batch, n.frames), _transcripts.BLANK, dtype=torch.long, device=device)
    alignment[:, times] = transcripts
    log_probs[:, 1:].scatter_(2, alignment[:, :-1, None], _LATE_SCORE)
    log_probs.scatter_(2, alignment[:, :, None], _ALIGNED_SCORE)
    segments = torch.tensor([[i, 0, n.frames] for i in range(n.batch)], dtype=torch.int32)
    return CtcLossInputs(log_probs.requires_grad_(), segments, transcripts.tolist())


def run(inputs: CtcLossInputs) -> _adapter.Tensor:
    graphs = k2.ctc_graph(inputs.transcripts, device=inputs.log_probs.device)
    outputs = k2.DenseFsaVec(inputs.log_probs, inputs.segments)
    losses = k2.ctc_loss(graphs, outputs, output_beam=_BEAM, reduction="none")
    losses.sum().backward()
    return losses.detach()


def check(inputs: CtcLossInputs, result: _adapter.Tensor) -> None:
    """All losses, and the first and the last gradient, against torch's own CTC loss."""
    assert_count(len(result), len(inputs.transcripts), "losses")
    for number in sorted({0, len(result) - 1}):
        symbols = inputs.transcripts[number]
        # Only the blank's and the transcript's columns count.
        columns, targets = torch.tensor([_transcripts.BLANK, *symbols]).unique(return_inverse=True)
        log_probs = inputs.log_probs.detach()[number].cpu()[:, None, columns].double()
        log_probs.requires_grad_()
        lengths = [len(log_probs)], [len(symbols)]
        loss = torch.nn.functional.ctc_loss(log_probs, targets[None, 1:], *lengths, reduction="sum")
        loss.backward()
        slack = _LOST_PER_SYMBOL * len(symbols)
        assert_close(result.cpu().numpy(), float(loss), "loss of an utterance", slack)
        # torch's gradient includes that of a softmax before the loss.
        expected = (log_probs.grad - log_probs.detach().exp())[:, 0].numpy()
        found = inputs.log_probs.grad[number].cpu()[:, columns].numpy()
        assert_close(found, expected, f"gradient of utterance {number:,}")


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _transcripts.dimensions(size, **options)
    return {
        "losses": n.batch,
        "scores": n.batch * (n.frames + 1) * (n.tokens + 2),
        "state_scores": n.batch * (n.frames + 2) * (2 * n.symbols + 2),
        "input_states": n.batch * (2 * n.symbols + 2),
    }


def observed(result: _adapter.Tensor) -> dict[str, int]:
    return {"losses": len(result)}
