import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from released import interface
from toy_workloads import write_workload

import k2scale
from k2scale.errors import BadInputError
from k2scale.records import (
    Bisection,
    Budget,
    BuildInfo,
    Conditions,
    Evidence,
    InstructionCount,
    KillReason,
    Laws,
    Limit,
    Machine,
    Outcome,
    Probe,
    Step,
    Trace,
    WorkloadInfo,
)
from k2scale.records.codec import to_json
from k2scale.records.store import FORMAT, Store

# Releases wrote these stores. Never edit them: they stand for the stores that users have.
RELEASES = ("e8bd193", "b124b61", "04cf377")
E8BD193, B124B61, OF_04CF377 = map(Path(__file__).with_name, RELEASES)
# From b124b61's atlas: each kind of record, on two machines, and traces by the methods 1 to 4.
OLD_ATLAS = Path(__file__).with_name("atlas")
CONDITIONS = Conditions(
    BuildInfo("k2", "1.0", "key"), WorkloadInfo("toy", "1"), "cpu", Budget(2**30), Machine("m")
)


def probe(size):
    return Probe(CONDITIONS, size, Outcome.OK)


def test_a_record_comes_back_as_it_was_saved(tmp_path):
    saved = Probe(
        CONDITIONS,
        2**62 - 1,
        Outcome.OOM,
        kill_reason=KillReason.MEMORY,
        steps=[Step("compose", 1.5, counts={"arcs": 3})],
        evidence=Evidence(stdout="\x00\u2028 ∘ \udcff\n"),
    )
    Store(tmp_path).append(saved)
    assert Store(tmp_path).read(Probe) == [saved]


def test_a_subjects_records_are_found_without_reading_the_others(tmp_path, caplog):
    other = Probe(replace(CONDITIONS, workload=WorkloadInfo("other", "1")), 1, Outcome.OK)
    own = [probe(1), Probe(replace(CONDITIONS, limits=Budget(1)), 2, Outcome.OK)]
    (tmp_path / "old.jsonl").write_text(f"damaged\n{json.dumps(to_json(other))}\n")
    for store in (Store(tmp_path), Store(tmp_path, "copied/here")):
        for record in (*own, other):
            store.append(record)
    assert (Store(tmp_path).about(Probe, CONDITIONS), caplog.text) == (own, "")


def test_a_record_is_read_in_any_layout(tmp_path):
    saved = probe(1)
    (tmp_path / "sorted.jsonl").write_text(json.dumps(to_json(saved), sort_keys=True))
    assert Store(tmp_path).read(Probe) == [saved]


def test_a_store_is_read_with_its_subfolders_and_a_copy_counts_once(tmp_path):
    shared = probe(1)
    for subfolder, records in (("local", [shared]), ("atlas/deep", [shared, probe(2)])):
        for record in records:
            Store(tmp_path, subfolder).append(record)
    assert sorted(k2scale.load_results(tmp_path)["size"]) == [1, 2]


@pytest.mark.parametrize(
    "damage", [b'{"format":1,"kind":"pro', b"\xff\x00\x00", b"[1]\n", b'{"format":1}\n']
)
def test_a_torn_record_is_skipped_with_a_warning(tmp_path, caplog, damage):
    Store(tmp_path).append(probe(1))
    (file,) = tmp_path.rglob("*.jsonl")
    file.write_bytes(file.read_bytes() + damage)
    Store(tmp_path).append(probe(2))
    assert sorted(probe.size for probe in Store(tmp_path).read(Probe)) == [1, 2]
    assert f"{file}, line 2" in caplog.text


def test_a_newer_format_is_refused_and_left_untouched(tmp_path):
    newer = tmp_path / "newer.jsonl"
    newer.write_text(json.dumps({**to_json(probe(1)), "format": FORMAT + 1}) + "\n")
    before = newer.read_bytes()
    for use in (lambda store: store.read(Probe), lambda store: store.append(probe(2))):
        with pytest.raises(BadInputError, match="Upgrade k2scale"):
            use(Store(tmp_path))
    assert (list(tmp_path.iterdir()), newer.read_bytes()) == ([newer], before)


def test_fields_that_a_later_release_adds_are_ignored(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({**to_json(probe(7)), "later": 1}) + "\n")
    assert Store(tmp_path).read(Probe)[0].size == 7


def holds(read, stored):
    if isinstance(stored, dict):
        return all(holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize(
    ("store", "kinds"),
    [
        (E8BD193, {Probe, Limit, Bisection}),
        (B124B61, {Probe, Limit, Bisection, Trace}),
        (OF_04CF377, {Probe, Limit, Bisection, Trace, InstructionCount, Laws}),
        (OLD_ATLAS, {Probe, Limit, Bisection, Trace}),
    ],
)
def test_a_released_store_opens_whole(caplog, store, kinds):
    lines = [
        json.loads(line) for f in store.rglob("*.jsonl") for line in f.read_text().splitlines()
    ]
    records = {record.id: record for record in Store(store).records()}
    assert {type(record) for record in records.values()} == kinds
    assert len(records) == len(lines)
    for fields in lines:
        assert holds({**to_json(records[fields["id"]]), "format": 1}, fields)
    for kind in kinds - {Laws}:
        rows = k2scale.load_results(store, kind.KIND)
        assert set(rows["id"]) == {line["id"] for line in lines if line["kind"] == kind.KIND}
    assert not caplog.text


@pytest.mark.parametrize(
    ("store", "onset"),
    [(E8BD193, "65,535"), (B124B61, "2,147,484"), (OF_04CF377, "2,147,484"), (OLD_ATLAS, "65,537")],
)
def test_a_released_store_is_reported(cli, tmp_path, store, onset):
    done = cli("report", "--results", store, "--out", "page")
    page = (tmp_path / "page" / "index.html").read_text()
    assert (done.status, "warning" in done.stderr) == (0, False)
    assert onset in page
    assert [name for name in k2scale.load_results(store)["workload"] if name not in page] == []


def test_a_site_that_was_stored_without_a_verdict_is_not_taken_for_harmless():
    traces = k2scale.load_results(B124B61, "trace")
    assert set(traces["fails_from"]) == {2048, 2_147_484}
    sites = [site for listed in traces["sites"] for site in json.loads(listed)]
    assert all((site["verdict"] == "harmless") == (site["fails_from"] is None) for site in sites)


@pytest.mark.parametrize("release", RELEASES)
def test_watch_goes_on_from_a_released_state(cli, tmp_path, release):
    """That state has 1.1 as its baseline, and remembers the regression from 1.0."""
    shutil.copytree(Path(__file__).with_name(release), tmp_path / "results")
    (file,) = (tmp_path / "results/local/watch").glob("*.json")
    before = json.loads(file.read_text())
    write_workload(tmp_path, interface.TOY)
    for version in interface.LIMITS:
        interface.publish(tmp_path, version)

    (found,) = cli(*interface.WATCH, "--json", env=interface.offline(tmp_path)).json

    steps = [
        (change["good"]["version"], change["bad"]["version"]) for change in found["regressions"]
    ]
    assert steps == [("1.1", "1.2")]
    assert holds(json.loads(file.read_text())["reported"][:1], before["reported"])
