"""What the committed atlas says. A change to these is a change to what users are told of k2."""

import io
import json

import pytest
from atlas.publish import MANUAL, MEMORY_MANUAL, renewed_manual, renewed_memory_manual
from diagnose.crash_logs import NEGATIVE_SIZE, k2_failure

from k2scale import atlas, write_report
from k2scale.atlas.summary import SHIPPED, load_summary, summarise, write_summary
from k2scale.explain import explain_log
from k2scale.findings.avoidable import KNOWN_AVOIDABLE
from k2scale.findings.bug_facts import KNOWN_BUGS
from k2scale.findings.bugs import find_bugs
from k2scale.findings.card_limits import CARD_LIMITS
from k2scale.findings.links import JULY_2025
from k2scale.findings.results import group_records
from k2scale.records.store import Store
from k2scale.report.bugs import function, script

ATLAS = Store(atlas.ATLAS)


@pytest.fixture(scope="module")
def results():
    return group_records(ATLAS.records())


@pytest.fixture(scope="module")
def bugs(results):
    return find_bugs(results)


def advice(log):
    (explanation,) = explain_log(io.BytesIO(log.encode()), load_summary())
    return " ".join(explanation.advice)


@pytest.fixture(scope="module")
def read(bugs):
    return [bug for bug in bugs if bug.facts]


def test_each_cause_that_was_read_is_one_bug_and_no_bug_that_k2_still_has_is_unread(bugs, read):
    unread = [bug for bug in bugs if not bug.facts]
    assert [(bug.lead.history.label, bug.is_current) for bug in unread] == [
        ("compose-hlg engine=openfst", True),
        ("intersect-device matching=swapped", False),
    ]
    assert sorted(bug.facts.name for bug in read) == sorted(facts.name for facts in KNOWN_BUGS)
    assert len({bug.facts.sources[0].url for bug in read}) == len(read)
    assert all(bug.is_as_read and script(bug, {}).text for bug in read)


def test_the_nearest_bugs_lead_and_issue_1317_stands_above_huge_batches(read):
    names = [bug.facts.name for bug in read]
    assert names.index("pruned_wide_frame") < names.index("dense_batch")
    current = [bug for bug in read if bug.is_current]
    factors = [bug.distance.factor for bug in current]
    assert read[: len(current)] == current and factors == sorted(factors) and factors[0] > 1
    assert all(bug.is_current == (bug.facts.commit == JULY_2025) for bug in read)


def test_each_formula_gives_the_sizes_on_record(read):
    checked = set()
    for bug in read:
        facts, spare = bug.facts, bug.card_limit.spare if bug.card_limit else 0
        spare += facts.name == "swoosh"  # On the CPU, the value that is seen is the last index.
        for case in bug.occurrences:
            onset = facts.onset_in(case.history.workload)
            is_exact = case.failure.exact and (case.site or case.failure.follows_pass)
            is_read = case.build.info.commit == facts.commit or not bug.is_current
            if onset and is_exact and is_read and case.is_established:
                sizes = case.failure.size, *(case.site.bounds if case.site else ())
                assert any(0 <= size - onset <= spare for size in sizes), case.history.label
                checked.add(facts.name)
    # Their workloads have these counts only as they run.
    assert checked >= {facts.name for facts in KNOWN_BUGS} - {"unsorted_matching", "kept_arcs"}


def test_each_limit_of_a_card_is_one_measured_bug_with_its_function(bugs):
    own = [bug for bug in bugs if bug.card_limit]
    assert sorted(bug.card_limit.name for bug in own) == sorted(c.name for c in CARD_LIMITS)
    for bug in own:
        assert any(case.device == "cuda" and case.failure.measured for case in bug.occurrences)
        assert bug.card_limit.function in function(bug) and bug.facts.fix == bug.card_limit.fix


def test_the_card_confirms_what_was_only_derived_and_nothing_behind_its_own_limit(bugs):
    (bug,) = (bug for bug in bugs if bug.named.function == "k2::Array2::Row")
    on_card = {c.history.label: c.failure.measured for c in bug.workloads if c.device == "cuda"}
    assert on_card == dict.fromkeys(("arc-sort", "remove-epsilon", "compose-hlg"), True)


def test_every_fix_that_was_tried_stands_beside_one_bug(bugs):
    fixes = [bug.facts.fix for bug in bugs if bug.facts and bug.facts.fix]
    assert len(set(fixes)) == len(fixes) == 8 + 2


def test_the_cards_records_alone_get_their_causes_from_the_atlas(bugs, tmp_path, monkeypatch):
    monkeypatch.setattr("k2scale.report.page._draw", lambda *_: None)
    page = write_report(tmp_path, results=atlas.ATLAS / "cards")
    report = json.loads(page.with_name("report.json").read_text())
    seen = (bug.location for bug in bugs if "cuda" in bug.devices)
    assert sorted(bug["location"] for bug in report["bugs"]) == sorted(seen)
    assert sorted(failure["size"] for failure in report["unexplained"]) == [1, 139_021, 2_143_197]
    assert "timeout" not in {finding["kind"] for finding in report["findings"]}
    drawn = {path.name for path in tmp_path.glob("plots/compare_*-device-time.svg")}
    assert drawn == {f"compare_{name}-device-time.svg" for name in ("compose-hlg", "index-ragged")}


def test_the_manual_lists_the_bugs_of_the_atlas(bugs):
    is_same = renewed_manual(bugs) == MANUAL.read_text(encoding="utf-8")
    assert is_same, "Renew it: harness/atlas/make.py --step publish"


def test_the_manual_lists_every_avoidable_allocation_of_the_atlas(results):
    page = renewed_memory_manual(results)
    assert all(facts.source.url in page for facts in KNOWN_AVOIDABLE)
    is_same = page == MEMORY_MANUAL.read_text(encoding="utf-8")
    assert is_same, "Renew it: harness/atlas/make.py --step publish"


def test_the_shipped_summary_is_that_of_the_atlas(tmp_path):
    write_summary(summarise(ATLAS), tmp_path / "summary.json")
    is_same = (tmp_path / "summary.json").read_text() == SHIPPED.read_text()
    assert is_same, "Renew it: python -m k2scale.atlas.summary results/atlas"


def test_explain_gives_a_bug_the_builds_that_the_report_does(bugs):
    (bug,) = (bug for bug in bugs if bug.named.function == "k2::Array2::Col")
    text = advice("Check failed: byte_offset >= 0 (-1803461652 vs. 0)")
    assert f"in {bug.named.failure.function}:" in text
    assert f"on record for k2 {bug.builds[0].name} to {bug.builds[-1].name} (" in text
    assert "Later builds still fail at about that size, in k2::Array2<int>::Row" in text


def test_explain_gives_the_formula_beside_the_size_of_one_graph():
    text = advice(k2_failure(NEGATIVE_SIZE, "rnnt_decode"))
    assert "46,340 tokens" in text and "it needs (tokens + 1)^context × states ≤ 2^63" in text
