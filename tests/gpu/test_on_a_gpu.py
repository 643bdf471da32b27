"""`make test-gpu`. With no GPU these fail; they never skip.

K2SCALE_TEST_PYTHON names an interpreter that has torch, CuPy and k2, for a node with no network.
Without it, the newest published k2 is installed. `-k "not k2_"` leaves k2 out.
"""

import os

import pytest

from k2scale.units import GIB

pytestmark = pytest.mark.gpu

_PYTHON = os.environ.get("K2SCALE_TEST_PYTHON")
BUILD = ["--python", _PYTHON] if _PYTHON else []

FAULTS = """
import torch

def setup(size, device):
    return torch.zeros(8, device=device), torch.tensor([size], device=device)

def run(inputs):
    values, indexes = inputs
    return values[indexes]
"""

GENERATORS = """
import numpy as np

from k2scale.graphs.arrays import array_module, to_torch
from k2scale.graphs.epsilons import EPSILON_GRAPHS
from k2scale.graphs.lg import make_lg
from k2scale.graphs.topology import make_topology

def make(size, xp):
    epsilons = [each.make(size, xp) for each in EPSILON_GRAPHS.values()]
    return [make_lg(size, 500, xp=xp), make_topology(50, "standard", xp), *epsilons]

def setup(size, device):
    return size, device

def run(inputs):
    return make(inputs[0], array_module(inputs[1]))

def check(inputs, graphs):
    for on_card, on_host in zip(graphs, make(inputs[0], np)):
        assert np.array_equal(on_card.arcs.get(), on_host.arcs)
        assert np.array_equal(on_card.aux_labels.get(), on_host.aux_labels)
        assert to_torch(on_card.arcs, inputs[1]).data_ptr() == on_card.arcs.data.ptr

SMALLEST = 1000
"""


@pytest.fixture
def probe(cli):
    def run(workload, size, *flags):
        done = cli("probe", workload, "--size", size, "--device", "cuda", "--json", *BUILD, *flags)
        assert done.status == 0, done.stderr
        return done.json[0]

    return run


def assert_measured(record):
    assert (record["outcome"], record["checked"]) == ("ok", True), record["evidence"]
    assert record["seconds"] > 0
    assert 0 < record["gpu"]["peak_bytes"] < record["gpu"]["total_bytes"]


@pytest.mark.parametrize("workload", ["torch-index", "cupy-spgemm"])
def test_an_operation_is_timed_measured_and_right(probe, workload):
    assert_measured(probe(workload, 1_000_000))


@pytest.mark.parametrize(("workload", "size"), [("torch-index", "8e8"), ("cupy-spgemm", "3e7")])
def test_a_smaller_card_runs_out_of_memory(probe, workload, size):
    record = probe(workload, size, "--gpu-memory", "3GiB")
    assert (record["outcome"], record["gpu"]["budget_bytes"]) == ("oom", 3 * GIB)


def test_a_device_side_assert_is_a_failure_of_the_operation_alone(probe, tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    record = probe("faults.py", 8)
    assert (record["outcome"], record["synchronized"]) == ("crash", True)
    assert record["phase"] == "run"
    assert probe("faults.py", 7)["outcome"] == "ok"


def test_cupy_makes_the_graphs_that_numpy_makes_and_torch_shares_them(probe, tmp_path):
    (tmp_path / "generators.py").write_text(GENERATORS)
    assert_measured(probe("generators.py", 100_000))


@pytest.mark.parametrize(
    ("workload", "size"),
    [
        ("index-ragged", 1_000_000),
        ("index-fsa", 4),
        ("compose-hlg", 10_000),
        ("remove-epsilon", 100_000),
        ("connect", 100_000),
        ("arc-sort", 100_000),
        ("intersect-device", 100_000),
        ("intersect-dense", 4),
    ],
)
def test_k2_runs_on_the_card(probe, workload, size):
    assert_measured(probe(workload, size))


def test_k2_has_determinize_only_on_the_cpu(probe):
    assert probe("determinize", 1000)["outcome"] == "unsupported"


def test_k2_overflows_where_a_wrapped_size_looks_like_out_of_memory(probe):
    assert probe("index-fsa", 2048)["outcome"] == "overflow"
