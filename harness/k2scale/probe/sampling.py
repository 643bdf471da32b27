"""The memory of a probe's processes, as seen from outside them, through /proc."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator

from k2scale.worker.processes import descendants, kernel_bytes, kernel_numbers, read_text

_BLOCK_BYTES = 512


@dataclass(frozen=True)
class ResidentSample:
    bytes: int
    exact: bool
    """It is the high-water mark of a lone process, which that process also reads itself."""
    file_bytes: int
    """The part that lies in files which are kept in memory, as in /dev/shm."""


def sample_below(root: int, written: Iterable[str] = (), high_water: bool = True) -> ResidentSample:
    """The memory of the processes below `root`, which made the files `written`.

    With `high_water` each one's own mark counts, so a spike between two samples is not missed.
    """
    every = {pid: read_text(f"/proc/{pid}/status") for pid in descendants(root)}
    # A sandbox may list threads among the children.
    statuses = {
        pid: text for pid, text in every.items() if kernel_numbers(text, "Tgid:") in ([], [pid])
    }
    now = [kernel_bytes(text, "VmRSS") for text in statuses.values()]
    marks = [kernel_bytes(text, "VmHWM") for text in statuses.values() if high_water]
    together = sum(now)
    if len(statuses) > 1:
        # Forks share pages, which a plain sum would count once for each of them.
        shares = (kernel_bytes(read_text(f"/proc/{pid}/smaps_rollup"), "Pss") for pid in statuses)
        together = sum(shares) or together
    mapped = max((kernel_bytes(text, "RssShmem") for text in statuses.values()), default=0)
    files = max(0, _bytes_in_memory_files(statuses, written) - mapped)
    exact = any(marks) and len(statuses) == 1 and not files
    return ResidentSample(max([together + files, *marks]), exact or not together, files)


def wakings_below(root: int) -> int | None:
    """How often the threads below `root` have woken, if all of them are asleep."""
    threads = (
        path for pid in descendants(root) for path in Path(f"/proc/{pid}").glob("task/*/status")
    )
    with contextlib.suppress(OSError):  # A process may end while its threads are listed.
        statuses = list(map(read_text, threads))
        if all("State:\tS" in text for text in statuses):
            return sum(sum(kernel_numbers(text, "voluntary_ctxt_switches:")) for text in statuses)
    return None


def is_in_memory(path: str) -> bool:
    """Whether a file of this name would be kept in memory."""
    with contextlib.suppress(OSError, ValueError):
        return Path(path).parent.stat().st_dev in _memory_devices()
    return False


def _bytes_in_memory_files(pids: Iterable[int], written: Iterable[str]) -> int:
    sizes = {}
    for path in [*map(Path, written), *_open_for_writing(pids)]:
        with contextlib.suppress(OSError):
            found = path.stat()
            if found.st_dev in _memory_devices() and stat.S_ISREG(found.st_mode):
                sizes[found.st_dev, found.st_ino] = found.st_blocks * _BLOCK_BYTES
    return sum(sizes.values())


def _open_for_writing(pids: Iterable[int]) -> Iterator[Path]:
    """These links also reach a file that has no name."""
    for pid in pids:
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if link.lstat().st_mode & stat.S_IWUSR:
                        yield link


@functools.lru_cache(maxsize=None)
def _memory_devices() -> set[int]:
    mounts = (line.split() for line in read_text("/proc/self/mountinfo").splitlines())
    numbers = (mount[2] for mount in mounts if mount[mount.index("-") + 1] in ("tmpfs", "ramfs"))
    devices = {os.makedev(*map(int, number.split(":"))) for number in numbers}
    # The file system behind memfd_create is mounted nowhere.
    with contextlib.suppress(AttributeError, OSError), os.fdopen(os.memfd_create("")) as file:
        devices.add(os.fstat(file.fileno()).st_dev)
    return devices
