"""The line of the user's own code that a stack passes through, and the call that stands there."""

from __future__ import annotations

import ast
import functools
import linecache
import re
from pathlib import Path
from typing import Iterable, Tuple

from k2scale.probe.diagnose.ending import Ending
from k2scale.worker.own_code import is_own

FileLine = Tuple[str, int]

_RAISING_FRAME = re.compile(r'^[ |]+File "(.+)", line (\d+), in ', re.MULTILINE)
_CRASHING_FRAME = re.compile(r'^  File "(.+)", line (\d+) in ', re.MULTILINE)
_COMMENT = re.compile(r"\s#[^\"']*$")
_LONGEST_CALL = 200


def innermost_own(frames: Iterable[FileLine]) -> FileLine | None:
    """`frames` have the innermost first."""
    return next(((file, line) for file, line in frames if line and is_own(file)), None)


def frames_of_ending(ending: Ending) -> list[FileLine]:
    """Those of an exception, or those that faulthandler printed for a signal."""
    if not ending.signal:
        raising = _RAISING_FRAME.findall(ending.exception or "")
        return [(file, int(line)) for file, line in reversed(raising)]
    dump = ending.stderr.partition("Fatal Python error")[2]
    others, _, current = dump.partition("Current thread")
    return [
        (file.encode().decode("unicode_escape"), int(line))
        for file, line in _CRASHING_FRAME.findall(current + others)
    ]


def name_line(file: str, line: int) -> str:
    """With its package, since k2 and a workload may both have an `rnnt_loss.py`."""
    path = Path(file).absolute()
    package = f"{path.parent.name}/" if path.with_name("__init__.py").exists() else ""
    return f"{package}{path.name}:{line}"


def read_call(file: str, line: int) -> str:
    """The source from that line to the end of the call that begins there, on one line."""
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    last = _last_lines("".join(lines)).get(line, line)
    call = " ".join(_COMMENT.sub("", text).strip() for text in lines[line - 1 : last])
    call = re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", call) if last > line else call
    call = "".join(letter if letter.isprintable() else " " for letter in call)
    return call if len(call) <= _LONGEST_CALL else f"{call[: _LONGEST_CALL - 1]}…"


@functools.lru_cache(maxsize=32)
def _last_lines(source: str) -> dict[int, int]:
    """By the line on which a call begins, the line on which the longest such call ends."""
    try:
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError):  # The build may have a newer Python.
        return {}
    return dict(sorted((call.lineno, call.end_lineno or call.lineno) for call in calls))
