"""The way to a costly memory wall: what it may leave out, and what it must still find."""

import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_library import Library
from toy_workloads import experiment, write_workload

import k2scale
from k2scale.findings.sites import judge
from k2scale.records import Outcome, Probe, Rehearsal, Replay, Site, Trace
from k2scale.records.store import Store
from k2scale.search import search, walls
from k2scale.search.find import Shortcuts, find_limit
from k2scale.search.observations import Observation
from k2scale.units import GIB, MIB

OK, OOM, OVERFLOW, WRONG = Outcome.OK, Outcome.OOM, Outcome.OVERFLOW, Outcome.WRONG
BUDGET, IDLE, WALL = 8 * GIB, 150 * MIB, 3 * 10**8
ROOM, FILL_SECONDS = BUDGET - IDLE, 30
TRACED = {"is_traced": True, "may_spare": True}


def linear(size):
    return IDLE + ROOM * size / WALL


def bending(size):
    """A square that is small at an eighth of the wall, and half of the peak there."""
    return IDLE + ROOM * (size / WALL + (size / WALL) ** 2) / 2


def filling(peak_at=linear, changed=lambda probe: probe):
    def behaviour(size):
        held = min(peak_at(size), BUDGET)
        outcome, seconds = OOM if peak_at(size) > BUDGET else OK, (held - IDLE) / ROOM
        return changed(Observation(size, outcome, False, FILL_SECONDS * seconds, int(held)))

    return Library(behaviour)


def failing(outcome, first, last=math.inf, **fields):
    return lambda p: replace(p, outcome=outcome, **fields) if first <= p.size <= last else p


def rehearsed(size):
    site = Site(size, 32, True, "n", "Row", "lib.so", other_size=2 * size)
    return judge(site, bound=size, rehearsal=Rehearsal(17, Outcome.CRASH))


def fills(library):
    """What the search cost, in probes that fill the memory."""
    return sum(probe.seconds for probe in library.log) / FILL_SECONDS


def assert_placed(found):
    wall = found.onsets[0]
    assert wall.outcome is OOM
    assert wall.below <= WALL < wall.size <= 1.02 * wall.below


def test_a_wall_costs_little_more_than_the_two_probes_that_straddle_it():
    library = filling()
    found = library.search(memory=BUDGET, **TRACED)
    assert_placed(found)
    assert fills(library) < 2.3
    assert found.spared == [2**26 + 1, 2**27 + 1, 2**28 + 1]


def test_the_replay_foresees_a_bend_that_the_curve_cannot():
    by_curve, by_replay = filling(bending), filling(bending)
    assert_placed(by_curve.search(memory=BUDGET, **TRACED))
    assert_placed(by_replay.search(memory=BUDGET, replay=lambda: bending, **TRACED))
    assert fills(by_replay) < 2.3 < 3 < fills(by_curve)


def test_the_heaps_slack_in_small_probes_does_not_move_the_replays_aim():
    library = filling(lambda size: linear(size) + 70 * MIB * (WALL / 100 < size < WALL / 4))
    assert_placed(library.search(memory=BUDGET, replay=lambda: linear, **TRACED))
    assert fills(library) < 2.3


@settings(derandomize=True, deadline=None)
@given(st.floats(0, 3), st.sampled_from([linear, bending]))
def test_a_wrong_replay_costs_a_few_probes_and_never_the_answer(factor, truth):
    library = filling(truth)
    found = library.search(memory=BUDGET, replay=lambda: lambda n: linear(factor * n), **TRACED)
    assert_placed(found)
    assert fills(library) < 9


def test_no_replay_is_made_for_quick_probes():
    library = filling(changed=lambda probe: replace(probe, seconds=probe.seconds / 100))
    found = library.search(memory=BUDGET, replay=lambda: pytest.fail("It was made."), **TRACED)
    assert_placed(found)
    assert not found.spared


@pytest.mark.parametrize(
    ("plan", "also"),
    [
        ({}, {}),
        ({"is_traced": True}, {}),
        ({**TRACED, "sites": [rehearsed(2**27)]}, {}),
        (TRACED, {"unchecked": True}),
        (TRACED, {"outcome": OVERFLOW}),
    ],
    ids=["no trace", "a user's file", "a site", "no check above", "a failure above"],
)
def test_a_costly_window_is_found_unless_a_trace_and_a_checked_pass_clear_it(plan, also):
    def changed(probe):
        above = replace(probe, **also) if probe.passed and probe.size > 2**28 else probe
        return failing(WRONG, 2**27, 17 * 10**7)(above)

    window = filling(changed=changed).search(memory=BUDGET, patience=1000, **plan).onsets[0]
    assert (window.outcome, window.size, window.until) == (WRONG, 2**27, 17 * 10**7)


def test_a_failure_that_begins_among_the_spared_sizes_is_found():
    found = filling(changed=failing(WRONG, 10**8, WALL)).search(memory=BUDGET, **TRACED)
    assert (found.onsets[0].outcome, found.onsets[0].size, found.spared) == (WRONG, 10**8, [])


@pytest.mark.parametrize(
    ("first", "seconds", "plan"),
    [
        (4 * 10**8, 25, {**TRACED, "sites": [rehearsed(4 * 10**8)]}),
        (3 * 10**9, 8, {**TRACED, "sites": [rehearsed(3 * 10**9)]}),
        (2**31, 25, {}),
        (2**31, 0.7, TRACED),
    ],
    ids=["late, at a near site", "early, at a far site", "no trace", "at once, with no site"],
)
def test_an_overflow_that_strikes_before_memory_fills_is_found(first, seconds, plan):
    library = filling(changed=failing(OVERFLOW, first, seconds=seconds))
    found = library.search(memory=BUDGET, **plan)
    assert_placed(found)
    assert (found.onsets[1].outcome, found.onsets[1].size) == (OVERFLOW, first)


def test_no_size_is_probed_whose_inputs_alone_would_fill_the_memory():
    library = filling(changed=lambda probe: replace(probe, setup_bytes=probe.resident_bytes // 3))
    found = library.search(memory=BUDGET, sites=[rehearsed(2**31)])
    assert (max(probe.size for probe in library.log), found.inputs_too_large_from) == (
        2**29 + 1,
        2**30 + 1,
    )


def test_a_users_window_in_python_is_found_although_the_trace_has_no_gap(
    plain_build, tmp_path, monkeypatch
):
    monkeypatch.setattr(search, "_COSTLY_SECONDS", 0)
    body = """
        def run(size): return len(b"x" * 4 * size)
        def check(size, result): assert not 2**26 < size < 2**26 + 3
    """
    plan = experiment(write_workload(tmp_path, body), memory_mib=400)
    trace = Trace(find_limit(plain_build, plan, largest=2).conditions, [10], [], libraries=["a.so"])
    shortcuts = Shortcuts(may_spare=True)
    limit = find_limit(plain_build, plan, stop_at_first=True, trace=trace, shortcuts=shortcuts)
    assert (limit.onsets[0].outcome, limit.onsets[0].size) == (WRONG, 2**26 + 1)


def test_limit_goes_straight_to_the_replayed_wall_of_k2(tmp_path, monkeypatch):
    """Here every probe counts as long, as those of a larger budget are."""
    monkeypatch.setattr(search, "_COSTLY_SECONDS", 0)
    monkeypatch.setattr(walls, "_REPLAY_SECONDS", 0)
    effort, store = k2scale.Effort(patience=0), Store(tmp_path)
    settings = {"build": k2scale.get_build(k2="1.23.4"), "memory": "1500MiB", "results": tmp_path}
    limit = k2scale.find_limit("index-ragged", effort=effort, stop_at_first=True, **settings)
    large = [probe for probe in store.read(Probe) if probe.resident_bytes > 750 * MIB]
    (wall,) = limit.onsets
    assert {wall.below, wall.size} <= {probe.size for probe in large}
    assert len(large) <= 3
    assert wall.size <= 1.02 * wall.below
    assert 2**26 + 1 not in limit.tried
    assert "67,108,865. --no-trace probes them." in limit.summary
    assert len(store.read(Replay)) == 1
