"""The files of a report."""

import csv
import json
import re
import shlex
from xml.etree import ElementTree

import pytest
from report.made_up import failed, ladder, on, passed, searched, store_of, traced

from k2scale.errors import BadInputError
from k2scale.records import Outcome, Phase, Probe
from k2scale.report import write_report
from k2scale.units import GIB


@pytest.fixture
def report(tmp_path):
    def write(records, store="results", **options):
        return write_report(store_of(tmp_path / store, records), tmp_path / "out", **options).parent

    return write


def test_the_command_reports_a_search_with_the_command_that_repeats_it(cli, tmp_path):
    store_of(tmp_path / "results", searched(on(row="a b", z=float("inf")), 2047, overflow=2048))
    done = cli("report", "--out", "out", "--json")
    assert done.json == [{"report": str(tmp_path / "out" / "index.html")}]
    summary = json.loads((tmp_path / "out/report.json").read_text())
    assert summary["findings"][0]["statement"] == "k2 1.0 overflows at 2,048 arcs."
    lines = (tmp_path / "out/report.md").read_text().splitlines()
    command = shlex.split(next(line for line in lines if line.startswith("k2scale probe")))
    assert command[2:9] == ["index", "--size", "2048", "--k2", "1.0", "--set", "row=a b"]


def test_a_missing_store_is_bad_input_and_nothing_is_written(cli, tmp_path):
    done = cli("report", "--out", "out", "--results", "typo")
    assert (done.status, "no store at typo" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_an_empty_store_gives_a_page_that_says_so(report):
    assert "holds no results yet" in (report([]) / "index.html").read_text()


def test_a_file_in_place_of_the_folder_is_refused(report, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(BadInputError, match="is a file"):
        report([])


def test_a_new_report_replaces_the_old_one_and_nothing_else(report):
    out = report([passed(on(name="old"), 10)])
    (out / "plots/mine.svg").write_text("mine")
    report([passed(on(name="new"), 10)], store="other", png=True)
    plots = {path.name for path in (out / "plots").iterdir()}
    assert plots == {"mine.svg", "new-time.png", "new-memory.png", "new-cost.png"}
    assert (out / "plots/new-time.png").read_bytes().startswith(b"\x89PNG")


def test_someone_elses_page_is_kept(report, tmp_path, caplog):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/index.html").write_text("mine")
    assert (report([]) / "index.html.1.bak").read_text() == "mine"
    assert "index.html.1.bak" in caplog.text


def test_markup_stays_text_in_markdown_and_svg(report):
    where = on(x=r"<b>$\bad$|[a](b)")
    line = "<img src=x> ``` \x1b[31m\x00"
    out = report([*ladder(where), failed(where, 2**20, line=line)])
    for name in ("report.md", "details.md"):
        prose = re.sub(r"(?ms)^```sh.*?^```", "", (out / name).read_text())
        assert r"&lt;b&gt;\$\\bad\$\|\[a\](b)" in prose
        assert "<" not in prose
    for path in (out / "plots").iterdir():
        assert r"x=<b>$\bad$|[a](b)" in "".join(ElementTree.parse(path).getroot().itertext())


def test_a_formula_stays_text_in_csv(report):
    out = report([failed(on(name="=1+1", x="=2+2"), 10, summary="@SUM(A1)")])
    for name in ("probes.csv", "limits.csv"):
        (row,) = csv.DictReader((out / name).read_text().splitlines())
        assert (row["workload"], row["size"]) == ("'=1+1", "10")
        assert not any(cell.startswith(("=", "@")) for cell in row.values())


def test_machines_get_a_grid_and_a_series_each(report):
    out = report([passed(on(machine=name), 10) for name in ("m1", "m2")])
    assert (out / "index.html").read_text().count('<table class="grid"') == 2
    scaling = json.loads((out / "report.json").read_text())["scaling"]
    assert [(curve["machine"], len(curve["points"])) for curve in scaling] == [("m1", 1), ("m2", 1)]


def test_the_page_is_bounded_and_the_exports_are_not(report):
    places = [on(name=f"w{number}") for number in range(130)]
    places += [on(f"2.{build}", name="w0") for build in range(89)]
    out = report([failed(where, 7, Outcome.UNSUPPORTED) for where in places])
    page = (out / "index.html").read_text()
    assert "10 more rows" in page
    assert "80 of 90 builds" in page
    assert len((out / "limits.csv").read_text().splitlines()) == len(places) + 1


def test_the_walls_leave_the_fixed_cost_apart_and_say_what_comes_first(report):
    probes = [passed(on(), n, resident_bytes=GIB + 64 * n) for n in (1, 2**21, 2**22)]
    out = report([*probes, traced(on(), 2**29)])
    summary = json.loads((out / "report.json").read_text())
    (capacity,) = summary["capacity"]
    assert [(wall["size"], wall["first"]) for wall in capacity["walls"]] == [
        (15 * 2**24, "memory"),
        (63 * 2**24, "overflow"),
        (255 * 2**24, "overflow"),
    ]
    assert (capacity["bytes_per_element"], capacity["seconds_per_element"]) == (64, 1e-6)
    assert "536,870,912: overflow (predicted) in Function1" in (out / "report.md").read_text()
    assert summary["limits"][0]["builds"][0]["onsets"] == []
    (site,) = csv.DictReader((out / "traces.csv").read_text().splitlines())
    assert (site["size"], site["status"]) == (str(2**29), "predicted")


def test_a_size_whose_check_did_not_finish_is_not_said_to_pass(report):
    out = report([passed(on(), 10), Probe(on(), 60, Outcome.OK, Phase.CHECK, seconds=1)])
    for name in ("index.html", "report.md"):
        text = (out / name).read_text()
        assert "unchecked from 60" in text
        assert "passed every size" not in text
    (row,) = csv.DictReader((out / "limits.csv").read_text().splitlines())
    assert row["unchecked_from"] == "60"


def test_the_library_that_ran_is_the_one_blamed(report):
    out = report([failed(on(name="cupy-spgemm"), 10), failed(on(name="torch-index"), 10)])
    findings = json.loads((out / "report.json").read_text())["findings"]
    assert [finding["statement"].split()[0] for finding in findings] == ["scipy", "torch"]
