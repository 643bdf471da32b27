"""Which of the probes and a replay gives each figure of memory."""

import json

import pytest
from report.made_up import on, passed, replayed, store_of, traced

from k2scale import load_results
from k2scale.findings.results import group_records
from k2scale.formulas import Term
from k2scale.report import write_report
from k2scale.report.capacity import Capacity
from k2scale.units import GIB

LINE = [Term(64, ["size"])]
GRID = [Term(8, ["size", "width"])]


def probes(where, largest=2**22):
    sizes = 1, largest // 2, largest
    return [passed(where, size, resident_bytes=GIB + 64 * size) for size in sizes]


def capacity(*records):
    """That of the first record's workload and machine."""
    histories = group_records(records).histories
    where = records[0].conditions
    own = where.workload, where.machine
    return Capacity(next(h for h in histories if (h.workload, h.platform.machine) == own))


def sources(*records):
    return [wall.source for wall in capacity(*records).walls.values()]


def test_a_replay_sees_a_square_that_the_probes_are_too_small_to_show():
    square = replayed(on(), [*LINE, Term(2**-22, ["size", "size"])])
    found = capacity(*probes(on()), square, traced(on(), 2**30))
    assert found.walls[256 * GIB].size == pytest.approx(0.88 * 2**30, rel=0.01)
    assert found.overflow_bytes == pytest.approx(321 * GIB, rel=0.01)
    assert found.sources == "memory from a replay (within 2%)"
    assert "size × size" in found.formula


def test_a_wide_replay_still_overrules_a_curve_that_lies_outside_it():
    square = replayed(on(), [*LINE, Term(2**-22, ["size", "size"])], scatter=0.5)
    assert sources(*probes(on()), square)[-1] == "replay"


def test_probes_outrank_a_replay_only_near_their_own_sizes():
    found = capacity(*probes(on(), 2**28), replayed(on(), LINE), traced(on(), 2**28 + 1))
    assert found.sources == (
        "memory from probes at 16 GiB; from a replay (within 2%) at 64 GiB, at 256 GiB; "
        "measured at the overflow"
    )


def test_a_replay_with_a_wide_interval_loses_and_a_very_wide_one_gives_no_figure():
    assert sources(*probes(on()), replayed(on(), LINE, scatter=0.5)) == ["curve"] * 3
    assert sources(replayed(on(), LINE, scatter=0.5)) == ["replay"] * 3
    assert sources(replayed(on(), LINE, scatter=3)) == []


@pytest.mark.parametrize(
    "replay",
    [
        replayed(on(), [Term(640, ["size"])]),
        replayed(on("0.9"), LINE),
        replayed(on(machine="m2"), LINE),
        replayed(on(revision="2"), LINE),
        replayed(on(topo="modified"), LINE),
    ],
    ids=["a probe contradicts it", "build", "machine", "workload's version", "option"],
)
def test_a_replay_of_something_else_is_not_used(replay):
    assert sources(*probes(on()), replay) == ["curve"] * 3


@pytest.mark.parametrize(("width", "source"), [(8, "replay"), (1, "curve"), (0, "curve")])
def test_a_replay_serves_other_values_of_an_axis_unless_they_may_take_another_branch(width, source):
    replay = replayed(on(width=100), [Term(64 / max(1, width), ["size", "width"])], width=100)
    found = capacity(*probes(on(width=width)), replay)
    assert found.walls[16 * GIB].source == source
    assert found.walls[16 * GIB].size == pytest.approx(15 * 2**24, rel=0.001)


def test_a_builds_own_replay_outranks_the_probes_of_an_older_build():
    replay = replayed(on("2.0"), [Term(16, ["size"])])
    found = capacity(*probes(on("1.0"), 2**28), traced(on("2.0"), 2**40), replay)
    assert found.law.coefficient == pytest.approx(16, rel=0.001)


def test_a_store_of_replays_alone_gives_a_report_and_a_frame(tmp_path):
    store = store_of(tmp_path / "results", [replayed(on(width=8), GRID, width=8)])
    out = write_report(store, tmp_path / "out").parent
    summary = json.loads((out / "report.json").read_text())
    (row,) = summary["capacity"]
    assert (row["peak_formula"], row["seconds_per_element"]) == ("8 × size × width", None)
    assert {wall["source"] for wall in row["walls"]} == {"replay"}
    assert summary["findings"] == []
    for name in ("index.html", "report.md"):
        page = (out / name).read_text()
        assert "8 × size × width" in page
        assert "memory from a replay" in page
        assert "did not run" not in page
    (row,) = load_results(store.root, "replay").itertuples()
    assert (row.peak_formula, row.peak_bytes) == ("8 × size × width", 64 * GIB)
