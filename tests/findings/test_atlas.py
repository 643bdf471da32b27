"""What the committed atlas says. A change to these is a change to what users are told of k2."""

import io
from pathlib import Path

import pytest
from diagnose.crash_logs import NEGATIVE_SIZE, k2_failure

from k2scale.atlas.summary import SHIPPED, load_summary, summarise, write_summary
from k2scale.explain import explain_log
from k2scale.findings.bugs import find_bugs
from k2scale.findings.results import group_records
from k2scale.records.store import Store

ATLAS = Store(Path(__file__).parents[2] / "results" / "atlas")

# The function, and the workload and the size that lead, in the report's order.
BUGS = [
    ("k2::MultiGraphDenseIntersect::InitCompressedArcs", "intersect-dense", 65_535),
    ("", "rnnt-decode", 46_340),
    ("k2::MultiGraphDenseIntersect::InitFsaInfo", "ctc-loss", 65_535),
    ("k2::MultiGraphDenseIntersect::InitCompressedArcs", "intersect-dense", 65_537),
    ("k2::Array2::Row", "index-ragged", 536_870_911),
    ("k2::RaggedShapeFromTotSizes", "index-fsa", 2_048),
    ("k2::GetFsaVecBasicProperties", "nbest", 42_441),
    ("k2::DeviceIntersector::Forward", "intersect-device", 4_286_393),
    ("k2::FsaVecToTensor", "serialize", 536_870_911),
    ("k2::MultiGraphDenseIntersect::MultiGraphDenseIntersect", "intersect-dense", 2_081),
    ("k2::MultiGraphDenseIntersect::DoStep", "ctc-loss", 17_044),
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
    ("k2::MultiGraphDenseIntersectPruned::GetArcs", "intersect-dense", 434_280_656),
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
    found = [(b.named.function, b.lead.history.workload.name, b.lead.failure.size) for b in bugs]
    assert found == BUGS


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
