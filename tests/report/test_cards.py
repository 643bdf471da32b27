"""A card's records in the report: whose bug a failure is, and which times count."""

import csv
import json
from dataclasses import replace

import pytest
from report.made_up import failed, ladder, on, passed, searched, store_of

from k2scale.findings.bugs import find_bugs
from k2scale.findings.results import group_records
from k2scale.findings.sites import judge
from k2scale.records import Outcome, Rehearsal, Site, Trace
from k2scale.report import write_report

SHARED = {"foreign_bytes": 2**30, "peak_bytes": 2**20}
ALONE = {"foreign_bytes": 9 * 2**20, "peak_bytes": 2**20}


def built(key, commit="c1", **where):
    conditions = on(**where)
    return replace(conditions, build=replace(conditions.build, key=key, commit=commit))


CPU = built("for the CPU")
CARD = built("for a card", device="cuda:0", machine="node")
FOR_CARD = replace(CPU, device="cuda:0")


def site(function, size, line, **fields):
    rehearsal = Rehearsal(5, Outcome.OVERFLOW)
    known = {"location": f"ops.cu:{line}", "rehearsal": rehearsal, **fields}
    return judge(Site(size, 32, True, "4n", function, "lib.so", **known))


def limit_of_card(name, size, function="k2::Cat"):
    return site(function, size, 1, rehearsal=None, card_limit=name, bound=size)


def trace(where, *sites):
    return Trace(where, [2, 3, 5], list(sites))


def onset(where, size, outcome=Outcome.OVERFLOW):
    return [passed(where, size - 1), failed(where, size, outcome)]


def bugs(*records):
    found = find_bugs(group_records(records))
    return [(bug.function, bug.devices, str(bug.lead.failure.basis)) for bug in found]


ROW = trace(CPU, site("Row", 500, 7))


def test_a_card_confirms_what_the_cpu_only_rehearsed_however_it_ends():
    found = bugs(ROW, *onset(CARD, 500, Outcome.WRONG))
    assert found == [("Row", ["cpu", "cuda"], "measured")]


@pytest.mark.parametrize(
    "records",
    [onset(CARD, 499), onset(built("other", "c2", device="cuda:0", name="other"), 500)],
    ids=["one size sooner", "another commit and workload"],
)
def test_another_failure_of_a_card_confirms_nothing(records):
    assert set(map(str, bugs(ROW, *records))) == {
        str(("Row", ["cpu"], "predicted")),
        str((None, ["cuda"], "measured")),
    }


def test_a_law_in_a_count_is_held_against_the_cards_own_count():
    by_arcs = trace(CPU, site("Row", 500, 7, count="arcs", coefficients=[0, 4]))
    below, at = onset(CARD, 499)
    counted = [
        replace(probe, expected_counts={"arcs": arcs})
        for probe, arcs in ((below, 2**29 - 1), (at, 2**29))
    ]
    assert bugs(by_arcs, *counted) == [("Row", ["cpu", "cuda"], "measured")]


def test_two_variables_of_one_line_stay_two_bugs_with_a_card():
    records = []
    for name, size in (("a", 500), ("b", 900)):
        own = site("Init", size, 7, places=[f"lib.so+{size}"])
        records += [trace(built("for the CPU", name=name), own)]
    records += onset(built("for a card", device="cuda:0", name="b"), 900)
    assert sorted(bugs(*records)) == [
        ("Init", ["cpu"], "predicted"),
        ("Init", ["cpu", "cuda"], "measured"),
    ]


def test_a_limit_of_the_card_is_one_bug_by_any_function_and_has_its_fix():
    other = {"name": "other", "device": "cuda:0"}
    results = group_records(
        [
            trace(FOR_CARD, limit_of_card("merge-path", 300)),
            trace(built("laptop", **other), limit_of_card("merge-path", 70, "k2::RowIds")),
            *onset(CARD, 300, Outcome.CRASH),
            failed(CARD, 450),
        ]
    )
    (bug,) = find_bugs(results)
    assert (bug.function, bug.devices) == ("mgpu::merge_path", ["cuda"])
    assert bug.facts.fix and len(bug.workloads) == 2
    assert [platform.machine.id for platform in results.platforms] == ["node"]


def test_a_late_probe_takes_the_only_cause_before_it_if_the_card_was_traced():
    late = failed(CARD, 450, Outcome.CRASH)
    for_card = trace(FOR_CARD, limit_of_card("merge-path", 300))
    assert bugs(for_card, late) == [("mgpu::merge_path", ["cuda"], "measured")]
    # With no such trace, a limit of the card's own may have come before the CPU's.
    assert bugs(ROW, failed(CARD, 600, Outcome.CRASH)) == [("Row", ["cpu"], "predicted")]


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setattr("k2scale.report.page._draw", lambda *_: None)

    def write(*records):
        out = write_report(store_of(tmp_path / "results", records), tmp_path / "out").parent
        return json.loads((out / "report.json").read_text()), out

    return write


@pytest.mark.parametrize(("size", "words"), [(600, "not known"), (1, "no size limit")])
def test_a_failure_that_is_no_bug_is_still_shown(report, size, words):
    summary, out = report(ROW, failed(CARD, size, Outcome.CRASH))
    assert [bug["devices"] for bug in summary["bugs"]] == [["cpu"]]
    (shown,) = summary["unexplained"]
    assert shown["size"] == size and words in shown["statement"]
    assert all(words in (out / name).read_text() for name in ("index.html", "report.md"))


def test_a_script_for_the_cpu_is_not_shown_with_a_bug_of_the_card(report, tmp_path):
    folder = tmp_path / "results" / "reproducers"
    folder.mkdir(parents=True)
    (folder / "row.py").write_text("# k2scale's workload: index\n")
    summary, _ = report(ROW, *onset(CARD, 300))
    scripts = {bug["function"]: bug["reproducer"] for bug in summary["bugs"]}
    assert scripts["Row"] and not scripts[None]


def test_a_shared_card_gives_memory_and_no_time(report):
    *probes, search = searched(CARD, 2**20, timeout=2**21)
    shared = [replace(probe, gpu=SHARED) for probe in (*ladder(CARD), *probes)]
    summary, out = report(*ladder(CPU), *shared, search)
    (curve,) = (curve for curve in summary["scaling"] if curve["device"] != "cpu")
    assert all(at["peak_bytes"] and at["seconds"] is None for at in curve["points"])
    assert not {"timeout", "comparison"} & {finding["kind"] for finding in summary["findings"]}
    rows = csv.DictReader((out / "probes.csv").read_text().splitlines())
    assert {row["seconds"] for row in rows if row["device"] != "cpu"} == {""}


def test_a_wait_on_a_shared_card_does_not_mark_the_other_times_as_busy(report):
    waited = [replace(probe, gpu=SHARED, waited_seconds=1) for probe in ladder(CARD)]
    summary, _ = report(*waited, passed(CARD, 2**21, gpu=ALONE))
    (curve,) = summary["scaling"]
    assert not curve["contended"] and curve["points"][-1]["seconds"]


def test_the_last_of_several_probes_shared_the_card_though_it_saw_no_other():
    def ending(size, second, gpu):
        return passed(CARD, size, gpu=gpu, wall_seconds=5, time=f"2027-01-02T07:00:{second}+00:00")

    probes = [ending(10, 10, SHARED), ending(20, 12, ALONE), ending(30, 18, ALONE)]
    assert [probe.size for probe in group_records(probes).probes if probe.seconds] == [30]


def test_a_card_that_was_alone_is_drawn_beside_the_cpu(report):
    summary, out = report(*ladder(CPU), *ladder(CARD, gpu=ALONE))
    assert "comparison" in {finding["kind"] for finding in summary["findings"]}
    assert "the CPU" in (out / "plots" / "compare_index-device-time.svg").read_text()
