"""The GitHub workflows that users copy, run on the repository of a small C library."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import yaml
from actions_runner import Job, Runner
from toy_repo import ToyRepo, make_wheel

ROOT = Path(__file__).parents[2]
GATE, NIGHTLY = (ROOT / f"workflows/k2scale-{name}.yml" for name in ("gate", "nightly"))
COMPARE, WATCH = "Compare with the base", "Compare each new commit with the one before"
LIBRARY = Path(__file__).with_name("gate.c").read_text()
FILES = {
    "src/rows.c": LIBRARY,
    "src/other.c": "int other(void) { return 1; }\n",
    "setup.py": """
from setuptools import Extension, setup
core = Extension("rows_core", ["src/rows.c", "src/other.c"], extra_compile_args=["-fwrapv"])
setup(name="rows", version="1.0", ext_modules=[core], py_modules=[])
""",
    "op.py": """
import ctypes, importlib.util
process = ctypes.CDLL(importlib.util.find_spec("rows_core").origin).process
process.restype, process.argtypes = ctypes.c_int64, [ctypes.c_int64]
def setup(size, device): return size
def run(n): return process(n)
def check(n, wrong): assert not wrong
""",
}
HARMLESS = {"src/rows.c": f"#define SHARD\n{LIBRARY}"}
OVERFLOW = {"src/rows.c": f"#define ROW_START\n{LIBRARY}"}

needs_tools = pytest.mark.skipif(
    not (Path("/usr/lib/ccache").is_dir() and shutil.which("jq")), reason="needs ccache and jq"
)


@dataclass
class Project:
    repo: ToyRepo
    remote: Path
    runner: Runner
    edits: dict[str, str]

    def commit(self, files: dict[str, str]) -> str:
        for name, text in files.items():
            (self.repo.path / name).parent.mkdir(exist_ok=True)
            (self.repo.path / name).write_text(text)
        return self.repo.commit()

    def push(self, files: dict[str, str]) -> None:
        self.commit(files)
        self.repo.git("push", "--quiet", self.remote, "main")

    def pull_request(self, files: dict[str, str], **edits: str) -> Job:
        git, ref = self.repo.git, f"refs/pull/{len(self.repo.commits)}/merge"
        git("switch", "--quiet", "--detach", "main")
        head = self.commit(files)
        git("switch", "--quiet", "--detach", "main")
        git("merge", "--quiet", "--no-ff", "--no-edit", head)
        git("push", "--quiet", self.remote, f"HEAD:{ref}")
        git("switch", "--quiet", "main")
        return self.runner.run(GATE, self.edits | edits, ref)

    def night(self, **edits: str) -> Job:
        workload = {"workload": "library/op.py", "sizes": [1000], "to": 2}
        settings = json.dumps({"workloads": [workload], "memory": "128MiB"})
        asv = {"ASV_BENCH": "track_peak_memory", "ASV_SETTINGS": settings}
        return self.runner.run(NIGHTLY, self.edits | asv | edits)

    def on_remote(self, *arguments: str) -> list[str]:
        return self.repo.git("-C", self.remote, *arguments).splitlines()


def make_project(folder: Path) -> Project:
    repo, remote = ToyRepo(folder / "rows"), folder / "rows.git"
    repo.git("init", "--quiet", "--bare", "--initial-branch=main", remote)
    edits = {
        "WATCHED_PATHS": "src/*.c setup.py",
        "WORKLOADS": "library/op.py",
        "K2SCALE_FLAGS": "--memory 128MiB --to 2 --min-effect 1",
        # As with torch, this comes from a page of its own, and the build must see it.
        "NEEDS": "kernels==1.0+cpu",
        "FIND_LINKS": str(make_wheel(folder / "links", "kernels", "1.0+cpu").parent),
    }
    project = Project(repo, remote, Runner(folder / "runner", remote, ROOT), edits)
    project.push(FILES | {"setup.py": f"import kernels{FILES['setup.py']}"})
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its `main` stays as it is until the second night, whose test therefore comes last."""
    return make_project(tmp_path_factory.mktemp("workflows"))


@pytest.fixture(scope="module")
def first_night(project):
    """It also fills the cache that the gate restores."""
    return project.night()


def cache_folders(workflow: dict[str, Any]) -> list[str]:
    """GitHub restores a cache only for the very paths that it was saved with."""
    (job,) = workflow["jobs"].values()
    return [step["with"]["path"] for step in job["steps"] if "/cache/" in step.get("uses", "")]


def compilations(job: Job) -> tuple[int, int]:
    """How many the compiler cache answered, and how many it was asked for."""
    hits, calls = re.search(r"Hits: +(\d+) / +(\d+)", job.log).groups()
    return int(hits), int(calls)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_passes_them():
    done = subprocess.run(["actionlint", GATE, NIGHTLY], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_both_come_with_the_same_settings_and_a_cpu_torch():
    gate, nightly = (yaml.safe_load(workflow.read_text()) for workflow in (GATE, NIGHTLY))
    assert gate["env"].items() <= nightly["env"].items()
    assert gate["env"]["NEEDS"].endswith("+cpu")
    assert len({*cache_folders(gate), *cache_folders(nightly)}) == 1
    assert gate["permissions"] == {"contents": "read"}
    assert nightly["permissions"] == {"contents": "write"}


def test_a_pull_request_that_touches_no_watched_path_passes_unmeasured(project):
    job = project.pull_request({"README.md": "Rows\n"})
    assert list(job.statuses.values()) == [0], job.log
    assert "Nothing was measured" in job.summary


def test_a_mistyped_path_fails_the_gate(project):
    job = project.pull_request(OVERFLOW, WATCHED_PATHS="setup.py scr")
    assert list(job.statuses.values()) == [2]
    assert "No commit touches scr" in job.log


@needs_tools
def test_a_clean_pull_request_passes_on_the_nightly_cache(project, first_night):
    job = project.pull_request(HARMLESS)
    assert (job.failures, job.artifacts) == ({}, {}), job.log
    assert "No regression" in job.summary
    # The base is not built again, and of the head's two files only the changed one is compiled.
    assert compilations(job) == (1, 2)


@needs_tools
def test_a_planted_overflow_fails_its_pull_request(project, first_night):
    job = project.pull_request(OVERFLOW)
    assert job.failures == {COMPARE: 1}, job.log
    assert "71,582,789" in job.summary


@needs_tools
def test_a_build_command_that_fails_is_no_pass_and_leaves_its_log(project, first_night):
    job = project.pull_request(HARMLESS, BUILD_COMMAND="echo 'no $COMPILER'; false")
    assert job.failures == {COMPARE: 3}, job.log
    assert "no $COMPILER" in job.log
    assert "could not be fully tested" in job.summary
    assert any(name.startswith("library-") for name in job.artifacts["k2scale-logs"])


@needs_tools
def test_the_second_night_finds_an_overflow_from_the_first_nights_results(project, first_night):
    assert first_night.failures == {}, first_night.log
    assert "Recorded the baseline" in first_night.summary

    project.push(OVERFLOW)
    project.push({"README.md": "Rows\n"})
    job = project.night()
    assert job.failures == {WATCH: 1}, job.log
    good, bad, newest = (
        commit[:8] for commit in project.on_remote("rev-list", "--reverse", "main")
    )
    assert f"| {good} | {bad} |" in job.summary
    assert newest not in job.summary
    assert compilations(job) == (3, 4)

    assert {"report/index.html", "asv/index.html"} <= job.artifacts["k2scale-report"]
    site = json.loads((project.runner.workspace / "out/asv/index.json").read_text())
    assert {commit[:8] for commit in site["revision_to_hash"].values()} == {good, newest}
    assert (site["project"], site["params"]["cpu"]) == ("rows", ["any"])
    assert project.on_remote("branch", "--format=%(refname:short)") == ["k2scale-results", "main"]
    assert project.on_remote("rev-list", "--count", "k2scale-results") == ["2"]


@needs_tools
def test_a_branch_that_holds_something_else_is_left_alone(tmp_path):
    project = make_project(tmp_path)
    project.on_remote("branch", "gh-pages", "main")
    before = project.on_remote("show-ref")
    job = project.night(RESULTS_BRANCH="gh-pages")
    assert job.failures == {"Fetch the earlier results": 2}, job.log
    assert project.on_remote("show-ref") == before
