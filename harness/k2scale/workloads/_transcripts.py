"""What ctc-loss and rnnt-loss share: transcripts, and the frames at which their symbols sound."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from k2scale.graphs.arrays import require_int32
from k2scale.workloads import grown, require_at_least
from k2scale.workloads._adapter import Tensor

BLANK = 0


def dimensions(size: int, **options: Any) -> SimpleNamespace:
    """Each symbol needs a frame, and differs from its neighbours."""
    n = grown(size, **options)
    if n.grow == "symbols":
        n.frames = max(n.frames, n.symbols)
    n.symbols = min(n.symbols, n.frames)
    n.tokens = max(2, n.tokens)
    return n


def make_transcripts(n: SimpleNamespace, device: str) -> tuple[Tensor, Tensor]:
    """Return the [batch, symbols] tokens, which count down from the highest, and their frames."""
    require_int32(max(n.batch * (n.frames + 1), n.tokens + 2), "frames or tokens")
    places = torch.arange(n.symbols, device=device)
    utterances = torch.arange(n.batch, device=device)[:, None]
    frames = torch.tensor([i * n.frames // n.symbols for i in range(n.symbols)], device=device)
    return n.tokens - (utterances + places) % n.tokens, frames


def check_options(batch: int, frames: int, symbols: int, tokens: int) -> None:
    require_at_least(1, batch=batch, frames=frames, symbols=symbols)
    require_at_least(2, tokens=tokens)
