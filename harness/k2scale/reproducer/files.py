"""The scripts of `--reproducer`: one for each search that found an onset."""

from __future__ import annotations

import itertools
import re
import tempfile
import zlib
from pathlib import Path

from k2scale.errors import BadInputError
from k2scale.records import Basis, Conditions
from k2scale.reproducer import Reproduced

_LARGEST_SCRIPT = 2**26
_SEAL = b"# Unedited since k2scale wrote it, so --reproducer may replace it: %08x\n"


class ScriptFiles:
    """Refuses, as it is made, a path that cannot be written or holds someone else's file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written: list[Path] = []
        try:
            if _is_foreign(path):
                raise BadInputError(
                    f"--reproducer {path} exists, and k2scale did not write it, or it has been "
                    "edited since. Give another path, or remove the file."
                )
            with path.open("a") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
                pass
        except OSError as error:
            raise BadInputError(
                f"Cannot write --reproducer {path}: {error.strerror}. "
                "Give a file in a folder that exists and is writable."
            ) from error

    def save(self, found: Reproduced, one_of_several: bool) -> str:
        """Returns a sentence on what was done."""
        conditions, onset = found.conditions, found.onset
        if onset is None:
            subject = f"{conditions.workload.label} on {conditions.build.label}"
            return f"No reproducer was written: {subject} has no onset to reproduce."
        # A search is long, and the path may have been taken since it began.
        is_free = not one_of_several and not _is_foreign(self._path)
        path = self._path if is_free else self._named_for(conditions)
        script = found.script.encode(errors="backslashreplace")
        path.write_bytes(script + _SEAL % zlib.crc32(script))
        self._written.append(path)
        verb = "should reproduce" if onset.basis is Basis.PREDICTED else "reproduces"
        return f"Wrote {path}, which {verb} the onset of {onset.outcome} at {onset.size:,}."

    def _named_for(self, conditions: Conditions) -> Path:
        """The path with the build and the workload in its name, and a number where they recur."""
        words = f"{conditions.build.label} {conditions.workload.name.removesuffix('.py')}"
        stem = "-".join([self._path.stem, *re.findall(r"[\w.+]+", words)])
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        paths = (self._path.with_name(f"{stem}{end}{self._path.suffix}") for end in endings)
        return next(path for path in paths if path not in self._written and not _is_foreign(path))


def _is_foreign(path: Path) -> bool:
    """Whether writing there would lose anything but an earlier script."""
    if not path.is_file() or not path.stat().st_size:
        return False
    if path.stat().st_size > _LARGEST_SCRIPT:
        return True
    content, length = path.read_bytes(), len(_SEAL % 0)
    return content[-length:] != _SEAL % zlib.crc32(content[:-length])
