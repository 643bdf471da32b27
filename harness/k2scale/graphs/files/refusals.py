"""What can be wrong with a user's file, and the error that says so."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.graph import FINAL_LABEL, Graph

# torch.save writes a zip archive since torch 1.6, and bare pickles before.
PICKLE_MARKS = (b"PK\3\4", b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")
_IMPOSTORS = {
    b"version https://git-lfs": "a git-lfs pointer, not the file itself. Fetch it: git lfs pull",
    b"\xd6\xfd\xb2\x7e": "a binary OpenFst file. Write it as text with fstprint",
    b"mmap lm ": "a binary KenLM model. Give the ARPA file that it was built from",
    b"<!doctype html": "a web page, probably from a failed download. Download it again",
    b"<html": "a web page, probably from a failed download. Download it again",
}


def empty(path: Path) -> BadInputError:
    return BadInputError(f"{path} is empty. Check the step that wrote it.")


def excerpt(text: bytes) -> str:
    """Quote a user's bytes, short and free of control characters."""
    return repr(text[:60].decode(errors="replace")) + ("..." if len(text) > 60 else "")


def require_text(path: Path, head: bytes) -> None:
    if not head:
        raise empty(path)
    if head.startswith(PICKLE_MARKS):
        raise BadInputError(f"{path} is a pickle. Give a text file here.")
    opening = head.lstrip()[:64].lower()
    for mark, verdict in _IMPOSTORS.items():
        if opening.startswith(mark):
            raise BadInputError(f"{path} is {verdict}.")


def require_valid(graph: Graph, path: Path) -> None:
    """Hold a graph to k2's rules here, so that a breach is not a crash there."""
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
