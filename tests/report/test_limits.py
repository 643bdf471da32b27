"""How records combine into limits, and when a regression or a fix is claimed."""

from dataclasses import replace

import pytest
from report.made_up import failed, ladder, on, passed, searched, traced

from k2scale.findings.curves import make_curve
from k2scale.findings.results import group_records
from k2scale.findings.sites import judge
from k2scale.findings.transitions import find_transitions
from k2scale.records import Bisection, Outcome, Phase, Revision
from k2scale.report.changes import describe_transition, tag
from k2scale.report.comparisons import find_comparisons
from k2scale.report.grid import make_bands


def entries(*records):
    (history,) = group_records(records).histories
    bands = make_bands(history, list(history.standings), [], {})
    return [(band.sizes, band.best.text, band.bases) for band in bands]


def described(*records):
    results = group_records(records)
    return [(step, describe_transition(step, results)) for step in find_transitions(results)]


def changes(*records):
    return [(step.kind, text.before, text.after) for step, text in described(*records)]


def tags(*records):
    return [tag(step) for step, _ in described(*records)]


def curve_of(*records):
    (history,) = group_records(records).histories
    return make_curve(history, history.newest)


def test_a_cell_shows_the_overflow_and_the_budget_only_for_want_of_one():
    assert entries(*searched(on(gib=6), 290, oom=291, overflow=2048)) == [
        ("2,048", "overflow", "measured")
    ]
    assert entries(*searched(on(gib=6), 290, oom=291))[0][:2] == (
        "291",
        "out of memory under 6 GiB",
    )


def test_a_larger_budget_supersedes_a_smaller_ones_onset():
    small, large = searched(on(gib=4), 99, oom=100), searched(on(gib=21), 499, oom=500)
    assert entries(*large, *small)[0][:2] == ("500", "out of memory under 21 GiB")


def test_a_pass_above_a_window_does_not_hide_it():
    window = searched(on(), 99, overflow=100, until=200)
    assert entries(*window, passed(on(), 5000))[0][:2] == ("100", "overflow until 200")


def test_a_measured_onset_replaces_the_derived_one():
    derived = searched(on(), 99, oom=100, derived=500)
    assert entries(*derived) == [("500", "overflow", "derived")]
    assert entries(*derived, failed(on(), 500)) == [("500", "overflow", "measured")]


def test_a_later_pass_takes_a_failure_back():
    records = failed(on(), 100, Outcome.CRASH), passed(on(), 100)
    assert entries(*records)[0][:2] == ("100", "largest tried")


def test_a_failure_in_set_up_is_no_limit_of_the_operation():
    no_inputs = failed(on("1.1"), 100, Outcome.CRASH, Phase.SETUP)
    assert entries(passed(on("1.1"), 50), no_inputs)[0][:2] == (
        "50",
        "ran; crash in set-up at 100",
    )
    assert changes(passed(on("1.0"), 100), no_inputs) == []


def test_builds_that_differ_by_noise_share_a_cell_and_others_do_not():
    sizes = {"1.0": 1000, "1.1": 1020, "1.2": 2000}
    records = [r for v, size in sizes.items() for r in searched(on(v), size - 1, oom=size)]
    assert [entry[0] for entry in entries(*records)] == ["1,000 to 1,020", "2,000"]


def test_predictions_join_a_measured_build_and_stay_distinct():
    traces = [traced(on(f"1.{minor}"), 500 if minor else 900) for minor in range(4)]
    probes = passed(on("1.2"), 499), failed(on("1.2"), 500, Outcome.WRONG)
    assert entries(*traces, *probes) == [
        ("900", "overflow", "predicted"),
        ("500", "wrong result", "measured on 1, predicted on 2"),
    ]


def test_two_measured_outcomes_at_one_size_do_not_join():
    records = failed(on("1.0"), 500, Outcome.CRASH), failed(on("1.1"), 500, Outcome.WRONG)
    assert [entry[1] for entry in entries(*records)] == ["crash", "wrong result"]


def test_a_harmless_site_is_no_limit():
    clearing = passed(on(), 500), passed(on(), 510)
    assert entries(traced(on(), 500, 9000, harmless=[500]))[0] == ("9,000", "overflow", "predicted")
    assert entries(traced(on(), 500, 9000), *clearing)[0][0] == "9,000"
    assert entries(traced(on(), 500), *clearing)[0][:2] == ("510", "largest tried")


def test_traces_of_other_libraries_show_no_regression():
    wider = replace(traced(on("1.1"), 500, 9000), added_libraries=["torch"])
    assert changes(traced(on("1.0"), 9000), wider) == []


def test_a_site_that_was_put_to_the_test_on_one_build_only_is_no_change():
    old = traced(on("1.0"), 500)
    old = replace(old, sites=[judge(site, rehearsal=None) for site in old.sites])
    assert changes(old, traced(on("1.1"), 500)) == []
    assert (
        changes(old, traced(on("1.1"), 500), passed(on("1.1"), 499), failed(on("1.1"), 500)) == []
    )


def test_an_untested_site_of_another_function_hides_no_new_one():
    old, new = traced(on("1.0"), 1000, 10**6), traced(on("1.1"), 1000, 10**6)
    untested = replace(old.sites[0], function="Hash", rehearsal=None)
    old, new = (
        replace(old, sites=[untested, old.sites[1]]),
        replace(new, sites=[untested, *new.sites]),
    )
    assert changes(old, new) == [("regression", "k2 1.0", "k2 1.1")]


def test_a_limit_that_moved_is_a_plain_fix_once_probes_confirm_both_sides():
    records = [traced(on("1.0"), 500), traced(on("1.1"), 1000)]
    assert tags(*records) == ["predicted fix"]
    for version, size in (("1.0", 500), ("1.1", 1000)):
        records += [passed(on(version), size - 1), failed(on(version), size)]
    assert tags(*records) == ["fix"]


def test_a_limit_that_halved_is_not_slight_where_probes_see_it_only_at_the_old_one():
    old = passed(on("1.0"), 999), failed(on("1.0"), 1000)
    new = traced(on("1.1"), 500), passed(on("1.1"), 499), failed(on("1.1"), 500)
    ((step, found),) = described(*old, *new, failed(on("1.1"), 999))
    assert tag(step) == "regression"
    assert "Function1" in found.statement
    assert "at 1,000 arcs" in found.statement


def test_two_estimates_show_no_change():
    def estimated(version, size):
        trace = traced(on(version), size)
        return replace(trace, sites=[replace(site, exact=False) for site in trace.sites])

    assert changes(estimated("1.0", 900), estimated("1.1", 500)) == []


def test_a_failure_that_only_a_larger_budget_uncovers_is_no_regression():
    def walled(version):
        small = on(version, gib=1)
        return passed(small, 32), failed(small, 33, Outcome.OOM), failed(small, 2000, Outcome.OOM)

    assert changes(*walled("1.0"), *walled("1.1"), failed(on("1.1", gib=20), 2000)) == []


def test_a_trace_that_failed_hides_no_good_one():
    broken = replace(traced(on()), outcome=Outcome.OOM)
    assert entries(traced(on(), 500), broken)[0][0] == "500"


def test_a_site_that_failed_in_one_workload_is_derived_in_another():
    records = traced(on(), 500), passed(on(), 499), failed(on(), 500), traced(on(name="z"), 70)
    (cell,) = group_records(records).histories[1].standings.values()
    assert (cell.first_overflow.size, str(cell.first_overflow.basis)) == (70, "derived")


def test_probes_of_another_machine_confirm_a_site():
    records = traced(on(), 500), passed(on(machine="m2"), 499), failed(on(machine="m2"), 500)
    cells = group_records(records).standings
    assert [str(cell.first_overflow.basis) for cell in cells] == ["measured"] * 2


def test_a_series_holds_one_allocator_setting_and_prefers_a_users():
    tuned = ladder(replace(on(), huge_pages=True), seconds=1)
    users = ladder(replace(on(), huge_pages=False), seconds=2)
    assert {point.seconds for point in curve_of(*tuned, *users[:3]).points} == {2}
    assert {point.seconds for point in curve_of(*tuned, users[0]).points} == {1}


def test_a_lower_onset_is_a_regression_and_a_higher_one_a_fix():
    sizes = {"1.9": 1000, "1.10": 500, "1.11": 500, "1.12": 1000}
    records = [r for v, size in sizes.items() for r in searched(on(v), size - 1, overflow=size)]
    assert changes(*records) == [("regression", "k2 1.9", "k2 1.10"), ("fix", "k2 1.11", "k2 1.12")]


def test_a_build_that_stopped_short_is_stepped_over():
    records = passed(on("1.0"), 500), passed(on("1.1"), 10), failed(on("1.2"), 500)
    assert changes(*records) == [("regression", "k2 1.0", "k2 1.2")]


@pytest.mark.parametrize(
    "older",
    [
        searched(on("1.0"), 400),
        searched(on("1.0"), 9000, smallest=600),
        searched(on("1.0", gib=1), 99, oom=100),
        [passed(on("1.0"), 9000)],
        searched(on("1.0", machine="m2"), 9000),
        searched(on("1.0", device="cuda:0"), 9000),
        searched(on("1.0", revision="2"), 9000),
    ],
    ids=["below", "above", "oom", "one probe above", "machine", "device", "workload version"],
)
def test_no_regression_is_claimed_against_what_is_not_comparable(older):
    assert changes(*older, *searched(on("1.1"), 499, overflow=500)) == []


def test_memory_onsets_are_compared_only_under_equal_budgets_and_beyond_noise():
    newer = searched(on("1.1", gib=4), 499, oom=500)
    assert changes(*searched(on("1.0", gib=8), 999, oom=1000), *newer) == []
    assert changes(*searched(on("1.0", gib=4), 519, oom=520), *newer) == []
    assert len(changes(*searched(on("1.0", gib=4), 999, oom=1000), *newer)) == 1


def test_a_bisection_confirms_the_change_that_its_probes_show():
    where = on()
    setting = "k2", where.workload, where.device, where.limits, where.machine
    sides = Revision("1.0"), Revision("1.2"), [Revision("1.1")], Outcome.OVERFLOW
    records = passed(on("1.0"), 500), failed(on("1.2"), 500)
    bisection = Bisection(*setting, "limit", 500, "regression", *sides)
    ((_, change),) = described(*records, bisection)
    assert "could not be tested: 1.1" in change.provenance


@pytest.mark.parametrize(("month", "found"), [(3, 1), (7, 2)])
def test_a_bisection_between_two_searched_builds_narrows_their_change(month, found):
    def dated(version, month):
        where = on(version)
        return replace(where, build=replace(where.build, date=f"2022-0{month}-01"))

    where = dated("1.0", 1)
    records = *searched(where, 999, oom=1000), *searched(dated("1.9", 6), 499, oom=500)
    setting = "k2", where.workload, where.device, where.limits, where.machine
    sides = Revision("1.3", date="2022-02-01"), Revision("1.4", date=f"2022-0{month}-01")
    bisection = Bisection(*setting, "limit", 700, "regression", *sides, [], Outcome.OOM)
    listed = described(*records, bisection)
    assert [tag(step) for step, _ in listed] == ["memory regression"] * found
    assert listed[-1][1].provenance == "Bisected to the step from k2 1.3 to k2 1.4."


def test_the_fit_is_not_swayed_by_one_slow_repeat_or_by_fixed_costs():
    probes = [passed(on(), 2**power, seconds=1e-3 + 2**power * 1e-6) for power in range(24)]
    curve = curve_of(*probes, probes[-1], replace(probes[-1], seconds=900))
    assert curve.time.exponent == pytest.approx(1, abs=0.03)


def test_times_from_a_busy_machine_are_left_out_or_marked():
    busy = passed(on(), 2**24, seconds=900, waited_seconds=800)
    curve = curve_of(*ladder(on()), busy)
    assert (curve.points[-1].seconds, curve.points[-1].peak_bytes) == (None, busy.peak_bytes)
    assert not curve.contended
    assert curve_of(busy).contended


def test_a_gpu_curve_shows_the_cards_memory():
    curve = curve_of(passed(on(device="cuda:0"), 10, gpu={"peak_bytes": 777}))
    assert curve.points[0].peak_bytes == 777


def test_openfst_is_set_beside_k2_only_where_all_else_is_equal():
    k2 = passed(on(engine="k2", tokens=5), 1000, seconds=2, peak_bytes=100)
    peer = passed(on(engine="openfst", tokens=5), 1000, seconds=1, peak_bytes=300)
    other = passed(on(engine="openfst", tokens=6), 1000)
    (comparison,) = find_comparisons(group_records([k2, peer, other]).platforms[0])
    assert "OpenFst takes 0.5× the time and 3× the memory of k2 (measured" in comparison.statement


def test_tiny_probes_give_no_exponent_and_do_not_displace_busy_ones():
    tiny = [passed(on(), 2**power) for power in range(8)]
    assert curve_of(*tiny).time is None
    curve = curve_of(*tiny, passed(on(), 2**24, seconds=900, waited_seconds=800))
    assert (curve.contended, curve.timed[-1].size) == (True, 2**24)


def test_an_onset_derived_on_one_build_only_is_no_regression():
    older = searched(on("1.0"), 99, oom=100, overflow=900)
    newer = searched(on("1.1"), 99, oom=100, overflow=900, derived=500)
    assert changes(*older, *newer) == []
