"""Reports the files and variables that Python code reads, each as it is first read.

A probe may die at any moment, so nothing is held back. What compiled code or another program
reads is not seen, except for the shared libraries that are loaded.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import pathlib
import sys
from types import FrameType
from typing import Any, Callable, Iterator, Sequence

from k2scale.worker.own_code import is_library

# Paths stay text here: pathlib would call the functions that are being watched.
# ruff: noqa: PTH100, PTH109, PTH118

FILE, LISTING, VARIABLE, WRITTEN = "file", "listing", "variable", "written"
EVERY_VARIABLE = "*"

_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")
_IMPORT_SYSTEM = ("importlib", "_frozen_importlib", "pkgutil")
_ENVIRON_PLUMBING = ("os", "collections.abc", "_collections_abc", __name__)

_watchers: list[_Watcher] = []


def follow(report: Callable[[str, str], None]) -> None:
    """From now on, in forks too, call `report(kind, name)`. There is no way back."""
    watcher = _Watcher(report)
    _watchers.append(watcher)
    for module in list(sys.modules.values()):
        watcher.note_path(FILE, getattr(module, "__dict__", {}).get("__file__"))
    sys.addaudithook(watcher.audit)
    sys.meta_path.insert(0, watcher)
    os.stat = watcher.wrap_stat(os.stat)
    # Up to Python 3.10, pathlib keeps its own reference to os.stat.
    if accessor := getattr(pathlib, "_normal_accessor", None):
        accessor.stat = os.stat
    os.environ.__class__ = _WatchedEnviron


def note_shared_libraries() -> None:
    for watcher in _watchers:
        with contextlib.suppress(OSError):
            lines = os.fsdecode(pathlib.Path("/proc/self/maps").read_bytes()).splitlines()
            code = (line for line in lines if " r-xp " in line and "/" in line)
            for path in {line[line.find("/") :] for line in code}:
                watcher.note_path(FILE, path)


class _Watcher:
    def __init__(self, report: Callable[[str, str], None]) -> None:
        self._report = report
        self._folder = os.getcwd()
        self._noted: set[tuple[str, str]] = set()
        self._scratch: tuple[str, ...] = ()

    def note(self, kind: str, name: str) -> None:
        if (kind, name) not in self._noted and (WRITTEN, name) not in self._noted:
            self._noted.add((kind, name))
            with contextlib.suppress(OSError):
                self._report(kind, name)

    def note_path(self, kind: str, path: object) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        with contextlib.suppress(OSError, ValueError):
            name = os.fsdecode(path)
            if "__pycache__" in name:
                name = importlib.util.source_from_cache(name)
            # A relative path stays one, as the next command may run in another folder.
            if not name.startswith("/") and os.getcwd() != self._folder:
                name = os.path.abspath(name)
            unreal = name.startswith(_KERNEL_FOLDERS) and not name.startswith("/dev/shm/")
            if not unreal and (kind == WRITTEN or not name.startswith(self._scratch)):
                self.note(kind, name)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            self.note_path(
                WRITTEN if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) else FILE, path
            )
        elif event in ("os.listdir", "os.scandir"):
            if not _module_of(sys._getframe(1)).startswith(_IMPORT_SYSTEM):
                self.note_path(LISTING, "." if arguments[0] is None else arguments[0])
        elif event == "sqlite3.connect":
            self.note_path(FILE, arguments[0])
        elif event == "subprocess.Popen" and isinstance(arguments[1], (list, tuple)):
            for word in arguments[1]:
                self.note_path(FILE, word)
        elif event == "tempfile.mkdtemp":
            self._scratch += (os.fsdecode(arguments[0]),)

    def wrap_stat(self, stat: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
        """Asking whether a file exists raises no audit event."""

        @functools.wraps(stat)
        def noting(path: Any, **keywords: Any) -> os.stat_result:
            self.note_path(FILE, path)
            return stat(path, **keywords)

        for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            supported.add(noting)
        return noting

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Finds nothing, but notes where a new file of the user's would change this import."""
        for folder in map(str, sys.path if path is None else path):
            if not is_library(folder):
                stem = os.path.join(folder, name.rpartition(".")[2])
                self.note_path(FILE, f"{stem}.py")
                self.note_path(FILE, f"{stem}/__init__.py")


class _Listed(str):
    """A name that came from going through all the variables, as to copy them for a child."""


class _WatchedEnviron(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        # TMPDIR and PATH differ from shell to shell, and merely importing torch reads them.
        if type(name) is str and _module_of(_reader()) not in ("tempfile", "subprocess"):
            _watchers[0].note(VARIABLE, name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        if not is_library(_reader().f_code.co_filename):
            _watchers[0].note(VARIABLE, EVERY_VARIABLE)
        return map(_Listed, super().__iter__())


def _reader() -> FrameType:
    """The code that is reading os.environ."""
    frame = sys._getframe()
    while frame.f_back and _module_of(frame) in _ENVIRON_PLUMBING:
        frame = frame.f_back
    return frame


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
