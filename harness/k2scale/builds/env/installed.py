"""Reading what is installed in an environment, without running it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import NormalizedName, canonicalize_name

if TYPE_CHECKING:
    from importlib.metadata import Distribution


def distributions(sites: Iterable[Path | str]) -> dict[str, Distribution]:
    """By name. An earlier folder hides a later one, as it does for `import`."""
    from importlib import metadata  # Slow to import, and a cached build needs none.

    found: dict[str, Distribution] = {}
    for each in metadata.distributions(path=[str(site) for site in sites]):
        if names := each.metadata.get_all("Name"):
            found.setdefault(canonicalize_name(names[0]), each)
    return found


def versions(sites: Iterable[Path | str]) -> dict[str, str]:
    return {name: each.version for name, each in sorted(distributions(sites).items())}


def required_by(wheel: Path) -> set[NormalizedName]:
    """The other packages that a wheel names as dependencies, under any marker."""
    found = distributions([wheel])
    texts = [text for each in found.values() for text in each.requires or ()]
    return {canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in texts} - set(found)


def torch_cuda(sites: Iterable[Path]) -> str | None:
    """The CUDA version that the installed torch was built with."""
    return _assigned(sites, "torch/version.py", "cuda")


def cuda_that_k2_demands(site: Path) -> str | None:
    """From 1.15 on, k2 refuses a torch that was built with any other."""
    return _assigned([site], "k2/torch_version.py", "k2_torch_cuda_version")


def _assigned(sites: Iterable[Path], file: str, name: str) -> str | None:
    for path in (site / file for site in sites):
        if path.exists():
            match = re.search(rf"^{name}\b[^=\n]*= *['\"]([\d.]+)", path.read_text(), re.MULTILINE)
            return match[1] if match else None
    return None
