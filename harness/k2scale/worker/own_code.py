"""Which Python code is the user's own, and which line of it each thread has reached."""

from __future__ import annotations

import ctypes
import re
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any, Callable

LINE_BITS = 32
"""A line's number has these low bits. Those above count its file, from 1."""

# k2's own checkout counts as installed, since a build by hand is used from there.
_LIBRARY = re.compile(r"^<|/(lib(64)?/python3\.\w+|(site|dist)-packages|k2/python/k2)(/|$)")
_K2SCALE = f"{Path(__file__).resolve().parents[1]}/"
_CYTHON = (".pyx", ".pxd", ".pxi")

_Tracer = Callable[[FrameType, str, Any], Any]
_cells: list[ctypes.c_int64] = []


def is_library(path: str) -> bool:
    """Whether a file or a folder belongs to the interpreter or to an installed package."""
    return bool(_LIBRARY.search(path))


def is_own(file: str) -> bool:
    """Whether a frame with this file name is the user's. It looks at the name alone."""
    return not (is_library(file) or file.startswith(_K2SCALE) or file.endswith(_CYTHON))


def follow_lines(name_cell: Callable[[int], None], name_files: Callable[[list[str]], None]) -> None:
    """From now on, keep each thread's innermost own line in a cell, where the tracer reads it."""
    files: list[str] = []
    bases: dict[str, int] = {}

    def base_of(file: str) -> int:
        if not is_own(file):
            return 0
        files.append(file)
        name_files(files)
        return files.index(file) + 1 << LINE_BITS

    def begin_thread() -> _Tracer:
        _cells.append(cell := ctypes.c_int64())
        name_cell(ctypes.addressof(cell))

        def on_call(frame: FrameType, event: str, _: Any) -> _Tracer | None:
            file = frame.f_code.co_filename
            if file not in bases:
                bases[file] = base_of(file)
            base, callers_line = bases[file], cell.value
            if not base:
                return None

            def on_line(frame: FrameType, event: str, _: Any) -> _Tracer:
                cell.value = callers_line if event == "return" else base + (frame.f_lineno or 0)
                return on_line

            return on_line(frame, event, None)

        sys.settrace(on_call)
        return on_call

    threading.settrace(lambda *event: begin_thread()(*event))
    begin_thread()
