import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from warm_start import WarmStart

from k2scale import make_experiment
from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.predict import each_trace, open_tracer
from k2scale.probe.experiment import Build
from k2scale.progress import Progress
from k2scale.records import BuildInfo

# Those tests need k2, so tests/workloads runs them inside real builds.
collect_ignore = ["in_build"]
HUGE_PAGES = "GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"


def pytest_configure():
    # Threads that spin while they wait would take the core of the other worker.
    os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")
    # The tests' own environment is the active one, whatever k2 the developer's shell has.
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"):
        os.environ.pop(name, None)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture(scope="session")
def warm_start():
    with WarmStart() as server:
        yield server


@pytest.fixture
def cli(tmp_path, warm_start):
    """Run the real command, by default in an empty folder."""

    def run(*args, stdin=None, env=None, cwd=None):
        words, cwd = list(map(str, args)), cwd or tmp_path
        env = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
        if stdin is None and warm_start.serves(env):
            status, stdout, stderr = warm_start.run(words, env, cwd)
            return Finished(status, stdout.decode(), stderr.decode())
        done = subprocess.run(
            [sys.executable, "-m", "k2scale", *words],
            input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
            env=env,
            cwd=cwd,
            capture_output=True,
            check=False,
        )
        return Finished(done.returncode, done.stdout.decode(), done.stderr.decode())

    return run


def published(version):
    return next(select_builds(Sources(k2=(version,)), Progress()))


@pytest.fixture(scope="session")
def newest_k2():
    return published("1.23.4")


@pytest.fixture(scope="session")
def oldest_k2():
    return published("0.3.3.dev20210421")


@pytest.fixture(scope="session")
def plain_build():
    """The interpreter of the tests, for workloads that need no k2."""
    return Build(BuildInfo("python", "3", key="tests", source="python"), Path(sys.executable))


@pytest.fixture
def huge_pages(monkeypatch):
    """For searches that fill their budget many times: it saves most of their page faults."""
    monkeypatch.setenv(*HUGE_PAGES)


@pytest.fixture
def short_replays(monkeypatch):
    """For a workload that takes time and no memory, whose replay would climb for seconds."""
    for module in ("runs", "record"):
        monkeypatch.setattr(f"k2scale.predict.memory.{module}.AMPLE_SECONDS", 0.05)


@pytest.fixture(scope="session")
def k2_traces(newest_k2, tmp_path_factory, worker_id):
    """A store that one traced process fills for all workers, as its start takes 20 seconds."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "k2-traces"
    names = "total-scores", "index-fsa", "index-ragged", "compose-hlg"
    with FileLock(f"{folder}.lock"), pytest.MonkeyPatch.context() as patch:
        patch.setenv(*HUGE_PAGES)
        experiments = [make_experiment(name, memory="2GiB", results=folder) for name in names]
        with open_tracer(newest_k2, experiments) as process:
            found = each_trace(newest_k2, experiments, process=process)
            return folder, {experiment.workload: trace for experiment, trace in found}


@pytest.fixture
def traced_results(k2_traces, tmp_path, huge_pages):
    """The default store of `cli`, with those traces in it. They hold under huge pages only."""
    return shutil.copytree(k2_traces[0], tmp_path / "results")
