"""On a card, a search aims at the narrow ranges of counts that k2 gets wrong there."""

import pytest
from made_up_library import Library, memory_hungry

from k2scale.findings.card_limits import BY_NAME
from k2scale.records import Outcome, Site
from k2scale.search.observations import Observation
from k2scale.search.plan import Goal, find_card_windows

OK, WRONG, ERROR = Outcome.OK, Outcome.WRONG, Outcome.ERROR
FLOAT = BY_NAME["float-logarithm"].windows


def search(behaviour, each, largest, **fields):
    def counts(size):
        return {"states": each * size}

    library = Library(behaviour)
    windows = find_card_windows(counts, 1, largest)
    found = library.search(largest, counts, windows=windows, **fields)
    return [(onset.outcome, onset.size, onset.until) for onset in found.onsets], library


def rounding(each, otherwise=lambda size: OK):
    """Each failure takes a minute."""

    def behaviour(size):
        is_lost = any(first <= each * size <= last for first, last in FLOAT)
        return Observation(size, WRONG, seconds=60) if is_lost else otherwise(size)

    return behaviour


@pytest.mark.parametrize("patience", [0, 120])
def test_a_lone_wrong_size_is_a_window_and_the_search_goes_on(patience):
    behaviour = rounding(387, lambda size: ERROR if size >= 9000 else OK)
    onsets, library = search(behaviour, 387, 10_000, patience=patience)
    assert onsets == [(WRONG, 5419, 5419), (ERROR, 9000, None)]
    assert {5418, 5420} <= {probe.size for probe in library.log if probe.passed}


def test_a_search_for_the_first_failure_says_where_its_window_ends():
    assert search(rounding(387), 387, 10**6, goal=Goal.FIRST)[0] == [(WRONG, 5419, 5419)]


def test_every_window_is_found_to_the_element():
    onsets, _ = search(rounding(1), 1, 2**31, patience=0)
    assert onsets == [(WRONG, first, last) for first, last in FLOAT]


def test_a_traced_window_in_a_count_that_the_workload_does_not_declare_is_stepped_over():
    site = Site(
        5419,
        32,
        True,
        "387 n",
        "k2::GetTransposeReordering",
        "",
        card_limit="float-logarithm",
        until=5419,
    )
    windows = find_card_windows(lambda size: {}, 1, 10**5, [site])
    found = Library(rounding(387)).search(10**5, windows=windows, sites=[site], patience=0)
    assert [(onset.size, onset.until) for onset in found.onsets] == [(5419, 5419)]


def test_a_library_without_the_fault_gets_no_onset_from_the_known_sizes():
    onsets, library = search(lambda size: OK, 387, 10**5)
    assert (onsets, 5419 in [probe.size for probe in library.log]) == ([], True)


def test_no_window_is_tried_behind_the_memory_wall():
    _, library = search(memory_hungry(2**10), 1, 2**26)
    assert 2**23 + 1 not in [probe.size for probe in library.log]


def test_a_failure_a_tile_past_2_to_the_30_is_bracketed_at_once():
    onsets, library = search(lambda size: ERROR if size >= 1_073_742_205 else OK, 1, 2**33)
    assert onsets == [(ERROR, 1_073_742_205, None)]
    assert next(probe.size for probe in library.log if not probe.passed) < 2**30 + 2**13
