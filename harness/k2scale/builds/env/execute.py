"""`exec`: become a command that runs inside a build."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import k2scale
from k2scale.builds.cache import Entry, Kind, Manifest
from k2scale.builds.process import search_path
from k2scale.errors import BadInputError
from k2scale.progress import Progress
from k2scale.runner.experiment import Build


def execute(build: Build, command: Sequence[str]) -> NoReturn:
    """Replace this process, so that stdio, signals and the exit status are the command's own."""
    program, *arguments = command
    if program in ("python", "python3"):
        program = str(build.python)
    import_path = str(_folder_with_only_k2scale()), build.env.get("PYTHONPATH")
    env = {
        **os.environ,
        **build.env,
        "PATH": search_path("PATH", [build.python.parent]),
        "PYTHONPATH": os.pathsep.join(filter(None, import_path)),
    }
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(program, [program, *arguments], env)
    except (OSError, ValueError) as error:
        raise BadInputError(
            f"Cannot run {program!r} in {build.info.label}: it is not a program there. "
            "Try `k2scale exec -- python ARGS`."
        ) from error


def _folder_with_only_k2scale() -> Path:
    """The folder that really holds the package may be the host's site-packages."""
    package = Path(k2scale.__file__).resolve().parent
    entry = Entry.named(Kind.PACKAGES, "k2scale", package)

    def make() -> Manifest:
        (entry.path / "k2scale").symlink_to(package)
        return Manifest()

    entry.obtain(make, Progress())
    return entry.path
