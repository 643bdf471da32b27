"""Instructions across builds, counted by the real tracer."""

import subprocess
import sys
from functools import cache

import pytest
from history.releases import Releases

import k2scale
from k2scale import api
from k2scale.history import Metric
from k2scale.history.bisect import bisect_history
from k2scale.history.bisector import BisectRequest
from k2scale.history.instructions import compare_instructions
from k2scale.predict import open_tracer
from k2scale.predict.counts import InstructionCounter

# 50 instructions a turn. The workload asks for twice as many as its formula says.
LIBRARY = """
void spin(long turns) { __asm__ volatile("1: .rept 48; nop; .endr; dec %0; jnz 1b" : "+r"(turns)); }
"""
WORKLOAD = """
import ctypes, itertools, json, math, os, pathlib
spin = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libspin.so"))).spin
spin.argtypes = [ctypes.c_long]
TURNS = json.loads(os.environ.get("TRAITS", "{}")).get("turns")
runs = itertools.count()

def setup(size, device, turns="n"):
    spin(10_000)
    return int(eval(TURNS or turns, {"n": size, "log2": math.log2, "run": next(runs)})) // 25 + 1

def run(turns):
    spin(turns)
"""
LINEAR = "200 * n"


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spin")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / "libspin.so"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    (folder / "spin.py").write_text(WORKLOAD)
    return folder / "spin.py"


@pytest.fixture(scope="module")
def counter_of(workload):
    """They share a process, as its start is most of the cost."""

    def experiment(turns):
        return api.make_experiment(workload, options={"turns": turns}, results=None)

    with open_tracer(k2scale.get_build(python=sys.executable), [experiment("n")]) as process:
        yield cache(lambda turns: InstructionCounter(process, experiment(turns)))


@pytest.fixture
def compare(counter_of):
    return lambda *sides: compare_instructions(*map(counter_of, sides), 1, None, 0.1)


def test_the_count_is_exact_and_leaves_out_the_set_up(counter_of):
    with counter_of("n") as counter:
        small, large = (counter.count(size).instructions for size in (1000, 5_001_000))
    assert small < 100_000
    assert large - small == pytest.approx(10_000_000, abs=2000)


def test_3_percent_more_work_is_a_change_and_1_percent_is_none(compare):
    worse, better = compare(LINEAR, "206 * n"), compare("206 * n", LINEAR)
    assert (worse.ratio, worse.steeper) == (pytest.approx(1.03, abs=0.001), False)
    assert (better.ratio, better.is_rise) == (pytest.approx(1 / 1.03, abs=0.001), False)
    assert compare(LINEAR, "202 * n") is None


@pytest.mark.parametrize("turns", ["200 * n + n * n / 1e6", "9 * n * log2(n)"])
def test_steeper_growth_is_a_regression_before_it_costs_2_percent(compare, counter_of, turns):
    worse = compare(LINEAR, turns)
    with counter_of(LINEAR) as base, counter_of(turns) as head:
        assert head.count(4**9).instructions < 1.02 * base.count(4**9).instructions
    assert (worse.steeper, worse.is_rise) == (True, True)


@pytest.mark.parametrize("rest", ["9 * n * log2(n)", "100 * n + n * n / 1e5"])
def test_less_linear_work_beside_the_same_steep_work_is_no_steeper_growth(compare, rest):
    assert not compare(f"{rest} + 100 * n", rest).is_rise


def test_a_head_without_the_bases_costly_start_is_no_steeper(compare):
    assert not compare("20 * n + 9000 * n ** 0.5", "20 * n").is_rise


def test_work_that_varies_from_run_to_run_raises_no_alarm(compare):
    found = compare("200 * n * (1 + run % 5 / 10)", "200 * n * (1.1 + run % 5 / 10)")
    assert "vary by" in found.reason


@pytest.mark.usefixtures("short_replays")
def test_compare_fails_a_head_that_does_more_work(workload):
    history = Releases([{"turns": LINEAR}, {"turns": "206 * n"}])
    builds = (candidate.provision(None) for candidate in history.candidates)
    found = k2scale.compare(*builds, [workload], largest=2**14, min_effect=1, results=None)
    assert [(change.kind.value, change.size) for change in found.regressions] == [
        ("instructions", 2**14)
    ]


def test_a_bisection_names_each_step_the_largest_first(workload):
    turns = [LINEAR, "206 * n", "206 * n", "300 * n"]
    history = Releases([{"turns": turn} for turn in turns])
    experiment = api.make_experiment(workload, results=workload.parent / "results")
    found = bisect_history(history, experiment, BisectRequest("0", "3", Metric.INSTRUCTIONS))
    assert [(step.good.version, step.bad.version) for step in found.steps] == [
        ("2", "3"),
        ("0", "1"),
    ]
    swapped = bisect_history(history, experiment, BisectRequest("3", "0", Metric.INSTRUCTIONS))
    assert (swapped.change, "swap" in swapped.summary) == (None, True)
