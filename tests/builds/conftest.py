import hashlib
import json
import os
import re
import subprocess
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from toy_repo import make_wheel

from k2scale.builds.index import flavours
from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.progress import Progress


class MockIndex(ThreadingHTTPServer):
    """A package index on loopback. Each fault in `faults` spoils one request for a wheel."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.uploaded = {}
        self.yanked = set()
        self.pages = {}
        """By path: a body, or a status with its headers."""
        self.faults = []
        self.listing_faults = []
        self.requests = []
        self.authorization = None
        self.serves = {"metadata", "ranges"}
        """The ways to read a wheel's requirements without downloading it."""
        self.stalled = threading.Event()
        self.resume = threading.Event()

    def publish(self, name="toylib", version="1.0", uploaded=None, **contents):
        wheel = make_wheel(self.folder, name, version, **contents)
        self.uploaded[wheel] = uploaded
        return wheel

    @property
    def downloads(self):
        return [path for path in self.requests if path.endswith(".whl")]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        index.requests.append(self.path)
        if page := index.pages.get(self.path):
            status, headers, body = (200, {}, page) if isinstance(page, str) else (*page, "")
            return self._send(body.encode(), "text/html", status, headers=headers)
        _, kind, name, *_ = self.path.split("/")
        faults = index.faults if kind == "files" else index.listing_faults
        fault = faults.pop(0) if faults else None
        if index.authorization not in (None, self.headers["Authorization"]):
            fault = 401
        if isinstance(fault, int):
            return self._send(b"", status=fault)
        if name.endswith(".metadata"):
            return self._send_metadata(index.folder / name.removesuffix(".metadata"))
        if kind == "files":
            return self._send_wheel((index.folder / name).read_bytes(), fault)
        wheels = [
            wheel for wheel in index.uploaded if wheel.name.split("-")[0] == name.replace("-", "_")
        ]
        if kind == "page":
            links = (f'<a href="../files/{wheel.name}">x</a>' for wheel in wheels)
            return self._send("".join(links).encode(), "text/html")
        files = [
            {
                "filename": wheel.name,
                "url": f"../../files/{wheel.name}",
                "hashes": {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()},
                "yanked": wheel in index.yanked,
                **({"upload-time": time} if (time := index.uploaded[wheel]) else {}),
            }
            for wheel in wheels
        ]
        listing = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": files})
        kind = "application/vnd.pypi.simple.v1+json"
        return self._send(listing.encode(), kind, 200 if files else 404)

    def do_HEAD(self):
        self._send(b"", status=405)

    def _send_metadata(self, wheel):
        if "metadata" not in self.server.serves:
            return self._send(b"", status=404)
        with zipfile.ZipFile(wheel) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
            return self._send(archive.read(name), "text/plain")

    def _send_wheel(self, data, fault):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and "ranges" in self.server.serves:
            first, last = map(int, wanted.groups())
            headers = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            return self._send(data[first : last + 1], status=206, headers=headers)
        if fault == "stall":
            self.server.stalled.set()
            self.server.resume.wait()
        body = {"cut": data[:100], "corrupt": data[::-1]}.get(fault, data)
        return self._send(body, length=len(data))

    def _send(self, body, kind="application/zip", status=200, length=None, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, with a space and a quote in its path."""
    folder = tmp_path / "the user's cache"
    monkeypatch.setenv("K2SCALE_CACHE", str(folder))
    return folder


@pytest.fixture
def index(tmp_path, monkeypatch, cache):
    """The only index there is, with an empty cache."""
    server = MockIndex(tmp_path / "index")
    server.handle_error = lambda *_: None  # Tests kill its clients.
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
    monkeypatch.setenv("K2SCALE_CONDA_CHANNEL", f"{server.url}/conda")
    monkeypatch.setenv("K2SCALE_WHEEL_PAGES", f"{server.url}/k2")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("k2scale.builds.index.download._WHILE_BUSY.backoff_factor", 0)
    flavours.cuda_of_torch.cache_clear()  # An earlier index may have had the same port.
    flavours._torch_files.cache_clear()
    yield server
    server.resume.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def select():
    """The one build that these flags give."""

    def run(*requirements, **flags):
        (build,) = select_builds(Sources(requirements=requirements, **flags), Progress())
        return build

    return run


@pytest.fixture
def evaluate():
    """What an expression prints inside a build, after importing `modules`."""

    def run(build, modules, expression):
        command = [build.python, "-c", f"import {modules}; print({expression})"]
        return subprocess.check_output(command, env={**os.environ, **build.env}, text=True).strip()

    return run
