"""The files that indexes and --find-links offer for a package (PEP 503 and PEP 691)."""

from __future__ import annotations

import json
import logging
import math
import re
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlsplit

from packaging.utils import canonicalize_name

from k2scale.builds.cache import recall, remember
from k2scale.builds.index.settings import IndexSettings, local_path
from k2scale.builds.process import redact
from k2scale.errors import UnavailableError

CACHE_ONLY = math.inf
"""As `max_age`: use no network, even for a listing that was never fetched."""

_FILE_NAME = re.compile(r"([^-]+)-([^-]+)(?:-[^-]+){3,4}\.whl|(.+)-([^-]+)\.(?:tar\.gz|zip)")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class File:
    """A wheel or a source archive."""

    url: str
    sha256: str | None = None
    uploaded: str | None = None
    requires_python: str | None = None
    yanked: bool = False

    @cached_property
    def name(self) -> str:
        return Path(unquote(urlsplit(self.url).path)).name

    @property
    def release(self) -> tuple[str, str] | None:
        """The package and the version that its name gives."""
        match = _FILE_NAME.fullmatch(self.name)
        return match and (canonicalize_name(match[1] or match[3]), match[2] or match[4])


@dataclass(frozen=True)
class Listing:
    files: dict[str, list[File]]
    """By version, each with the files of --find-links first."""
    failures: list[UnavailableError]
    """Why a source is missing from it."""


def list_files(
    package: str, settings: IndexSettings, max_age: float, pages: Sequence[str] = ()
) -> Listing:
    """Folders are always read. A server is asked unless its listing is at most `max_age` s old.

    A source that fails is noted and passed over, unless it is one of the further `pages`.
    """
    listing = Listing({}, [])

    def add(url: str, is_index: bool = False) -> bool:
        try:
            offered = _read(url, settings, max_age, is_index)
        except UnavailableError as error:
            if url in pages:
                raise
            listing.failures.append(error)
            return False
        found = False
        for file in offered:
            if (release := file.release) and release[0] == package:
                listing.files.setdefault(release[1], []).append(file)
                found = True
        return found

    for link in (*settings.find_links, *pages):
        add(link)
    for index in settings.indexes:
        if add(f"{index.rstrip('/')}/{package}/", is_index=True) and settings.first_index_wins:
            break
    return listing


def _read(url: str, settings: IndexSettings, max_age: float, is_index: bool) -> list[File]:
    if url.endswith(".whl"):
        return [File(url)]
    path = local_path(url)
    if path is None:
        return _read_server(url, settings, max_age, is_index)
    if not is_index and not path.exists():
        raise UnavailableError(f"{path} does not exist.")
    files = [File(entry.as_uri()) for entry in sorted(path.glob("*"))] if path.is_dir() else []
    page = path / "index.html" if path.is_dir() else path
    if page.is_file():
        files = _parse(page.as_uri(), page.read_text(errors="replace")) + files
    return files


def _read_server(url: str, settings: IndexSettings, max_age: float, is_index: bool) -> list[File]:
    known = recall("listing", url)
    cached = [File(*fields) for fields in known["files"]] if known else []
    if max_age == CACHE_ONLY or (known and time.time() - known["time"] < max_age):
        return cached
    from k2scale.builds.index.download import fetch_page  # Slow to import.

    try:
        page = fetch_page(url, settings)
        # An index answers so for a package that it does not have.
        if page is None and not is_index:
            raise UnavailableError(f"Cannot fetch {redact(url)}: the server answers 404 Not Found.")
        files = _parse(*page) if page else []
    except UnavailableError as error:
        if not known:
            raise
        _log.warning("%s Using the list from the cache.", error)
        return cached
    remember("listing", url, {"time": time.time(), "files": [astuple(file) for file in files]})
    return files


def _parse(url: str, text: str) -> list[File]:
    import pypi_simple as simple  # Slow to import, and a cached build needs none.

    try:
        if text.lstrip().startswith("{"):
            packages = simple.ProjectPage.from_json_data(json.loads(text), url).packages
            dates = [package.upload_time for package in packages]
            times = [date.isoformat() if date else None for date in dates]
        else:
            links = simple.RepositoryPage.from_html(text, url).links
            packages = [simple.DistributionPackage.from_link(link) for link in links]
            times = [link.get_str_attrib("data-upload-time") for link in links]
    except (ValueError, simple.UnsupportedRepoVersionError) as error:
        raise UnavailableError(
            f"{redact(url)} is not a package index. Check your index settings."
        ) from error
    return [
        File(
            urldefrag(package.url).url,
            package.digests.get("sha256"),
            when,
            package.requires_python,
            package.is_yanked,
        )
        for package, when in zip(packages, times, strict=True)
    ]
