"""The cache folder: entries that are whole or absent, made once, and safe from pruning in use."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from k2scale.atomic import write_atomically
from k2scale.errors import UnavailableError, unknown
from k2scale.probe.machine import cache_dir as cache_dir
from k2scale.progress import Progress
from k2scale.records.codec import digest

_LAYOUT = 1
"""Part of every name. Raise it when entries must be made anew."""
_DAY = 86400
_MANIFEST = "k2scale-entry.json"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
ENTRY_NAME = re.compile(r"[\w.+-]+-[0-9a-f]{16}")


class CacheSection(str, Enum):
    """The cache's subfolders."""

    BUILD = "builds"
    PACKAGES = "packages"
    RUNTIME = "runtimes"
    WHEEL = "wheels"
    REPO = "repos"
    DOWNLOADS = "downloads"


def stamp(path: Path | str) -> str | None:
    """A text that changes when the file does; None for a missing one."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}"


@dataclass(frozen=True)
class Manifest:
    """Written last, so an entry without one does not exist."""

    facts: dict[str, Any] = field(default_factory=dict)
    uses: Sequence[str] = ()
    """The ids of the entries that this one needs."""
    stamps: dict[str, str | None] = field(default_factory=dict)
    """Files outside the entry that must not have changed, such as the interpreter."""


@dataclass(frozen=True)
class CacheEntry:
    """One folder of the cache."""

    id: str
    """Its path inside the cache."""

    @classmethod
    def named(cls, kind: CacheSection, label: str, *identity: object) -> CacheEntry:
        readable = re.sub(r"[^\w.+-]+", "_", label, flags=re.ASCII)[:60]
        return cls(f"{kind.value}/{readable}-{digest(_LAYOUT, *identity)}")

    @property
    def path(self) -> Path:
        return cache_dir() / self.id

    @property
    def marker(self) -> Path:
        """The manifest's file. Its time of change is the entry's last use."""
        return self.path / _MANIFEST

    @property
    def scratch(self) -> Path:
        """A folder that exists only while the entry is being made."""
        return self.path / "scratch"

    @property
    def log(self) -> Path:
        """What the tools printed while making it. It outlives a failure."""
        return cache_dir() / "logs" / f"{self.path.name}.log"

    def manifest(self) -> Manifest | None:
        fields = _read_json(self.marker)
        return None if fields is None else Manifest(**fields)

    def use(self) -> Manifest | None:
        """Keep it and what it needs from pruning until this process ends. None unless whole."""
        self._lock_byte(fcntl.LOCK_SH)
        manifest = self.manifest()
        if (
            manifest is None
            or any(stamp(path) != known for path, known in manifest.stamps.items())
            or not all(CacheEntry(used).use() for used in manifest.uses)
        ):
            return None
        self.marker.touch()
        return manifest

    def obtain(self, make: Callable[[], Manifest], progress: Progress) -> Manifest:
        """Use the entry, first filling its folder with `make` if nobody has."""
        try:
            return self.use() or self._make_once(make, progress)
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            raise UnavailableError(
                f"The cache {cache_dir()} has no room ({error.strerror}). Free some space, "
                "run `k2scale cache prune --all`, or point K2SCALE_CACHE at another disk."
            ) from error

    def _make_once(self, make: Callable[[], Manifest], progress: Progress) -> Manifest:
        with self.changing(progress):
            if manifest := self.use():
                return manifest
            # Environments hold their own path, so they are made in place, not moved there.
            self.remove()
            try:
                self.scratch.mkdir(parents=True)
                self.log.parent.mkdir(exist_ok=True)
                self.log.unlink(missing_ok=True)
                manifest = make()
                shutil.rmtree(self.scratch, ignore_errors=True)
                write_atomically(self.marker, json.dumps(asdict(manifest)))
            except BaseException:
                self.remove()
                raise
            return manifest

    def changing(self, progress: Progress) -> contextlib.AbstractContextManager[None]:
        """Be the only process or thread that writes to the entry."""
        waiting = f"Waiting for another process to finish {self.path.name}"
        return hold_lock(cache_dir() / "locks" / self.path.name, progress, waiting)

    def claim(self) -> bool:
        """Keep others from using the entry until `release`. False when one already does."""
        try:
            self._lock_byte(fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def release(self) -> None:
        self._lock_byte(fcntl.LOCK_UN)

    def remove(self) -> None:
        self.marker.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def _lock_byte(self, operation: int) -> None:
        # A byte of one file per entry: a walk over thousands of commits needs one descriptor.
        fcntl.lockf(_usage_file(cache_dir()), operation, 1, int(digest(self.id)[:15], 16))


@functools.lru_cache(maxsize=None)
def _usage_file(root: Path) -> int:
    (root / "locks").mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root / "locks" / "in-use", os.O_RDWR | os.O_CREAT, 0o666)
    os.set_inheritable(descriptor, True)  # `exec` hands its locks to the command.
    return descriptor


def download_folder(tool: str, progress: Progress) -> Path:
    """Where uv or rattler keeps what it fetched. Environments hold hard links into it."""
    entry = CacheEntry.named(CacheSection.DOWNLOADS, tool)
    entry.obtain(Manifest, progress)
    return entry.path / "files"


def recall(topic: str, key: str) -> Any:
    """What `remember` was last told, or None."""
    return _read_json(_note_path(topic, key))


def remember(topic: str, key: str, value: object) -> None:
    """Keep something small that could be found out again, so a full disk is no failure."""
    with contextlib.suppress(OSError):
        write_atomically(_note_path(topic, key), json.dumps(value))


def _note_path(topic: str, key: str) -> Path:
    return cache_dir() / "notes" / f"{topic}-{digest(_LAYOUT, key)}.json"


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


@dataclass(frozen=True)
class CacheItem:
    entry: CacheEntry
    bytes: int
    """Files that several entries share count for the first one listed."""
    last_used: float | None
    """None for one that is not whole: it is being made, or a killed process left it."""
    in_use: bool


@dataclass(frozen=True)
class Pruning:
    removed: list[CacheItem]
    kept: list[CacheItem]
    """Those that were due, but that a process or another entry needs."""


def list_cache() -> list[CacheItem]:
    seen: set[int] = set()
    items = []
    for entry in _entries():
        free = entry.claim()
        entry.release()
        last_used = None
        with contextlib.suppress(FileNotFoundError):
            last_used = entry.marker.stat().st_mtime
        items.append(CacheItem(entry, _disk_usage(entry.path, seen), last_used, not free))
    return items


def prune(unused_days: float, names: Sequence[str] = (), dry_run: bool = False) -> Pruning:
    """Remove the named entries or, with no names, leftovers and whatever lay unused that long."""
    items = list_cache()
    cutoff = time.time() - unused_days * _DAY
    due = (
        _named(items, names)
        if names
        else [item for item in items if (item.last_used or 0) <= cutoff]
    )
    needed = {
        used for item in items if item.in_use or item not in due for used in _needs(item.entry)
    }
    removed = []
    for item in due:
        if item.entry not in needed and item.entry.claim():
            if not dry_run:
                item.entry.remove()
            item.entry.release()
            removed.append(item)
    kept = [item for item in due if item not in removed]
    if not names and not dry_run:
        _remove_logs(cutoff, spared={item.entry.log for item in items if item not in removed})
    return Pruning(removed, kept)


def _entries() -> list[CacheEntry]:
    # The cache may be pointed at any folder, so only what has our form of name is ours.
    return [
        CacheEntry(f"{kind.value}/{path.name}")
        for kind in CacheSection
        for path in sorted((cache_dir() / kind.value).glob("*"))
        if ENTRY_NAME.fullmatch(path.name)
    ]


def _named(items: list[CacheItem], names: Sequence[str]) -> list[CacheItem]:
    def names_of(item: CacheItem) -> tuple[str, str]:
        return item.entry.path.name, item.entry.path.name.rpartition("-")[0]

    known = {name for item in items for name in names_of(item)}
    for name in names:
        if name not in known:
            raise unknown("cache entry", name, sorted(known))
    return [item for item in items if set(names_of(item)) & set(names)]


def _needs(entry: CacheEntry) -> Iterator[CacheEntry]:
    manifest = entry.manifest()
    for used in map(CacheEntry, manifest.uses if manifest else ()):
        yield used
        yield from _needs(used)


def _remove_logs(cutoff: float, spared: set[Path]) -> None:
    for log in (cache_dir() / "logs").glob("*.log"):
        if ENTRY_NAME.fullmatch(log.stem) and log not in spared and log.stat().st_mtime <= cutoff:
            log.unlink(missing_ok=True)


def _disk_usage(folder: Path, seen: set[int]) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(f"{parent}/{name}")
                if status.st_ino not in seen:
                    seen.add(status.st_ino)
                    total += status.st_size
    return total


@contextlib.contextmanager
def hold_lock(path: Path, progress: Progress, waiting: str) -> Iterator[None]:
    """Hold a file lock, and show `waiting` if another process has it."""
    import filelock  # Slow to import, and a cached build needs none.

    lock = filelock.FileLock(path)
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.doing(waiting)
        held = lock.acquire()
    with held:
        yield
