"""Where packages come from: --find-links, and the user's own pip and uv settings."""

from __future__ import annotations

import configparser
import contextlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import tomli

from k2scale.errors import BadInputError

_DEFAULT_INDEX = "https://pypi.org/simple"
_TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class IndexSettings:
    indexes: tuple[str, ...]
    """URLs, with the default index last. Empty under `no-index`."""
    find_links: tuple[str, ...]
    """URLs of folders, pages and wheels, with those of --find-links first."""
    first_index_wins: bool
    """uv's rule for extra indexes. pip's is to merge them all."""
    offline: bool
    cert: str | None
    proxy: str | None
    trusted_hosts: tuple[str, ...]


def read_settings(find_links: Sequence[str] = ()) -> IndexSettings:
    """Variables come before files, and uv's before pip's."""
    for link in find_links:
        if _is_missing(as_url(link)):
            raise BadInputError(f"--find-links {link!r} does not exist. Give a folder or a URL.")
    pip, uv, env = _pip_options(), _uv_options(), os.environ
    declared = [index for index in uv.get("index", ()) if not index.get("explicit")]
    flat = [index for index in declared if index.get("format") == "flat"]
    simple = [index for index in declared if index not in flat]
    uv_default = [_address(index) for index in simple if index.get("default")]
    default_is_flat = any(index.get("default") for index in flat)
    default = (
        env.get("UV_DEFAULT_INDEX")
        or env.get("UV_INDEX_URL")
        or env.get("PIP_INDEX_URL")
        or next(iter(uv_default), uv.get("index-url"))
        or ("" if default_is_flat else pip.get("index-url", _DEFAULT_INDEX))
    )
    uv_extra = [
        *f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}".split(),
        *(_address(index) for index in simple if not index.get("default")),
        *uv.get("extra-index-url", ()),
    ]
    pip_extra = pip.get("extra-index-url", "").split()
    no_index = pip.get("no-index", "").lower() in _TRUE or uv.get("no-index")
    links = [
        *find_links,
        *env.get("UV_FIND_LINKS", "").split(","),
        *map(_address, flat),
        *uv.get("find-links", ()),
        *pip.get("find-links", "").split(),
    ]
    return IndexSettings(
        indexes=() if no_index else _usable([*map(_unnamed, [*uv_extra, *pip_extra, default])]),
        find_links=_usable(links),
        first_index_wins=bool(uv_extra) and not pip_extra,
        offline=env.get("UV_OFFLINE", "").lower() in _TRUE or bool(uv.get("offline")),
        cert=pip.get("cert") or env.get("REQUESTS_CA_BUNDLE"),
        proxy=pip.get("proxy"),
        trusted_hosts=tuple(
            f"{pip.get('trusted-host', '')} {env.get('UV_INSECURE_HOST', '')}".split()
        ),
    )


def as_url(location: str) -> str:
    if location.startswith(("http://", "https://", "file:")):
        return location
    return Path(location).expanduser().absolute().as_uri()


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def _is_missing(url: str) -> bool:
    path = local_path(url)
    return path is not None and not path.exists()


def _usable(locations: Sequence[str]) -> tuple[str, ...]:
    urls = dict.fromkeys(as_url(location) for location in locations if location)
    return tuple(url for url in urls if not _is_missing(url))


def _unnamed(index: str) -> str:
    """uv allows `name=URL`."""
    name, separator, url = index.partition("=")
    return _address({"name": name, "url": url}) if separator and "/" not in name else index


def _address(index: Mapping[str, str]) -> str:
    """The URL of one of uv's indexes, with the credentials that its name's variables hold."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    parts = urlsplit(index.get("url", ""))
    if not (user or password) or not parts.netloc:
        return index.get("url", "")
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()


def _config_folders() -> list[Path]:
    """From the weakest to the strongest."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [*map(Path, system), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def _pip_options() -> dict[str, str]:
    *system, user = (folder / "pip" / "pip.conf" for folder in _config_folders())
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    own = [] if chosen and Path(chosen).exists() else [Path.home() / ".pip" / "pip.conf", user]
    files = [*system, Path("/etc/pip.conf"), *own, Path(sys.prefix, "pip.conf"), Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if chosen == os.devnull else files)
    except (configparser.Error, UnicodeError) as error:
        raise BadInputError(f"Your pip configuration cannot be read: {error}") from error
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _uv_options() -> dict[str, Any]:
    files = [folder / "uv" / "uv.toml" for folder in (Path("/etc"), *_config_folders())]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        files = []
    options: dict[str, Any] = {}
    for file in files:
        try:
            with contextlib.suppress(OSError):
                table = tomli.loads(file.read_text())
                # A stronger file's indexes come before a weaker one's, and do not replace them.
                indexes = [_anchored(index, file.parent) for index in table.get("index", ())]
                indexes += options.get("index", ())
                options |= table | table.get("pip", {}) | {"index": indexes}
        except ValueError as error:
            raise BadInputError(f"Your uv configuration {file} cannot be read: {error}") from error
    return options


def _anchored(index: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A relative path counts from the file that gives it."""
    url = index.get("url", "")
    return index if urlsplit(url).scheme else {**index, "url": str(folder / url)}
