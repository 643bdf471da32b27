"""Memray captures: written around an operation, and read in the same build, whose memray knows it.

`python capture.py CAPTURE FLAME_GRAPH` writes the flame graph, and prints as JSON the stacks that
hold memory at the heap's peak. One process does both, so native symbols are loaded once.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any, Iterator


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


def peak_stacks(capture: str) -> list[dict[str, Any]]:
    import memray

    with memray.FileReader(capture) as reader:
        return [
            {"bytes": record.size, "allocations": record.n_allocations, **frames_of(record)}
            for record in reader.get_high_watermark_allocation_records()
        ]


def write_flame_graph(capture: str, page: str) -> bool:
    """Returns whether the page works offline: an older memray cannot embed its scripts."""
    import memray

    offline = any(Path(memray.__file__).parent.glob("reporters/templates/assets/vendor/*"))
    flags = ["--force", "--no-web"] if offline else ["--force"]
    sys.argv = ["memray", "flamegraph", *flags, "-o", page, capture]
    try:
        runpy.run_module("memray", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    return offline


def python_frames(record: Any) -> Any:
    # With no limit, memray drops as many outer frames as there were when it was started.
    return record.stack_trace(sys.getrecursionlimit())


def frames_of(record: Any) -> dict[str, Any]:
    """The innermost frames first: the native ones below the last Python call, and Python's."""
    import memray

    python = python_frames(record)
    native = itertools.takewhile(lambda frame: frame not in python, record.hybrid_stack_trace())
    allocator = memray.AllocatorType(record.allocator).name.lower()
    return {"allocator": allocator, "native": list(native), "python": python}


def main(capture: str, page: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        found = {"stacks": peak_stacks(capture), "offline": write_flame_graph(capture, page)}
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
