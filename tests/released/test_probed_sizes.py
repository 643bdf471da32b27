"""The sizes that the search probes, in order. A stored search resumes only along the same path."""

import itertools
import json
from pathlib import Path

import pytest
from made_up_library import Library, failing_from, memory_hungry, slow_to_fill

from k2scale.limits.observations import Observation
from k2scale.limits.plan import Goal
from k2scale.records import Onset, Outcome

OK, OVERFLOW, CRASH = Outcome.OK, Outcome.OVERFLOW, Outcome.CRASH
RELEASED = json.loads(Path(__file__).with_name("probed_sizes.json").read_text())


def timed(threshold, pace):
    return lambda size: Observation(size, failing_from(threshold)(size), seconds=size * pace)


def decodable(size):
    over = (7 * size**2 + 5) / 2**31
    return Observation(size, OVERFLOW, overshoot=over) if over >= 1 else OK


def out_of_time(size):
    outcome = Outcome.TIMEOUT if size > 6 * 10**6 else OK
    return Observation(size, outcome, seconds=min(600, size * 1e-4))


SEARCHES = {
    "never fails": (lambda size: OK, {}),
    "plain threshold": (failing_from(123_456), {}),
    "slow, at a crossing": (timed(2**29 - 1, 2e-8), {"largest": 6 * 10**8}),
    "window": (lambda size: OVERFLOW if 65_535 <= size <= 10**6 else OK, {}),
    "wrapping count": (lambda size: OVERFLOW if 12 * size % 2**32 >= 2**31 else OK, {}),
    "decodable message": (decodable, {}),
    "quadratic count": (failing_from(46_341), {"counts": lambda size: {"pairs": size * size}}),
    "crash above an overflow": (lambda size: CRASH if size >= 4096 else timed(2048, 1)(size), {}),
    "memory wall": (memory_hungry(100), {"goal": Goal.FIRST}),
    "overflow behind a wall": (memory_hungry(100, 2**31), {"goal": Goal.FIRST_OVERFLOW}),
    "patience runs out": (memory_hungry(100, seconds=70), {}),
    "probes take minutes": (slow_to_fill(2**31), {}),
    "deadline": (out_of_time, {}),
    "set-up fails": (lambda n: Observation(n, Outcome.OOM, in_setup=True) if n > 1e6 else OK, {}),
    "as expected": (timed(3 * 10**8, 4e-8), {"expected": [Onset(OVERFLOW, 3 * 10**8)]}),
    "not as expected": (timed(10**8, 4e-8), {"expected": [Onset(OVERFLOW, 3 * 10**8)]}),
    "found elsewhere": (timed(3 * 10**8, 4e-8), {"guesses": [Onset(OVERFLOW, 3 * 10**8)]}),
}


def probed_sizes(name):
    behaviour, plan = SEARCHES[name]
    library = Library(behaviour)
    library.search(**plan)
    return [each.size for each in library.log]


def without_runs(sizes):
    return [size for size, _ in itertools.groupby(sizes)]


@pytest.mark.parametrize("name", SEARCHES)
def test_the_search_takes_the_released_path(name):
    assert without_runs(probed_sizes(name)) == without_runs(RELEASED[name])
    # Only a crash may be repeated more often, to tell it from chance.
    assert "crash" in name or probed_sizes(name) == RELEASED[name]
