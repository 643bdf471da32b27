"""Each operation's formula, its changes between builds, and the avoidable allocations."""

import json
from dataclasses import replace

import pytest
from report.made_up import on, passed, replayed, store_of, traced

from k2scale.findings.avoidable import KNOWN_AVOIDABLE
from k2scale.findings.links import JULY_2025
from k2scale.formulas import Term
from k2scale.records import Allocation, Span
from k2scale.records.replays import FAR_SIZE
from k2scale.report import write_report
from k2scale.units import GIB


def line(factor):
    return [Term(factor, ["size"])]


@pytest.fixture
def report(tmp_path):
    def write(*records):
        write_report(store_of(tmp_path / "store", records), tmp_path / "out")
        return json.loads((tmp_path / "out" / "report.json").read_text())

    return write


def test_a_change_lies_between_neighbouring_builds_whatever_the_order_of_the_records(report):
    factors = {"1.10": 16, "1.2": 64, "1.9": 65, "1.11": 32}
    (found,) = report(*(replayed(on(v), line(n)) for v, n in factors.items()))["memory"]
    formulas = [build["peak_formula"] for build in found["builds"]]
    assert formulas == ["64 × size", "65 × size", "16 × size", "32 × size"]
    assert [(c["before"], c["after"], round(c["ratio"], 2)) for c in found["changes"]] == [
        ("1.9", "1.10", 0.25),
        ("1.10", "1.11", 2),
    ]


def test_rough_laws_whose_intervals_overlap_show_no_change(report):
    rough = [replayed(on(v), line(n), scatter=0.3) for v, n in (("1.0", 64), ("1.1", 80))]
    # At its own aim a law has no scatter, so the two are aimed at different sizes.
    (found,) = report(replace(rough[0], aim={"size": 2**29}), rough[1])["memory"]
    assert (len(found["builds"]), found["changes"]) == (2, [])


def test_a_replay_that_a_probe_contradicts_gives_no_formula(report):
    probe = passed(on(), 2**24, resident_bytes=5 * GIB)
    assert report(replayed(on(), line(64)), probe)["memory"] == []


def test_a_replay_with_no_aim_is_shown_below_the_first_overflow(report):
    replay = replace(replayed(on(), line(64)), aim={"size": FAR_SIZE})
    (found,) = report(replay, traced(on(), 2**24))["memory"]
    assert found["point"] == {"size": 2**24 - 1}


def holding_a_known_allocation(commit):
    """Half of the peak lies at the line of the offsets in `IndexAxis0`."""
    where = on(name="arc-sort")
    replay = replayed(replace(where, build=replace(where.build, commit=commit)), line(8))
    offsets = Allocation("k2::GetOldAndNewOffsets", "ragged_ops.cc:392", "malloc", 0, [Span(1, 2)])
    probes = [replace(peak, bytes=2 * peak.bytes) for peak in replay.probes]
    return replace(replay, allocations=[*replay.allocations, offsets], probes=probes)


def test_an_avoidable_allocation_has_its_share_from_the_store(report, tmp_path):
    (found,) = report(holding_a_known_allocation(JULY_2025))["avoidable"]
    assert [(c["label"], c["formula"], c["share"]) for c in found["cases"]] == [
        ("arc-sort", "8 × size", 0.5)
    ]
    assert f"/blob/{JULY_2025}/k2/csrc/ragged_ops.cu#L" in found["url"]
    for name in ("index.html", "report.md"):
        page = (tmp_path / "out" / name).read_text()
        assert found["url"] in page
        assert "50% of arc-sort" in page


def test_another_commit_has_other_code_at_that_line(report):
    assert report(holding_a_known_allocation("0" * 40))["avoidable"] == []


def test_no_two_findings_claim_the_same_blocks():
    claims = [(w, h) for facts in KNOWN_AVOIDABLE for w in facts.workloads for h in facts.holders]
    assert len(claims) == len(set(claims))


def test_names_from_a_store_stay_text(report, tmp_path):
    replay = replayed(on(name="<b>a|b"), line(64))
    block = replace(replay.allocations[0], function="<script>[x](y)|")
    report(replace(replay, allocations=[block]))
    assert "<script>" not in (tmp_path / "out" / "index.html").read_text()
    rows = (tmp_path / "out" / "report.md").read_text().splitlines()
    (row,) = [row for row in rows if "script" in row]
    assert row.replace("\\|", "").count("|") == 8
    assert "[x](y)" not in row
