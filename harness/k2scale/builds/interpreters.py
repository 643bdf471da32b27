"""The Python under a provisioned build: the host's where that will do, else conda-forge's."""

from __future__ import annotations

import platform
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from k2scale.builds.cache import stamp
from k2scale.builds.conda import conda_package
from k2scale.builds.own_python import describe
from k2scale.builds.wheels import HOST_PYTHON
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.runner.experiment import Progress


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: str
    """X.Y.Z"""
    uses: tuple[str, ...] = ()
    """The cache entry that holds it, if one does."""

    @property
    def minor_version(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def stamps(self) -> dict[str, str | None]:
        """For a manifest: an environment is void once the machine's Python was replaced."""
        return {} if self.uses else {str(self.path): stamp(self.path)}


def find_interpreter(version: str, progress: Progress, *, complete: bool) -> Interpreter:
    """A Python X.Y. A `complete` one has headers and a shared library, as compiled code needs."""
    host = Interpreter(Path(sys.executable).resolve(), platform.python_version())
    if version == HOST_PYTHON and (not complete or _host_is_complete()):
        return host
    try:
        entry = conda_package("python", version, progress)
    except UnavailableError as error:
        local = host if version == HOST_PYTHON else _on_path(version)
        if local is None:
            raise UnavailableError(
                f"{error}\nNo python{version} is on PATH either. Install one, "
                "or name a mirror of conda-forge in K2SCALE_CONDA_CHANNEL."
            ) from error
        progress.note(f"conda-forge's Python {version} cannot be had; using {local.path}.")
        return local
    record = next(entry.path.glob("conda-meta/python-3*.json"))
    path = entry.path / "bin" / f"python{version}"
    return Interpreter(path, record.name.split("-")[1], (entry.id,))


def _host_is_complete() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return headers.exists() and bool(sysconfig.get_config_var("Py_ENABLE_SHARED"))


def _on_path(version: str) -> Interpreter | None:
    found = shutil.which(f"python{version}")
    if found is None:
        return None
    try:
        description = describe(Path(found))
    except K2ScaleError:  # A version manager's shim, with no such version selected.
        return None
    return Interpreter(Path(description.executable).resolve(), description.version)
