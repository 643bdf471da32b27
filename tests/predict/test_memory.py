"""The replay of allocations, with real memray, held against probes far beyond its runs."""

import subprocess
import sys
from pathlib import Path

import pytest

import k2scale
from k2scale.findings.memory import MemoryModel
from k2scale.formulas import Term
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.predict.memory import model_space
from k2scale.records import Allocation, Growth, Peak, Replay, Span
from k2scale.units import GIB

OPENING = """
import ctypes, os, pathlib, subprocess, sys
import numpy as np
lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libmemory.so")))
"""
WORKLOADS = {
    "attention": """
def setup(size, device, frames=100, width=64): return np.ones((size, frames, width), np.float32)
def run(x):
    scores = np.ones((len(x), x.shape[1], x.shape[1]), np.float32)
    del scores
    return x.astype(np.float64)
""",
    "per_frame": """
def setup(size, device, frames=100): return size, frames
def run(axes): return [np.ones(256 * axes[0], np.uint8) for _ in range(axes[1])]
""",
    "chunked": """
def setup(size, device): return np.ones(size, np.uint8)
def run(x):
    for start in range(0, len(x), 50_000):
        wide = x[start : start + 50_000].astype(np.complex128) * 2
    return x.copy()
""",
    "strided": """
def setup(size, device, frames=100): return size, (frames - 7) // 4
def run(axes): return np.ones((axes[0], axes[1], axes[1]), np.float32)
""",
    "heads": """
def setup(size, device, width=512): return np.ones((size, width), np.uint8).reshape(size, 8, -1)
def run(x): return x.astype(np.float32)
""",
    "even": """
import multiprocessing
multiprocessing.set_start_method("fork")
def setup(size, device): return np.ones(size, np.uint8).reshape(4, -1)
def run(x): return x.astype(np.int32)
""",
    "empty_block": """
def setup(size, device, frames=100): return size, frames
def run(axes): return np.ones(axes[0], np.uint8), lib.reserve(axes[1] // 1024 * 8)
""",
    "wide": """
def setup(size, device): return size
def run(n): return np.ones((n, 10**7), np.uint8)
""",
    "untouched": """
def setup(size, device): return np.empty(8 * size, np.uint8)
def run(room): room[: len(room) // 4] = 1
""",
    "vector": """
def setup(size, device): return size
def run(n): return lib.gather(ctypes.c_int64(n))
""",
    "nodes": """
def setup(size, device): return size
def run(n): return lib.tabulate(ctypes.c_int64(n))
""",
    "late_square": """
def setup(size, device): return np.ones(size, np.uint8)
def run(x): return np.ones((len(x) // 5000 + 1) ** 2, np.uint8)
""",
    "crashing": """
def setup(size, device): return size
def run(n): return os.abort() if n > 10**7 else np.ones(n, np.uint8)
""",
    "erratic": """
def setup(size, device): return size
def run(n): return np.ones(n * (1 + hash((n, 1)) % 20), np.uint8)
""",
    "elsewhere": """
def setup(size, device): return size
def run(n):
    subprocess.run([sys.executable, "-Sc", f"import time; x = b'1' * {n}000; time.sleep(0.12)"])
""",
    "broken": """
def setup(size, device): return size
def run(n): raise KeyError("no such key")
""",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    source = Path(__file__).with_name("memory.cc")
    subprocess.run(
        ["c++", "-O2", "-g", "-shared", "-fPIC", source, "-o", folder / "libmemory.so"], check=True
    )
    for name, body in WORKLOADS.items():
        (folder / f"{name}.py").write_text(OPENING + body)
    return folder


@pytest.fixture(scope="module")
def build():
    return k2scale.get_build(python=sys.executable)


def predict(build, workload, size, results=None, **options):
    experiment = k2scale.make_experiment(workload, options=options, memory=2 * GIB, results=results)
    declaration, options = load_declaration(build, experiment)
    space = Space.of(declaration, options, size)
    model = model_space(build, experiment, declaration, space)
    return model if isinstance(model, str) else model.at(space.point)


def assert_close(predicted, build, workload, size, **options):
    probe = k2scale.run_probe(
        workload, size, build=build, options=options, memory=2 * GIB, results=None
    )
    assert probe.resident_bytes > 2 * max(small.bytes for small in predicted.model.replay.probes)
    assert predicted.peak.typical == pytest.approx(probe.resident_bytes, rel=0.1)
    assert predicted.peak.low < probe.resident_bytes < predicted.peak.high < 2 * predicted.peak.low


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("per_frame", 3000, {"frames": 900}),
        ("chunked", 3 * 10**8, {}),
        ("strided", 30, {"frames": 9000}),
        ("heads", 200_000, {"width": 640}),
        ("even", 10**8, {}),
        ("empty_block", 6 * 10**8, {}),
        ("wide", 96, {}),
        ("untouched", 3 * 10**8, {}),
        ("vector", 40_000_000, {}),
        ("late_square", 110 * 10**6, {}),
    ],
)
def test_the_peak_is_predicted_far_beyond_the_runs(build, folder, name, size, options):
    workload = folder / f"{name}.py"
    assert_close(predict(build, workload, size, **options), build, workload, size, **options)


def test_the_formula_is_that_of_the_moment_that_is_highest_there(build, folder, tmp_path):
    long = predict(build, folder / "attention.py", 500, tmp_path, frames=4000)
    assert long.formula == "4 × size × frames × frames"
    assert long.input_formula == "4 × size × frames × width"
    assert [(holder.bytes, holder.location) for holder in long.holders] == [
        (4 * 500 * 4000**2, "attention.py:8")
    ]
    wide = predict(build, folder / "attention.py", 500, tmp_path, width=40_000)
    assert (wide.formula, wide.holders[0].location) == (
        "8 × size × frames × width",
        "attention.py:10",
    )
    assert wide.model.replay.id == long.model.replay.id


def test_an_edited_workload_is_recorded_again(build, folder, tmp_path):
    workload = folder / "edited.py"
    for factor in (3, 5):
        body = f"def setup(size, device): return size\ndef run(n): np.ones({factor} * n, np.uint8)"
        workload.write_text(OPENING + body)
        assert predict(build, workload, 10**9, tmp_path).formula == f"{factor} × size"


def test_a_block_of_compiled_code_has_its_function_line_and_allocator(build, folder):
    predicted = predict(build, folder / "nodes.py", 10**7)
    assert_close(predicted, build, folder / "nodes.py", 10**7)
    (holder,) = predicted.holders
    assert (holder.function, holder.location) == ("tabulate", "memory.cc:18")
    assert {
        own.allocator for own in predicted.model.replay.allocations if own.function == "tabulate"
    } == {"malloc"}


def test_the_interval_holds_where_freed_blocks_stay_resident():
    """Small probes got the room of the nodes back, which a large one may not."""
    nodes, result, node = (
        Growth([Term(factor, names)])
        for factor, names in [(40, ["size"]), (100, ["size"]), (32, [])]
    )
    blocks = [
        Allocation("tabulate", None, "malloc", 0, [Span(1, 2)], piece=2),
        Allocation("copy", None, "malloc", 1, [Span(2, 3)]),
    ]
    probes = [Peak({"size": size}, 2**27 + 100 * size) for size in (2**18, 2**19, 2**20)]
    replay = Replay(
        None, {"size": 2**30}, {"size": 2**20}, [nodes, result, node], blocks, 0, probes
    )
    peak = MemoryModel(replay).at({}).peak
    assert peak.typical == pytest.approx(100 * GIB, rel=0.01)
    assert peak.high > 140 * GIB


def test_the_runs_before_a_crash_still_give_a_law(build, folder):
    predicted = predict(build, folder / "crashing.py", 10**9)
    assert predicted.formula == "size"
    assert predicted.model.replay.failures[0].point["size"] > 10**7


def test_a_block_that_follows_no_law_widens_the_interval(build, folder):
    for size in (10**9, 10**9 + 7):
        predicted = predict(build, folder / "erratic.py", size)
        assert predicted.peak.low < size * (1 + hash((size, 1)) % 20) < predicted.peak.high
        assert predicted.peak.error > 0.5


@pytest.mark.parametrize(
    ("name", "cause"), [("elsewhere", "Another process"), ("broken", "no such key")]
)
def test_where_there_can_be_no_replay_the_reason_is_given(build, folder, name, cause):
    assert cause in predict(build, folder / f"{name}.py", 10**6)


def test_trace_prints_the_formula_and_its_holders(cli, folder, tmp_path):
    words = "trace", folder / "attention.py", "--python", sys.executable, "--results", tmp_path
    (trace,) = cli(*words, "--memory", "2GiB", "--json").json
    assert trace["peak_formula"] == "8 × size × frames × width"
    assert trace["holders"][0]["location"] == "attention.py:10"
    assert "8 × size × frames × width" in " ".join(cli(*words, "--memory", "2GiB").stdout.split())
    assert cli(*words, "--no-formula", "--json").json[0]["peak_formula"] is None


def test_the_pruned_rnnt_loss_of_k2_1_23_4_is_not_pruned_in_its_backward_pass(newest_k2):
    options = {"frames": 300, "symbols": 60, "tokens": 1500}
    predicted = predict(newest_k2, "rnnt-loss", 8, **options)
    assert predicted.formula.startswith("4 × batch × frames × symbols × tokens + ")
    assert "GatherBackward" in predicted.holders[0].function
    assert_close(predicted, newest_k2, "rnnt-loss", 8, **options)
