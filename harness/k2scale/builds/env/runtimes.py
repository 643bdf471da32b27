"""The Python and the CUDA libraries under a provisioned build: the host's, or conda-forge's."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from k2scale.builds.cache import CacheEntry, CacheSection, Manifest, download_folder, stamp
from k2scale.builds.env.own_python import describe
from k2scale.builds.index.wheels import HOST_PYTHON
from k2scale.builds.process import run_logged
from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.progress import Progress

_INSTALLER = Path(__file__).parents[1] / "scripts" / "install_conda.py"
_SPLIT_TOOLKIT = Version("12")
"""From here on there is no `cudatoolkit`, and torch's own dependencies bring every library."""


def conda_entry(name: str, version: str, *, alone: bool = False) -> CacheEntry:
    """Where `conda_package` puts it."""
    return CacheEntry.named(CacheSection.RUNTIME, f"{name}-{version}", name, version, alone)


def conda_package(
    name: str, version: str, progress: Progress, *, alone: bool = False
) -> CacheEntry:
    """A prefix that holds the package and, unless `alone`, its dependencies."""
    entry = conda_entry(name, version, alone=alone)

    def make() -> Manifest:
        progress.doing(f"Installing {name} {version}")
        channel = os.environ.get("K2SCALE_CONDA_CHANNEL") or "conda-forge"
        downloads = download_folder("conda", progress)
        # In a process of its own, which Ctrl-C ends and whose threads do not stay in ours.
        command = [sys.executable, _INSTALLER, channel, name, version, entry.path, downloads]
        failure = f"Cannot install {name} {version} from the conda channel"
        flags = ["--alone"] if alone else []
        run_logged([*map(str, command), *flags], entry.log, failure)
        return Manifest()

    entry.obtain(make, progress)
    return entry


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
        """For a manifest: an environment is made again once the machine's Python was replaced."""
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


def cupy_for(cuda: str) -> Requirement:
    """CuPy has one package for each CUDA up to 11.1, and then one for each major version."""
    version = Version(cuda)
    minor = version.minor if version < Version("11.2") else "x"
    return Requirement(f"cupy-cuda{version.major}{minor}")


def toolkit(cuda: str, progress: Progress) -> CacheEntry | None:
    """A prefix with all the libraries of a CUDA before 12."""
    if Version(cuda) >= _SPLIT_TOOLKIT:
        return None
    return conda_package("cudatoolkit", cuda, progress, alone=True)


def runtime(cuda: str, progress: Progress) -> CacheEntry:
    """A prefix with that CUDA's libcudart."""
    return toolkit(cuda, progress) or conda_package("cuda-cudart", cuda, progress)


def wheel_library_folders(sites: Sequence[Path]) -> list[Path]:
    """Where NVIDIA's own wheels put their libraries."""
    return [folder for site in sites for folder in sorted(site.glob("nvidia/*/lib"))]


def find_library(name: str, folders: Sequence[Path]) -> Path | None:
    """Also finds the copy in torch's wheel, which has a hash in its name."""
    stem, _, suffix = name.partition(".so")
    patterns = (name, f"{stem}-*.so{suffix}")
    found = (path for pattern in patterns for folder in folders for path in folder.glob(pattern))
    return next(found, None)
