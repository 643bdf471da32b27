import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k2scale.history.boundary import Bracket, Judgement, UnsteadyEndError, find_boundary


class Row:
    def __init__(self, first_bad, broken=()):
        self.first_bad, self.broken, self.asked = first_bad, set(broken), []

    def __call__(self, position):
        self.asked.append(position)
        if position in self.broken:
            return Judgement.SKIP
        return Judgement.BAD if position >= self.first_bad else Judgement.GOOD


@given(st.data())
def test_agrees_with_a_linear_scan_and_asks_nothing_twice(data):
    count = data.draw(st.integers(2, 80))
    first_bad = data.draw(st.integers(1, count - 1))
    row = Row(first_bad, data.draw(st.sets(st.integers(0, count - 1))) - {0, count - 1})
    testable = [position for position in range(count) if position not in row.broken]

    boundary = find_boundary(count, row)

    assert boundary.good == max(position for position in testable if position < first_bad)
    assert boundary.bad == min(position for position in testable if position >= first_bad)
    assert len(row.asked) == len(set(row.asked))
    assert set(boundary.between) <= set(row.asked)


def test_64_builds_take_six_steps_wherever_the_change_is():
    for first_bad in range(1, 64):
        row = Row(first_bad)
        assert find_boundary(64, row) == Bracket(first_bad - 1, first_bad)
        assert len(row.asked) <= 6


def test_a_long_run_of_broken_builds_is_left_in_few_steps():
    row = Row(first_bad=900, broken=range(300, 700))
    assert find_boundary(1000, row) == Bracket(899, 900)
    assert len(row.asked) <= 2 * math.log2(1000)


def test_a_build_that_failed_by_a_fluke_is_not_blamed():
    steady = Row(first_bad=12)

    def judge(position):
        return Judgement.BAD if position == 8 else steady(position)

    assert find_boundary(17, judge, confirm=steady) == Bracket(11, 12)


def test_an_end_that_changes_its_verdict_stops_the_search():
    with pytest.raises(UnsteadyEndError) as raised:
        find_boundary(8, Row(first_bad=7), confirm=Row(first_bad=8))
    assert raised.value.position == 7
