import itertools
import math
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_library import Library, failing_from, memory_hungry, slow_to_fill

from k2scale.findings.sites import judge
from k2scale.growth import first_reaching
from k2scale.records import Onset, Outcome, Rehearsal, Site
from k2scale.search.observations import Observation
from k2scale.search.plan import THRESHOLDS, Goal

OK, OVERFLOW, OOM, CRASH = Outcome.OK, Outcome.OVERFLOW, Outcome.OOM, Outcome.CRASH
WRONG = Outcome.WRONG
seeded = settings(derandomize=True, max_examples=200, deadline=None)


def onsets(found):
    return [(onset.outcome, onset.size, onset.until) for onset in found.onsets]


def plain_probes(threshold):
    """Doubling from 1, then bisection."""
    doublings = math.ceil(math.log2(threshold))
    return doublings + 1 + doublings - 1


sizes = st.floats(1, 33).map(lambda power: int(2**power))
regions = st.lists(st.tuples(sizes, st.sampled_from(list(Outcome))), max_size=6)


@seeded
@given(regions, st.sampled_from(list(Goal)))
def test_every_reported_onset_was_observed_on_both_sides(starts, goal):
    def behaviour(size):
        return next((kind for start, kind in sorted(starts, reverse=True) if size >= start), OK)

    library = Library(behaviour)
    found = library.search(goal=goal)
    seen = {probe.size: probe.outcome for probe in library.log}
    for onset in found.onsets:
        assert seen[onset.size] is onset.outcome is not OK
        assert seen[onset.below] is not onset.outcome
        width = {OOM: 0.02, Outcome.TIMEOUT: 0.2}.get(onset.outcome, 0) * onset.below
        assert onset.size - onset.below <= max(1, width)
        if onset.until:
            assert seen[onset.until] is not OK
            assert seen[min(size for size in seen if size > onset.until)] is OK
    assert seen[found.largest_ok] is OK
    assert all(found.largest_ok < onset.size for onset in found.onsets)


@seeded
@given(sizes.filter(lambda size: size >= 32))
def test_without_a_useful_guess_it_takes_at_most_twice_the_plain_search(threshold):
    library = Library(failing_from(threshold))
    found = library.search()
    assert onsets(found) == [(OVERFLOW, threshold, None)]
    apart_from_crossings = [probe for probe in library.log if probe.size - 1 not in THRESHOLDS]
    assert len(apart_from_crossings) <= 2 * plain_probes(threshold)


@st.composite
def planted(draw):
    """Windows that each hold a size of the survey, and perhaps a last failure that never ends."""
    windows, floor = [], 2
    for _ in range(draw(st.integers(0, 2))):
        start = draw(st.integers(floor, 2 * floor + 40))
        floor = 5 * start + draw(st.integers(0, start))
        windows.append((draw(st.sampled_from([OVERFLOW, WRONG, CRASH])), start, floor))
        floor *= 5
    if draw(st.booleans()):
        windows.append(
            (draw(st.sampled_from([OVERFLOW, WRONG])), floor + draw(st.integers(0, 999)), None)
        )
    return windows


@seeded
@given(planted(), st.sampled_from([0, 1e-3, 1]), st.lists(st.integers(2, 10**5), max_size=3))
def test_the_search_agrees_with_a_linear_scan_whatever_the_hints(windows, pace, stray):
    def outcome(size):
        return next((kind for kind, first, last in windows if first <= size <= (last or size)), OK)

    largest = 2 * max([1000, *(last or first for _, first, last in windows)])
    scanned = []
    for kind, run in itertools.groupby(range(1, largest + 1), outcome):
        first, *rest = run
        last = [first, *rest][-1]
        scanned += [(kind, first, last if last < largest else None)] * (kind is not OK)
    true = [Onset(kind, first, until=last) for kind, first, last in scanned]
    for help in (
        {},
        {"hints": true},
        {"hints": true[-1:]},
        {"hints": [Onset(OVERFLOW, size) for size in stray]},
        {"sites": [site(size) for size in [*stray, *(onset.size for onset in true[-1:])]]},
    ):
        library = Library(lambda size: Observation(size, outcome(size), seconds=size * pace))
        assert onsets(library.search(largest, patience=math.inf, **help)) == scanned


@pytest.mark.parametrize("hints", [[], [Onset(OVERFLOW, 2**30, below=2**30 - 1)]])
def test_a_hint_that_holds_hides_no_costly_window_below_it(hints):
    def behaviour(size):
        outcome = WRONG if 2**26 < size <= 2**29 else failing_from(2**30)(size)
        return Observation(size, outcome, seconds=size * 2e-8)

    found = Library(behaviour).search(hints=hints)
    assert (found.largest_ok, onsets(found)[0]) == (2**26, (WRONG, 2**26 + 1, 2**29))
    assert onsets(found)[1:] == [(OVERFLOW, 2**30, None)]


def test_sizes_that_pass_among_failing_ones_end_no_window():
    library = Library(lambda size: OK if np.float32(size).item() == size else WRONG)
    found = library.search(largest=10**9)
    assert onsets(found) == [(WRONG, 2**24 + 1, None)]
    assert np.float32(found.patchy_pass).item() == found.patchy_pass > 2**24


def test_a_deadline_gets_a_rough_bracket_from_its_fit():
    def behaviour(size):
        outcome = Outcome.TIMEOUT if size > 6 * 10**6 else OK
        return Observation(size, outcome, seconds=min(600, size * 1e-4))

    library = Library(behaviour)
    (wall,) = library.search().onsets
    assert wall.below <= 6 * 10**6 < wall.size <= 1.2 * wall.below
    assert sum(probe.size > 5 * 10**6 for probe in library.log) == 3


@seeded
@given(st.sampled_from(THRESHOLDS), st.integers(-3, 1), st.floats(1.001, 1.9))
def test_a_narrow_window_at_a_crossing_is_found_with_its_end(threshold, offset, width):
    start, end = threshold + offset, int(threshold * width) + 1
    found = Library(lambda size: OVERFLOW if start <= size <= end else OK).search()
    assert onsets(found) == [(OVERFLOW, start, end)]


@pytest.mark.parametrize("threshold", [2**29 - 1, 2**29])
def test_a_limit_at_a_crossing_takes_three_large_probes(threshold):
    def behaviour(size):
        return Observation(size, failing_from(threshold)(size), seconds=size * 2e-8)

    library = Library(behaviour)
    assert onsets(library.search(largest=6 * 10**8)) == [(OVERFLOW, threshold, None)]
    assert sum(probe.size > 2**28 + 1 for probe in library.log) == 3


def test_a_count_other_than_the_size_has_crossings_too():
    library = Library(lambda size: OVERFLOW if 2**31 < size * size < 2.001**31 else OK)
    found = library.search(largest=10**5, counts=lambda size: {"pairs": size * size})
    assert found.onsets[0].size == 46341


def test_the_memory_wall_is_bracketed_with_two_aimed_probes():
    library = Library(memory_hungry(100))
    (onset,) = library.search(goal=Goal.FIRST).onsets
    assert onset.below <= 824 * 2**20 // 100 < onset.size <= 1.02 * onset.below
    assert sum((probe.size - 1) & (probe.size - 2) != 0 for probe in library.log[:-1]) == 2


def test_an_overflow_behind_the_wall_is_its_own_onset():
    found = Library(memory_hungry(100, overflow_from=2**31)).search()
    assert [onset.outcome for onset in found.onsets] == [OOM, OVERFLOW]
    assert found.onsets[1].size == 2**31


def test_slow_probes_above_the_wall_stop_when_patience_ends_and_are_listed():
    found = Library(memory_hungry(100, seconds=70)).search(patience=120)
    assert {2**31 + 1, 2**29 + 1} <= {probe.size for probe in found.observations}
    assert 2**27 + 1 in found.untried


def test_a_failure_in_setup_is_no_onset_and_ends_the_climb():
    library = Library(lambda size: Observation(size, OOM, in_setup=True) if size > 10**6 else OK)
    found = library.search()
    assert found.onsets == []
    assert 0.98e6 <= found.largest_ok <= 10**6 < found.setup_failure.size
    assert max(probe.size for probe in library.log) < 2 * 10**6


def test_a_failure_at_the_smallest_size_is_no_onset():
    found = Library(lambda size: OVERFLOW).search()
    assert (found.onsets, found.largest_ok) == ([], None)


@seeded
@given(st.integers(0, 40), st.sampled_from([CRASH, OOM, OVERFLOW]))
def test_one_spurious_failure_anywhere_does_not_move_the_onset(position, fluke):
    def behaviour(size):
        truth = failing_from(123_456)(size)
        return fluke if len(library.log) == position and truth is OK else truth

    library = Library(behaviour)
    found = library.search()
    assert onsets(found) == [(OVERFLOW, 123_456, None)]
    flukes = [probe.size for probe in library.log if probe.size < 123_456 and not probe.passed]
    assert found.flaky == flukes


def test_an_unchanged_limit_costs_two_probes_beside_the_survey():
    library = Library(lambda size: Observation(size, failing_from(3e8)(size), seconds=size * 4e-8))
    found = library.search(hints=[Onset(OVERFLOW, 3 * 10**8, below=3 * 10**8 - 1)])
    assert onsets(found) == [(OVERFLOW, 3 * 10**8, None)]
    assert [probe.size for probe in library.log if 2**28 + 1 < probe.size < 2**29] == [3e8, 3e8 - 1]


@seeded
@given(sizes, sizes)
def test_a_wrong_expectation_is_never_the_answer(threshold, expected):
    found = Library(failing_from(threshold)).search(hints=[Onset(OVERFLOW, expected)])
    assert onsets(found) == [(OVERFLOW, threshold, None)]


@seeded
@given(st.integers(1, 10**6), st.integers(1, 3), st.integers(1, 50), st.integers(1, 2**40))
def test_first_reaching_is_exact_for_any_rising_count(factor, power, stair, target):
    def count(size):
        return factor * (size // stair) ** power

    size = first_reaching(count, target, 1, 2**50)
    assert count(size - 1) < target <= count(size)


@seeded
@given(st.integers(0, 40), st.sampled_from([5000, 65_536, 123_456]))
def test_one_spurious_pass_anywhere_neither_moves_the_onset_nor_opens_a_window(position, threshold):
    def behaviour(size):
        failures = [probe for probe in library.log if probe.size >= threshold]
        # A failure that passes on its second run counts as the fluke itself.
        lucky = len(failures) == position and size not in [probe.size for probe in failures]
        return OK if lucky else failing_from(threshold)(size)

    library = Library(behaviour)
    found = library.search()
    assert onsets(found) == [(OVERFLOW, threshold, None)]
    flukes = [probe.size for probe in library.log if probe.size >= threshold and probe.passed]
    assert found.flaky == flukes


def test_an_expected_onset_that_fails_in_another_way_is_still_settled_at_once():
    library = Library(lambda size: CRASH if size >= 2**29 else OK)
    found = library.search(largest=6 * 10**8, hints=[Onset(OVERFLOW, 2**29)])
    assert onsets(found) == [(CRASH, 2**29, None)]
    assert {probe.size for probe in library.log if 2**28 + 1 < probe.size < 2**29} == {2**29 - 1}


def test_the_first_of_a_wrapping_counts_windows_ends_where_it_does():
    found = Library(lambda size: OVERFLOW if 12 * size % 2**32 >= 2**31 else OK).search()
    assert onsets(found)[0] == (OVERFLOW, 2**31 // 12 + 1, 2**32 // 12)


@pytest.mark.parametrize(
    ("later_wording", "outcomes"), [("size", [OVERFLOW]), ("key", [OVERFLOW, CRASH])]
)
def test_an_overflow_whose_number_wraps_on_is_no_second_onset(later_wording, outcomes):
    def behaviour(size):
        if size >= 3_472_084:
            return Observation(size, CRASH, wording=later_wording)
        return Observation(size, failing_from(1_736_042)(size), wording="size")

    library = Library(behaviour)
    assert [onset.outcome for onset in library.search().onsets] == outcomes
    assert any(probe.size == 3_472_084 for probe in library.log) == (CRASH in outcomes)


def test_where_probes_take_minutes_only_the_onsets_own_neighbours_run_in_full():
    library = Library(slow_to_fill(overflow_from=2**31))
    wall, overflow = library.search(sites=[site(2**31)]).onsets
    assert (wall.below <= 1049 < wall.size, overflow.size) == (True, 2**31)
    slow = [probe.size for probe in library.log if probe.seconds > 120]
    assert [size for size in slow if size > 2049] == [2**31 - 1]


def site(size, exact=True):
    return judge(Site(size, 32, exact, "n", "Row", "lib.so", other_size=2 * size))


def timed(threshold):
    return lambda size: Observation(size, failing_from(threshold)(size), seconds=size * 2e-8)


def off_the_survey(library):
    return [probe.size for probe in library.log if (probe.size - 1) & (probe.size - 2)]


def test_with_a_trace_an_onset_costs_its_own_two_probes():
    limit = 2**29 - 1
    library, sites = Library(timed(limit)), [site(limit), site(limit + 1), site(2 * limit)]
    assert onsets(library.search(6 * 10**8, sites=sites)) == [(OVERFLOW, limit, None)]
    assert [probe.size for probe in library.log if probe.size > 2**28 + 1] == [limit, limit - 1]


@pytest.mark.parametrize("later", [OK, CRASH])
def test_a_window_below_a_rehearsed_failure_is_found(later):
    sites = [replace(site(2**30), rehearsal=Rehearsal(17, CRASH))]
    library = Library(lambda size: WRONG if 2**29 < size < 7e8 else later if size >= 2**30 else OK)
    assert library.search(sites=sites).largest_ok == 2**29


def test_each_crossing_behind_a_costly_wall_is_tried():
    def behaviour(size):
        return (
            OVERFLOW
            if 2**31 <= size < 2**32
            else Observation(size, OOM if size > 6e8 else OK, seconds=5)
        )

    assert (OVERFLOW, 2**31) in [onset[:2] for onset in onsets(Library(behaviour).search())]


def test_a_harmless_site_is_passed_at_both_of_its_bounds():
    library = Library(timed(2**40))
    found = library.search(largest=10**9, sites=[site(10**8)])
    assert (found.onsets, found.largest_ok) == ([], 10**9)
    at, past, past_unsigned, top = off_the_survey(library)
    assert (at, top) == (10**8, 10**9)
    assert 1 < past / 10**8 < 1.06 > past_unsigned / (2 * 10**8) > 1


def test_a_trace_finds_a_window_that_the_survey_steps_over():
    library = Library(lambda size: OVERFLOW if 300_000 <= size < 600_000 else OK)
    assert library.search().onsets == []
    assert onsets(library.search(sites=[site(300_000)])) == [(OVERFLOW, 300_000, 599_999)]


@settings(seeded, max_examples=60)
@given(sizes, st.lists(st.tuples(sizes, st.booleans()), max_size=4))
def test_a_wrong_trace_is_never_the_answer(threshold, predictions):
    found = Library(timed(threshold)).search(sites=[site(*predicted) for predicted in predictions])
    assert onsets(found) == [(OVERFLOW, threshold, None)]


@settings(seeded, max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([0.1, 0.25]))
def test_failures_that_strike_at_random_hide_no_onset_and_make_none(seed, rate):
    luck = random.Random(seed)

    def behaviour(size):
        unlucky = size > 1 and luck.random() < rate
        return CRASH if unlucky else failing_from(123_456)(size)

    found = Library(behaviour).search()
    assert onsets(found) == [(OVERFLOW, 123_456, None)]


def test_the_size_from_which_checks_do_not_finish_is_narrowed():
    found = Library(lambda size: Observation(size, OK, unchecked=size >= 60_000)).search(10**6)
    assert 60_000 <= found.unchecked_from <= 1.02 * 60_000


def test_a_failure_of_setup_above_the_wall_is_not_narrowed():
    def behaviour(size):
        found = replace(memory_hungry(100)(size), seconds=min(size, 10**7) * 1e-5)
        return replace(found, in_setup=size > 10**8)

    library = Library(behaviour)
    (wall,) = library.search(sites=[site(2**30)]).onsets
    assert wall.below <= 824 * 2**20 // 100 < wall.size
    assert sum(2**26 + 1 < probe.size < 2**27 + 1 for probe in library.log) == 0
