import json
import subprocess
import sys
from pathlib import Path

import pytest
from toy_workloads import experiment, overflowing_at, write_workload

import k2scale
from k2scale.records import Trace
from k2scale.search.find import find_limit

OWN = ("--python", sys.executable)

# The whole needs `weight` bytes an element, and then runs the stage on three times its size.
WHOLE = """
def setup(size, device, weight=1): return size, weight
def run(inputs):
    size, weight = inputs
    held = b"x" * (size * weight)
    if 3 * size + 1 >= 100_000:
        raise OverflowError("the index does not fit in int32")
def stages(size): return [("stage.py", {}, 3 * size + 1)]
"""


def test_a_derived_onset_equals_the_one_that_enough_memory_measures(cli, tmp_path):
    write_workload(tmp_path, overflowing_at(100_000), "stage.py")
    whole = write_workload(tmp_path, WHOLE)
    flags = (*OWN, "--memory", "64MiB", "--to", "1e5", "--json")
    (light,) = cli("limit", whole, *flags).json
    (heavy,) = cli("limit", whole, *flags, "--set", "weight=4000").json
    (measured,) = light["onsets"]
    wall, derived = heavy["onsets"]
    assert (measured["basis"], wall["outcome"], derived["basis"]) == ("measured", "oom", "derived")
    assert (derived["outcome"], derived["size"]) == ("overflow", measured["size"])
    assert "earlier stage might fail first" in derived["note"]


def test_a_failure_at_the_smallest_size_is_no_onset(cli, tmp_path):
    done = cli("limit", write_workload(tmp_path, overflowing_at(1)), *OWN, "--json")
    (limit,) = done.json
    assert (limit["outcome"], limit["onsets"], limit["largest_ok"]) == ("error", [], None)


def test_a_range_that_starts_among_failures_says_how_they_fail(cli, tmp_path):
    path = write_workload(tmp_path, "def run(size): return size\ndef check(n, r): assert r < 128")
    (limit,) = cli("limit", path, *OWN, "--from", 200, "--json").json
    assert (limit["outcome"], limit["largest_ok"]) == ("wrong", None)
    assert "lower --from" in limit["summary"]


def test_the_default_range_ends_where_the_largest_count_reaches_2_to_the_33(cli, tmp_path):
    path = write_workload(tmp_path, "def run(size): pass\ndef counts(size): return {'n': size**3}")
    (limit,) = cli("limit", path, *OWN, "--json").json
    assert (limit["largest_ok"], limit["onsets"]) == (2048, [])


def test_a_silently_wrong_result_gets_a_reproducer_that_shows_it(cli, tmp_path):
    (tmp_path / "helper.py").write_text(
        "import ctypes\ndef total(n): return ctypes.c_int16(n).value"
    )
    body = """
        import helper
        size = 1
        def run(count):
            total = helper.total(count * size)
            return total
        def check(size, result): assert result == size, "the total wrapped"
        def unused(): pass
    """
    done = cli(
        "limit", write_workload(tmp_path, body), *OWN, "--to", "1e5", "--reproducer", "out.py"
    )
    assert "wrong at 32,768" in done.stdout
    script = (tmp_path / "out.py").read_text()

    def run(*arguments):
        command = [sys.executable, "-I", "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert "AssertionError: the total wrapped" in run().stderr
    assert run("32767").returncode == 0


@pytest.mark.parametrize(("size", "status"), [(1, 0), (2, 1), (3, 125)])
def test_exit_status_suits_git_bisect(cli, tmp_path, size, status):
    body = "def run(size):\n    if size > 1: raise [OverflowError, NotImplementedError][size - 2]()"
    done = cli("probe", write_workload(tmp_path, body), *OWN, "--size", size, "--exit-status")
    assert done.status == status


def test_a_bare_checkout_searches_with_no_dependency_and_fills_a_store(tmp_path):
    bare = Path(k2scale.__file__).with_name("bare.py")
    path = write_workload(tmp_path, overflowing_at(777))
    # -S leaves out site-packages, and with it every dependency of the host.
    command = [
        sys.executable,
        "-S",
        bare,
        "limit",
        path,
        "--to",
        "1e4",
        "--results",
        tmp_path / "r",
    ]
    limit = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [onset["size"] for onset in limit["onsets"]] == [777]
    assert len(k2scale.load_results(tmp_path / "r")) == limit["probes"]


def test_a_search_says_when_its_trace_has_gaps(plain_build, tmp_path):
    toy = experiment(write_workload(tmp_path, overflowing_at(77)))
    conditions = find_limit(plain_build, toy, largest=4).conditions
    trace = Trace(conditions, [1], [], untraced=["libc.so.6"], doubts=["A subprocess worked."])
    summary = find_limit(plain_build, toy, largest=4, trace=trace).summary
    assert "an overflow may have been missed. A subprocess worked." in summary
    assert "runtime were not traced" in summary


def test_a_bare_checkout_searches_under_python_3_8(newest_k2, tmp_path):
    bare = Path(k2scale.__file__).with_name("bare.py")
    command = [newest_k2.python, bare, "limit", "torch-index", "--to", "4"]
    done = subprocess.run(command, env=dict(newest_k2.env), cwd=tmp_path, capture_output=True)
    limit = json.loads(done.stdout)
    assert limit["largest_ok"] == 4
    assert "Not traced: The tracer needs k2scale installed" in limit["summary"]


def test_scale_draws_the_curve_of_a_workload_that_fails_early(cli, tmp_path):
    (scaling,) = cli("scale", write_workload(tmp_path, overflowing_at(100)), *OWN, "--json").json
    assert [point["size"] for point in scaling["points"]] == [1, 2, 4, 8, 16, 32, 64]
    assert scaling["stopped_by"]["size"] == 128


def test_an_onset_is_derived_above_a_window_and_reproduced_by_its_own_stage(cli, tmp_path):
    stage = """
        def setup(size, device, width=1): return size * width
        def run(offset):
            if offset >= 80_000: raise OverflowError("the offset does not fit in int32")
    """
    whole = """
        def run(size):
            if 1000 <= size < 1100: raise OverflowError("the key does not fit in int16")
            if size >= 3000: raise MemoryError
        def stages(size): return [("stage.py", {}, size), ("stage.py", {"width": 8}, size)]
    """
    write_workload(tmp_path, stage, "stage.py")
    flags = (write_workload(tmp_path, whole), *OWN, "--memory", "64MiB", "--to", "2e4", "--json")
    window, wall, derived = cli("limit", *flags).json[0]["onsets"]
    assert (window["until"], wall["outcome"]) == (1099, "oom")
    assert (derived["size"], derived["basis"]) == (10_000, "derived")
    cli("limit", *flags, "--from", "2000", "--reproducer", "out.py")
    done = subprocess.run([sys.executable, tmp_path / "out.py"], capture_output=True, text=True)
    assert "the offset does not fit" in done.stderr


def test_the_reproducer_of_a_memory_wall_runs_out_of_memory(cli, tmp_path):
    path = write_workload(tmp_path, "def run(size): return b'x' * (100 * size)")
    cli("limit", path, *OWN, "--memory", "64MiB", "--to", "1e6", "--reproducer", "out.py")
    done = subprocess.run([sys.executable, tmp_path / "out.py"], capture_output=True, text=True)
    assert "MemoryError" in done.stderr


def test_a_check_that_runs_out_of_memory_is_said_in_every_output(cli, tmp_path):
    body = """
        def run(size): return size
        def check(size, result): touch(size / 100)
    """
    flags = (write_workload(tmp_path, body), *OWN, "--memory", "64MiB", "--to", "2e4")
    (limit,) = cli("limit", *flags, "--json").json
    assert limit["onsets"] == []
    assert 3000 < limit["unchecked_from"] < 6600
    assert (
        f"From {limit['unchecked_from']:,} on, results are unchecked" in cli("limit", *flags).stdout
    )
    assert "results are unchecked" in cli("scale", *flags).stdout


def test_failures_at_random_are_a_rate_and_no_onset(cli, tmp_path):
    body = """
        import os
        def run(size):
            with open(os.open("runs", os.O_RDWR | os.O_CREAT | os.O_APPEND), "a") as runs:
                runs.write(".")
                if runs.tell() % 4 == 0: runs.flush(); os.abort()
    """
    (limit,) = cli("limit", write_workload(tmp_path, body), *OWN, "--to", "1e4", "--json").json
    assert (limit["onsets"], limit["largest_ok"], limit["failure_rate"]) == ([], 10**4, 0.25)
    assert "25% of repeated runs failed" in limit["summary"]


def test_an_exact_boundary_is_the_sign_of_a_size_limit(cli, tmp_path):
    body = """
        import os
        def counts(size): return {"arcs": size << 20}
        def run(size):
            if size >= 4096: os.abort()
    """
    (limit,) = cli("limit", write_workload(tmp_path, body), *OWN, "--to", 5000, "--json").json
    (onset,) = limit["onsets"]
    assert (onset["outcome"], onset["size"]) == ("crash", 4096)
    assert "the sign of a size limit. There the count of arcs crosses 2^32." in onset["note"]
