"""The CUDA libraries that a k2 wheel links, and the CuPy that goes with a CUDA version."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from k2scale.builds.cache import Entry
from k2scale.builds.conda import conda_package
from k2scale.runner.experiment import Progress

_SPLIT_TOOLKIT = Version("12")
"""From here on there is no `cudatoolkit`, and torch's own dependencies bring every library."""


def cupy_for(cuda: str) -> Requirement:
    """CuPy has one package for each CUDA up to 11.1, and then one for each major version."""
    version = Version(cuda)
    minor = version.minor if version < Version("11.2") else "x"
    return Requirement(f"cupy-cuda{version.major}{minor}")


def toolkit(cuda: str, progress: Progress) -> Entry | None:
    """A prefix with all the libraries of a CUDA before 12."""
    if Version(cuda) >= _SPLIT_TOOLKIT:
        return None
    return conda_package("cudatoolkit", cuda, progress, alone=True)


def runtime(cuda: str, progress: Progress) -> Entry:
    """A prefix with that CUDA's libcudart."""
    return toolkit(cuda, progress) or conda_package("cuda-cudart", cuda, progress)


def wheel_library_folders(sites: Sequence[Path]) -> list[Path]:
    """Where NVIDIA's own wheels put their libraries."""
    return [folder for site in sites for folder in sorted(site.glob("nvidia/*/lib"))]


def find_library(name: str, folders: Sequence[Path]) -> Path | None:
    """Also finds the copy in torch's wheel, which has a hash in its name."""
    stem, _, suffix = name.partition(".so")
    patterns = (name, f"{stem}-*.so{suffix}")
    return next((path for each in patterns for f in folders for path in f.glob(each)), None)
