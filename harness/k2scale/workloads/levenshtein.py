"""Align each of an utterance's best paths with its transcript, as icefall's oracle search does.

`symbols` is the length of a transcript. Each path starts with a foreign symbol, and lacks another.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import k2
import torch

from k2scale.graphs.arrays import require_int32
from k2scale.graphs.graph import EPSILON
from k2scale.workloads import _adapter, grown, require_at_least
from k2scale.workloads._adapter import Tensor
from k2scale.workloads._checks import assert_close, assert_count

UNIT = "utterances"
UNITS = {"grow=symbols": "symbols", "grow=paths": "paths"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "symbols", "paths")}


@dataclass(frozen=True)
class LevenshteinInputs:
    transcripts: Tensor
    paths: Tensor
    owners: Tensor
    """The utterance of each path."""
    distances: Tensor


class Aligned(NamedTuple):
    alignments: _adapter.Fsa
    scores: Tensor


def setup(
    size: int,
    device: str,
    batch: int = 8,
    symbols: int = 25,
    paths: int = 100,
    grow: str = "batch",
) -> LevenshteinInputs:
    _adapter.require("levenshtein_graph", "levenshtein_alignment")
    n = grown(size, grow, batch=batch, symbols=symbols, paths=paths)
    require_int32(n.batch * n.paths * (n.symbols + 1), "symbols in the paths")
    places = torch.arange(n.symbols, dtype=torch.int32, device=device)
    firsts = torch.arange(1, n.batch + 1, dtype=torch.int32, device=device)[:, None]
    dropped = torch.arange(n.batch * n.paths, device=device) % n.symbols
    owners = torch.arange(n.batch, device=device).repeat_interleave(n.paths)
    spelled = places - (places <= dropped[:, None]).int()
    spelled[:, 0] = n.symbols
    # In one place, the two edits are one substitution.
    distances = 1 + (dropped > 0).int()
    return LevenshteinInputs(firsts + places, firsts[owners] + spelled, owners.int(), distances)


def run(inputs: LevenshteinInputs) -> Aligned:
    hyps = k2.levenshtein_graph(_as_ragged(inputs.paths))
    refs = k2.levenshtein_graph(_as_ragged(inputs.transcripts))
    alignments = k2.levenshtein_alignment(refs, hyps, inputs.owners, sorted_match_ref=True)
    scores = alignments.get_tot_scores(use_double_scores=False, log_semiring=False)
    return Aligned(alignments, scores)


def _as_ragged(table: Tensor) -> _adapter.Ragged:
    splits = torch.arange(len(table) + 1, dtype=torch.int32, device=table.device) * table.shape[1]
    return _adapter.make_ragged(table.view(-1), splits)


def check(inputs: LevenshteinInputs, result: Aligned) -> None:
    """Every alignment must spell its path and its transcript, and score their distance."""
    assert_count(len(result.scores), len(inputs.paths), "scores")
    assert_close(-result.scores.cpu().numpy(), inputs.distances.cpu().numpy(), "edit distance")
    sides = {"hyp_labels": inputs.paths, "ref_labels": inputs.transcripts[inputs.owners.long()]}
    for name, expected in sides.items():
        labels = getattr(result.alignments, name)
        assert torch.equal(labels[labels > EPSILON], expected.view(-1)), (
            f"The alignments have the wrong {name}."
        )


def check_options(batch: int, symbols: int, paths: int) -> None:
    require_at_least(1, batch=batch, symbols=symbols, paths=paths)


def counts(size: int, **options: Any) -> dict[str, int]:
    """k2 makes a state for each pair of places in a path and its transcript, and two more."""
    n = grown(size, **options)
    alignments = n.batch * n.paths
    return {"alignments": alignments, "lattice_states": alignments * ((n.symbols + 1) ** 2 + 2)}


def observed(result: Aligned) -> dict[str, int]:
    return {"alignments": result.alignments.shape[0]}
