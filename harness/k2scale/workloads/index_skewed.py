"""Index a ragged tensor so that one index picks a long row and all others an empty one."""

from __future__ import annotations

from k2scale.workloads import _indexing
from k2scale.workloads._checks import require_at_least

UNIT = "indexes"
VERSION = 1
PRELOAD = ("torch", "k2")

run = _indexing.run
check = _indexing.check
observed = _indexing.observed


def setup(size: int, device: str, row: int = 1_000_000) -> _indexing.Inputs:
    return _indexing.make_inputs(size, device, row=row, axes=2)


def check_options(row: int = 1_000_000) -> None:
    require_at_least(1, row=row)


def counts(size: int, **_: object) -> dict[str, int]:
    return {"indexes": size}
