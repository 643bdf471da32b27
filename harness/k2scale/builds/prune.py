"""What the cache holds, and giving its disk space back."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from k2scale.builds.cache import ENTRY_NAME, Entry, Kind, cache_dir
from k2scale.errors import unknown

_DAY = 86400


@dataclass(frozen=True)
class Item:
    entry: Entry
    bytes: int
    """Files that several entries share count for the first one listed."""
    last_used: float | None
    """None for one that is not whole: it is being made, or a killed process left it."""
    in_use: bool


@dataclass(frozen=True)
class Pruning:
    removed: list[Item]
    kept: list[Item]
    """Those that were due, but that a process or another entry needs."""


def list_cache() -> list[Item]:
    seen: set[int] = set()
    items = []
    for entry in _entries():
        free = entry.claim()
        entry.release()
        last_used = None
        with contextlib.suppress(FileNotFoundError):
            last_used = entry.marker.stat().st_mtime
        items.append(Item(entry, _disk_usage(entry.path, seen), last_used, not free))
    return items


def prune(unused_days: float, names: Sequence[str] = (), dry_run: bool = False) -> Pruning:
    """Remove the named entries or, with no names, leftovers and whatever lay unused that long."""
    items = list_cache()
    cutoff = time.time() - unused_days * _DAY
    due = _named(items, names) if names else [i for i in items if (i.last_used or 0) <= cutoff]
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


def _entries() -> list[Entry]:
    # The cache may be pointed at any folder, so only what has our form of name is ours.
    return [
        Entry(f"{kind.value}/{path.name}")
        for kind in Kind
        for path in sorted((cache_dir() / kind.value).glob("*"))
        if ENTRY_NAME.fullmatch(path.name)
    ]


def _named(items: list[Item], names: Sequence[str]) -> list[Item]:
    def names_of(item: Item) -> tuple[str, str]:
        return item.entry.path.name, item.entry.path.name.rpartition("-")[0]

    known = {name for item in items for name in names_of(item)}
    for name in names:
        if name not in known:
            raise unknown("cache entry", name, sorted(known))
    return [item for item in items if set(names_of(item)) & set(names)]


def _needs(entry: Entry) -> Iterator[Entry]:
    manifest = entry.manifest()
    for used in map(Entry, manifest.uses if manifest else ()):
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
