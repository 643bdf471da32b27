"""Take the MMI loss of a batch and its gradient, as icefall's MMI training does.

Each utterance gets its own copy of the denominator graph, which grows as the tokens squared. The
default tokens are phones. Set `tokens=500` for word pieces.
"""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import k2
import torch

from k2scale.graphs.arrays import array_module
from k2scale.graphs.mmi import HISTORY_SCORE, count_denominator, count_numerator, make_denominator
from k2scale.workloads import _adapter, _transcripts, require_at_least
from k2scale.workloads._adapter import Tensor
from k2scale.workloads._checks import assert_close, assert_count

UNIT = "utterances"
UNITS = {"grow=frames": "frames", "grow=symbols": "symbols", "grow=tokens": "tokens"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "frames", "symbols", "tokens")}

_BEAM, _MAX_ARCS = 6.0, 2_147_483_600
# In each frame the right token scores 0, and two tokens that are in no transcript come close.
# The beam keeps all paths through those three, and so the loss is the cross entropy of the frames.
_RIVALS, _RIVAL_SCORE, _OTHER_SCORE = 2, -1.5, -30.0
_FEWEST_TOKENS = _RIVALS + 2
_STATES_A_FRAME = 2 * (_RIVALS + 1)
# k2 narrows its beam until a batch's lattices have no more states, and those at most _MAX_ARCS.
_MAX_STATES = 15_000_000
_CHECKED_AT_ONCE = 2**18


@dataclass(frozen=True)
class MmiLossInputs:
    denominator: _adapter.Fsa
    log_probs: Tensor
    segments: Tensor
    transcripts: list[list[int]]


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 500,
    symbols: int = 100,
    tokens: int = 40,
    grow: str = "batch",
) -> MmiLossInputs:
    if "max_arcs" not in inspect.signature(k2.intersect_dense).parameters:
        raise NotImplementedError("This build of k2 has no max_arcs in intersect_dense.")
    n = _dimensions(size, grow=grow, batch=batch, frames=frames, symbols=symbols, tokens=tokens)
    spoken = SimpleNamespace(**{**vars(n), "tokens": n.tokens - _RIVALS})
    transcripts, times = _transcripts.make_transcripts(spoken, device)
    transcripts += _RIVALS
    denominator = _adapter.to_fsa(make_denominator(n.tokens, array_module(device)), device)
    # A symbol lasts until the next, so that every frame of a lattice has the same states.
    alignment = transcripts[:, torch.bincount(times, minlength=n.frames).cumsum(0) - 1]
    log_probs = torch.full((n.batch, n.frames, n.tokens + 1), _OTHER_SCORE, device=device)
    log_probs[:, :, 1 : _RIVALS + 1] = _RIVAL_SCORE
    log_probs.scatter_(2, alignment[:, :, None], 0.0)
    segments = torch.tensor([[i, 0, n.frames] for i in range(n.batch)], dtype=torch.int32)
    return MmiLossInputs(denominator, log_probs.requires_grad_(), segments, transcripts.tolist())


def _dimensions(size: int, **options: Any) -> SimpleNamespace:
    n = _transcripts.dimensions(size, **options)
    n.tokens = max(_FEWEST_TOKENS, n.tokens)
    return n


def run(inputs: MmiLossInputs) -> Tensor:
    outputs = k2.DenseFsaVec(inputs.log_probs, inputs.segments)
    numerators, denominators = _compile(inputs.denominator, inputs.transcripts)
    right = k2.intersect_dense(numerators, outputs, output_beam=_BEAM, max_arcs=_MAX_ARCS)
    every = k2.intersect_dense(denominators, outputs, output_beam=_BEAM, max_arcs=_MAX_ARCS)
    losses = -right.get_tot_scores(log_semiring=True, use_double_scores=True)
    losses = losses + every.get_tot_scores(log_semiring=True, use_double_scores=True)
    losses.sum().backward()
    return losses.detach()


def _compile(denominator: _adapter.Fsa, transcripts: list[list[int]]) -> list[_adapter.Fsa]:
    """The numerator graphs, and the copies of the denominator graph."""
    spelled = k2.linear_fsa(transcripts, denominator.device)
    spelled = k2.arc_sort(k2.remove_epsilon_and_add_self_loops(spelled))
    numerators = k2.compose(denominator, spelled, treat_epsilons_specially=False)
    numerators = k2.arc_sort(k2.connect(numerators))
    picks = torch.zeros(len(transcripts), dtype=torch.int32, device=denominator.device)
    return [numerators, k2.index_fsa(k2.create_fsa_vec([denominator]), picks)]


def check(inputs: MmiLossInputs, result: Tensor) -> None:
    """Every loss and the whole gradient. With a narrower beam, only their bounds are known."""
    batch, frames, labels = inputs.log_probs.shape
    assert_count(len(result), batch, "losses")
    states = batch * (frames + 1) * _STATES_A_FRAME
    is_exact = states <= _MAX_STATES and states * 2 * labels <= _MAX_ARCS
    losses, highest = result.cpu(), frames * math.log(1 + _RIVALS * math.exp(_RIVAL_SCORE))
    lowest = highest if is_exact else HISTORY_SCORE * len(inputs.transcripts[0])
    assert_close(losses.numpy(), losses.clamp(lowest, highest).numpy(), "loss of an utterance")

    step = 1 + _CHECKED_AT_ONCE // labels
    scores = inputs.log_probs.detach().view(-1, labels)
    gradient = inputs.log_probs.grad.reshape(-1, labels)
    for first in range(0, len(scores), step):
        own, found = (table[first : first + step].cpu() for table in (scores, gradient))
        what = f"gradient from frame {first:,} of the batch on"
        assert_close(found.sum(1).numpy(), 0, what)
        if is_exact:
            assert_close(found.numpy(), (own.softmax(1) - (own == 0).float()).numpy(), what)


def check_options(batch: int, frames: int, symbols: int, tokens: int) -> None:
    require_at_least(1, batch=batch, frames=frames, symbols=symbols)
    require_at_least(_FEWEST_TOKENS, tokens=tokens)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = _dimensions(size, **options)
    graphs = count_numerator(n.symbols), count_denominator(n.tokens)
    return {
        "losses": n.batch,
        "input_arcs": n.batch * max(graph.arcs for graph in graphs),
        "state_scores": n.batch * (n.frames + 2) * max(graph.states for graph in graphs),
        "input_states": n.batch * max(graph.states for graph in graphs),
    }


def observed(result: Tensor) -> dict[str, int]:
    return {"losses": len(result)}
