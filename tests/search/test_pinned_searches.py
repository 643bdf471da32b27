"""Searches whose overflows every release must find alike. Which sizes it probes may change."""

import pytest
from made_up_library import Library, failing_from, memory_hungry, slow_to_fill

from k2scale.records import Onset, Outcome
from k2scale.search.observations import Observation
from k2scale.search.plan import Goal

OK, OVERFLOW, CRASH = Outcome.OK, Outcome.OVERFLOW, Outcome.CRASH


def timed(threshold, pace):
    return lambda size: Observation(size, failing_from(threshold)(size), seconds=size * pace)


def out_of_time(size):
    outcome = Outcome.TIMEOUT if size > 6 * 10**6 else OK
    return Observation(size, outcome, seconds=min(600, size * 1e-4))


SEARCHES = {
    "never fails": (lambda size: OK, {}),
    "plain threshold": (failing_from(123_456), {}),
    "slow, at a crossing": (timed(2**29 - 1, 2e-8), {"largest": 6 * 10**8}),
    "window": (lambda size: OVERFLOW if 65_535 <= size <= 10**6 else OK, {}),
    "wrapping count": (lambda size: OVERFLOW if 12 * size % 2**32 >= 2**31 else OK, {}),
    "quadratic value": (lambda size: OVERFLOW if 7 * size**2 + 5 >= 2**31 else OK, {}),
    "quadratic count": (failing_from(46_341), {"counts": lambda size: {"pairs": size * size}}),
    "crash above an overflow": (lambda size: CRASH if size >= 4096 else timed(2048, 1)(size), {}),
    "memory wall": (memory_hungry(100), {"goal": Goal.FIRST}),
    "overflow behind a wall": (memory_hungry(100, 2**31), {"goal": Goal.FIRST_OVERFLOW}),
    "patience runs out": (memory_hungry(100, seconds=70), {}),
    "probes take minutes": (slow_to_fill(2**31), {}),
    "deadline": (out_of_time, {}),
    "set-up fails": (lambda n: Observation(n, Outcome.OOM, in_setup=True) if n > 1e6 else OK, {}),
    "as expected": (timed(3 * 10**8, 4e-8), {"hints": [Onset(OVERFLOW, 3 * 10**8)]}),
    "not as expected": (timed(10**8, 4e-8), {"hints": [Onset(OVERFLOW, 3 * 10**8)]}),
    "found elsewhere": (timed(3 * 10**8, 4e-8), {"hints": [Onset(OVERFLOW, 3 * 10**8)]}),
}


OVERFLOWS = {
    "plain threshold": [(123_456, None)],
    "slow, at a crossing": [(2**29 - 1, None)],
    "window": [(65_535, 10**6)],
    "wrapping count": [(178_956_971, 357_913_941), (2**29, 715_827_882), (894_784_854, 2**30 - 1)],
    "quadratic value": [(17_516, None)],
    "quadratic count": [(46_341, None)],
    "crash above an overflow": [(2048, None)],
    "overflow behind a wall": [(2**31, None)],
    "probes take minutes": [(2**31, None)],
    "as expected": [(3 * 10**8, None)],
    "not as expected": [(10**8, None)],
    "found elsewhere": [(3 * 10**8, None)],
}


@pytest.mark.parametrize("name", SEARCHES)
def test_the_search_finds_the_released_overflows(name):
    behaviour, plan = SEARCHES[name]
    onsets = Library(behaviour).search(**plan).onsets
    found = [(onset.size, onset.until) for onset in onsets if onset.outcome is OVERFLOW]
    assert found == OVERFLOWS.get(name, [])
