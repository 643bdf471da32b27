"""A store on disk: a folder of `.jsonl` files, one per writer, read with its subfolders."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Iterator, TypeVar

from k2scale.errors import BadInputError, UnavailableError, create_folder
from k2scale.records import Bisection, Limit, Probe, Record, Trace
from k2scale.store.codec import FORMAT, from_json, to_json

R = TypeVar("R", Probe, Limit, Bisection, Trace)

_log = logging.getLogger(__name__)


class Store:
    """Writers never share a file, so they need no lock, on a network file system either."""

    def __init__(self, root: str | os.PathLike[str], subfolder: str = "local") -> None:
        self.root = Path(root).absolute()
        self.subfolder = subfolder
        if self.root.exists() and not self.root.is_dir():
            raise BadInputError(f"The store {root} is a file. Give --results a folder.")
        self._file: Path | None = None
        self._lock = threading.Lock()
        self._reported: set[tuple[Path, int]] = set()
        self._format_checked = False

    def __reduce__(self) -> tuple[type[Store], tuple[Path, str]]:
        # A copy in another process is another writer.
        return Store, (self.root, self.subfolder)

    def read(self, kind: type[R], containing: str = "") -> list[R]:
        """The records of one kind, oldest first. Lines without `containing` are passed over."""
        return sorted(
            (record for record in self.records(containing) if isinstance(record, kind)),
            key=lambda record: record.time,
        )

    def records(self, containing: str = "") -> Iterator[Record]:
        """Every record once, in no fixed order. A torn one is skipped with a warning."""
        seen: set[str] = set()
        for line, path, number in self._lines(containing.encode()):
            record = self._decode(line, path, number)
            if record and record.id not in seen:
                seen.add(record.id)
                yield record

    def check_format(self) -> None:
        """Refuse a store that a newer release wrote to."""
        if not self._format_checked:
            for _ in self._lines(b"\0"):
                pass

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
            if self._file is None:
                self.prepare()
                stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
                self._file = self.root / self.subfolder / f"{stamp}-{uuid.uuid4().hex[:8]}.jsonl"
            self._write(self._file, line)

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

    def _lines(self, wanted: bytes) -> Iterator[tuple[bytes, Path, int]]:
        own_format = b'{"format":%d,' % FORMAT
        for path in sorted(self.root.rglob("*.jsonl")):
            if not path.is_file():
                continue
            with path.open("rb") as file:
                for number, line in enumerate(file, 1):
                    if line.isspace():
                        continue
                    if wanted in line:
                        yield line, path, number
                    elif not (line.startswith(own_format) and line.endswith(b"}\n")):
                        # Unwanted, but it may be torn or of a newer format.
                        self._parse(line, path, number)
        self._format_checked = True

    def _decode(self, line: bytes, path: Path, number: int) -> Record | None:
        fields = self._parse(line, path, number)
        try:
            return None if fields is None else from_json(fields)
        except (KeyError, TypeError, ValueError):
            self._report_damage(path, number)
            return None

    def _parse(self, line: bytes, path: Path, number: int) -> dict[str, Any] | None:
        try:
            fields: dict[str, Any] = json.loads(line)
            newer = fields["format"] > FORMAT
        except (KeyError, RecursionError, TypeError, ValueError):
            self._report_damage(path, number)
            return None
        if newer:
            raise BadInputError(
                f"{path} has format {fields['format']}, and this k2scale reads up to format "
                f"{FORMAT}. The store was left untouched. Upgrade k2scale, or choose another "
                "--results."
            )
        return fields

    def _report_damage(self, path: Path, number: int) -> None:
        if (path, number) not in self._reported:
            self._reported.add((path, number))
            _log.warning("skipped a torn or damaged record at %s, line %d", path, number)


def existing_store(root: str | os.PathLike[str]) -> Store:
    """Open a store to read it, where a missing one is a mistake and not a fresh start."""
    store = Store(root)
    if not store.root.is_dir():
        raise BadInputError(
            f"There is no store at {root}. Name the folder that holds the results, "
            "or record some first with `k2scale scale` or `k2scale limit`."
        )
    return store
