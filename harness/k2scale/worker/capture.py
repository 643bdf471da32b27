"""Memray captures: writing one around an operation, and reading its heap peak."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator


@contextlib.contextmanager
def capture(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record the block's allocations, with native stacks, to `path`."""
    import memray

    # Memray's smaller, aggregated format is written at the end. This one is written as it goes,
    # through a shared mapping, so it outlives a kill for memory.
    destination = memray.FileDestination(os.fspath(path), overwrite=True)
    with memray.Tracker(destination=destination, native_traces=True):
        yield


def heap_peak(path: str | os.PathLike[str]) -> int:
    """The most bytes that were allocated at once in a capture. Call it inside the build."""
    import memray

    with memray.FileReader(os.fspath(path)) as reader:
        return int(reader.metadata.peak_memory)
