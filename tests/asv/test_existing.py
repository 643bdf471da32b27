"""Real asv in an environment that it did not make, with no network."""

import json
import math
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from asv_process import CHECKOUT, Asv
from toy_repo import make_wheel
from toy_workloads import write_workload

WORKLOAD = """
import toylib

def run(size):
    if size >= toylib.LIMIT:
        raise OverflowError("the index does not fit in int32")
"""
TOY = {"workloads": [{"workload": "toy.py", "sizes": [1], "to": 8}]}
LIMIT = ("--bench", "cpu.*limit")


@pytest.fixture
def server():
    """The address of a server that stands for every index and remote, and must not be asked."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()
    assert requests == []


@pytest.fixture
def asv(tmp_path, server):
    asv = Asv(tmp_path, tmp_path / "cache")
    sources = ("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "K2SCALE_CONDA_CHANNEL", "K2SCALE_WHEEL_PAGES")
    asv.env.update(dict.fromkeys(sources, server))
    return asv


def install_toy(asv, version, limit):
    """As a package that is built from source: on PYTHONPATH."""
    write_workload(asv.folder, WORKLOAD)
    wheel = make_wheel(asv.folder / "own", version=version, source=f"LIMIT = {limit}")
    site = asv.folder / "site"
    shutil.rmtree(site, ignore_errors=True)
    zipfile.ZipFile(wheel).extractall(site)
    asv.env.update(PYTHONPATH=str(site), PYTHONDONTWRITEBYTECODE="1")
    asv.configure(project="toylib", k2scale=TOY)


def test_a_k2_is_filed_under_its_commit_and_drawn_beside_the_releases(asv, tmp_path, oldest_k2):
    shutil.copytree(CHECKOUT / "results/asv/reference", tmp_path / "results/asv/reference")
    asv.env.update(oldest_k2.env, K2SCALE_MACHINE="node")

    bench = r"cpu.(index_skewed.track_(peak_memory|overflow)|levenshtein.track_limit)"
    output = asv("run", "-E", f"existing:{oldest_k2.python}", "--bench", bench)

    (path,) = tmp_path.glob("results/asv/node/1acec6f5-existing-py3.8-torch*.json")
    values = {name: row[0] for name, row in json.loads(path.read_text())["results"].items()}
    assert values["cpu.index_skewed.track_peak_memory"][-1] > 0
    assert math.isnan(values["cpu.levenshtein.track_limit"][0]), "this k2 lacks the operation"
    assert math.isnan(values["cpu.index_skewed.track_overflow"][0])
    assert "The tracer is not in k2scale's cache" in output
    assert "cpu.index_skewed.track_peak_memory" in asv.site()
    index = json.loads((tmp_path / ".asv/html/index.json").read_text())
    assert index["params"]["python"] == ["auto", path.stem.removeprefix("1acec6f5-")]
    tags = index["tags"]
    assert tags["0.3.3.dev20210421"] + 1 == tags["0.3.3.dev20210425"] < tags["1.9"] < tags["1.10"]


def test_it_is_compared_with_a_release_and_does_not_stand_for_one(asv, tmp_path):
    install_toy(asv, "1.0", limit=3)
    assert "filed under its version" in asv("run", "--python=same", *LIMIT)
    make_wheel(tmp_path / "wheels", version="1.0", source="LIMIT = 5")
    asv.configure(k2scale={**TOY, "find_links": ["wheels"]})
    asv.env.update(PIP_NO_INDEX="1", UV_DEFAULT_INDEX="")
    asv("run", "NEW", "--skip-existing-commits", *LIMIT)

    table = asv("compare", "1.0", "1.0")

    assert "k2scale-pyauto -> existing-py" in table
    assert " 2 | cpu.toy.track_limit" in table


def test_a_remote_repository_is_not_cloned_and_a_rebuild_keeps_its_environment(asv, server):
    asv.configure(repo=f"{server}/toylib.git")
    for commit, limit in {"b" * 40: 5, "a" * 40: 3}.items():
        install_toy(asv, "1.0", limit)
        asv("run", "--python=same", "--set-commit-hash", commit, *LIMIT)

    table = asv("compare", "HEAD^", "aaaa")

    assert " 2 | cpu.toy.track_limit" in table
    assert "environments differ" not in table


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["run", "--python=same"], "has no k2. Name an interpreter"),
        (["run", "--python=3.10"], 'set "python_version"'),
        (["continuous", "1.0", "1.1", "-E", "existing"], "only the commit that is installed"),
    ],
)
def test_what_cannot_run_there_is_explained(asv, arguments, advice):
    assert advice in " ".join(asv(*arguments, status=1).split())


@pytest.mark.parametrize(
    ("source", "advice"),
    [("", "--set-commit-hash"), ("raise ImportError('libcudart.so.11.0')", "LD_LIBRARY_PATH")],
)
def test_a_k2_that_tells_no_commit_or_does_not_load_is_explained(asv, tmp_path, source, advice):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/_k2.py").write_text(source)
    (tmp_path / "site/k2.py").write_text("import _k2")
    asv.env.update(PYTHONPATH=str(tmp_path / "site"))
    assert advice in asv("run", "--python=same", status=1)
