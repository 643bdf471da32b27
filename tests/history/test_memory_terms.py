"""Memory across builds, from real replays of a C function and of numpy."""

import json
import subprocess
from dataclasses import replace

import pytest
from history.releases import Releases
from toy_repo import make_wheel
from toy_workloads import write_workload

import k2scale
from k2scale import api
from k2scale.findings.memory import MemoryModel
from k2scale.findings.terms import Reach, ReplayComparison
from k2scale.formulas import Term
from k2scale.history import Metric
from k2scale.history.bisect import bisect_history
from k2scale.history.bisector import BisectRequest
from k2scale.predict.memory import model_memory
from k2scale.records import Growth

LIBRARY = """
#include <stdlib.h>
#include <string.h>
__attribute__((noipa)) char *scratch(long bytes) { return memset(malloc(bytes + 1), 1, bytes + 1); }
__attribute__((noipa)) char *rows(long bytes) { return memset(malloc(bytes), 2, bytes); }
void process(long row_bytes, long before, long beside) {
  if (before) free(scratch(before));
  char *all = rows(row_bytes);
  if (beside) free(scratch(beside));
  free(all);
}
"""
IN_C = """
import ctypes, json, os, pathlib, random
process = ctypes.CDLL(str(pathlib.Path(__file__).with_name("librows.so"))).process
process.argtypes = [ctypes.c_long] * 3
TRAITS = {"rows": "64 * n", "before": "0", "beside": "0", **json.loads(os.environ["TRAITS"])}

def setup(size, device, width=100):
    names = {"n": size, "w": width, "chance": random.Random()}
    return size, [eval(TRAITS[block], names) for block in ("rows", "before", "beside")]

def run(inputs):
    if inputs[0] >= TRAITS.get("limit", 2**62):
        raise OverflowError("the index does not fit in int32")
    process(*inputs[1])
"""
IN_NUMPY = """
import json, os
import numpy as np
TRAITS, cache = json.loads(os.environ["TRAITS"]), []

def run(n):
    if "first" in TRAITS and not cache:
        cache.append(np.ones(TRAITS["first"], np.uint8))
    return np.ones(4 * n), np.ones((n // 4096 + 1,) * 2, np.uint8) if "square" in TRAITS else None
"""
SQUARE = {"beside": "(n // 4096 + 1) ** 2"}
NOISY = {"beside": "chance.randint(n, 3 * n) + 20 * chance.randint(1, 100)"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("terms")
    (folder / "rows.c").write_text(LIBRARY)
    command = ["cc", "-g", "-O1", "-shared", "-fPIC", "rows.c", "-o", "librows.so"]
    subprocess.run(command, cwd=folder, check=True)
    write_workload(folder, IN_C, "in_c.py")
    write_workload(folder, IN_NUMPY, "in_numpy.py")
    return folder


class NamedReleases(Releases):
    """Builds with the same traits share their records, and so their replays."""

    def provision(self, number, traits, progress):
        build = super().provision(number, traits, progress)
        key = json.dumps(traits).encode().hex()
        return replace(build, info=replace(build.info, key=key))


@pytest.fixture
def compare(folder):
    def run(*traits, workload="in_c.py", largest=4, **settings):
        builds = (candidate.provision(None) for candidate in NamedReleases(traits).candidates)
        settings |= {"largest": largest, "trace": False, "results": folder / "results"}
        return k2scale.compare(*builds, [folder / workload], memory="1GiB", **settings)

    return run


@pytest.fixture
def bisect(folder):
    def run(*traits, **asked):
        trial = api.make_experiment(folder / "in_c.py", memory="1GiB", results=folder / "results")
        request = BisectRequest("0", str(len(traits) - 1), Metric.MEMORY, **asked)
        return bisect_history(NamedReleases(traits), trial, request)

    return run


@pytest.mark.parametrize(
    ("head", "axes"),
    [
        (SQUARE, "size × size"),
        ({"before": "n * n // 10**7"}, "size × size"),
        ({"beside": "w * w // 16"}, "width × width"),
    ],
    ids=["beside the peak", "at another moment", "on another axis"],
)
def test_a_small_square_fails_and_its_loss_is_an_improvement(compare, head, axes):
    (worse,) = compare({}, head).regressions
    assert (worse.kind, worse.steeper, worse.term.endswith(axes)) == ("memory", True, True)
    assert (worse.function, worse.location) == ("scratch", "rows.c:4")

    backward = compare(head, {})
    (better,) = backward.improvements
    assert (backward.verdict, better.steeper, better.term) == ("pass", False, worse.term)


def test_a_square_that_numpy_keeps_fails(compare):
    (worse,) = compare({}, {"square": True}, workload="in_numpy.py").regressions
    assert (worse.steeper, worse.location) == (True, "in_numpy.py:9")


def test_a_buffer_that_only_the_first_call_makes_is_measured(compare):
    (worse,) = compare({}, {"first": 30 << 20}, workload="in_numpy.py").regressions
    assert (worse.kind, worse.steeper) == ("memory", False)


def test_a_plain_rise_is_no_steeper_and_needs_no_large_probe(compare):
    (worse,) = compare({}, {"rows": "80 * n"}).regressions
    assert (worse.steeper, worse.ratio) == (False, pytest.approx(1.25, abs=0.01))
    assert compare({}, {"rows": "80 * n"}, min_effect=0.3).verdict == "pass"


@pytest.mark.parametrize(
    ("base", "head"),
    [({}, {"beside": "n * n // 10**10"}), ({}, NOISY), (NOISY, {**NOISY, "before": "100"})],
    ids=["trifling at every size", "a new noisy block", "noisy in both"],
)
def test_what_never_matters_passes(compare, base, head):
    found = compare(base, head)
    assert (found.regressions, found.improvements, found.verdict) == ([], [], "pass")


def test_a_square_that_matters_only_past_the_bases_overflow_passes(compare):
    limit = {"limit": 200_000}
    assert compare(limit, {**limit, **SQUARE}, largest=2**18).verdict == "pass"


def test_a_larger_factor_does_not_count_past_the_heads_own_overflow(compare):
    found = compare({}, {"rows": "80 * n", "limit": 64}, largest=64)
    assert [change.kind for change in found.regressions] == ["limit"]


def test_an_accepted_term_is_listed(compare):
    found = compare({}, SQUARE, accept="scratch")
    assert (found.verdict, [change.steeper for change in found.accepted]) == ("pass", [True])


@pytest.mark.parametrize("asked", [{}, {"size": 1000}, {"largest": 4}])
def test_bisect_names_the_build_and_the_term(bisect, asked):
    found = bisect({}, NOISY, SQUARE, SQUARE, **asked)
    assert (found.good.version, found.bad.version) == ("1", "2")
    assert "size × size from rows.c:4" in found.summary


def test_bisect_follows_a_plain_rise_at_a_size_beyond_the_budget(bisect):
    found = bisect({}, {}, {"rows": "80 * n"}, size=10**9)
    assert (found.bad.version, found.size, found.probes < 4) == ("2", 10**9, True)


def test_watch_compares_with_the_replay_of_a_build_that_is_gone(tmp_path, monkeypatch):
    def release(version, extra):
        source = f"def work(n): return b'x' * (64 * n), b'y' * ({extra})"
        return make_wheel(tmp_path / "wheels", version=version, source=source)

    def watch():
        sources = k2scale.Sources(package="toylib", find_links=(str(tmp_path / "wheels"),))
        settings = {"largest": 4, "trace": False, "memory": "1GiB", "results": tmp_path / "results"}
        return k2scale.watch([workload], sources, **settings)

    monkeypatch.setenv("K2SCALE_CACHE", str(tmp_path / "cache"))
    workload = write_workload(tmp_path, "import toylib\ndef run(n): return toylib.work(n)")
    old = release("1.0", "0")
    assert watch().verdict == "pass"
    old.unlink()
    release("1.1", "n * n // 10**7")

    found = watch()
    assert [(change.steeper, change.bad.version) for change in found.regressions] == [(True, "1.1")]
    assert "time and instructions were not compared" in found.unknown[0]


def test_powers_that_cancel_in_the_runs_are_no_new_term(folder):
    """A fit makes up such laws only now and then, so one is put into a real replay."""
    trial = api.make_experiment(folder / "in_c.py", memory="1GiB", results=folder / "results")
    base = model_memory(NamedReleases([{}]).candidates[0].provision(None), trial)
    replay = base.replay
    terms = [Term(1e-8, ["size", "size", "width"]), Term(-1e-6, ["size", "size"])]
    junk = Growth(terms, terms, terms, seen_bytes=1000, shape_scatter=0.002)
    block = replace(replay.allocations[0], function="other", growth=len(replay.growths))
    head = replace(
        replay, growths=[*replay.growths, junk], allocations=[*replay.allocations, block]
    )
    reach = Reach(1, 2**33, 2**33, 0)
    assert ReplayComparison(base, MemoryModel(head), 0.1).find_rise(reach, reach) is None
