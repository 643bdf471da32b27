"""The real tracer on a small C library. Most workloads share one traced process."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import k2scale
from k2scale import trace_experiments
from k2scale.errors import BadInputError
from k2scale.predict import share_of_range, stored_trace
from k2scale.probe.experiment import Experiment
from k2scale.records import Budget, Outcome
from k2scale.records.store import Store
from k2scale.units import GIB, MIB

OPENING = """
import array, ctypes, os, pathlib, time
lib = ctypes.CDLL(str(pathlib.Path(__file__).parent / {library!r}))
def setup(size, device, factor=2**0):
    return size * factor
def address(values):
    return ctypes.c_void_p(values.buffer_info()[0])
"""
WORKLOADS = {
    "crashes": "def run(n): os.abort()",
    "hangs": "def run(n): time.sleep(1000)",
    "hoards": "def run(n): return b'x' * 2**30",
    "lacks": "import no_such_module\ndef run(n): pass",
    "planted": """
def run(n):
    lib.scalar(n), lib.triangle(n), lib.late(n), lib.wide(n), lib.bucket(n)
    values, indexes = array.array("i", bytes(8 * n)), array.array("H", bytes(2 * n))
    values[n - 1], values[-1] = 100 * n, 200 * n
    lib.lanes(address(values), n), lib.narrow(address(indexes), n), lib.hash(address(values), n)
    size = ctypes.c_int64(n)
    lib.spread(size), lib.fnv(size), lib.draw(size)
    lib.row_of(address(values), size, ctypes.c_int64(8))
    lib.packed(ctypes.byref(ctypes.c_int32(3 * n)))
def check(n, result):
    pass
""",
    "breaks": "def run(n):\n    lib.scalar(n)\n    if n > 700: os.abort()",
    "refuses": "def run(n):\n    if n > 700: raise ValueError('No.')\n    return lib.scalar(n)\n"
    "def check(n, result): assert result == 1000 * n + 7",
    "always_wrong": "def run(n): lib.scalar(n)\ndef check(n, result): assert False",
    "steps": """
SMALLEST = 200_000
def run(n): lib.scalar(counts(n)["blocks"])
def counts(size): return {"blocks": size // 13}
""",
}


def write(folder, name, library="libplanted.so"):
    path = folder / f"{name}.py"
    path.write_text(OPENING.format(library=library) + WORKLOADS[name])
    return str(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    source = Path(__file__).with_name("planted.c")
    flags = ["-O3", "-g", "-shared", "-fPIC", "-o", folder / "libplanted.so"]
    subprocess.run(["cc", *flags, source], check=True)
    return folder


@pytest.fixture(scope="module")
def experiments(folder):
    budgets = {"hangs": Budget(GIB, 1), "hoards": Budget(300 * MIB)}
    store = Store(folder / "results")
    return {
        name: Experiment(write(folder, name), budgets.get(name, Budget(GIB)), store=store)
        for name in WORKLOADS
    }


@pytest.fixture(scope="module")
def traces(plain_build, experiments):
    found = trace_experiments(plain_build, list(experiments.values()))
    return dict(zip(experiments, found, strict=True))


def first(trace, function):
    own = (site for site in trace.sites if site.function == function and site.exact)
    return min(own, key=lambda site: site.size)


@pytest.mark.parametrize(
    ("function", "bits", "law", "size", "other_size"),
    [
        ("scalar", 32, "1,000n + 7", 2_147_484, 4_294_968),
        ("triangle", 32, "n^2 + n", 46_341, 65_536),
        ("late", 32, "77n", 27_889_399, 55_778_797),
        ("lanes", 32, "300n", 7_158_279, 14_316_558),
        ("wide", 64, "1,000n^2", 96_038_389, 135_818_792),
        ("narrow", 16, "n - 1", 65_537, 32_769),
        ("packed", 16, "3n", 21_846, 10_923),
    ],
)
def test_a_planted_site_is_found_to_the_element(traces, function, bits, law, size, other_size):
    site = first(traces["planted"], function)
    assert (site.bits, site.law, site.size, site.other_size) == (bits, law, size, other_size)
    assert site.library == "libplanted.so"
    assert site.location.startswith("planted.c:")
    assert share_of_range(site, size - 1, {}) < 1 <= share_of_range(site, size, {})


def test_hashes_random_numbers_and_addresses_are_no_sites(traces):
    found = {site.function for site in traces["planted"].sites}
    assert found == {"scalar", "triangle", "late", "lanes", "narrow", "packed", "wide"}


def test_a_staircase_is_exact_in_its_count(traces):
    (site,) = traces["steps"].sites
    assert (site.law, site.size) == ("1,000 blocks + 7", 13 * 2_147_484)
    assert min(traces["steps"].traced_sizes) >= 200_000


def test_a_site_behind_a_refusal_that_was_seen_is_left_to_a_probe(plain_build, experiments, traces):
    (site,) = stored_trace(plain_build, experiments["refuses"]).sites
    assert (site.verdict, site.guard.size) == ("undecided", 735)
    assert [site.verdict for site in traces["refuses"].sites] == ["harmless"]


def test_a_check_that_fails_anyway_is_named(traces):
    assert "gives wrong even with nothing rehearsed" in traces["always_wrong"].summary


def test_a_workload_that_fails_loses_no_other(traces):
    assert {name: traces[name].outcome for name in ("crashes", "hangs", "hoards", "lacks")} == {
        "crashes": Outcome.CRASH,
        "hangs": Outcome.TIMEOUT,
        "hoards": Outcome.OOM,
        "lacks": Outcome.UNSUPPORTED,
    }
    assert "raise --memory" in traces["hoards"].summary


def test_the_sizes_below_a_failure_still_give_laws(traces):
    assert max(traces["breaks"].traced_sizes) <= 700
    assert first(traces["breaks"], "scalar").size == 2_147_484
    assert "ended with crash" in traces["breaks"].summary


def test_a_trace_is_reused_unless_something_that_shaped_it_differs(
    plain_build, experiments, traces
):
    def stored(name, **changes):
        return stored_trace(plain_build, replace(experiments[name], **changes))

    assert stored("planted") == stored("planted", limits=Budget(2 * GIB)) == traces["planted"]
    assert stored("hoards") == traces["hoards"]
    assert stored("hoards", limits=Budget(2 * GIB)) is None
    assert stored("planted", options={"factor": "2"}) is None
    assert stored("planted", fresh=True, store=Store(experiments["planted"].store.root)) is None
    assert stored_trace(plain_build, experiments["planted"], ["torch"]) is None


def test_traces_load_as_a_table(folder, traces):
    table = k2scale.load_results(folder / "results", kind="trace").set_index("workload")
    assert table.loc["planted.py", ["first_size", "first_function"]].tolist() == [
        21_846,
        "packed",
    ]


def test_a_library_elsewhere_is_traced_and_followed(cli, folder, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    library = Path(shutil.copy(folder / "libplanted.so", tmp_path / "elsewhere"))
    workload = write(tmp_path, "steps", "elsewhere/libplanted.so")
    command = ("trace", workload, "--python", sys.executable, "--device", "cuda")
    (trace,) = cli(*command, "--json").json
    assert (trace["device"], trace["sites"][0]["status"]) == ("cuda:0", "predicted")
    assert "Predicted for the GPU from runs on the CPU" in trace["summary"]
    assert cli(*command, "--json").json[0]["id"] == trace["id"]
    library.write_bytes(library.read_bytes() + b"rebuilt")
    assert cli(*command, "--json").json[0]["id"] != trace["id"]


@pytest.mark.parametrize("name", ["br[ack]et", "with\ta tab", "line\nbreak"])
def test_a_library_is_traced_under_any_name(plain_build, folder, tmp_path, name):
    (tmp_path / name).mkdir()
    shutil.copy(folder / "libplanted.so", tmp_path / name / f"{name}.so")
    path = write(tmp_path / name, "steps", f"{name}.so")
    (trace,) = trace_experiments(plain_build, [Experiment(path, Budget(GIB))])
    assert [(site.function, site.library) for site in trace.sites] == [("scalar", f"{name}.so")]


def test_a_library_that_does_not_exist_is_refused(cli, experiments):
    flags = "--python", sys.executable, "--library", "nosuchpkg"
    done = cli("trace", experiments["steps"].workload, *flags)
    assert done.status == 2
    assert "--library nosuchpkg does not exist" in done.stderr


def test_a_workload_that_could_not_be_traced_exits_with_3(cli, experiments):
    done = cli("trace", experiments["lacks"].workload, "--python", sys.executable)
    assert (done.status, "no_such_module" in done.stdout) == (3, True)


def test_a_workload_that_loads_only_without_valgrind_is_not_called_faulty(cli, tmp_path):
    source = "import os\nassert 'vgpreload' not in os.environ.get('LD_PRELOAD', '')\n"
    (tmp_path / "shy.py").write_text(source + "def setup(size, device): pass\ndef run(n): pass")
    done = cli("trace", "shy.py", "--python", sys.executable)
    assert (done.status, "loads, but not under valgrind" in done.stderr) == (3, True)


def test_no_server_is_asked_for_symbols(cli, tmp_path):
    asker = tmp_path / "debuginfod-find"
    asker.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\nexit 1\n")
    asker.chmod(0o755)
    source = Path(__file__).with_name("planted.c")
    flags = ["-O1", "-s", "-Wl,--build-id", "-shared", "-fPIC", "-o", tmp_path / "libplanted.so"]
    subprocess.run(["cc", *flags, source], check=True)
    env = {"DEBUGINFOD_URLS": tmp_path.as_uri(), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = cli("trace", write(tmp_path, "steps"), "--python", sys.executable, env=env)
    assert ("scalar" in done.stdout, (tmp_path / "asked").exists()) == (True, False)


def test_files_with_one_inode_on_two_file_systems_are_told_apart(folder, tmp_path):
    """The first file of each fresh tmpfs has the same number. Only the second is to be traced."""
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "x", tmp_path]).returncode:
        pytest.skip("No file system can be mounted here.")
    path = Path(write(tmp_path, "steps", "b/libplanted.so"))
    first = f"import ctypes\nctypes.CDLL({str(tmp_path / 'gconv/libplanted.so')!r}).scalar(1)\n"
    path.write_text(first + path.read_text())
    script = """for each in gconv b; do mkdir $each; mount -t tmpfs x $each; cp "$1" $each; done
    "$2" -m k2scale trace steps.py --python "$2" --all"""
    command = [
        "unshare",
        "-rm",
        "sh",
        "-ec",
        script,
        "sh",
        folder / "libplanted.so",
        sys.executable,
    ]
    assert b"1,000 blocks + 7" in subprocess.check_output(command, cwd=tmp_path)


def test_a_trace_of_an_older_method_is_made_anew(plain_build, experiments, traces, tmp_path):
    asked = replace(experiments["steps"], store=Store(tmp_path))
    asked.store.append(replace(traces["steps"], method=4))
    (trace,) = trace_experiments(plain_build, [asked])
    assert (trace.method > 4, trace.id != traces["steps"].id) == (True, True)


def test_a_file_that_cannot_load_is_refused_after_the_others(plain_build, folder, tmp_path):
    (tmp_path / "broken.py").write_text("raise KeyError('oops')\nsetup = run = None")
    store = Store(tmp_path / "results")
    paths = [str(tmp_path / "broken.py"), write(tmp_path, "steps", str(folder / "libplanted.so"))]
    experiments = [Experiment(path, Budget(GIB), store=store) for path in paths]
    with pytest.raises(BadInputError, match=r"broken\.py failed .* KeyError"):
        list(trace_experiments(plain_build, experiments))
    assert stored_trace(plain_build, experiments[1])


def test_without_valgrind_the_command_says_why(cli, experiments, tmp_path):
    env = {"K2SCALE_CACHE": tmp_path / "cache", "K2SCALE_CONDA_CHANNEL": tmp_path.as_uri()}
    done = cli("trace", experiments["planted"].workload, "--python", sys.executable, env=env)
    assert done.status == 3
    assert "The tracer cannot be built" in done.stderr
    assert "K2SCALE_CONDA_CHANNEL" in done.stderr
