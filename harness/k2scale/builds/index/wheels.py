"""Choosing a release's wheel and Python, and getting the wheel onto the disk."""

from __future__ import annotations

import email
import functools
import hashlib
import re
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from k2scale.builds.cache import recall, remember, stamp
from k2scale.builds.env.own_python import OLDEST_MINOR
from k2scale.builds.index.files import File
from k2scale.builds.index.settings import IndexSettings, local_path
from k2scale.errors import BadInputError, UnavailableError

HOST_PYTHON = f"3.{sys.version_info.minor}"

_NEWEST_MINOR = 14
"""Tried even if no tag names it, for a wheel whose Requires-Python is above the host's."""
_K2_PYTHON = "3.8"
"""The one Python that all of k2's indexed builds have, so they compare like with like."""
_MINOR = re.compile(r"(?:py|cp)3(\d+)")
_BUILD_TAG = re.compile(r"[^-]+-[^-]+-(\d+)([^-]*)(?:-[^-]+){3}")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_K2_FALSE_TAG = re.compile(r"(?:py|cp)3\.?(\d+)-\w+-any")


@dataclass(frozen=True)
class Wheel:
    file: File
    python: str
    """The X.Y that it is to run on."""

    @property
    def is_pure(self) -> bool:
        return self.file.name.endswith("py3-none-any.whl")

    @property
    def identity(self) -> str:
        """Its hash where that is known without a download, or else its URL."""
        path = local_path(self.file.url)
        return self.file.sha256 or (sha256_of(path) if path else self.file.url)

    def fetch(self, folder: Path, settings: IndexSettings) -> Path:
        """The file, with its hash checked. A download goes into `folder`."""
        path = local_path(self.file.url)
        if path is None:
            from k2scale.builds.index.download import fetch_file  # Slow to import.

            path = folder / self.file.name
            fetch_file(self.file.url, self.file.sha256, path, settings)
        elif self.file.sha256 not in (None, sha256_of(path)):
            raise UnavailableError(f"{path} does not have the sha256 hash that its index gives.")
        return path

    def requirements(self, settings: IndexSettings) -> list[str]:
        """Its Requires-Dist lines, read without downloading it: torch's wheel is near 1 GB."""
        from k2scale.builds.index.download import RemoteFile, fetch_page  # Slow to import.

        url, path = self.file.url, local_path(self.file.url)
        if not path and (page := fetch_page(f"{url}.metadata", settings)):  # PEP 658
            metadata = email.message_from_string(page[1])
        else:
            try:
                with zipfile.ZipFile(path or RemoteFile(url, settings)) as archive:
                    name = next(filter(_METADATA.fullmatch, archive.namelist()))
                    metadata = email.message_from_bytes(archive.read(name))
            except (OSError, zipfile.BadZipFile, StopIteration) as error:
                raise UnavailableError(f"{self.file.name} is not a valid wheel.") from error
        return metadata.get_all("Requires-Dist", [])


def sha256_of(path: Path) -> str:
    try:
        state = [stamp(path), path.stat().st_ctime_ns]
    except OSError as error:
        raise UnavailableError(f"The wheel {path} cannot be read: {error.strerror}.") from error
    known = recall("hash", str(path))
    if known and known["state"] == state:
        return str(known["sha256"])
    found = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            found.update(chunk)
    remember("hash", str(path), {"state": state, "sha256": found.hexdigest()})
    return found.hexdigest()


def check_python_version(text: str | None) -> None:
    if text is None:
        return
    match = re.fullmatch(r"3\.([1-9]\d?)", text)
    if not match or int(match[1]) < OLDEST_MINOR:
        raise BadInputError(
            f"--python-version {text!r} cannot be used. "
            f"Give 3.{OLDEST_MINOR} or newer as X.Y, such as {HOST_PYTHON}."
        )


def choose_wheel(package: str, files: Sequence[File], python: str | None) -> Wheel | None:
    """The best wheel for `python`. With None, for the Python nearest the host's that has one."""
    for version in [python] if python else _pythons_by_preference(package, files):
        ranks = _tag_ranks(version)
        fitting = [
            ((local_path(file.url) is not None, -ranks[tag], _build_tag(file)), file)
            for file in files
            for tag in _tags(package, file)
            if tag in ranks and _admits(file.requires_python, version)
        ]
        if fitting:
            return Wheel(max(fitting, key=lambda pair: pair[0])[1], version)
    return None


def pythons_of(package: str, files: Sequence[File]) -> list[str]:
    """Each Python that there is a wheel for, the preferred one first."""
    return [
        python
        for python in _pythons_by_preference(package, files)
        if choose_wheel(package, files, python)
    ]


def why_no_wheel(package: str, files: Sequence[File], python: str | None) -> str:
    """Completes the sentence "This release ..."."""
    if not any(file.name.endswith(".whl") for file in files):
        return "has no wheel, only source"
    if python and (other := choose_wheel(package, files, None)):
        return f"has no wheel for Python {python} (it has one for --python-version {other.python})"
    platforms = {tag.platform for file in files for tag in _tags(package, file)}
    if platforms & {"any", *_platforms()}:
        return f"has no wheel for Python 3.{OLDEST_MINOR} or newer on this platform"
    return f"has no wheel for this platform, only for {', '.join(sorted(platforms)[:3])}"


def _pythons_by_preference(package: str, files: Sequence[File]) -> list[str]:
    found = {tag for file in files for tag in _tags(package, file)}
    named = [int(match[1]) for tag in found if (match := _MINOR.fullmatch(tag.interpreter))]
    host = sys.version_info.minor
    newest = max(_NEWEST_MINOR, host, *named)
    minors = [*range(host, OLDEST_MINOR - 1, -1), *range(host + 1, newest + 1)]
    compiled_k2 = package == "k2" and any(tag.platform != "any" for tag in found)
    pythons = [f"3.{minor}" for minor in minors]
    return [_K2_PYTHON, *pythons] if compiled_k2 else pythons


def _build_tag(file: File) -> tuple[int, str]:
    """Of wheels that fit equally well, the one with the highest is the rebuilt one."""
    match = _BUILD_TAG.fullmatch(file.name)
    return (int(match[1]), match[2]) if match else (-1, "")


@functools.cache
def _tags(package: str, file: File) -> frozenset[tags.Tag]:
    if not file.name.endswith(".whl"):
        return frozenset()
    text = "-".join(file.name.removesuffix(".whl").split("-")[-3:])
    # k2's Linux binaries are tagged py38-none-any or py3.8-none-any, and those for 3.10 py31.
    if package == "k2" and (match := _K2_FALSE_TAG.fullmatch(text)):
        minor = "10" if match[1] == "1" else match[1]
        text = f"cp3{minor}-cp3{minor}-linux_x86_64"
    try:
        return tags.parse_tag(text)
    except ValueError:
        return frozenset()


@functools.cache
def _platforms() -> list[str]:
    return list(tags.platform_tags())


@functools.cache
def _tag_ranks(python: str) -> dict[tags.Tag, int]:
    version = (3, int(python.split(".")[1]))
    name = f"cp3{version[1]}"
    supported = [
        *tags.cpython_tags(version, [name], _platforms()),
        *tags.compatible_tags(version, name, _platforms()),
    ]
    return {tag: rank for rank, tag in enumerate(supported)}


@functools.cache
def _admits(requires_python: str | None, python: str) -> bool:
    try:
        admitted = SpecifierSet(requires_python or "")
    except InvalidSpecifier:
        return True
    return f"{python}.0" in admitted or f"{python}.99" in admitted
