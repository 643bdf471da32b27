"""Writes a transducer as OpenFst text, in the form in which kaldilm prints a G."""

from __future__ import annotations

from typing import IO

import numpy as np

from k2scale.graphs.graph import FINAL_LABEL, Graph

_ARC = "%d\t%d\t%d\t%d\t%g\n"
# It takes the same five values as an arc, and prints the first and the last.
_FINAL_STATE = "%d%.0s%.0s%.0s\t%g\n"
# A line takes some 250 bytes as Python's objects, which must not hide what a small graph takes.
_LINES_AT_ONCE = 2048


def write_openfst_text(graph: Graph, file: IO[str]) -> None:
    """`graph` has one aux label an arc. Costs keep six digits."""
    assert graph.aux_labels is not None
    for first in range(0, graph.num_arcs, _LINES_AT_ONCE):
        rows = slice(first, min(first + _LINES_AT_ONCE, graph.num_arcs))
        fields = np.empty((rows.stop - rows.start, 5), object)
        fields[:, :3] = graph.arcs[rows, :3]
        fields[:, 3] = graph.aux_labels[rows]
        # k2 cannot read an infinite cost.
        fields[:, 4] = np.nan_to_num(0 - graph.scores[rows])
        is_final = (graph.labels[rows] == FINAL_LABEL).tolist()
        lines = "".join([_FINAL_STATE if final else _ARC for final in is_final])
        file.write(lines % tuple(fields.ravel()))
