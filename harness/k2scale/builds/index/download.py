"""HTTP with the user's certificates and credentials, retrying transient failures."""

from __future__ import annotations

import hashlib
import io
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import tenacity
import urllib3
from pypi_simple import ACCEPT_JSON_PREFERRED
from requests.adapters import HTTPAdapter
from requests.exceptions import ChunkedEncodingError

from k2scale import __version__
from k2scale.builds.index.settings import IndexSettings
from k2scale.builds.process import redact
from k2scale.errors import UnavailableError

T = TypeVar("T")

_TIMEOUTS = (5, 60)
"""The seconds to connect, and between two reads."""
_WHILE_BUSY = urllib3.Retry(
    total=None,
    connect=0,
    read=0,
    other=0,
    status=4,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.25,
    retry_after_max=30,
    raise_on_status=False,
)
_TRANSFERS = 3
_LARGEST_WHOLE_READ = 2**24


class _WrongHashError(ValueError):
    pass


def fetch_page(url: str, settings: IndexSettings) -> tuple[str, str] | None:
    """Its URL after redirects, and its text. None when the server has no such page."""

    def read(response: requests.Response) -> tuple[str, str] | None:
        if response.status_code == requests.codes.not_found:
            return None
        response.raise_for_status()
        return redact(response.url), response.content.decode(errors="replace")

    return _get(url, settings, {"Accept": f"{ACCEPT_JSON_PREFERRED}, */*;q=0.001"}, read)


def fetch_file(url: str, sha256: str | None, target: Path, settings: IndexSettings) -> None:
    def save(response: requests.Response) -> None:
        response.raise_for_status()
        found = hashlib.sha256()
        with target.open("wb") as file:
            for chunk in response.iter_content(2**16):
                found.update(chunk)
                file.write(chunk)
        if sha256 and found.hexdigest() != sha256:
            raise _WrongHashError(f"its sha256 is {found.hexdigest()}, but the index says {sha256}")

    _get(url, settings, {"Accept-Encoding": "identity"}, save)


class RemoteFile(io.RawIOBase):
    """A file on a server that is read by range requests, as `zipfile` needs only parts of one."""

    def __init__(self, url: str, settings: IndexSettings) -> None:
        self._url, self._settings, self._position = url, settings, 0
        self._size = self._fetch(0, 1)[1]

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(start + size, self._size)
        return self._fetch(start, self._position)[0] if start < self._position else b""

    def _fetch(self, start: int, end: int) -> tuple[bytes, int]:
        """Those bytes, and the size of the whole file."""

        def read(response: requests.Response) -> tuple[bytes, int]:
            response.raise_for_status()
            if response.status_code == requests.codes.partial_content:
                return response.content, int(response.headers["Content-Range"].rpartition("/")[2])
            whole = response.raw.read(_LARGEST_WHOLE_READ)
            if len(whole) == _LARGEST_WHOLE_READ:
                raise ValueError("the server sends neither a wheel's metadata nor a part of it")
            return whole[start:end], len(whole)

        headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-{end - 1}"}
        return _get(self._url, self._settings, headers, read)


def _get(url: str, settings: IndexSettings, headers: dict[str, str], read: Callable[[Any], T]) -> T:
    if settings.offline:
        raise UnavailableError(f"Cannot fetch {redact(url)}: your uv settings say to stay offline.")
    unreachable = (requests.ConnectionError, requests.Timeout)
    transient = (*unreachable, ChunkedEncodingError, _WrongHashError)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(transient),
        stop=tenacity.stop_after_attempt(_TRANSFERS),
        wait=tenacity.wait_fixed(_WHILE_BUSY.backoff_factor),
        reraise=True,
    )
    def attempt() -> T:
        with requests.Session() as session:
            session.headers.update({**headers, "User-Agent": f"k2scale/{__version__}"})
            for scheme in ("http://", "https://"):
                session.mount(scheme, _Adapter(settings))
            with session.get(url, stream=True, timeout=_TIMEOUTS) as response:
                return read(response)

    try:
        return attempt()
    except requests.HTTPError as error:
        assert error.response is not None
        reason = f"the server answers {error.response.status_code} {error.response.reason}"
    except unreachable as error:
        reason = f"the server cannot be reached ({getattr(error.args[0], 'reason', error)})"
    except ChunkedEncodingError:
        reason = "the transfer was cut"
    except (requests.RequestException, ValueError) as error:
        reason = str(error)
    raise UnavailableError(
        redact(f"Cannot fetch {url}: {reason}. Check your index settings, or try again later.")
    )


class _Adapter(HTTPAdapter):
    """It sees each hop of a redirect, as trust and credentials hold for one host only."""

    def __init__(self, settings: IndexSettings) -> None:
        super().__init__(max_retries=_WHILE_BUSY)
        self._settings = settings

    def send(self, request: Any, *arguments: Any, **options: Any) -> requests.Response:
        settings, parts = self._settings, urlsplit(redact(request.url))
        # Cached listings hold no passwords, so a file borrows those of its index.
        for source in map(urlsplit, reversed((*settings.indexes, *settings.find_links))):
            login = unquote(source.username or ""), unquote(source.password or "")
            if any(login) and urlsplit(redact(source.geturl()))[:2] == parts[:2]:
                request.prepare_auth(login)
        options["verify"] = not {parts.hostname, parts.netloc} & set(settings.trusted_hosts)
        if not options["verify"]:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        if settings.proxy:
            options["proxies"] = {"all": settings.proxy}
        return super().send(request, *arguments, **options)

    def build_connection_pool_key_attributes(
        self, request: Any, verify: Any, cert: Any = None
    ) -> Any:
        """requests brings certifi's authorities. Add the system's and the user's."""
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify and host["scheme"] == "https":
            pool["ssl_context"] = context = ssl.create_default_context()
            if (own := self._settings.cert) and Path(own).is_file():
                context.load_verify_locations(own)
        return host, pool
