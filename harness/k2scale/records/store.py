"""A store on disk: a folder of `.jsonl` files, read with its subfolders.

A file has one writer and one subject, which its name ends with. So a probe finds its
predecessors by name, with no index to keep, however many other records there are.
A packed file, `.jsonl.xz`, is only ever read.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import threading
import time
import uuid
from operator import attrgetter
from pathlib import Path
from typing import Iterable, Iterator, TypeVar

from k2scale.errors import BadInputError, UnavailableError, create_folder
from k2scale.records import Bisection, Conditions, Record
from k2scale.records.codec import FORMAT, digest, from_json, to_json

R = TypeVar("R", bound=Record)

PACKED = ".jsonl.xz"

_RECENT_FILES = 200
_TAIL_BYTES = 2**16
_DAMAGE = (KeyError, RecursionError, TypeError, ValueError)

_log = logging.getLogger(__name__)


class Store:
    """Writers never share a file, so they need no lock, on a network file system either."""

    def __init__(self, root: str | os.PathLike[str], subfolder: str = "local") -> None:
        self.root = Path(root).absolute()
        self.subfolder = subfolder
        if self.root.exists() and not self.root.is_dir():
            raise BadInputError(f"The store {root} is a file. Give --results a folder.")
        self._writer: str | None = None
        self._lock = threading.Lock()
        self._reported: set[tuple[Path, int]] = set()
        self._latest: list[Record] | None = None

    def __reduce__(self) -> tuple[type[Store], tuple[Path, str]]:
        # A copy in another process is another writer.
        return Store, (self.root, self.subfolder)

    def read(self, kind: type[R], containing: str = "") -> list[R]:
        """The records of one kind, oldest first. Lines without `containing` are passed over."""
        return _oldest_first(kind, self._records_in(self._paths(), containing.encode(), kind.KIND))

    def about(self, kind: type[R], conditions: Conditions) -> list[R]:
        """The records of one build, workload, device and machine, under any budget, oldest first.

        Those of the first release, and those in a renamed file, are found only by `read`.
        """
        paths = self._paths(f"{_subject(conditions)}.jsonl")
        return _oldest_first(kind, self._records_in(paths, b"", kind.KIND))

    def records(self, containing: str = "") -> Iterator[Record]:
        """Every record once, in no fixed order. A torn one is skipped with a warning."""
        return self._records_in(self._paths(), containing.encode())

    def latest(self) -> list[Record]:
        """The last record of each recent file, oldest first. It costs the same in any store."""
        if self._latest is None:
            ends = map(self._last_record, self._paths(".jsonl")[-_RECENT_FILES:])
            self._latest = sorted(filter(None, ends), key=attrgetter("time"))
        return self._latest

    def check_format(self) -> None:
        """Refuse a store that a newer release wrote to."""
        self.latest()

    def prepare(self) -> None:
        """Fail now, and not after a long probe, if records could not be saved."""
        self.check_format()
        folder = self.root / self.subfolder
        create_folder(folder, "--results")
        if not os.access(folder, os.W_OK):
            raise BadInputError(f"Cannot write to {folder}. Give --results a writable folder.")

    def append(self, record: Record) -> None:
        """Save a record. Once this returns, it outlives the process."""
        line = json.dumps(to_json(record), separators=(",", ":")).encode() + b"\n"
        with self._lock:
            if self._writer is None:
                self.prepare()
                stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
                self._writer = f"{stamp}-{uuid.uuid4().hex[:8]}"
            subject = record.KIND if isinstance(record, Bisection) else _subject(record.conditions)
            self._write(self.root / self.subfolder / f"{self._writer}-{subject}.jsonl", line)
            self._latest = None

    def _write(self, path: Path, line: bytes) -> None:
        length = path.stat().st_size if path.exists() else 0
        try:
            with path.open("ab") as file:
                file.write(line)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.truncate(path, length)
            raise UnavailableError(
                f"Cannot save to {path}: {error.strerror}. Earlier records are intact. "
                "Free some space or choose another --results, and run the command again."
            ) from error

    def _paths(self, ending: str | tuple[str, ...] = (".jsonl", PACKED)) -> list[str]:
        """In the order of their names, which begin with the time."""
        found = [
            (name, folder)
            for folder, _, names in os.walk(self.root)
            for name in names
            if name.endswith(ending)
        ]
        return [f"{folder}/{name}" for name, folder in sorted(found)]

    def _records_in(self, paths: Iterable[str], wanted: bytes, kind: str = "") -> Iterator[Record]:
        seen: set[str] = set()
        own_format = b'{"format":%d,"kind":"' % FORMAT
        own_kind = own_format + kind.encode()
        for path in filter(Path.is_file, map(Path, paths)):
            for number, line in enumerate(_lines(path), 1):
                is_whole = line.startswith(own_format) and line.endswith(b"}\n")
                # Any other line is read though unwanted: it may be torn, or newer.
                is_wanted = line.startswith(own_kind) and wanted in line
                if line.isspace() or (is_whole and not is_wanted):
                    continue
                record = self._decode(line, path, number)
                if record and wanted in line and record.id not in seen:
                    seen.add(record.id)
                    yield record

    def _last_record(self, name: str) -> Record | None:
        path = Path(name)
        if not path.is_file():
            return None
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            line = file.read().rstrip().rpartition(b"\n")[2]
        with contextlib.suppress(*_DAMAGE):
            fields = json.loads(line)
            if fields["format"] <= FORMAT:
                return from_json(fields)
        # Going through the file says what is wrong with it, and where.
        return next(self._records_in([name], b"\0"), None)

    def _decode(self, line: bytes, path: Path, number: int) -> Record | None:
        try:
            fields = json.loads(line)
            if fields["format"] <= FORMAT:
                return from_json(fields)
        except _DAMAGE:
            if (path, number) not in self._reported:
                self._reported.add((path, number))
                _log.warning("skipped a torn or damaged record at %s, line %d", path, number)
            return None
        raise BadInputError(
            f"{path} has format {fields['format']}, and this k2scale reads up to format {FORMAT}. "
            "The store was left untouched. Upgrade k2scale, or choose another --results."
        )


def _lines(path: Path) -> Iterator[bytes]:
    if not path.name.endswith(PACKED):
        with path.open("rb") as file:
            yield from file
        return
    try:
        # A Python that was compiled by hand may lack it, and most stores do without.
        import lzma
    except ImportError:
        _log.warning("skipped %s, as this Python has no lzma module. Unpack it with unxz.", path)
        return
    try:
        with lzma.open(path) as packed:
            yield from packed
    except (EOFError, lzma.LZMAError):
        _log.warning("skipped the rest of %s, which is torn or damaged", path)


def _subject(conditions: Conditions) -> str:
    build, workload = conditions.build, conditions.workload
    return digest(build.key, workload.key, conditions.device, conditions.machine.id)


def _oldest_first(kind: type[R], records: Iterable[Record]) -> list[R]:
    return sorted(
        (record for record in records if isinstance(record, kind)), key=attrgetter("time")
    )


def existing_store(root: str | os.PathLike[str]) -> Store:
    """Open a store to read it, where a missing one is a mistake and not a fresh start."""
    store = Store(root)
    if not store.root.is_dir():
        raise BadInputError(
            f"There is no store at {root}. Name the folder that holds the results, "
            "or record some first with `k2scale scale` or `k2scale limit`."
        )
    return store
