"""Whether one size works, by all the records of a workload on a build."""

from dataclasses import replace

import pytest
from report.made_up import failed, on, passed, searched, traced

from k2scale.findings.sites import judge
from k2scale.findings.standing import gather
from k2scale.records import Outcome, Phase, Rehearsal
from k2scale.units import GIB


def answers(records, *sizes, memory=None):
    (standing,) = gather(records).values()
    return [str(standing.answer_at(size, memory)) for size in sizes]


def without_check(size, **fields):
    return replace(passed(on(), size), checked=False, **fields)


def with_site(**facts):
    trace = traced(on(), 500)
    return replace(trace, sites=[judge(trace.sites[0], **facts)])


def test_only_the_size_that_was_checked_passes():
    records = [*searched(on(), 400), traced(on())]
    assert answers(records, 399, 400, 401) == ["unknown", "pass", "unknown"]


def test_a_size_fails_between_two_failures_and_is_unknown_beyond_them():
    records = [passed(on(), 99), failed(on(), 100), failed(on(), 200)]
    assert answers(records, 99, 100, 150, 200, 201) == ["pass", "fail", "fail", "fail", "unknown"]
    assert answers([*records, passed(on(), 160)], 150, 160) == ["unknown", "pass"]


def test_a_rehearsed_site_fails_all_larger_sizes_until_a_probe_clears_it():
    assert answers([traced(on(), 500)], 499, 500, 9000) == ["unknown", "fail", "fail"]
    assert answers([traced(on(), 500), passed(on(), 510)], 510, 520) == ["pass", "unknown"]


def test_an_undecided_site_and_the_error_of_an_estimate_are_unknown():
    assert answers([with_site(rehearsal=None)], 9000) == ["unknown"]
    assert answers([with_site(exact=False)], 501, 9000) == ["unknown", "fail"]


def test_a_run_without_a_check_rules_out_a_crash_but_no_wrong_result():
    crash = with_site(rehearsal=Rehearsal(5, Outcome.CRASH))
    assert answers([crash, without_check(600)], 600) == ["unknown"]
    assert answers([traced(on(), 500), without_check(600)], 600) == ["fail"]


def test_a_workload_without_a_check_passes_only_under_a_good_trace():
    broken = replace(traced(on()), outcome=Outcome.CRASH, summary="It crashed.")
    assert answers([traced(on(), 500), without_check(100)], 100) == ["pass"]
    for others in ([], [broken], [traced(on()), broken], [traced(on()), failed(on(), 50)]):
        assert answers([*others, without_check(100)], 100) == ["unknown"]


def test_a_check_that_did_not_finish_is_no_pass():
    assert answers([traced(on()), without_check(100, phase=Phase.CHECK)], 100) == ["unknown"]


def test_a_pass_takes_a_failure_back_only_if_the_code_changed():
    failure = replace(failed(on(), 100, Outcome.CRASH), dependencies=["old"])
    assert answers([failure, passed(on(), 100, dependencies=["old"])], 100) == ["unknown"]
    assert answers([failure, passed(on(), 100, dependencies=["new"])], 100) == ["pass"]
    assert answers([passed(on(), 100), failed(on(), 100, Outcome.WRONG)], 100) == ["fail"]


@pytest.mark.parametrize(
    ("gib", "expected"),
    [
        (None, ["pass", "unknown", "unknown"]),
        (1, ["fail", "fail", "fail"]),
        (4, ["pass", "fail", "fail"]),
        (8, ["pass", "unknown", "unknown"]),
    ],
)
def test_a_wall_answers_only_for_as_much_memory_as_it_had(gib, expected):
    records = passed(on(gib=4), 100, resident_bytes=2 * GIB), failed(on(gib=4), 200, Outcome.OOM)
    assert answers(records, 100, 200, 300, memory=gib and gib * GIB) == expected
