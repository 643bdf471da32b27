"""The one rule for "is build B worse than A?", on searches of made-up libraries."""

from dataclasses import replace

import pytest
from report.made_up import on

from k2scale.findings.change import Changes
from k2scale.findings.margins import interval
from k2scale.findings.missing import Undecided, missing_in_probes
from k2scale.findings.regressions import (
    MovedSite,
    find_earlier_site,
    find_moved_sites,
    find_regressions,
    missing_in_sites,
)
from k2scale.findings.rises import may_cost_more
from k2scale.findings.sites import judge
from k2scale.findings.standing import Standing
from k2scale.history.pair import compare_limits
from k2scale.history.searcher import Side
from k2scale.records import Basis, Limit, Onset, Outcome, Probe, Rehearsal, Site, Trace
from k2scale.units import GIB, MIB

LARGEST = 1_000_000
WINDOW = ("overflow", 32_768, 65_535)


def search(*failures):
    """Each failure is an outcome or `derived`, its first size, and the last if it ends."""
    onsets, tried = [], {1, LARGEST}
    for kind, size, *end in failures:
        if kind == "derived":
            onsets.append(Onset(Outcome.OVERFLOW, size, Basis.DERIVED))
        else:
            onsets.append(Onset(Outcome(kind), size, until=end[0] if end else None))
            tried |= {size - 1, size, *end, *(part + 1 for part in end)}
    largest_ok = onsets[0].size - 1 if onsets else LARGEST
    return Limit(on(), 1, LARGEST, largest_ok, onsets, sorted(tried), len(tried))


def behaving_like(found):
    def probe(size):
        measured = [onset for onset in found.onsets if onset.basis is Basis.MEASURED]
        reached = [
            onset.outcome for onset in measured if onset.size <= size <= (onset.until or size)
        ]
        return Probe(on(), size, reached[-1] if reached else Outcome.OK)

    return probe


def regressions(old, new, probing=None):
    found = find_regressions(Standing.of(old), Standing.of(new), probing)
    return [(change.outcome.value, change.size) for change in found]


CASES = {
    "one element less": ([("overflow", 1000)], [("overflow", 999)], [("overflow", 999)]),
    "one element more": ([("overflow", 1000)], [("overflow", 1001)], []),
    "a first failure": ([], [("wrong", 5000)], [("wrong", 5000)]),
    "memory within noise": ([("oom", 1000)], [("oom", 950)], []),
    "more memory": ([("oom", 1000)], [("oom", 800)], [("oom", 800)]),
    "time within noise": ([("timeout", 1000)], [("timeout", 700)], []),
    "more time": ([("timeout", 1000)], [("timeout", 500)], [("timeout", 500)]),
    "another wall": ([("oom", 1000)], [("timeout", 900)], []),
    "a fix uncovers a wall": ([("overflow", 1000)], [("oom", 2000)], []),
    "less memory uncovers an overflow": ([("oom", 100)], [("overflow", 150)], []),
    "lower behind the wall": (
        [("oom", 100), ("overflow", 2048)],
        [("oom", 100), ("overflow", 1024)],
        [("overflow", 1024)],
    ),
    "new behind the wall": (
        [("oom", 100)],
        [("oom", 100), ("overflow", 1024)],
        [("overflow", 1024)],
    ),
    "derived lower": (
        [("oom", 100), ("derived", 2000)],
        [("oom", 100), ("derived", 1000)],
        [("overflow", 1000)],
    ),
    "derived once": ([("oom", 100)], [("oom", 100), ("derived", 1000)], []),
    "the same window": ([WINDOW], [WINDOW], []),
    "above a window": ([WINDOW], [WINDOW, ("overflow", 200_000)], [("overflow", 200_000)]),
    "a window stops ending": ([WINDOW], [WINDOW[:2]], [("overflow", 65_536)]),
    "a window grows": ([WINDOW], [("overflow", 32_768, 70_000)], [("overflow", 65_536)]),
    "a window shrinks": ([WINDOW], [("overflow", 40_000, 50_000)], []),
    "an overflow goes silent": ([("overflow", 1000)], [("wrong", 1000)], [("wrong", 1000)]),
    "an overflow crashes": ([("overflow", 1000)], [("crash", 1000)], [("crash", 1000)]),
    "a wrong result is caught": ([("wrong", 1000)], [("overflow", 1000)], []),
    "the gravest first": (
        [],
        [("overflow", 100, 200), ("wrong", 5000)],
        [("wrong", 5000), ("overflow", 100)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_records_and_probes_give_the_same_answer(case):
    before, after, expected = CASES[case]
    old, new = search(*before), search(*after)
    assert regressions(old, new) == expected
    assert regressions(old, new, (behaving_like(old), behaving_like(new))) == expected
    assert regressions(old, old) == regressions(new, new) == []


def test_a_failure_that_does_not_repeat_is_no_regression():
    old, new = search(), search(("crash", 500))
    assert regressions(old, new, (behaving_like(old), behaving_like(old))) == []


def test_a_window_that_the_old_search_stepped_over_is_no_regression():
    new = search(WINDOW)
    assert regressions(search(), new, (behaving_like(new), behaving_like(new))) == []


def walled(size, idle_mib=200, torch="1.12", huge_pages=False):
    """Out of memory from `size` on, under 512 MiB."""
    where = on(gib=0.5)
    where = replace(where, build=replace(where.build, torch=torch), huge_pages=huge_pages)
    first = Probe(where, 1, Outcome.OK, resident_bytes=idle_mib * MIB)
    return Standing.of(replace(search(("oom", size)), conditions=where), first)


@pytest.mark.parametrize(
    ("old", "new", "worse"),
    [
        pytest.param(walled(1000), walled(880, 235, "1.13"), False, id="torch's import grew"),
        pytest.param(walled(1000), walled(500, 235, "1.13"), True, id="and the operation too"),
        pytest.param(walled(1000), walled(800, 262), True, id="the library's own import grew"),
        pytest.param(walled(1000, 480), walled(800, 486), False, id="a few MiB"),
        pytest.param(walled(1000, huge_pages=True), walled(500), False, id="another allocator"),
    ],
)
def test_a_wall_counts_only_where_the_library_moved_it(old, new, worse):
    assert bool(find_regressions(old, new)) is worse


def site(size, function="Row", exact=True, outcome=Outcome.CRASH, checked=True):
    rehearsal = outcome and Rehearsal(17, outcome, checked=checked)
    known = {"other_size": 2 * size, "rehearsal": rehearsal}
    return judge(Site(size, 32, exact, "some law", function, "lib.so", **known))


def traced(*sites, passing=()):
    probes = [Probe(on(), size, Outcome.OK, checked=True) for size in passing]
    return Standing(on(), probes, traces=[Trace(on(), [1, 2, 3, 4], list(sites))])


HARMLESS = site(1000, "hash", outcome=Outcome.OK)
UNDECIDED = site(1000, "hash", outcome=Outcome.OK, checked=False)
ROUGH = site(1000, "At", exact=False, outcome=None)
KEY = site(1000, "hash")
REFUTING = [interval(bound, 0).high for bound in KEY.bounds]
PREDICTIONS = {
    "halved": (traced(site(GIB)), traced(site(GIB // 2)), GIB // 2),
    "halved and renamed": (traced(site(GIB)), traced(site(GIB // 2, "At")), GIB // 2),
    "a first site": (traced(), traced(site(GIB)), GIB),
    "renamed": (traced(site(GIB)), traced(site(GIB, "At")), None),
    "a lagging index": (traced(site(GIB)), traced(site(GIB - 8)), None),
    "behind the first": (
        traced(site(MIB), site(GIB, "At")),
        traced(site(MIB), site(2 * MIB, "At")),
        None,
    ),
    "refuted": (traced(site(GIB)), traced(KEY, site(GIB), passing=REFUTING), None),
    "halved behind a refuted one": (
        traced(KEY, site(GIB), passing=REFUTING),
        traced(KEY, site(MIB), passing=REFUTING),
        MIB,
    ),
    "probed further in one build": (traced(KEY, passing=REFUTING[:1]), traced(KEY), None),
    "harmless": (traced(site(GIB)), traced(HARMLESS, site(GIB)), None),
    "halved behind a harmless one": (traced(HARMLESS, site(GIB)), traced(HARMLESS, site(MIB)), MIB),
    "undecided": (traced(site(GIB)), traced(UNDECIDED, site(GIB)), 1000),
    "new behind an undecided one": (traced(UNDECIDED), traced(UNDECIDED, site(MIB)), MIB),
    "an estimate appears": (traced(site(GIB)), traced(site(MIB, "At", False), site(GIB)), MIB),
    "an unrehearsed estimate appears": (traced(site(GIB)), traced(ROUGH, site(GIB)), None),
    "a rough law wavers": (traced(site(1200, exact=False)), traced(site(1000, exact=False)), None),
    "a rough law becomes exact": (traced(site(1200, exact=False)), traced(site(1000)), None),
    "a rough law halves": (traced(site(2000, exact=False)), traced(site(1000, exact=False)), 1000),
    "halved behind a rough law": (traced(ROUGH, site(GIB)), traced(ROUGH, site(MIB)), MIB),
    "not traced": (Standing(on()), traced(site(GIB)), None),
}


@pytest.mark.parametrize("case", PREDICTIONS)
def test_only_a_sooner_first_site_is_a_predicted_regression(case):
    old, new, size = PREDICTIONS[case]
    found = find_earlier_site(old, new)
    assert (found and found.size) == size
    assert find_earlier_site(new, new) is None


def moved_sites(old, new):
    """A rehearsal crashes, unless it has passed before. A new trace has only those asked for."""

    def rehearsing(standing):
        def rehearse(sizes):
            crash, (first, *later) = Rehearsal(17, Outcome.CRASH), standing.trace.sites
            tried = [
                judge(own, rehearsal=own.rehearsal or crash if own.size in sizes else None)
                for own in later
            ]
            return replace(standing.trace, sites=[first, *tried])

        return rehearse

    found = find_moved_sites(old, new, rehearsing(old), rehearsing(new))
    return [(own.site.size, own.was and own.was.size) for own in found if own.is_harmful]


FIRST = site(1000)
PAIRS = site(9000, "Pairs", exact=False, outcome=None)
THRICE = site(3000, "Pairs", exact=False, outcome=None)
UNSIGNED = judge(site(1500, "Merge"), bound=3000)
LATER = {
    "a new estimate in a function that had a later one": ([PAIRS], [THRICE, PAIRS], [(3000, 9000)]),
    "another count fails there by chance": (
        [UNSIGNED, PAIRS],
        [UNSIGNED, THRICE, PAIRS],
        [(3000, 9000)],
    ),
    "another count lies within its margin": (
        [site(2990, "Offsets"), PAIRS],
        [site(2990, "Offsets"), THRICE, PAIRS],
        [(3000, 9000)],
    ),
    "rehearsed in an earlier comparison": (
        [PAIRS, site(MIB, "Sum")],
        [site(3000, "Pairs", exact=False), PAIRS, site(MIB // 2, "Sum", outcome=None)],
        [(3000, 9000), (MIB // 2, MIB)],
    ),
    "one count, blamed on another function": (
        [site(3000, "Merge"), PAIRS],
        [site(3000, "Pairs"), PAIRS],
        [],
    ),
    "a new function beside a harmless one": (
        [site(3000, "Offsets", outcome=Outcome.OK)],
        [site(3000, "Offsets", outcome=Outcome.OK), site(3000, "Col", outcome=None)],
        [(3000, None)],
    ),
    "a harmless one turns harmful": (
        [site(3000, "At", outcome=Outcome.OK)],
        [site(3000, "At")],
        [(3000, None)],
    ),
    "the blame moves between two functions": (
        [site(3000, "Merge"), site(3000, "Pairs", False, Outcome.OK), PAIRS],
        [site(3000, "Merge", outcome=Outcome.OK), site(3000, "Pairs", False), PAIRS],
        [],
    ),
    "renamed": ([site(3000, "At", outcome=None)], [site(3000, "Get", outcome=None)], []),
    "inlined": ([site(3000, "At", outcome=None)], [site(3000, "Row", outcome=None)], []),
    "an estimate in a function that had none": ([], [THRICE], []),
}


@pytest.mark.parametrize("case", LATER)
def test_a_site_behind_the_first_failure_counts_if_it_is_sooner_and_does_harm(case):
    old, new, expected = LATER[case]
    assert moved_sites(traced(FIRST, *old), traced(FIRST, *new)) == expected


def test_mending_the_first_failure_excuses_no_site_that_moved():
    old = traced(FIRST, site(9000, "Sum"))
    assert moved_sites(old, traced(site(3000, "Sum"))) == [(3000, 9000)]
    assert moved_sites(old, traced(site(3000, "Sum"), site(9000, "Sum"))) == []


def test_a_harmful_estimate_is_open_until_the_base_is_shown_to_have_harm_later():
    moved = MovedSite(site(3000, "Pairs", exact=False), PAIRS)
    assert (moved.is_harmful, moved.is_open) == (False, True)
    assert not MovedSite(THRICE, PAIRS).is_open


def test_a_new_first_estimate_that_nothing_tested_is_unknown():
    old, new = traced(site(GIB)), traced(ROUGH, site(GIB))
    assert "in At" in missing_in_sites(old, new)[0].sentence
    assert missing_in_sites(old, new, ["At"]) == missing_in_sites(new, new) == []
    assert missing_in_sites(traced(site(100)), traced(site(100), ROUGH)) == []


@pytest.mark.parametrize("name", ["k2::Array2<int>::Row", "Array2::Row", "Row"])
def test_an_accepted_function_is_no_regression_and_hides_none(name):
    known = site(1000, "k2::Array2<int>::Row")
    assert find_earlier_site(traced(), traced(known), [name]) is None
    assert find_earlier_site(traced(), traced(known, site(MIB, "Arrow")), [name]).size == MIB


def test_only_like_traces_are_compared():
    old, new = traced(site(GIB)), traced(site(GIB))
    new.traces.append(replace(traced(site(MIB)).trace, added_libraries=["torch"]))
    assert find_earlier_site(old, new) is None
    new.traces.append(traced(site(GIB // 2)).trace)
    new.traces.append(new.traces[1])
    assert find_earlier_site(old, new).size == GIB // 2


def test_a_trace_that_failed_or_is_of_an_older_method_replaces_no_good_one():
    good = replace(traced(site(GIB)).trace, method=5)
    later = [replace(good, sites=[], outcome=Outcome.OOM), replace(good, sites=[], method=4)]
    assert Standing(on(), traces=[good, *later]).trace is good


def test_probes_of_a_library_that_was_since_rebuilt_clear_no_site():
    old = traced(replace(KEY, library_digest="old"), passing=REFUTING)
    assert old.limiting == []
    new = replace(traced(replace(KEY, library_digest="new")).trace, time="9999")
    assert [site.size for site in replace(old, traces=[old.trace, new]).limiting] == [1000]


def test_a_site_behind_a_measured_failure_limits_nobody():
    def failing(*sites):
        return Standing.of(search(("overflow", 500)), trace=traced(*sites).traces[0])

    assert find_earlier_site(failing(site(GIB)), failing(site(MIB))) is None


def test_a_wrong_result_is_no_worse_than_one_that_was_not_checked():
    assert regressions(replace(search(), unchecked_from=100), search(("wrong", 500))) == []


def test_a_head_that_fails_at_random_is_a_regression():
    def side(limit):
        return Side(None, None, limit, None, None)

    steady, random = side(search()), side(replace(search(), failure_rate=0.25, flaky=[17]))
    (regression,) = compare_limits(steady, random).regressions
    assert "in 25% of runs" in regression.head
    assert compare_limits(random, random).regressions == []


WALL = ("oom", 1000)
UNTESTED = {
    "alike": ({}, {}, [], False),
    "nothing passes": ({"largest_ok": None}, {"largest_ok": None}, [], True),
    "only the base passes nothing": ({"largest_ok": None}, {}, [], False),
    "the head's check ends": ({}, {"unchecked_from": 100}, [], True),
    "both checks end, with room left": ({"unchecked_from": 100}, {"unchecked_from": 100}, [], True),
    "both checks end at a wall": ({"unchecked_from": 600}, {"unchecked_from": 512}, [WALL], False),
    "the head's check ends long before": ({}, {"unchecked_from": 100}, [WALL], True),
    "no check ever finishes": ({"unchecked_from": 1}, {"unchecked_from": 1}, [WALL], True),
    "the head cannot make its inputs": ({}, {"setup_fails_at": 100, "largest_ok": 99}, [], True),
}


@pytest.mark.parametrize("case", UNTESTED)
def test_a_head_is_unknown_where_probes_did_not_test_it(case):
    base, head, failures, is_unknown = UNTESTED[case]
    missing = missing_in_probes(*(replace(search(*failures), **own) for own in (head, base)))
    assert bool(list(missing)) is is_unknown


def test_a_wrong_result_beside_an_unchecked_one_is_unknown():
    (missing,) = missing_in_probes(search(("wrong", 500)), replace(search(), unchecked_from=100))
    assert "wrong at size 500" in missing.sentence


NOISY, QUICK = Undecided("too noisy"), Undecided("too quick", is_excused=True)


@pytest.mark.parametrize(
    ("instructions", "time", "verdict"),
    [
        (None, NOISY, "pass"),
        (NOISY, None, "pass"),
        (NOISY, QUICK, "pass"),
        (NOISY, NOISY, "unknown"),
    ],
)
def test_either_instructions_or_time_show_that_the_work_did_not_grow(instructions, time, verdict):
    found = Changes()
    found.add_work("op", instructions, time)
    assert (found.verdict, bool(found.notes)) == (verdict, True)


@pytest.mark.parametrize(
    ("seconds", "mebibytes", "is_sampled"),
    [((1, 2), 100, False), ((1.5, 2), 100, False), ((1.1, 2.2), 100, True), ((1, 2), 110, True)],
)
def test_only_a_rise_at_both_sizes_calls_for_samples(seconds, mebibytes, is_sampled):
    def passes(times, peak):
        return [Probe(on(), n, Outcome.OK, seconds=times[n], peak_bytes=peak * MIB) for n in (0, 1)]

    assert may_cost_more(passes((1, 2), 100), passes(seconds, mebibytes), 0.1) is is_sampled
    assert may_cost_more([], passes(seconds, mebibytes), 0.1)
