"""Moves what a process already has open to the copies that predict/tool/shadow.c makes.

The tool redirects paths, so opening a file again by its name gives its copy.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import re
import resource
import stat
import time
from pathlib import Path
from typing import Iterator

_MAP_FIXED = 0x10
_SHARED_MAPPING = re.compile(rb"^(\w+)-(\w+) .(.).s (\w+) \S+ \d+ +(/.*)$", re.MULTILINE)
_BEGAN = time.time()


def move_to_copies() -> None:
    """Raises OSError if something that can be written stays where it is."""
    for fd, status in _descriptors():
        # A file without a name is nobody's but the workload's.
        if stat.S_ISREG(status.st_mode) and status.st_nlink:
            _move_descriptor(fd)
    maps = Path("/proc/self/maps").read_bytes()
    for start, end, access, offset, path in _SHARED_MAPPING.findall(maps):
        if not path.endswith(b" (deleted)"):
            pages = range(int(start, 16), int(end, 16))
            _move_mapping(pages, access == b"w", int(offset, 16), os.fsdecode(path))


def disconnect() -> None:
    """Make writing to a socket or a named pipe fail, as another program may store what it gets."""
    for fd, status in _descriptors():
        is_named_pipe = stat.S_ISFIFO(status.st_mode) and _name_of(fd).startswith("/")
        if is_named_pipe or stat.S_ISSOCK(status.st_mode):
            _replace(fd, os.open(os.devnull, os.O_RDONLY))


def _descriptors() -> Iterator[tuple[int, os.stat_result]]:
    # Valgrind's own lie above the limit.
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    for fd in [int(entry.name) for entry in Path("/proc/self/fd").iterdir()]:
        with contextlib.suppress(OSError):  # That of the listing is closed by now.
            if fd < limit:
                yield fd, os.fstat(fd)


def _name_of(fd: int) -> str:
    return os.readlink(f"/proc/self/fd/{fd}")


def _open_copy(path: str, flags: int) -> int | None:
    """None for a file that is only read, unless the workload made it and so may write it again."""
    if flags & os.O_ACCMODE != os.O_RDONLY:
        return os.open(path, flags)
    with contextlib.suppress(OSError):
        if Path(path).stat().st_mtime >= _BEGAN:
            os.close(os.open(path, os.O_WRONLY))
            return os.open(path, flags)
    return None


def _move_descriptor(fd: int) -> None:
    copy = _open_copy(_name_of(fd), fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_TMPFILE)
    if copy is not None:
        os.lseek(copy, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
        _replace(fd, copy)


def _replace(fd: int, other: int) -> None:
    os.dup2(other, fd, os.get_inheritable(fd))
    os.close(other)


def _move_mapping(pages: range, is_writable: bool, offset: int, path: str) -> None:
    copy = _open_copy(path, os.O_RDWR if is_writable else os.O_RDONLY)
    if copy is None:
        return
    remap = ctypes.CDLL(None).mmap
    remap.restype, remap.argtypes = ctypes.c_long, [ctypes.c_long] * 6
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if is_writable else 0)
    address = remap(pages.start, len(pages), protection, mmap.MAP_SHARED | _MAP_FIXED, copy, offset)
    os.close(copy)
    if address != pages.start:
        raise OSError(f"{path} cannot be mapped again.")
