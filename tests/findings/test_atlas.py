"""What the committed atlas says. A change to these is a change to what users are told of k2."""

import io
import json
from pathlib import Path

import pytest
from diagnose.crash_logs import NEGATIVE_SIZE, k2_failure

from k2scale import atlas, write_report
from k2scale.atlas.summary import SHIPPED, load_summary, summarise, write_summary
from k2scale.explain import explain_log
from k2scale.findings.bugs import find_bugs
from k2scale.findings.card_limits import CARD_LIMITS
from k2scale.findings.results import group_records
from k2scale.records.store import Store
from k2scale.symbols import short_name

ATLAS = Store(atlas.ATLAS)
MANUAL = Path(__file__).parents[2] / "docs" / "k2-limits.md"

# The function, and the workload and the size that lead, in the report's order.
BUGS = [
    ("k2::MultiGraphDenseIntersect::DoStep", "ctc-loss", 17_044),
    ("k2::MultiGraphDenseIntersect::InitCompressedArcs", "intersect-dense", 65_535),
    ("", "rnnt-decode", 46_340),
    ("k2::MultiGraphDenseIntersect::InitFsaInfo", "ctc-loss", 65_535),
    ("k2::MultiGraphDenseIntersect::InitCompressedArcs", "intersect-dense", 65_537),
    ("k2::GetTransposeReordering", "shortest-path", 5_419),
    ("k2::DeviceIntersector::ForwardSortedA", "k2_card_cases.py", 32_768),
    ("k2::SwooshForward", "k2_card_cases.py", 2**31),
    ("k2::Array2::Row", "index-ragged", 536_870_911),
    ("mgpu::merge_path", "serialize", 268_435_550),
    ("k2::RaggedShapeFromTotSizes", "index-fsa", 2_048),
    ("k2::GetTransposeReordering", "shortest-path", 17_617),
    ("k2::GetFsaVecBasicProperties", "nbest", 42_441),
    ("k2::NumBlocks", "k2_card_cases.py", 2_147_483_393),
    ("k2::DeviceIntersector::Forward", "intersect-device", 4_286_393),
    ("k2::FsaVecToTensor", "serialize", 536_870_911),
    ("k2::MultiGraphDenseIntersect::MultiGraphDenseIntersect", "intersect-dense", 2_081),
    ("k2::Index1DImpl", "compose-lg", 536_870_913),
    ("k2::CtcTopo", "ctc-topo", 46_340),
    ("k2::ExclusiveSum", "rnnt-decode", 268_435_454),
    ("k2::MergeRaggedLayer", "intersect-dense", 42_948),
    ("k2::MultiGraphDenseIntersect::InitFsaInfo", "intersect-dense", 65_536),
    (
        "k2::MultiGraphDenseIntersectPruned::MultiGraphDenseIntersectPruned",
        "intersect-dense",
        53_688,
    ),
    ("k2::SortSublists", "k2_card_cases.py", 1_476_395_009),
    ("k2::MultiGraphDenseIntersectPruned::GetArcs", "intersect-dense", 434_280_656),
    ("k2::GetStateBatches", "k2_card_cases.py", 13_421_773),
    ("k2::MutualInformationCuda", "k2_card_cases.py", 8_192),
    ("k2::CtcTopo", "ctc-topo", 536_870_912),
    ("k2::MergeRaggedLayer", "intersect-dense", 1_073_741_816),
    ("k2::IntersperseRaggedLayer", "intersect-dense", 6_132),
    ("k2::StackAxis0", "rnnt-decode", 42_950),
    ("k2::MakeTransposable", "shortest-path", 32_768),
    ("k2::RandomPaths", "nbest", 2_143_198),
    ("k2::ComputeEpsilonClosureOneIter", "remove-epsilon", 139_022),
    ("k2::Array2::Col", "total-scores", 8_192),
    ("k2::GetTaskRedirect", "index-skewed", 65_535),
    ("k2::Cat", "serialize", 134_217_728),
    ("k2::Tensor::Init", "index-fsa", 512),
]


@pytest.fixture(scope="module")
def bugs():
    return find_bugs(group_records(ATLAS.records()))


def advice(log):
    (explanation,) = explain_log(io.BytesIO(log.encode()), load_summary())
    return " ".join(explanation.advice)


def test_the_atlas_has_its_bugs(bugs):
    found = [
        (
            short_name(bug.facts.function or ""),
            bug.lead.history.workload.name,
            bug.lead.failure.size,
        )
        for bug in bugs
    ]
    assert found == BUGS


def test_each_limit_of_a_card_is_one_measured_bug(bugs):
    own = [bug for bug in bugs if bug.card_limit]
    assert sorted(bug.card_limit.name for bug in own) == sorted(c.name for c in CARD_LIMITS)
    assert all(bug.devices == ["cuda"] and bug.lead.failure.measured for bug in own)


def test_the_card_confirms_what_was_only_derived_and_nothing_behind_its_own_limit(bugs):
    (bug,) = (bug for bug in bugs if bug.named.function == "k2::Array2::Row")
    on_card = {c.history.label: c.failure.measured for c in bug.workloads if c.device == "cuda"}
    assert on_card == dict.fromkeys(("arc-sort", "remove-epsilon", "compose-hlg"), True)


def test_every_fix_that_was_tried_stands_beside_one_bug(bugs):
    fixes = [bug.facts.fix for bug in bugs if bug.facts.fix]
    assert len(set(fixes)) == len(fixes) == 8 + 2


def test_the_cards_records_alone_get_their_causes_from_the_atlas(bugs, tmp_path, monkeypatch):
    monkeypatch.setattr("k2scale.report.page._draw", lambda *_: None)
    page = write_report(tmp_path, results=atlas.ATLAS / "cards")
    report = json.loads(page.with_name("report.json").read_text())
    seen = (bug.facts.location or "" for bug in bugs if "cuda" in bug.devices)
    assert sorted(bug["location"] or "" for bug in report["bugs"]) == sorted(seen)
    assert sorted(failure["size"] for failure in report["unexplained"]) == [1, 139_021, 2_143_197]
    assert "timeout" not in {finding["kind"] for finding in report["findings"]}
    drawn = {path.name for path in tmp_path.glob("plots/compare_*-device-time.svg")}
    assert drawn == {f"compare_{name}-device-time.svg" for name in ("compose-hlg", "index-ragged")}


@pytest.mark.parametrize("limit", [c for c in CARD_LIMITS if c.is_card_only], ids=lambda c: c.name)
def test_the_manual_gives_a_cards_limit_as_the_data_does(limit):
    text = MANUAL.read_text()
    (row,) = (line for line in text.splitlines() if f"| `{limit.location}` |" in line)
    facts = limit.function, f"{limit.first:,} {limit.quantity}", limit.cause, limit.failure
    assert all(fact in row for fact in facts) and (limit.fix or "") in text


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


def test_explain_says_that_a_size_with_no_formula_is_that_of_one_graph():
    text = advice(k2_failure(NEGATIVE_SIZE, "rnnt_decode"))
    assert "46,340 tokens" in text and "with another graph or shape it may come sooner" in text
