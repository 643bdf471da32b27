"""Index a ragged tensor so that one index picks a long row and all others an empty one."""

from __future__ import annotations

from k2scale.workloads import index_ragged, require_at_least

UNIT = "indexes"
VERSION = 1
PRELOAD = ("torch", "k2")

run = index_ragged.run
check = index_ragged.check
counts = index_ragged.counts
observed = index_ragged.observed


def setup(size: int, device: str, row: int = 1_000_000) -> index_ragged.IndexRaggedInputs:
    return index_ragged.make_inputs(size, device, row=row, axes=2)


def check_options(row: int = 1_000_000) -> None:
    require_at_least(1, row=row)
