"""Reading what is installed in an environment."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from k2scale.builds.process import run_python

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# The extension keeps its `version` module's values as C strings, near this one.
_ANCHOR = b"git_sha1\0"
_WINDOW = 2**16
_ENDS = 2**23
_COMMIT = re.compile(rb"\0([0-9a-f]{40})\0")
_DATE = re.compile(rb"\0(\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4})\0")
_TORCH = re.compile(rb"\0(\d+\.\d+\.\d+)\+(?:cpu|cu(\d+)(\d))\0")
_LIBRARY = re.compile(rb"\0(lib(?:cudart|nvToolsExt|nvrtc|python3[.\d]+?)\.so[.\d]*)(?=\0)")


def normalize(name: str) -> str:
    """A package's name as PEP 503 compares it. A bare checkout has no `packaging`."""
    return re.sub(r"[-_.]+", "-", name).lower()


def distributions(sites: Iterable[Path | str]) -> dict[str, Distribution]:
    """By name. An earlier folder hides a later one, as it does for `import`."""
    from importlib import metadata  # Slow to import, and a cached build needs none.

    found: dict[str, Distribution] = {}
    for distribution in metadata.distributions(path=[str(site) for site in sites]):
        if names := distribution.metadata.get_all("Name"):
            found.setdefault(normalize(names[0]), distribution)
    return found


def versions(sites: Iterable[Path | str]) -> dict[str, str]:
    found = distributions(sites)
    return {name: found[name].version for name in sorted(found)}


def required_by(wheel: Path) -> set[str]:
    """The other packages that a wheel names as dependencies, under any marker."""
    found = distributions([wheel])
    texts = [text for distribution in found.values() for text in distribution.requires or ()]
    return {normalize(re.split(r"[^\w.-]", text)[0]) for text in texts} - set(found)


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


@dataclass(frozen=True)
class Origin:
    """What a wheel was built from."""

    commit: str | None = None
    commit_date: str | None = None
    torch: str | None = None
    cuda: str | None = None


def find_extension(site: Path) -> Path | None:
    return next(site.glob("_k2.*so"), None)


def read_origin(extension: Path) -> Origin:
    """Read the compiled module without loading it, which would take torch."""
    with _mapped(extension) as data:
        middle = data.find(_ANCHOR)
        text = data[max(middle - _WINDOW, 0) : middle + _WINDOW] if middle >= 0 else b""
    commit, date, torch = (pattern.search(text) for pattern in (_COMMIT, _DATE, _TORCH))
    return Origin(
        commit=commit[1].decode() if commit else None,
        commit_date=_iso(date[1].decode()) if date else None,
        torch=torch[1].decode() if torch else None,
        cuda=f"{int(torch[2])}.{int(torch[3])}" if torch and torch[2] else None,
    )


def with_commit(origin: Origin, python: Path, env: Mapping[str, str]) -> Origin:
    """A newer compiler cuts the commit and its date into pieces, so that only k2 can tell them."""
    if origin.commit:
        return origin
    code = "import torch, _k2; print('', _k2.version.git_sha1, _k2.version.git_date, '', sep='\\0')"
    printed = run_python(python, code, env).stdout.encode()
    commit, date = _COMMIT.search(printed), _DATE.search(printed)
    if not (commit and date):
        return origin
    return replace(origin, commit=commit[1].decode(), commit_date=_iso(date[1].decode()))


def _iso(git_date: str) -> str:
    # Only the day, as the wheel does not say in which zone its time is.
    return datetime.strptime(git_date, "%a %b %d %H:%M:%S %Y").date().isoformat()


def linked_libraries(extension: Path) -> set[str]:
    """The Python and CUDA libraries that the module needs and its wheel does not bring."""
    with _mapped(extension) as data:
        # An ELF file names them near its start or, once auditwheel has been at it, near its end.
        return {name.decode() for name in _LIBRARY.findall(data[:_ENDS] + data[-_ENDS:])}


def _mapped(path: Path) -> mmap.mmap:
    if path.stat().st_size == 0:
        return mmap.mmap(-1, 1)  # An empty file cannot be mapped.
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
