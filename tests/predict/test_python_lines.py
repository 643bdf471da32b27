"""Sites, holders and failed probes name the innermost line of the user's own code."""

import json
import sys

import pytest
from predict.kernels import INT32, compile_kernels
from toy_workloads import experiment, write_workload

from k2scale.findings.sites import limiting
from k2scale.predict import each_trace, stored_trace
from k2scale.probe.prober import probe_once
from k2scale.probe.python_lines import read_call
from k2scale.records.store import Store

# An installed package, whose frames lie between the user's and the library.
INSTALLED = """
import ctypes, pathlib
import numpy as np
lib = ctypes.CDLL(str(pathlib.Path(__file__).parents[1] / "libkernels.so"))
lib.offset.restype, lib.offset.argtypes = ctypes.c_int64, [ctypes.c_int64]
def offset(n): return lib.offset(n)
def fill(n, depth=20): return fill(n, depth - 1) if depth else np.ones(n, np.uint8)
def copy_in_native_thread(text):
    text *= 400
    libc, thread, copy = ctypes.CDLL(None), ctypes.c_void_p(), ctypes.c_void_p()
    libc.pthread_create(ctypes.byref(thread), None, libc.strdup, text)
    libc.pthread_join(thread, ctypes.byref(copy)), libc.free(copy)
def crash(): ctypes.string_at(0)
def refuse(): raise ValueError("No.")
"""
RECIPE = """import installed
def halve(n):
    return n // 2
def score(n):
    return installed.offset(  # the whole batch
        halve(2 * n),
    )
"""
OPENING = """import pathlib, sys
sys.path.append(str(pathlib.Path(__file__).with_name("site-packages")))
import installed; from recipe import scores
"""
BODIES = {
    "twice": """def run(n):
    small = installed.fill(300 * n), installed.offset(n // 2)
    large = installed.fill(500 * n), scores.score(n)
    installed.copy_in_native_thread(b"x" * n)
    return small, large, installed.offset(n - 1)
def check(n, result): assert result[1][1] == 600 * n
""",
    "threads": """from concurrent.futures import ThreadPoolExecutor
def run(n):
    with ThreadPoolExecutor() as pool:
        return pool.submit(scores.score, n).result()
""",
    "fails": """def run(n):
    if n == 1: installed.crash()
    if n == 2: installed.refuse()
""",
}
SCORE = "recipe/scores.py:5", "return installed.offset(halve(2 * n))"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    compile_kernels(folder, "-O2")
    files = {"site-packages/installed.py": INSTALLED, "recipe/scores.py": RECIPE}
    for name, text in {**files, "recipe/__init__.py": ""}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    for name, body in BODIES.items():
        write_workload(folder, OPENING + body, f"{name}.py")
    return folder


def line_of(found):
    return found.python_line, found.python_call


def test_a_site_and_each_holder_have_the_line_of_their_largest_values(cli, folder):
    words = "trace", folder / "twice.py", "--python", sys.executable, "--memory", "1GiB"
    (trace,) = cli(*words, "--json").json
    site = next(site for site in trace["sites"] if site["fails_from"] == INT32)
    assert (site["python_line"], site["python_call"]) == SCORE
    holders = [(held["formula"], held["python_line"]) for held in trace["holders"]]
    lines = [(500, 6), (400, 7), (400, 7), (300, 5)]
    assert holders == [(f"{factor} × size", f"twice.py:{line}") for factor, line in lines]
    assert str(folder) not in json.dumps(trace)
    text = cli(*words).stdout
    assert ": ".join(SCORE) in text
    assert "twice.py:6: large = installed.fill(500 * n), scores.score(n)" in text


def test_a_thread_has_its_own_line_and_a_moved_line_is_traced_again(plain_build, folder, tmp_path):
    asked = experiment(folder / "threads.py", 1024, store=Store(tmp_path))
    ((_, trace),) = each_trace(plain_build, [asked])
    assert line_of(limiting(trace.sites)[0]) == SCORE
    assert stored_trace(plain_build, asked) == trace
    (folder / "recipe/scores.py").write_text(RECIPE + "\n")
    assert stored_trace(plain_build, asked) is None


def test_a_failed_probe_names_the_line_in_its_stack(plain_build, folder, tmp_path):
    asked = experiment(folder / "fails.py", store=Store(tmp_path))
    assert [line_of(probe_once(plain_build, asked, size).evidence) for size in (1, 2, 3)] == [
        ("fails.py:5", "if n == 1: installed.crash()"),
        ("fails.py:6", "if n == 2: installed.refuse()"),
        (None, None),
    ]
    path = folder / "fails.py"
    path.write_text("# It moves every line.\n" + path.read_text())
    assert probe_once(plain_build, asked, 1).evidence.python_line == "fails.py:6"


def test_a_call_is_plain_text_of_one_line(tmp_path):
    path = tmp_path / "odd.py"
    path.write_text(f"show('[bold]\x1b# 1')\nshow({'1, ' * 200})\nnot Python (\n")
    assert read_call(str(path), 1) == "show('[bold] # 1')"
    assert len(read_call(str(path), 2)) == 200
    assert read_call(str(tmp_path / "gone.py"), 1) == ""


def test_a_script_with_a_second_placeholder_is_traced_to_its_line(cli, folder):
    script = folder / "script.py"
    script.write_text(OPENING + "print(installed.offset(int(sys.argv[1]) * int(sys.argv[2])))\n")
    flags = "--python", sys.executable, "--memory", "1GiB", "--no-formula", "--json"
    words = "python", script, "{size}", "{frames}"
    (trace,) = cli("trace", *flags, "--set", "frames=1", "--", *words).json
    site = next(site for site in trace["sites"] if site["fails_from"] == INT32)
    assert site["python_line"] == "script.py:4"
