"""Bisections by real probes."""

from dataclasses import replace

import pytest
from history.releases import BROKEN, Releases
from toy_workloads import experiment, write_workload

from k2scale.errors import BadInputError, UnavailableError
from k2scale.history import Metric
from k2scale.history.bisect import bisect_history
from k2scale.history.bisector import BisectRequest
from k2scale.records import Bisection, Outcome
from k2scale.records.store import Store

WORKLOAD = """
import json
import os
import time

TRAITS = json.loads(os.environ["TRAITS"])
IMPORTED = b"x" * (TRAITS.get("import_mib", 0) << 20)

def run(size):
    if TRAITS.get("error") and size > 1:
        raise KeyError("an unrelated bug")
    if TRAITS.get("limit", 2**62) <= size < TRAITS.get("until", 2**62):
        raise OverflowError("the index does not fit in int32")
    if size >= TRAITS.get("second", 2**62):
        raise OverflowError("the offset does not fit in int32")
    if "once" in TRAITS and size > 1 and not os.path.exists(TRAITS["once"]):
        open(TRAITS["once"], "w").close()
        raise OverflowError("the index does not fit in int32")
    if size >= TRAITS.get("wall", 2**62):
        raise MemoryError
    time.sleep(TRAITS.get("seconds", 0))
    return touch(TRAITS.get("mib", 0) + size * TRAITS.get("mib_each", 0)), size

def check(size, result):
    if size >= TRAITS.get("unchecked", 2**62):
        raise MemoryError
    assert size < TRAITS.get("wrong", 2**62)
"""


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "results")


@pytest.fixture
def bisect(tmp_path, store):
    def run(*traits, fix=False, **asked):
        ends = ["0", str(len(traits) - 1)]
        question = BisectRequest(*(ends[::-1] if fix else ends), **asked)
        trial = experiment(write_workload(tmp_path, WORKLOAD), store=store)
        return bisect_history(Releases(traits), trial, question)

    return run


def neighbours(result):
    return result.good.version, result.bad.version


def test_a_newer_good_end_finds_the_fix_of_a_window(bisect, store):
    window = {"limit": 256, "until": 1024}
    result = bisect(window, window, {}, {}, fix=True)

    assert (result.change, neighbours(result), result.size) == ("fix", ("2", "1"), 256)
    assert f"--good {'2' * 12} --bad {'1' * 12} --size 256" in result.next_command
    (stored,) = store.read(Bisection)
    assert replace(stored, next_command=result.next_command) == result
    assert stored.next_command.startswith("k2scale bisect toy.py ")


def test_a_window_that_no_longer_ends_is_a_regression(bisect):
    window, wall = {"limit": 256, "until": 1024}, {"limit": 256}
    assert neighbours(bisect(window, window, wall, largest=4096)) == ("1", "2")


def test_a_silent_wrong_result_at_the_same_size_is_a_regression(bisect):
    result = bisect({"limit": 64}, {"limit": 64}, {"wrong": 64}, largest=256)
    assert (neighbours(result), result.bad_outcome) == (("1", "2"), Outcome.WRONG)


def test_an_overflow_above_a_window_that_stays_is_a_regression(bisect):
    window = {"limit": 16, "until": 32}
    result = bisect(window, {**window, "second": 200}, {**window, "second": 200}, largest=256)
    assert (neighbours(result), result.size) == (("0", "1"), 200)


@pytest.mark.parametrize(
    ("limits", "steps"),
    [
        ((1000, 500, 500, 499), [("1", 500), ("3", 499)]),
        ((1000, 999, 500), [("2", 500), ("1", 999)]),
    ],
)
def test_every_step_is_named_and_the_large_one_first(bisect, limits, steps):
    result = bisect(*({"limit": limit} for limit in limits), largest=1024)

    assert [(step.bad.version, step.size) for step in result.steps] == steps
    assert (result.bad.version, result.size) == steps[0]
    assert "2 steps" in result.summary


def test_a_wall_that_another_torch_moved_is_no_regression(bisect):
    before = {"mib_each": 1, "torch": "1.12"}
    after = {**before, "torch": "1.13", "import_mib": 100}
    result = bisect(before, after, size=200)

    assert result.change is None
    assert "torch changed from 1.12 to 1.13" in result.summary


def test_broken_builds_and_other_failures_are_listed_and_not_blamed(bisect):
    result = bisect({}, {}, BROKEN, {"error": True}, {"limit": 9}, {"limit": 9}, size=10)

    assert neighbours(result) == ("1", "4")
    assert [revision.version for revision in result.skipped] == ["2", "3"]
    assert "does not compile" in result.skipped[0].note
    assert "unlike the bad end" in result.skipped[1].note


def test_an_overflow_is_found_behind_the_memory_wall_with_a_caveat(bisect):
    before, after = {"wall": 100}, {"wall": 100, "limit": 1024}
    result = bisect(before, before, after, largest=4096)

    assert (neighbours(result), result.bad_outcome) == (("1", "2"), Outcome.OVERFLOW)
    assert "larger --memory" in result.summary


@pytest.mark.parametrize(("wall", "change"), [(960, None), (500, "regression")])
def test_a_memory_wall_must_move_by_more_than_noise(bisect, wall, change):
    assert bisect({"wall": 1000}, {"wall": wall}, largest=4096).change == change


@pytest.mark.parametrize(("size", "end"), [(5, "bad end"), (50, "good end")])
def test_ends_that_agree_are_no_difference_and_the_wrong_one_is_named(bisect, size, end):
    result = bisect({"limit": 20}, {"limit": 10}, size=size)

    assert (result.verdict, result.change, result.good, result.bad) == ("fail", None, None, None)
    assert f"At size {size}, the {end}" in result.summary


@pytest.mark.parametrize(
    ("good", "bad", "asked"),
    [
        ({}, {"unchecked": 2}, {"size": 4}),
        ({}, {"unchecked": 2}, {"largest": 8}),
        ({"unchecked": 2}, {"wrong": 2}, {"size": 4}),
        ({"unchecked": 2}, {"wrong": 2}, {"largest": 8}),
    ],
)
def test_a_check_that_did_not_finish_shows_no_likeness(bisect, good, bad, asked):
    result = bisect(good, bad, **asked)
    assert (result.verdict, result.change) == ("unknown", None)
    assert "did not finish" in result.unknown[0]


def test_an_end_whose_probes_disagree_is_unknown(bisect, tmp_path):
    result = bisect({}, {"once": str(tmp_path / "failed")}, size=4)
    assert (result.verdict, "two probes of the bad end" in result.summary) == ("unknown", True)


def test_swapped_ends_are_noticed_without_a_size(bisect):
    with pytest.raises(BadInputError, match="Swap --good and --bad"):
        bisect({"limit": 16}, {"limit": 64}, largest=100)


def test_an_end_that_cannot_be_built_is_named(bisect):
    with pytest.raises(UnavailableError, match=r"the bad end .* another --bad"):
        bisect({}, BROKEN)


def test_a_second_run_repeats_only_the_two_confirming_probes(bisect):
    history = {}, {}, {}, {"limit": 8}, {"limit": 8}
    first, second = bisect(*history, largest=16), bisect(*history, largest=16)

    assert neighbours(first) == neighbours(second) == ("2", "3")
    assert second.probes == 2


@pytest.mark.parametrize(
    ("metric", "before", "after"),
    [(Metric.TIME, {}, {"seconds": 0.05}), (Metric.MEMORY, {"mib": 10}, {"mib": 20})],
)
def test_a_rise_in_cost_is_found_past_a_failing_build(bisect, metric, before, after):
    result = bisect(before, {"limit": 2}, before, after, metric=metric, size=2, min_effect=0.2)
    assert neighbours(result) == ("2", "3")


def test_a_few_mib_are_no_more_to_bisect_than_to_compare(bisect):
    assert bisect({"mib": 10}, {"mib": 15}, metric=Metric.MEMORY, size=2).change is None


def test_equal_memory_is_no_difference(bisect):
    result = bisect({"mib": 100}, {"mib": 100}, metric=Metric.MEMORY, largest=4)

    assert (result.change, result.size) == (None, 4)
    assert "rules out a rise of 10%" in result.summary
