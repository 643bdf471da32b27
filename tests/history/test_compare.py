"""The one rule for "is build B worse than A?", on searches of made-up libraries."""

import pytest
from report.made_up import on

from k2scale.history.compare import find_regressions
from k2scale.limits.standing import Standing
from k2scale.records import Basis, Limit, Onset, Outcome, Probe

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
            tried |= {size - 1, size, *end, *(each + 1 for each in end)}
    largest_ok = onsets[0].size - 1 if onsets else LARGEST
    return Limit(on(), 1, LARGEST, largest_ok, onsets, sorted(tried), len(tried))


def behaving_like(found):
    def probe(size):
        measured = [each for each in found.onsets if each.basis is Basis.MEASURED]
        reached = [each.outcome for each in measured if each.size <= size <= (each.until or size)]
        return Probe(on(), size, reached[-1] if reached else Outcome.OK)

    return probe


def regressions(old, new, probing=None):
    found = find_regressions(Standing.of(old), Standing.of(new), probing)
    return [(each.now.value, each.start) for each in found]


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
