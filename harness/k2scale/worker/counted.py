"""Reads the counts of predict/tool/card.c that lie in k2's extension, which has no symbols."""

from __future__ import annotations

import fnmatch
import functools
import sys
from typing import Any, Callable

Note = Callable[[str, int], None]

# By function: the count's name, and the place and name of the argument with so many elements.
_COUNTED = {
    "swoosh_*": ("swoosh", 0, "x"),
    "mutual_information_forward": ("recursion_cells", 3, "p"),
    "sort_": ("sorted_elements", 0, "self"),
}


def watch_counts(note: Note) -> None:
    """It may be called again, as k2 may have been imported since."""
    k2 = sys.modules.get("k2")
    for owner in filter(None, (k2, sys.modules.get("_k2"), getattr(k2, "RaggedTensor", None))):
        for pattern, counted in _COUNTED.items():
            for name in fnmatch.filter(list(vars(owner)), pattern):
                if not hasattr(function := getattr(owner, name), "__wrapped__"):
                    setattr(owner, name, _noting(function, note, *counted))


def _noting(function: Callable[..., Any], note: Note, count: str, place: int, name: str) -> Any:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        note(count, (arguments[place] if place < len(arguments) else keywords[name]).numel())
        return function(*arguments, **keywords)

    return call
