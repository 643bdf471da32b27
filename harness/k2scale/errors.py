"""Failures that end a command with a message and an exit status, never a traceback."""

from __future__ import annotations

import contextlib
import difflib
import errno
from pathlib import Path
from typing import Iterable, Iterator

_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EFBIG)


class K2ScaleError(Exception):
    """The message names the cause and the fix."""

    exit_status = 2


class BadInputError(K2ScaleError):
    """An argument or a file cannot be used as given."""


class UnavailableError(K2ScaleError):
    """A build, a device or another resource cannot be had on this machine."""

    exit_status = 3


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Raise a refusal of the operating system as one of the errors above. It also decorates."""
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"
        if error.errno in _EXHAUSTED:
            raise UnavailableError(f"{cause}. Free some space and run it again.") from error
        raise BadInputError(f"{cause}. Check the path and its rights.") from error


def create_folder(folder: Path, flag: str) -> None:
    """Create a folder that the user chose with `flag`, or say why it cannot be."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInputError(
            f"Cannot create {folder}: {error.strerror}. Give {flag} a writable folder."
        ) from error


def unknown(kind: str, given: str, known: Iterable[str]) -> BadInputError:
    """Build the error for a name outside `known`, with the nearest valid one."""
    names = list(known)
    if not names:
        return BadInputError(f"Unknown {kind} {given!r}: there are none to choose from.")
    few = 1 < len(names) <= 20
    choices = f" Choose from: {', '.join(names)}." if few else ""
    # Beside a full list, a name that is nothing like the given one would only confuse.
    nearest = difflib.get_close_matches(given, names, n=1, cutoff=0.4 if few else 0)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return BadInputError(f"Unknown {kind} {given!r}.{guess}{choices}")
