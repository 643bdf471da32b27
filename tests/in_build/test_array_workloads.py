"""The index workloads, serialize and ctc-topo: their results, and that a wrong one is caught."""

import importlib

import k2
import pytest

from k2scale.workloads import _adapter

needs_ctc_topo = pytest.mark.skipif(not hasattr(k2, "ctc_topo"), reason="no ctc_topo here")
SAMPLED = 2**20 + 12345


@pytest.mark.parametrize(
    "name, size, options, counts",
    [
        ("index-ragged", 1, {}, {"indexes": 1}),
        ("index-ragged", 1, {"axes": 3}, {"indexes": 1}),
        ("index-ragged", 1000, {"axes": 3}, {"indexes": 1000}),
        ("index-skewed", 1, {}, {"indexes": 1}),
        ("index-skewed", 500, {"row": 1}, {"indexes": 500}),
        ("index-fsa", 1, {"arcs": 1}, {"arcs": 1}),
        ("index-fsa", 30, {"arcs": 7}, {"arcs": 210}),
        ("index-fsa", 30, {"arcs": 9, "states": 4}, {"arcs": 270}),
        ("serialize", 1, {}, {"arcs": 1}),
        ("serialize", 1000, {}, {"arcs": 1000}),
        pytest.param("ctc-topo", 1, {}, {"arcs": 6}, marks=needs_ctc_topo),
        pytest.param("ctc-topo", 500, {"topo": "modified"}, {"arcs": 2002}, marks=needs_ctc_topo),
    ],
)
def test_a_right_result_passes(run_workload, name, size, options, counts):
    assert run_workload(name, size, **options).counts == counts


@pytest.mark.parametrize("place", [0, 1, -1])
@pytest.mark.parametrize("size", [100, SAMPLED])
def test_a_wrong_row_split_at_either_end_is_caught(run_workload, size, place):
    probe = run_workload("index-ragged", size)
    _adapter.row_splits(probe.result)[place] += 1
    with pytest.raises(AssertionError):
        probe.workload.check(probe.inputs, probe.result)


def test_a_wrong_stretch_in_the_middle_is_caught(run_workload):
    probe = run_workload("index-ragged", SAMPLED)
    _adapter.row_splits(probe.result)[500_000:501_024] = 0
    with pytest.raises(AssertionError, match="row ends"):
        probe.workload.check(probe.inputs, probe.result)


def test_a_wrong_value_is_caught(run_workload):
    probe = run_workload("index-skewed", 10, row=1000)
    _adapter.ragged_values(probe.result)[700] = 0
    with pytest.raises(AssertionError, match="values"):
        probe.workload.check(probe.inputs, probe.result)


@pytest.mark.parametrize(
    "name, size, options",
    [
        ("index-fsa", 3, {"arcs": 400_000}),
        ("serialize", 100, {}),
        pytest.param("ctc-topo", 1100, {}, marks=needs_ctc_topo),
    ],
)
def test_a_wrong_last_arc_is_caught(run_workload, name, size, options):
    probe = run_workload(name, size, **options)
    _adapter.arc_table(probe.result)[-1, 3] += 1
    with pytest.raises(AssertionError, match="arcs"):
        probe.workload.check(probe.inputs, probe.result)


def test_a_build_without_ctc_topo_is_unsupported(run_workload, monkeypatch):
    monkeypatch.delattr(k2, "ctc_topo", raising=False)
    with pytest.raises(NotImplementedError, match="no ctc_topo"):
        run_workload("ctc-topo", 5)


@pytest.mark.parametrize(
    "name", ["index_ragged", "index_skewed", "index_fsa", "serialize", "ctc_topo", "compose_hlg"]
)
def test_a_size_past_int32_is_counted_but_not_built(count_workload, name):
    workload = importlib.import_module(f"k2scale.workloads.{name}")
    assert max(count_workload(name, 2**40).values()) >= 2**40
    with pytest.raises(OverflowError, match="int32"):
        workload.setup(2**31, "cpu")


@pytest.mark.skipif(not hasattr(k2, "RaggedTensor"), reason="too old")
@pytest.mark.parametrize("size", [2, 1001, SAMPLED])
def test_a_row_that_is_left_unsorted_is_caught(run_workload, size):
    probe = run_workload("sort-ragged", size, row=7 if size == 1001 else 1000)
    probe.result[-2:] = probe.result[-2:].flip(0)
    with pytest.raises(AssertionError, match="values are wrong"):
        probe.workload.check(probe.inputs, probe.result)
