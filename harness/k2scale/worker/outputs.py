"""What a rehearsal of a workload with no `check` is judged by: its result, and no clock."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import io
import itertools
import re
import time
from typing import Any, Callable, Iterator

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")
_FAST, _LATER_SECONDS = 7.3, 400 * 86400 + 3661
_DEEPEST, _MOST_PARTS = 8, 2000
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Clocks:
    """In one unarmed run they go wrong, so that whatever tells the time shows itself."""

    def __init__(self) -> None:
        self.are_skewed = False
        for name in _CLOCKS:
            setattr(time, name, self._wrap(getattr(time, name)))

    def _wrap(self, clock: Callable[[], float]) -> Callable[[], float]:
        start = clock()

        def read(*_: object) -> float:  # As a class's attribute, it is handed the instance.
            now = clock()
            return now + _LATER_SECONDS + _FAST * (now - start) if self.are_skewed else now

        return read


def flush_files() -> None:
    """As the interpreter would at its exit, for those that the run left open."""
    for file in gc.get_objects():
        if issubclass(type(file), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                file.flush()


def describe_result(result: Any, inputs: Any) -> dict[str, str]:
    """Each part by its name. The inputs count, since the operation may have changed them."""
    parts = itertools.chain(_parts("result", result, _DEEPEST), _parts("inputs", inputs, _DEEPEST))
    described = dict(itertools.islice(parts, _MOST_PARTS))
    return {**described, "the rest of the result": _digest(repr(list(parts)).encode())}


def _parts(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if not depth or callable(value) or isinstance(value, type(time)):
        return
    if hasattr(value, "detach") and hasattr(value, "to_dense"):
        dense = value.detach().to_dense() if value.is_sparse else value.detach()
        value = (dense.double() if dense.is_floating_point() else dense).numpy()
    if getattr(value, "ndim", 0) and getattr(getattr(value, "dtype", None), "hasobject", False):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        members: Any = ((f"{name}[{place}]", member) for place, member in enumerate(value))
    elif isinstance(value, dict):
        members = ((f"{name}[{key!r}]", member) for key, member in value.items())
    elif (data := _bytes_of(value)) is not None:
        yield name, _digest(data)
        return
    else:
        members = [(f"{name}.{key}", own) for key, own in getattr(value, "__dict__", {}).items()]
        if not members:
            text = _ADDRESS.sub("", str(value))
            yield name, text if len(text) <= 40 else _digest(text.encode(errors="replace"))
    for member_name, member in members:
        yield from _parts(member_name, member, depth - 1)


def _bytes_of(value: Any) -> bytes | None:
    try:
        view = memoryview(value)
    except (TypeError, ValueError):
        return None
    return view.tobytes() if view.ndim else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
