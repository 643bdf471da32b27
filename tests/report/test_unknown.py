"""The report calls nothing safe that was not shown to be."""

import json
from dataclasses import replace

import pytest
from report.made_up import failed, on, passed, searched, store_of, traced

from k2scale.records import Outcome
from k2scale.report import write_report
from k2scale.units import GIB

GAP = "The workload works in a subprocess."


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Gives report.json, and the text of all three pages."""
    monkeypatch.setattr("k2scale.report.page._draw", lambda *_: None)

    def write(*records):
        out = write_report(store_of(tmp_path / "results", records), tmp_path / "out").parent
        pages = [(out / name).read_text() for name in ("index.html", "report.md", "details.md")]
        return json.loads((out / "report.json").read_text()), pages

    return write


def with_gap(trace):
    return replace(trace, doubts=[GAP])


def kinds(summary):
    return [finding["kind"] for finding in summary["findings"]]


def test_a_whole_trace_and_a_checked_probe_pass(report):
    summary, pages = report(traced(on()), passed(on(), 10))
    assert kinds(summary) == ["ok"]
    assert "none predicted" in pages[1] and "Not known to be safe" not in pages[1]


def test_a_trace_with_a_gap_predicts_nothing(report):
    summary, pages = report(with_gap(traced(on())))
    assert kinds(summary) == ["unknown"]
    assert summary["limits"][0]["builds"][0]["trace_doubts"] == [GAP]
    for page in pages:
        assert "its trace is incomplete" in page
        assert "none predicted" not in page and "no overflow predicted" not in page
    assert GAP in pages[0] and GAP in pages[1]


def test_a_trace_is_stale_once_a_later_one_has_failed(report):
    good = traced(on())
    summary, _ = report(good, replace(traced(on()), outcome=Outcome.CRASH, summary="It crashed."))
    assert kinds(summary) == ["unknown"]
    assert "stale" in summary["findings"][0]["statement"]


def test_memory_is_not_said_to_come_first_where_the_trace_has_a_gap(report):
    probes = [passed(on(), n, resident_bytes=GIB + 64 * n) for n in (1, 2**21, 2**22)]
    summary, _ = report(*probes, with_gap(traced(on(), 2**29)))
    assert [wall["first"] for wall in summary["capacity"][0]["walls"]] == [None, *["overflow"] * 2]


def test_a_run_that_nothing_checked_or_traced_is_no_pass(report):
    summary, _ = report(replace(passed(on(), 10), checked=False))
    assert kinds(summary) == ["unknown"]


def test_a_workload_that_fails_at_random_is_no_pass(report):
    *probes, search = searched(on(), 400)
    summary, pages = report(traced(on()), *probes, replace(search, flaky=[8], failure_rate=0.25))
    assert kinds(summary) == ["unknown"]
    assert all("fails at random" in page for page in pages)


def test_an_undecided_estimate_is_no_bug_and_yet_is_named(report):
    trace = traced(on(), 50_000)
    summary, pages = report(
        replace(trace, sites=[replace(trace.sites[0], exact=False, rehearsal=None)])
    )
    assert summary["bugs"] == []
    assert "It may fail from about 50k arcs (predicted)" in pages[1]


@pytest.mark.parametrize(
    "newer", [[with_gap(traced(on("1.1")))], searched(on("1.1"), 99, oom=100)], ids=["gap", "wall"]
)
def test_a_build_that_could_not_show_a_bug_has_not_fixed_it(report, newer):
    summary, _ = report(traced(on("1.0"), 500), *newer)
    assert (summary["bugs"][0]["current"], summary["changes"]) == (True, [])


def test_a_size_with_no_formula_is_given_with_the_input_that_it_holds_for(report):
    where = on(states=2, tokens=500, grow="tokens")
    summary, pages = report(passed(where, 46_339), failed(where, 46_340, Outcome.WRONG))
    for text in (summary["findings"][0]["statement"], pages[0], pages[1]):
        assert "holds only for states=2" in text
