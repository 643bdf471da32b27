from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from k2scale.findings.sites import derived_size, judge, judge_sites, sites_at
from k2scale.findings.standing import Standing, gather
from k2scale.records import (
    Budget,
    BuildInfo,
    Conditions,
    Evidence,
    Guard,
    Machine,
    Outcome,
    Probe,
    Rehearsal,
    Site,
    Trace,
    WorkloadInfo,
)
from k2scale.records.store import Store
from k2scale.search.confirm import probe_sites

CONDITIONS = Conditions(
    BuildInfo("k2", "1", "key"), WorkloadInfo("op", "1"), "cpu", Budget(2**30), Machine("m")
)
ROW = judge(
    Site(10**6, 32, True, "4n", "Row", "lib.so", other_size=2 * 10**6, places=["lib.so+0x1"])
)
FAILING = judge(ROW, bound=10**6, rehearsal=Rehearsal(17, Outcome.CRASH))
PASSING = replace(ROW, rehearsal=Rehearsal(17, Outcome.OK, checked=True))
GUARDED = replace(FAILING, guard=Guard(10**6, "f", "ValueError:  is too large"))


def probes(outcomes):
    return [
        Probe(CONDITIONS, size, Outcome(outcome), checked=True)
        for size, outcome in outcomes.items()
    ]


@pytest.mark.parametrize(
    ("outcomes", "status", "fails_from"),
    [
        ({999_999: "ok", 10**6: "overflow"}, "confirmed", 10**6),
        ({999_999: "oom", 10**6: "crash"}, "confirmed", 10**6),
        ({10**6: "ok", 10**6 + 1: "ok", 10**6 + 2: "wrong"}, "confirmed", 10**6 + 2),
        ({1_500_000: "ok", 1_999_999: "ok", 2_000_000: "overflow"}, "confirmed", 2 * 10**6),
        ({1_000_100: "ok", 2_000_100: "ok"}, "refuted", None),
        ({1_000_100: "ok", 2_000_100: "oom"}, "predicted", 2 * 10**6),
        ({10**6: "ok"}, "predicted", 10**6),  # another of its instructions may trail this one
        ({10**6: "overflow"}, "predicted", 10**6),  # the failure may have begun anywhere below
        ({999_999: "ok", 10**6: "oom"}, "predicted", 10**6),
        ({10**8: "ok"}, "predicted", 10**6),  # a window may have closed since
    ],
)
def test_a_site_takes_its_status_from_probes(outcomes, status, fails_from):
    (site,) = judge_sites([ROW], probes(outcomes))
    assert (site.status, site.fails_from) == (status, fails_from)


def test_a_pass_that_no_check_saw_refutes_nothing():
    passes = [replace(p, checked=False) for p in probes({1_000_100: "ok", 2_000_100: "ok"})]
    assert judge_sites([ROW], passes) == [ROW]


@pytest.mark.parametrize(
    ("site", "outcomes", "verdict", "status", "fails_from"),
    [
        (ROW, {}, "undecided", "predicted", 10**6),
        (FAILING, {}, "rehearsed", "predicted", 10**6),
        (replace(FAILING, bound=2 * 10**6), {}, "rehearsed", "predicted", 2 * 10**6),
        (FAILING, {1_000_100: "ok"}, "harmless", "refuted", None),
        (GUARDED, {}, "undecided", "predicted", 10**6),
        (PASSING, {}, "harmless", "refuted", None),
        (PASSING, {999_999: "ok", 10**6: "wrong"}, "confirmed", "confirmed", 10**6),
        (replace(ROW, rehearsal=Rehearsal(17, Outcome.OK)), {}, "undecided", "predicted", 10**6),
    ],
)
def test_a_probe_outranks_a_rehearsal(site, outcomes, verdict, status, fails_from):
    (judged,) = judge_sites([site], probes(outcomes))
    assert (judged.verdict, judged.status, judged.fails_from) == (verdict, status, fails_from)


@pytest.mark.parametrize(
    ("line", "verdict"), [("ValueError: 1000000 is too large", "harmless"), ("boom", "confirmed")]
)
def test_a_guard_held_if_a_probe_raised_what_its_rehearsal_did(line, verdict):
    below, failure = probes({999_999: "ok", 10**6: "error"})
    (site,) = judge_sites([GUARDED], [below, replace(failure, evidence=Evidence(line=line))])
    assert site.verdict == verdict


def test_of_sites_at_one_size_an_onset_blames_the_one_whose_rehearsal_failed():
    assert sites_at(10**6, [PASSING, ROW, FAILING]) == [FAILING]


def test_the_nearest_exact_site_explains_an_onset_and_the_evidence_breaks_a_tie():
    near, twin = replace(ROW, size=10**6 + 1, function="Near"), replace(ROW, function="Twin")
    estimate = replace(ROW, exact=False, function="Estimate")
    assert sites_at(10**6, [estimate, near, ROW, twin], "in Twin") == [twin, ROW]
    assert sites_at(1_050_000, [estimate, near, ROW]) == [estimate]


def test_of_unrehearsed_sites_at_one_size_the_innermost_of_the_stack_is_to_blame():
    tied = [replace(ROW, function=name) for name in ("Index", "Closure", "Sort")]
    first = replace(ROW, size=999_000, exact=False, function="ClosureStep")
    stack = "IndexAxis0(int)\nClosureStep(int)\nClosure(int)"
    assert sites_at(10**6, [first, *tied], stack) == [first, tied[1], tied[0], tied[2]]
    assert sites_at(10**6, [first, *tied]) == tied
    assert sites_at(10**6, [first, *tied, FAILING], stack) == [FAILING]


@pytest.mark.parametrize(
    ("before", "output", "verdict"),
    [
        ("Sum()", "Sum()", "undecided"),
        ("Row()", "Row()", "undecided"),
        ("Sum()", "Row()", "confirmed"),
    ],
)
def test_behind_a_failure_only_a_new_stack_confirms_an_unrehearsed_site(before, output, verdict):
    first, below, second = probes({1000: "overflow", 999_999: "oom", 10**6: "overflow"})
    first, second = (
        replace(probe, evidence=Evidence(stdout=text))
        for probe, text in ((first, before), (second, output))
    )
    (site,) = judge_sites([replace(ROW, function="Row")], [first, below, second])
    assert site.verdict == verdict


def test_an_onset_is_derived_only_by_an_exact_law_of_the_same_instruction():
    signed, unsigned = replace(ROW, failed_at=10**6), replace(ROW, failed_at=2 * 10**6)
    own = replace(FAILING, size=500, other_size=707, bound=None)
    assert derived_size(own, [signed]) == (500, signed)
    assert derived_size(own, [unsigned]) == (707, unsigned)
    assert derived_size(judge(own, rehearsal=None), [signed]) is None
    assert derived_size(replace(own, exact=False), [signed]) is None
    assert derived_size(replace(own, places=["lib.so+0x2"]), [signed]) is None
    assert derived_size(replace(own, passed=[500]), [signed]) is None


def test_nothing_is_derived_from_a_rebuilt_library_or_from_one_of_several_suspects():
    failed = replace(ROW, failed_at=10**6, library_digest="a")
    own = replace(FAILING, size=500, bound=500)
    assert derived_size(replace(own, library_digest="a"), [failed]) == (500, failed)
    assert derived_size(replace(own, library_digest="b"), [failed]) is None
    assert derived_size(own, [failed, replace(failed, function="Twin", places=[])]) is None


ESTIMATE = judge(FAILING, exact=False, law="about 2,150n", coefficients=[0, 2**31 / 10**6])
COUNTED = replace(ESTIMATE, error=0.2, observed_count="arcs", per_observed=4.0)


def built(arcs_by_size):
    return [
        Probe(CONDITIONS, size, Outcome.OK, checked=True, counts={"arcs": arcs})
        for size, arcs in arcs_by_size.items()
    ]


@pytest.mark.parametrize(
    ("error", "onset", "blamed"),
    [(0.1, 1_090_000, True), (0.1, 1_200_000, False), (None, 1_200_000, True), (1, 510_000, True)],
)
def test_an_estimate_explains_an_onset_within_its_own_interval(error, onset, blamed):
    assert bool(sites_at(onset, [replace(ESTIMATE, error=error)])) == blamed


@pytest.mark.parametrize(
    ("passes", "fails_from"),
    [
        ([900_000], 10**6),
        ([1_080_000], 1_350_000),
        ([1_080_000, 10**8], 1_350_000),  # a window may lie between them
        ([1_300_000, 10**8], 125_000_000),
        ([10**8], 10**6),
    ],
)
def test_by_its_size_alone_a_pass_moves_an_estimate_and_never_clears_it(passes, fails_from):
    (site,) = judge_sites([ESTIMATE], probes(dict.fromkeys(passes, "ok")))
    assert (site.verdict, site.fails_from, site.limit) == ("rehearsed", fails_from, 2**31)


@pytest.mark.parametrize(
    ("arcs_by_size", "fails_from"),
    [
        ({1_300_000: 2**27}, 5_200_000),
        ({1_300_000: 600_000_000}, None),
        ({800_000: 600_000_000}, None),
        ({100_000: 2**27}, 400_000),
        ({100_000: 50_000_000}, 10**6),
        ({1_300_000: 2**31}, 10**6),  # it has wrapped back
    ],
)
def test_an_observed_count_tells_the_value_that_a_pass_reached(arcs_by_size, fails_from):
    (site,) = judge_sites([COUNTED], built(arcs_by_size))
    assert site.fails_from == fails_from


def test_a_moved_estimate_is_confirmed_where_it_now_lies():
    failure = probes({4_000_000: "crash"})
    (site,) = judge_sites([COUNTED], [*built({3_999_999: 2**29 - 1}), *failure])
    assert (site.verdict, site.fails_from, site.limit) == ("confirmed", 4_000_000, 2**31)


def test_a_bound_keeps_more_digits_than_a_float_has():
    assert judge(FAILING, size=2**60 + 1, bound=2**60 + 1).fails_from == 2**60 + 1


def test_an_estimate_that_an_old_search_cleared_by_size_is_not_harmless():
    assert judge(ESTIMATE, passed=[10**6]).fails_from > 10**6


def test_in_the_atlas_the_byte_offsets_of_pipeline_move_with_its_arcs():
    records = Store(Path(__file__).parents[2] / "results" / "atlas").records("pipeline")
    (standing,) = (s for s in gather(records).values() if 34_945_437 in s.passes)
    (row,) = (site for site in standing.sites if site.function == "k2::Array2<int>::Row")
    assert (row.verdict, row.observed_count) == ("rehearsed", "arcs")
    assert row.fails_from == pytest.approx(2**29 / 164_539_145 * 34_945_437, rel=0.02)


@pytest.mark.parametrize(("site", "most"), [(ESTIMATE, 1), (COUNTED, 3)])
def test_an_estimate_that_keeps_passing_is_not_chased(site, most):
    sizes = []
    prober = SimpleNamespace(smallest=1, probe=lambda n: sizes.append(n) or built({n: 2**28})[0])
    standing = Standing(CONDITIONS, traces=[Trace(CONDITIONS, [10], [site])])
    (moved,) = probe_sites(prober, standing, at_any_size=True).limiting
    assert (len(sizes), moved.fails_from > max(sizes)) == (most, True)


@pytest.mark.parametrize(
    ("outcomes", "fails_from"),
    [
        ({1_050_000: "ok"}, 10**6),
        ({10**6: "wrong", 1_050_000: "ok", 1_060_000: "ok"}, 10**6),
        ({10**6: "ok", 1_050_000: "ok"}, None),
    ],
)
def test_one_lucky_check_clears_no_silent_site(outcomes, fails_from):
    silent = judge(FAILING, rehearsal=Rehearsal(17, Outcome.WRONG, checked=True))
    (site,) = judge_sites([silent], probes(outcomes))
    assert site.fails_from == fails_from
