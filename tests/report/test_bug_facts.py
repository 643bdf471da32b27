"""Which failures take the facts that were read in k2's source, and how the report shows those."""

import json
from dataclasses import replace

import pytest
from report.made_up import on, store_of

from k2scale.findings.bugs import find_bugs
from k2scale.findings.inequality import Inequality
from k2scale.findings.links import JULY_2025
from k2scale.findings.results import group_records
from k2scale.findings.sites import judge
from k2scale.records import Outcome, Rehearsal, Site, Trace
from k2scale.report import write_report

TOPOLOGY = {"name": "ctc-topo", "topo": "standard"}
URL = f"https://github.com/k2-fsa/k2/blob/{JULY_2025}/k2/csrc/fsa_algo.cu#L793"


def trace(function, size, line=None, commit=JULY_2025, stack=(), package="k2", **workload):
    where = on(**workload)
    where = replace(where, build=replace(where.build, commit=commit, package=package))
    rehearsal = Rehearsal(5, Outcome.CRASH, stack=list(stack))
    site = Site(size, 32, True, "4n", function, "lib.so", location=line, rehearsal=rehearsal)
    return Trace(where, [2, 3, 5], [judge(site)])


def names(*records):
    return [bug.facts and bug.facts.name for bug in find_bugs(group_records(records))]


@pytest.mark.parametrize(
    ("formula", "onset"),
    [
        ("(tokens + 1) × (tokens + 2) < 2^31", 46_340),
        ("tokens ≤ 2^16", 65_537),
        ("batch × max(tokens − 1, 5) / 2 < 1,000", 501),
        ("min(tokens, 5) < 2^31", None),
    ],
)
def test_a_formula_breaks_at_its_first_failing_size(formula, onset):
    assert Inequality(formula).onset({"batch": 4}, "tokens") == onset


def test_the_formula_tells_two_bugs_of_one_function_apart_in_a_build_without_lines():
    modified = trace("k2::CtcTopo", 2**29, commit="other", name="ctc-topo", topo="modified")
    standard = trace("k2::CtcTopo", 46_340, commit="other", **TOPOLOGY)
    assert names(modified, standard) == ["ctc_topo", "ctc_topo_modified"]


@pytest.mark.parametrize(
    "record",
    [
        trace("k2::CtcTopo", 1000, commit="other", **TOPOLOGY),
        trace(
            "k2::RandomPaths", 1000, commit="other", name="nbest", grow="paths", batch=1, frames=9
        ),
        trace("k2::RandomPaths", 1000, "fsa_utils.cu:5"),
        trace("k2::Other", 1000, "fsa_algo.cu:793", commit="other"),
        trace("k2::CtcTopo", 46_340, package="fork", **TOPOLOGY),
    ],
    ids=["two candidates", "another size", "another line", "another commit", "another library"],
)
def test_a_new_bug_does_not_borrow_the_facts_of_an_old_one(record):
    assert names(record) == [None]


def test_the_stack_tells_a_signed_reader_from_the_merge_map_itself():
    def harms_in(function):
        return names(trace("k2::MergeRaggedLayer", 900, "ragged_utils.cc:237", stack=[function]))

    assert harms_in("k2::rnnt_decoding::RnntDecodingStreams::FormatOutput") == ["rnnt_wide_frame"]
    assert harms_in("k2::Merge") == ["pruned_wide_frame"]


@pytest.mark.parametrize("commit", [JULY_2025, "other"])
def test_a_row_has_its_facts_and_says_when_they_are_of_another_commit(tmp_path, commit):
    records = [
        trace("k2::Unread", 5, "new.cu:1", commit),
        trace("k2::CtcTopo", 46_340, "fsa_algo.cc:800", commit, **TOPOLOGY),
    ]
    out = write_report(store_of(tmp_path / "results", records), tmp_path / "out").parent
    known, unread = json.loads((out / "report.json").read_text())["bugs"]
    assert (known["variable"], known["url"], [*known["terms"]]) == ("num_arcs", URL, ["tokens"])
    assert known["location"] == ("fsa_algo.cu:793" if commit == JULY_2025 else "fsa_algo.cc:800")
    assert (known["distance"]["factor"], known["distance"]["axis"]) == (93, "tokens")
    assert "k2.ctc_topo(n)" in known["reproducer"]
    assert (unread["location"], unread["url"]) == ("new.cu:1", None)
    for name in ("index.html", "details.md"):
        text = (out / name).read_text()
        assert all(part in text for part in (URL, "93×", "k2.ctc_topo(n)", "Unread"))
        assert ("its lines may differ" in text) == (commit != JULY_2025)
