"""Readers for users' files, as they are. Whatever cannot be read raises BadInputError."""

from __future__ import annotations

import os
from pathlib import Path

from k2scale.graphs.files.fields import read_fields
from k2scale.graphs.files.fst_text import parse_fst_text
from k2scale.graphs.files.pickled import is_pickle, read_pickled_graph
from k2scale.graphs.graph import Graph


def read_graph(path: str | os.PathLike[str]) -> Graph:
    """Read OpenFst text, k2 text, or an Fsa saved by torch. Arcs are not sorted by label."""
    file = Path(path)
    return read_pickled_graph(file) if is_pickle(file) else parse_fst_text(file, read_fields(file))
