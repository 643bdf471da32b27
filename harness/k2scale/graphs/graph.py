"""A finite-state graph as plain arrays, in the layout that k2 takes without a copy."""

from __future__ import annotations

from dataclasses import dataclass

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
