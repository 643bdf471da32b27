"""The rules that k2 holds a graph to, checked here so that a breach is not a crash there."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.graph import FINAL_LABEL, Graph


def require_valid(graph: Graph, path: Path) -> None:
    if not graph.num_arcs:
        raise BadInputError(f"{path} holds an empty graph. Check the step that wrote it.")
    if breach := _find_breach(graph):
        raise BadInputError(f"{path} is not a valid k2 graph: {breach}. Make it again.")


def _find_breach(graph: Graph) -> str | None:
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
