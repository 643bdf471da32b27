"""HTTP with the user's certificates and credentials, retrying whatever may pass."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import netrc
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import httpx
import tenacity

from k2scale import __version__
from k2scale.builds.index.settings import IndexSettings
from k2scale.builds.process import redact
from k2scale.errors import UnavailableError

T = TypeVar("T")

_ATTEMPTS = 5
_MOST_REDIRECTS = 20
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 30.0
_TIMEOUT = httpx.Timeout(60, connect=5)
_BUSY = (408, 429, 500, 502, 503, 504)
_LISTING_TYPES = "application/vnd.pypi.simple.v1+json, text/html;q=0.1, */*;q=0.01"


@dataclass(frozen=True)
class Page:
    url: str
    """After redirects: what its links are relative to."""
    text: str


class _PassingError(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, attempts: int = _ATTEMPTS, wait: float = 0) -> None:
        super().__init__(reason)
        self.attempts = attempts
        self.wait = wait


def fetch_page(url: str, settings: IndexSettings) -> Page | None:
    """None when the server has no such page."""

    def read(response: httpx.Response) -> Page | None:
        if response.status_code == httpx.codes.NOT_FOUND:
            return None
        response.raise_for_status().read()
        return Page(redact(str(response.url)), response.text)

    return _get(url, settings, {"Accept": _LISTING_TYPES}, read)


def fetch_file(url: str, sha256: str | None, target: Path, settings: IndexSettings) -> None:
    def save(response: httpx.Response) -> None:
        response.raise_for_status()
        found = hashlib.sha256()
        with target.open("wb") as file:
            for chunk in response.iter_bytes():
                found.update(chunk)
                file.write(chunk)
        if sha256 and found.hexdigest() != sha256:
            reason = f"its sha256 hash is {found.hexdigest()}, but the index says {sha256}"
            raise _PassingError(reason, attempts=2)

    _get(url, settings, {"Accept-Encoding": "identity"}, save)


def _get(
    url: str, settings: IndexSettings, headers: dict[str, str], read: Callable[[httpx.Response], T]
) -> T:
    if settings.offline:
        raise UnavailableError(f"Cannot fetch {redact(url)}: your uv settings say to stay offline.")

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_PassingError),
        stop=lambda state: state.attempt_number >= _failure(state).attempts,
        wait=lambda state: max(_failure(state).wait, _FIRST_WAIT * 2 ** (state.attempt_number - 1)),
        reraise=True,
    )
    def attempt() -> T:
        try:
            return _follow(url, settings, headers, read)
        except (httpx.ConnectError, httpx.TimeoutException, httpx.ProxyError) as error:
            raise _PassingError(f"the server cannot be reached ({error})", attempts=2) from error
        except httpx.TransportError as error:
            raise _PassingError(f"the transfer was cut ({error})") from error

    try:
        return attempt()
    except httpx.HTTPStatusError as error:
        reason = f"the server answers {error.response.status_code} {error.response.reason_phrase}"
    except (_PassingError, httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        reason = str(error)
    raise UnavailableError(
        redact(f"Cannot fetch {url}: {reason}. Check your index settings, or try again later.")
    )


def _follow(
    url: str, settings: IndexSettings, headers: dict[str, str], read: Callable[[httpx.Response], T]
) -> T:
    """Each hop gets a client of its own, as trust and credentials hold for one host only."""
    for _ in range(_MOST_REDIRECTS):
        with _client(url, settings) as client, client.stream("GET", url, headers=headers) as got:
            if got.status_code in _BUSY:
                reason = f"the server answers {got.status_code} {got.reason_phrase}"
                raise _PassingError(reason, wait=_retry_after(got))
            if got.next_request is None:
                return read(got)
            url = str(got.next_request.url)
    raise httpx.TooManyRedirects("it redirects without end")


def _failure(state: tenacity.RetryCallState) -> _PassingError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, _PassingError)
    return error


def _retry_after(response: httpx.Response) -> float:
    """The header gives seconds or a date."""
    text = response.headers.get("Retry-After", "")
    if date := parsedate_tz(text):
        return min(mktime_tz(date) - time.time(), _LONGEST_WAIT)
    return min(float(text), _LONGEST_WAIT) if text.isdecimal() else 0


def _client(url: str, settings: IndexSettings) -> httpx.Client:
    parts = urlsplit(redact(url))
    trusted = parts.hostname in settings.trusted_hosts or parts.netloc in settings.trusted_hosts
    return httpx.Client(
        auth=_credentials(url, settings),
        headers={"User-Agent": f"k2scale/{__version__}"},
        verify=False if trusted else _certificates(settings.cert),
        proxy=settings.proxy,
        timeout=_TIMEOUT,
    )


@functools.cache
def _certificates(extra: str | None) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()
    if extra and Path(extra).is_file():
        context.load_verify_locations(extra)
    return context


def _credentials(url: str, settings: IndexSettings) -> httpx.Auth | None:
    """Cached listings hold no passwords, so a file borrows those of its index."""
    server = urlsplit(redact(url))[:2]
    for source in (*settings.indexes, *settings.find_links):
        parts = urlsplit(source)
        if (parts.username or parts.password) and urlsplit(redact(source))[:2] == server:
            return httpx.BasicAuth(unquote(parts.username or ""), unquote(parts.password or ""))
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        return httpx.NetRCAuth()
    return None
