"""Time and resident memory of a stretch of code, measured from inside the process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable, Iterator

from k2scale.worker.processes import kernel_bytes, read_text

_STATUS = Path("/proc/self/status")
_CLEAR_REFS = Path("/proc/self/clear_refs")
_SCHEDULING = Path("/proc/thread-self/schedstat")
_RESET_PEAK = "5"
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@dataclass
class ResourceUse:
    """Filled in when the measured block ends, however it ends."""

    seconds: float = 0.0
    waited_seconds: float = 0.0
    start_bytes: int = 0
    resident_bytes: int = 0
    peak_bytes: int = 0
    """The most that the block added to `start_bytes`, apart from `paused_bytes`."""
    paused_bytes: int = 0
    counts: dict[str, int] = field(default_factory=dict)


_open_readings: list[ResourceUse] = []
step_listeners: list[Callable[[dict[str, Any]], None]] = []


def resident_bytes() -> int:
    return kernel_bytes(read_text(_STATUS), "VmRSS")


def _waited_seconds() -> float:
    """How long this thread has been ready to run with no CPU free; 0 if the kernel won't say."""
    with contextlib.suppress(OSError):
        return int(_SCHEDULING.read_text().split()[1]) / 1e9
    return 0.0


def _note_peak() -> None:
    peak = kernel_bytes(read_text(_STATUS), "VmHWM" if _kernel_keeps_peak() else "VmRSS")
    for reading in _open_readings:
        reading.resident_bytes = max(reading.resident_bytes, peak)
        added = peak - reading.start_bytes - reading.paused_bytes
        reading.peak_bytes = max(reading.peak_bytes, added)


@functools.lru_cache(maxsize=None)
def _kernel_keeps_peak() -> bool:
    """gVisor has no high-water mark. There the runner's samples must do."""
    try:
        _CLEAR_REFS.write_text(_RESET_PEAK)
    except OSError:
        return False
    return kernel_bytes(read_text(_STATUS), "VmHWM") > 0


def reset_peak() -> bool:
    """Returns whether there is a high-water mark to reset."""
    # The kernel keeps only one, so enclosing readings take theirs first.
    _note_peak()
    if _kernel_keeps_peak():
        _CLEAR_REFS.write_text(_RESET_PEAK)
    return _kernel_keeps_peak()


@contextlib.contextmanager
def measure(on_start: Callable[[int], None] | None = None) -> Iterator[ResourceUse]:
    """Measure the block. Blocks may nest. `on_start` gets the bytes resident before it."""
    if _malloc_trim:
        # Freed pages that stay resident would hide as much of the block's own use.
        _malloc_trim(0)
    reset_peak()
    reading = ResourceUse(start_bytes=resident_bytes())
    if on_start:
        on_start(reading.start_bytes)
    _open_readings.append(reading)
    waited, start = _waited_seconds(), time.perf_counter()
    try:
        yield reading
    finally:
        reading.seconds += time.perf_counter() - start
        reading.waited_seconds += _waited_seconds() - waited
        reading.waited_seconds = max(0, min(reading.seconds, reading.waited_seconds))
        _note_peak()
        _open_readings.pop()


@contextlib.contextmanager
def pause(unless: Callable[[], bool]) -> Iterator[None]:
    """Leave the block out of the open readings, but for their `resident_bytes`. It may nest."""
    if not _open_readings:
        yield
        return
    start, waited, resident = time.perf_counter(), _waited_seconds(), resident_bytes()
    _note_peak()
    earlier = [replace(reading) for reading in _open_readings]
    try:
        yield
    finally:
        if not unless():
            reset_peak()
            for reading, was in zip(_open_readings, earlier):
                reading.peak_bytes = was.peak_bytes
                reading.paused_bytes = was.paused_bytes + resident_bytes() - resident
                reading.waited_seconds = was.waited_seconds - (_waited_seconds() - waited)
                reading.seconds = was.seconds - (time.perf_counter() - start)


@contextlib.contextmanager
def step(name: str) -> Iterator[dict[str, int]]:
    """Record a part of an operation under `name`. Put its counts in the dict that it yields."""
    _announce({"name": name})
    with measure() as reading:
        yield reading.counts
    _announce(
        {
            "name": name,
            "seconds": reading.seconds,
            "peak_bytes": reading.peak_bytes,
            "resident_bytes": reading.resident_bytes,
            "counts": {key: int(count) for key, count in reading.counts.items()},
        }
    )


def _announce(fields: dict[str, Any]) -> None:
    for listener in step_listeners:
        listener(fields)
