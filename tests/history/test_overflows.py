"""Predicted limits across builds, with the real tracer on a small C library."""

import subprocess

import pytest
from history.releases import Releases
from toy_workloads import experiment

from k2scale.history import Metric
from k2scale.history.bisect import bisect_history
from k2scale.history.bisector import BisectRequest
from k2scale.history.gate import compare_builds
from k2scale.history.searcher import Rules, Searcher
from k2scale.history.variants import Costs, GateWorkload
from k2scale.records import Outcome
from k2scale.records.store import Store

LIBRARY = """
int offset(int n, int stride) { return n * stride; }
unsigned bucket(unsigned n) { return n * 30000u; }
int padding(int n, int pad) { return n * pad; }
int cell(int n, int width, int step) { return n * width * step; }
"""
WORKLOAD = """
import ctypes, json, os, pathlib

TRAITS = json.loads(os.environ["TRAITS"])
lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libtoy.so")))

def setup(size, device, bytes_each=1000):
    return size, bytes_each

def run(inputs):
    size, bytes_each = inputs
    if TRAITS.get("hashes"):
        lib.bucket(size)
    held = b"x" * (size * bytes_each)
    if lib.offset(size, TRAITS["stride"]) != size * TRAITS["stride"]:
        raise OverflowError("the offset does not fit in int32")

def check(inputs, result):
    pass
"""
PLAIN, HASHING, HALVED = range(3)
HISTORY = Releases([{"stride": 4}, {"stride": 4, "hashes": True}, {"stride": 8, "hashes": True}])
# `offset` fails first at the default width, and `cell` does in a wide table.
TABLE = """
import ctypes, json, os, pathlib

TRAITS = json.loads(os.environ["TRAITS"])
STEP, PAD = TRAITS["step"], TRAITS.get("pad", 0)
lib = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libtoy.so")))

def setup(size, device, width=4):
    return size, width

def run(inputs):
    size, width = inputs
    held = b"x" * (size * 1000)
    return lib.offset(size, 600), lib.cell(size, width, STEP), lib.padding(size, PAD)

def check(inputs, result):
    size, width = inputs
    assert result == (size * 600, size * width * STEP, size * PAD)
"""
STEPS = Releases([{"step": 16}, {"step": 32}])


@pytest.fixture(scope="module")
def make_experiment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overflows")
    (folder / "toy.c").write_text(LIBRARY)
    (folder / "op.py").write_text(WORKLOAD)
    (folder / "table.py").write_text(TABLE)
    (folder / "column.py").write_text(
        TABLE.replace(", width=4", "").replace("return size, width", "return size, 4")
    )
    subprocess.run(
        ["cc", "-O1", "-shared", "-fPIC", "-o", "libtoy.so", "toy.c"], cwd=folder, check=True
    )
    store = Store(folder / "results")
    return lambda name="op.py", **options: experiment(folder / name, store=store, options=options)


@pytest.mark.parametrize(
    ("base", "head", "sizes"), [(PLAIN, HASHING, []), (HASHING, HALVED, [2**28])]
)
def test_a_harmless_site_raises_no_alarm_and_hides_none(make_experiment, base, head, sizes):
    template, builds = make_experiment(), [HISTORY.find(base), HISTORY.find(head)]
    found = compare_builds(
        builds, [GateWorkload(template.workload)], template, Rules(largest=4, min_effect=1)
    )

    assert [(d.kind, d.size, d.function) for d in found.regressions] == [
        ("predicted-limit", size, "offset") for size in sizes
    ]


def compare_steps(template, is_default=False, **rules):
    variant = GateWorkload(template.workload, costs=Costs.NONE, is_default=is_default)
    return compare_builds(STEPS.candidates, [variant], template, Rules(largest=4, **rules))


def test_a_second_limit_counts_where_another_configuration_meets_it_first(make_experiment):
    (change,) = compare_steps(make_experiment("table.py")).regressions
    assert (change.function, change.size, change.counterpart.size) == ("cell", 2**20, 2**21)
    assert change.workload.endswith("width=64")

    found = compare_steps(make_experiment("table.py"), accept=["cell"])
    assert (found.verdict, found.accepted) == ("pass", [change])


def test_a_second_limit_that_nothing_meets_first_is_only_noted(make_experiment):
    found = compare_steps(make_experiment("column.py"))
    assert found.verdict == "pass"
    assert any("cell" in note and "16,777,216" in note for note in found.notes)


def test_a_second_limit_that_could_not_be_tested_is_no_pass(make_experiment, monkeypatch):
    monkeypatch.setattr(Searcher, "trace_elsewhere", lambda *_: "It ran out of time.")
    found = compare_steps(make_experiment("table.py"))
    assert found.verdict == "unknown" and "out of time" in found.missing[0].sentence


def test_in_a_default_variant_any_harmful_limit_that_moved_counts(make_experiment):
    (change,) = compare_steps(make_experiment("column.py"), is_default=True).regressions
    assert (change.function, change.size, change.counterpart.size) == ("cell", 2**24, 2**25)


@pytest.mark.parametrize(
    ("good", "bad", "step"), [(0, 4, ("2", "3")), (0, 1, "By their traces"), (4, 0, "swap --good")]
)
def test_a_second_limit_is_bisected_where_the_first_stays(make_experiment, good, bad, step):
    """On the way, one build alone has another overflow, and a sooner one."""
    usual, halved = {"step": 16}, {"step": 32}
    history = Releases([usual, usual, {**usual, "pad": 300}, halved, halved])
    request = BisectRequest(str(good), str(bad), Metric.OVERFLOW)
    found = bisect_history(history, make_experiment("column.py"), request)

    if isinstance(step, str):
        assert found.verdict == "fail" and step in found.summary
    else:
        assert ((found.good.version, found.bad.version), found.size) == (step, 2**24)


@pytest.mark.parametrize(
    ("good", "options", "outcome"),
    [(PLAIN, {}, None), (HASHING, {"bytes_each": 0}, Outcome.OVERFLOW)],
)
def test_an_overflow_is_bisected_and_confirmed_where_it_fits(
    make_experiment, good, options, outcome
):
    request = BisectRequest(str(good), str(HALVED), Metric.OVERFLOW)
    result = bisect_history(HISTORY, make_experiment(**options), request)

    assert (result.good.version, result.bad.version) == (str(HASHING), str(HALVED))
    assert (result.size, result.bad_outcome) == (2**28, outcome)
    assert ("No probe confirms it" in result.summary) is (outcome is None)
