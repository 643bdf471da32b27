"""A finite-state graph as plain arrays, in the layout that k2 takes without a copy."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import Array

EPSILON = 0
FINAL_LABEL = -1


def count_shape_elements(states: int, arcs: int) -> int:
    """A graph's share of an FsaVec's row splits and row ids."""
    return 1 + 2 * states + arcs


@dataclass(frozen=True, eq=False)
class Graph:
    """State 0 is the start. The last state is final, and only arcs labelled -1 enter it.

    `arcs` is int32 [n, 4], ordered by source: source, destination, label, bits of a float32 score.
    `aux_labels` is int32: one per arc, or, with `aux_row_splits` (int32 [n + 1]), the values of a
    ragged tensor with one row per arc. The arrays are all numpy's or all CuPy's.
    """

    arcs: Array
    aux_labels: Array | None = None
    aux_row_splits: Array | None = None

    @property
    def num_arcs(self) -> int:
        return len(self.arcs)

    @property
    def num_states(self) -> int:
        return int(self.destinations.max()) + 1 if self.num_arcs else 0

    @property
    def nbytes(self) -> int:
        arrays = (self.arcs, self.aux_labels, self.aux_row_splits)
        return sum(array.nbytes for array in arrays if array is not None)

    # The columns are views, so writing to them changes the graph.

    @property
    def sources(self) -> Array:
        return self.arcs[:, 0]

    @property
    def destinations(self) -> Array:
        return self.arcs[:, 1]

    @property
    def labels(self) -> Array:
        return self.arcs[:, 2]

    @property
    def scores(self) -> Array:
        return self.arcs.view("float32")[:, 3]


def require_valid(graph: Graph, path: Path) -> None:
    """Refuse a graph from a file if it breaks k2's rules, since k2 itself would crash."""
    if not graph.num_arcs:
        raise BadInputError(f"{path} holds an empty graph. Check the step that wrote it.")
    if defect := _find_defect(graph):
        raise BadInputError(f"{path} is not a valid k2 graph: {defect}. Make it again.")


def _find_defect(graph: Graph) -> str | None:
    sources, final = graph.sources, graph.num_states - 1
    if (sources[1:] < sources[:-1]).any():
        return "its arcs are not ordered by source state"
    if sources[0] < 0 or graph.destinations.min() < 0 or graph.labels.min() < FINAL_LABEL:
        return "it has a negative state, or a label below -1"
    if (
        sources[-1] >= final
        or ((graph.destinations == final) != (graph.labels == FINAL_LABEL)).any()
    ):
        return "arcs labelled -1, and no others, must enter the last state, and none may leave it"
    if graph.aux_labels is None:
        return None
    splits = graph.aux_row_splits
    if splits is None:
        matches = len(graph.aux_labels) == graph.num_arcs
    else:
        matches = (
            len(splits) == graph.num_arcs + 1
            and (splits[0], splits[-1]) == (0, len(graph.aux_labels))
            and bool((np.diff(splits) >= 0).all())
        )
    return None if matches else "its aux_labels do not match its arcs"
