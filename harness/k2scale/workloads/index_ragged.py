"""Index axis 0 of a small ragged tensor whose rows are mostly empty.

compose(H, LG) ends with this operation, on LG's aux_labels, with one index per output arc.
"""

from __future__ import annotations

from k2scale.workloads import _indexing

UNIT = "indexes"
VERSION = 1
PRELOAD = ("torch", "k2")
CHOICES = {"axes": (2, 3)}

run = _indexing.run
check = _indexing.check
observed = _indexing.observed


def setup(size: int, device: str, axes: int = 2) -> _indexing.Inputs:
    return _indexing.make_inputs(size, device, row=2, axes=axes)


def counts(size: int, **_: object) -> dict[str, int]:
    return {"indexes": size}
