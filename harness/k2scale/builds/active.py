"""The k2 of the user's active environment, which some commands take when no build is named."""

from __future__ import annotations

import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from k2scale.builds.cache import recall, remember
from k2scale.builds.env import installed
from k2scale.builds.env.own_python import NO_VERSION, own_build
from k2scale.builds.process import run_python
from k2scale.builds.sources import Sources
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.probe.experiment import Build
from k2scale.progress import Progress
from k2scale.worker.script import is_interpreter

_FIND_K2 = """
from importlib.util import find_spec
print(any(spec and spec.origin for spec in map(find_spec, ["k2", "_k2"])))
"""


def with_active_k2(sources: Sources, progress: Progress, program: str | None = None) -> Sources:
    """`sources`, or if they name no build, the active environment's k2 where there is one.

    With a `program`, only that one is asked. A k2 that is broken raises UnavailableError.
    """
    if sources.names_build:
        return sources
    programs = [program] if program else _active_pythons()
    python = next(filter(None, map(python_with_k2, programs)), None)
    if python is None:
        return sources
    try:
        build = own_build(str(python), "k2")
        _require_import(build, progress)
    except K2ScaleError as error:
        raise UnavailableError(
            f"The k2 of the active environment, {python}, cannot be used: {error}\n"
            "Repair it, or name another build with --k2 VERSION or --python PATH."
        ) from error
    name = "the k2" if build.info.version == NO_VERSION else build.info.label
    progress.announce(
        f"Using {name} of the active environment, {python}. "
        "--k2 VERSION takes a published one instead."
    )
    return replace(sources, pythons=(str(python),))


def python_with_k2(program: str = "python") -> Path | None:
    """The Python with this name on PATH or at this path, if it has a k2, sound or broken."""
    python = Path(shutil.which(program) or program).absolute()
    if not is_interpreter(python.name) or not os.path.lexists(python):
        return None
    done = run_python(python, _FIND_K2)
    if done.returncode == 0:
        return python if done.stdout.split()[-1:] == ["True"] else None
    # An environment outlives the interpreter that it links to.
    sites = python.parent.parent.glob("lib/python*/site-packages")
    return python if "k2" in installed.distributions(sites) else None


def _active_pythons() -> list[str]:
    """The shell's own comes first, as PATH tells which environment was activated last."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    on_path = shutil.which("python") or "python3"
    activated = (f"{prefix}/bin/python" for prefix in prefixes)
    return list(dict.fromkeys([on_path, *activated, sys.executable]))


def _require_import(build: Build, progress: Progress) -> None:
    if recall("import", build.info.key):
        return
    progress.doing("Importing the k2 of the active environment")
    if failure := why_k2_fails(build.python):
        raise UnavailableError(failure)
    if build.info.package != "k2":
        raise UnavailableError("its package k2 lacks the compiled module _k2.")
    remember("import", build.info.key, True)


def why_k2_fails(python: Path) -> str | None:
    """None if it imports k2, with this process's variables."""
    done = run_python(python, "import k2")
    if not done.returncode:
        return None
    lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
    errors = [line for line in lines if re.match(r"\w*Error\b", line)]
    return f"`import k2` fails with {(errors or lines)[-1]}"
