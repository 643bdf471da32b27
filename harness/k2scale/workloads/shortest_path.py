"""Find the best path of each lattice in a batch, as one-best decoding does."""

from __future__ import annotations

from typing import Any

import k2
import numpy as np

from k2scale.graphs.lattice import score_endings
from k2scale.workloads import _adapter, _lattices, grown
from k2scale.workloads._checks import assert_count

UNIT = "lattices"
UNITS = {"grow=frames": "frames", "grow=states": "states a frame", "grow=arcs": "arcs a state"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "frames", "states", "arcs")}

check_options = _lattices.check_options


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    states: int = 20,
    arcs: int = 3,
    longest: int = 0,
    grow: str = "batch",
) -> _lattices.Lattices:
    n = grown(size, grow, batch=batch, frames=frames, states=states, arcs=arcs, longest=longest)
    return _lattices.make_lattices(n, device)


def run(inputs: _lattices.Lattices) -> _adapter.Fsa:
    return k2.shortest_path(inputs.fsas, use_double_scores=True)


def check(inputs: _lattices.Lattices, result: _adapter.Fsa) -> None:
    assert_count(result.shape[0], inputs.n.batch, "paths")
    for number in inputs.checked:
        found = inputs.assert_path(number, _adapter.pick(result, number))
        best = score_endings(inputs.shape(number), inputs.scores(number), np.maximum).max()
        assert found == best, f"The path of lattice {number:,} scores {found:.3f}, not {best:.3f}."


def counts(size: int, **options: Any) -> dict[str, int]:
    n = grown(size, **options)
    return {**_lattices.count_lattices(n), "arcs": _lattices.count_path_arcs(n)}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"lattices": result.shape[0], "arcs": _adapter.num_arcs(result)}
