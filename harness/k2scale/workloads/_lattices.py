"""What shortest-path, total-scores and nbest share: a batch of lattices, and the check of a path.

`longest` gives the first lattice that many frames: one long recording among short ones.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace

import k2
import numpy as np
import torch

from k2scale.graphs.arrays import Array, array_module, make_scores, require_int32, to_torch
from k2scale.graphs.lattice import LatticeShape, make_lattice, score_arcs
from k2scale.workloads import _adapter, require_at_least


@dataclass(frozen=True)
class Lattices:
    fsas: _adapter.Fsa
    n: SimpleNamespace

    @property
    def checked(self) -> list[int]:
        return sorted({0, self.n.batch - 1})

    def shape(self, number: int) -> LatticeShape:
        return _shapes(self.n)[min(number, 1)]

    def part(self, values: _adapter.Tensor, number: int) -> Array:
        """Of a value for each arc of the batch, those of one lattice."""
        first, other = _shapes(self.n)
        end = first.num_arcs + number * other.num_arcs
        return values.detach()[end - self.shape(number).num_arcs : end].cpu().numpy()

    def scores(self, number: int) -> Array:
        return self.part(self.fsas.scores, number)

    def assert_path(self, number: int, path: _adapter.Fsa) -> float:
        """`path` must be one of that lattice, with its scores. Return their sum."""
        graph = _adapter.to_graph(path)
        assert graph.aux_labels is not None
        scores = score_arcs(self.shape(number), self.scores(number), graph.aux_labels[:-1])
        assert scores is not None, f"The result has a path that lattice {number:,} lacks."
        assert np.array_equal(path.scores.cpu().numpy(), scores), (
            f"A path of lattice {number:,} has the wrong scores."
        )
        return float(scores.sum(dtype="float64"))


def make_lattices(n: SimpleNamespace, device: str) -> Lattices:
    total = count_lattices(n)
    require_int32(
        max(total["input_arcs"], total["input_states"]), "arcs and states in the lattices"
    )
    xp = array_module(device)
    kinds = [_adapter.to_fsa(make_lattice(shape, xp), device) for shape in _shapes(n)[: n.batch]]
    picks = torch.ones(n.batch, dtype=torch.int32, device=device)
    picks[0] = 0
    fsas = k2.index_fsa(k2.create_fsa_vec(kinds), picks)
    fsas.scores = to_torch(make_scores((total["input_arcs"],), seed=3, xp=xp), device)
    return Lattices(fsas, n)


def _shapes(n: SimpleNamespace) -> list[LatticeShape]:
    """Of the first lattice, and of the others."""
    return [
        LatticeShape(frames, n.states, n.arcs) for frames in (max(n.longest, n.frames), n.frames)
    ]


def count_lattices(n: SimpleNamespace) -> dict[str, int]:
    first, other = _shapes(n)
    return {
        "lattices": n.batch,
        "input_arcs": first.num_arcs + (n.batch - 1) * other.num_arcs,
        "input_states": first.num_states + (n.batch - 1) * other.num_states,
        # k2 takes all lattices a frame at a time, and pads them to the longest.
        "padded_frames": n.batch * (first.frames + 2),
    }


def count_path_arcs(n: SimpleNamespace) -> int:
    """The arcs of one path through each lattice."""
    first, other = _shapes(n)
    return int(first.frames + 1 + (n.batch - 1) * (other.frames + 1))


def check_options(batch: int, frames: int, states: int, arcs: int, longest: int) -> None:
    require_at_least(1, batch=batch, frames=frames, states=states, arcs=arcs)
    require_at_least(0, longest=longest)
