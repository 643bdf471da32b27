"""Read an n-gram model from OpenFst text with Fsa.from_openfst, as icefall loads its G."""

from __future__ import annotations

from dataclasses import dataclass
from typing import IO

import numpy as np

from k2scale.graphs.arrays import Array, chunks
from k2scale.graphs.grammar import GrammarShape, make_grammar
from k2scale.graphs.graph import Graph
from k2scale.workloads import _adapter, require_at_least
from k2scale.workloads._checks import assert_close, assert_count
from k2scale.workloads._recipe import as_text_file, load_text

UNIT = "arcs"
VERSION = 1
PRELOAD = ("torch", "k2")
SMALLEST = 2
AXES = ("size",)
DEVICES = ("cpu",)


@dataclass(frozen=True)
class LoadGraphInputs:
    text: IO[str]
    shape: GrammarShape


def setup(size: int, device: str, order: int = 3) -> LoadGraphInputs:
    shape = GrammarShape.with_arcs(size, order)
    return LoadGraphInputs(as_text_file(make_grammar(shape)), shape)


def run(inputs: LoadGraphInputs) -> _adapter.Fsa:
    return load_text(inputs.text)


def check(inputs: LoadGraphInputs, result: _adapter.Fsa) -> None:
    """Every arc. G is made again, since a user's script holds no second copy while it loads."""
    expected, found = make_grammar(inputs.shape), _adapter.to_graph(result)
    assert_count(found.num_arcs, expected.num_arcs, "arcs")
    assert_count(_adapter.num_states(result), expected.num_states, "states")
    for rows in chunks(expected.num_arcs, np):
        assert np.array_equal(_without_scores(found, rows), _without_scores(expected, rows)), (
            f"The result has a wrong arc between {rows.start:,} and {rows.stop:,}."
        )
        assert_close(found.scores[rows], expected.scores[rows], "score of an arc")


def _without_scores(graph: Graph, rows: slice) -> Array:
    assert graph.aux_labels is not None
    return np.column_stack([graph.arcs[rows, :3], graph.aux_labels[rows]])


def check_options(order: int) -> None:
    require_at_least(1, order=order)


def counts(size: int) -> dict[str, int]:
    return {"arcs": size}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result)}
