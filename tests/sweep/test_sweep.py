import subprocess
import sys
from functools import partial

import pytest
from harness_process import OWN_PYTHON, TOY_FLAGS, onsets, refusal, stored
from toy_workloads import experiment, overflowing_at, write_workload

from k2scale.builds.candidate import Candidate
from k2scale.errors import UnavailableError
from k2scale.records import Revision
from k2scale.search.find import find_limit
from k2scale.sweep import run_sweep
from k2scale.sweep.local import local_pool

WIDE = """
def setup(size, device, width=2**1): return size * width
def run(count):
    if count >= 1000: raise OverflowError("not an int32")
"""


@pytest.fixture(autouse=True)
def workloads(tmp_path):
    write_workload(tmp_path, overflowing_at(700), "plain.py")
    write_workload(tmp_path, WIDE, "wide.py")


@pytest.fixture
def second_python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return ("--python", "env")


def test_a_sweep_gives_a_line_for_each_build_and_workload(cli, second_python):
    done = cli("limit", "plain.py", "wide.py", "--to", 2000, *TOY_FLAGS, *second_python)
    assert done.status == 0, done.stderr
    assert [onsets(line) for line in done.json] == [[("overflow", 700)], [("overflow", 500)]] * 2
    keys = [line["build"]["key"] for line in done.json]
    assert keys[0] == keys[1] != keys[2] == keys[3]


def test_a_setting_applies_to_the_workloads_that_have_it(cli):
    done = cli("scale", "plain.py", "wide.py", "--set", "width=10", "--to", 64, *TOY_FLAGS)
    assert [line["workload"]["options"] for line in done.json] == [{}, {"width": 10}]
    assert [line["points"][-1]["size"] for line in done.json] == [64, 64]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["index-fas"], "Did you mean 'index-fsa'?"),
        (["index-fsa", "--set", "arc=4"], "Did you mean 'arcs'?"),
        (["wide.py", "--set", "widt=4"], "Did you mean 'width'?"),
        (["index-fsa", "--set", "arcs=many"], "takes a whole number"),
        (["late.py", "--to", 5], "the smallest size of late.py"),
        (["broken.py"], "ZeroDivisionError"),
        (["--jobs", 0], "Give 1 or more"),
        (["--slurm-time", 5], "Add --slurm"),
        (["--slurm", "batch", "--slurm-time", "soon"], "not a time limit"),
        (["--slurm", "batch", "--slurm-option", "comment=a\nb"], "KEY=VALUE"),
        (["--slurm", "batch", "--slurm-option", "time=5"], "Use --slurm-time"),
        (["--reproducer", "./plain.py"], "k2scale did not write it"),
        (["--reproducer", "missing/script.py"], "Cannot write"),
        (["--reproducer", "."], "Cannot write"),
    ],
)
def test_bad_input_is_refused_before_the_first_probe(monkeypatch, tmp_path, args, message):
    write_workload(tmp_path, "SMALLEST = 10\ndef run(size): pass", "late.py")
    write_workload(tmp_path, "1 / 0\ndef run(size): pass", "broken.py")
    monkeypatch.chdir(tmp_path)
    error = refusal("limit", "plain.py", *args, *TOY_FLAGS)
    assert (error.exit_status, stored(tmp_path)) == (2, [])
    assert message in str(error)


def test_a_build_that_cannot_be_had_does_not_stop_the_others(cli, tmp_path):
    # A wheel for another platform: it is known at once, and cannot be installed.
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    (wheels / "toylib-1.0-cp311-cp311-win_amd64.whl").touch()
    missing = ("--with", f"toylib @ {wheels.as_uri()}/toylib-1.0-cp311-cp311-win_amd64.whl")
    done = cli("limit", "plain.py", "wide.py", "--to", 2000, *TOY_FLAGS, *missing)
    assert (done.status, len(done.json)) == (3, 2)
    assert done.stderr.count("error: toylib 1.0: ") == 1


def test_builds_after_a_missing_one_are_still_searched(plain_build, tmp_path):
    def refuse(_progress):
        raise UnavailableError("No wheel.")

    candidates = [
        Candidate("toy", Revision("1"), refuse),
        Candidate("toy", Revision("2"), lambda _progress: plain_build),
    ]
    plan = experiment(tmp_path / "plain.py")
    first, second = run_sweep(
        candidates, [plan], partial(find_limit, largest=2000), local_pool(plan, 1)
    )
    assert (first.subject, second.result.largest_ok) == ("toy 1", 699)


def test_each_search_with_an_onset_gets_a_reproducer_of_its_own(cli, tmp_path):
    write_workload(tmp_path, "def run(size): pass", "sound.py")
    workloads = ("plain.py", "wide.py", "sound.py")
    done = cli("limit", *workloads, "--to", 2000, "--reproducer", "bug.py", "--jobs", 2, *TOY_FLAGS)
    build = done.json[0]["build"]
    scripts = sorted(tmp_path.glob("bug*"))
    assert [script.name for script in scripts] == [
        f"bug-{build['package']}-{build['version']}-{name}" for name in workloads[:2]
    ]
    assert "No reproducer was written: sound.py" in done.stderr
    for script in scripts:
        assert (
            b"OverflowError" in subprocess.run([sys.executable, script], capture_output=True).stderr
        )


def test_a_lone_search_writes_the_reproducer_that_was_named(cli, tmp_path):
    done = cli("limit", "plain.py", "--to", 2000, "--reproducer", "bug.py", *OWN_PYTHON)
    assert done.status == 0, done.stderr
    assert "700" in (tmp_path / "bug.py").read_text()


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_sweep_says_once_that_it_reuses_probes(cli, jobs):
    command = ("scale", "plain.py", "wide.py", "--to", 4, "--jobs", jobs, *TOY_FLAGS)
    assert [cli(*command).stderr.count("Reusing stored probes") for _ in range(2)] == [0, 1]
