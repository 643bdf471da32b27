"""Draw paths from each lattice in a batch and keep the distinct ones, as n-best rescoring does.

`intersect` adds icefall's next step, which scores the words of each path in its lattice. To save
memory, icefall does that for 50 paths at a time: `chunk`.
"""

from __future__ import annotations

from typing import Any

import k2
import torch

from k2scale.graphs.arrays import require_int32
from k2scale.workloads import _adapter, _lattices, grown, require_at_least
from k2scale.workloads._checks import assert_count

UNIT = "lattices"
UNITS = {
    "grow=frames": "frames",
    "grow=states": "states a frame",
    "grow=arcs": "arcs a state",
    "grow=paths": "paths",
}
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"grow": ("batch", "frames", "states", "arcs", "paths")}

_CHECKED_PATHS = 8


def setup(
    size: int,
    device: str,
    batch: int = 8,
    frames: int = 250,
    states: int = 20,
    arcs: int = 3,
    longest: int = 0,
    paths: int = 100,
    grow: str = "batch",
    intersect: bool = False,
    chunk: int = 50,
) -> _lattices.Lattices:
    _adapter.require("Nbest.from_lattice")
    if intersect:
        _adapter.require("linear_fsa_with_self_loops")
    axes = {"batch": batch, "frames": frames, "states": states, "arcs": arcs, "paths": paths}
    n = grown(size, grow, longest=longest, intersect=intersect, chunk=chunk, **axes)
    require_int32(n.paths, "paths")
    return _lattices.make_lattices(n, device)


def run(inputs: _lattices.Lattices) -> Any:
    drawn = k2.Nbest.from_lattice(inputs.fsas, inputs.n.paths)
    return _intersect(drawn, inputs.fsas, inputs.n.chunk) if inputs.n.intersect else drawn


def _intersect(drawn: Any, lattices: _adapter.Fsa, chunk: int) -> Any:
    """The steps of icefall's Nbest.intersect. k2's method of that name matches tokens instead."""
    sentences = k2.invert(drawn.fsa)
    del sentences.aux_labels
    sentences.scores = torch.zeros_like(sentences.scores)
    sentences = k2.linear_fsa_with_self_loops(sentences)
    by_words = k2.arc_sort(k2.invert(lattices))
    owners = drawn.shape.row_ids(1)
    numbers = torch.arange(len(owners), dtype=torch.int32, device=owners.device)
    matches = k2.cat(
        [
            k2.intersect_device(by_words, k2.index_fsa(sentences, some), own, sorted_match_a=True)
            for some, own in zip(numbers.split(chunk), owners.split(chunk))
        ]
    )
    best = k2.shortest_path(k2.top_sort(k2.connect(matches)), use_double_scores=True)
    return k2.Nbest(k2.invert(best), drawn.shape)


def check(inputs: _lattices.Lattices, result: Any) -> None:
    splits = result.shape.row_splits(1)
    assert_count(len(splits) - 1, inputs.n.batch, "lists")
    for number in inputs.checked:
        first, end = splits[number : number + 2].tolist()
        assert 0 < end - first <= inputs.n.paths, f"Lattice {number:,} has {end - first:,} paths."
        places = {*range(first, end, -((first - end) // _CHECKED_PATHS)), end - 1}
        sentences = set()
        for place in places:
            path = _adapter.pick(result.fsa, place)
            inputs.assert_path(number, path)
            sentences.add(path.aux_labels.cpu().numpy().tobytes())
        assert len(sentences) == len(places), f"The list of lattice {number:,} repeats a path."


def check_options(
    batch: int, frames: int, states: int, arcs: int, longest: int, paths: int, chunk: int
) -> None:
    _lattices.check_options(batch, frames, states, arcs, longest)
    require_at_least(1, paths=paths, chunk=chunk)


def counts(size: int, **options: Any) -> dict[str, int]:
    n = grown(size, **options)
    return {**_lattices.count_lattices(n), "drawn_arcs": n.paths * _lattices.count_path_arcs(n)}


def observed(result: Any) -> dict[str, int]:
    return {"lattices": len(result.shape.row_splits(1)) - 1, "paths": result.fsa.shape[0]}
