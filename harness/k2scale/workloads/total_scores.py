"""Sum the paths of each lattice in a batch and take the gradient, as MMI training does.

`direction=backward` sums from the final states, with no gradient. It needs no incoming arcs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from k2scale.graphs.lattice import score_endings
from k2scale.workloads import _adapter, _lattices, grown
from k2scale.workloads._checks import assert_close, assert_count

UNIT = "lattices"
UNITS = {"grow=frames": "frames", "grow=states": "states a frame", "grow=arcs": "arcs a state"}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {
    "grow": ("batch", "frames", "states", "arcs"),
    "semiring": ("log", "tropical"),
    "direction": ("forward", "backward"),
}

check_options = _lattices.check_options


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    states: int = 20,
    arcs: int = 3,
    longest: int = 0,
    semiring: str = "log",
    grow: str = "batch",
    direction: str = "forward",
) -> _lattices.Lattices:
    axes = {"batch": batch, "frames": frames, "states": states, "arcs": arcs}
    n = grown(size, grow, longest=longest, semiring=semiring, direction=direction, **axes)
    lattices = _lattices.make_lattices(n, device)
    lattices.fsas.requires_grad_(direction == "forward")
    return lattices


def run(inputs: _lattices.Lattices) -> _adapter.Tensor:
    log_semiring = inputs.n.semiring == "log"
    if inputs.n.direction == "backward":
        scores = inputs.fsas.get_backward_scores(use_double_scores=True, log_semiring=log_semiring)
        return scores[inputs.fsas.arcs.row_splits(1)[:-1].long()]
    totals = inputs.fsas.get_tot_scores(use_double_scores=True, log_semiring=log_semiring)
    totals.sum().backward()
    return totals.detach()


def check(inputs: _lattices.Lattices, result: _adapter.Tensor) -> None:
    """The gradient is the share of the paths that take an arc, so each frame's sums to 1."""
    assert_count(len(result), inputs.n.batch, "totals")
    add = np.logaddexp if inputs.n.semiring == "log" else np.maximum
    for number in inputs.checked:
        shape, scores = inputs.shape(number), inputs.scores(number)
        endings = score_endings(shape, scores, add)
        total = add.reduce(endings)
        assert_close(float(result[number]), total, f"total of lattice {number:,}")
        if inputs.n.direction == "backward":
            continue
        gradient, what = inputs.part(inputs.fsas.grad, number), f"gradient of lattice {number:,}"
        inner, finals = shape.by_frame(gradient)
        assert_close(inner.sum(axis=(1, 2), dtype="float64"), 1, what)
        if add is np.logaddexp:
            assert_close(finals, np.exp(endings - total), what)
        else:
            assert_close((gradient * scores).sum(dtype="float64"), total, what)


def counts(size: int, **options: Any) -> dict[str, int]:
    return _lattices.count_lattices(grown(size, **options))


def observed(result: _adapter.Tensor) -> dict[str, int]:
    return {"lattices": len(result)}
