import json

from k2scale.atlas import summary as summary_module
from k2scale.atlas.known import INT32, Ceilings
from k2scale.atlas.summary import load_summary, summarise, write_summary


def test_the_shipped_summary_has_what_check_needs():
    summary = load_summary()
    assert Ceilings.recorded(summary, None).composition.count < INT32.count
    assert summary.costs_of("compose-hlg", None) and summary.costs_of("index-fsa", None)
    assert summary.costs_of("pipeline", None, "arc-sort-hlg")
    assert summary.import_bytes(None) > 100 * 2**20


def test_a_written_summary_loads_back_equal(recorder, tmp_path, monkeypatch):
    for version in ("1.1", "1.2", "1.3"):
        recorder.limit("index-ragged", 1000, {"indexes": 1000}, version=version)
    recorder.probe("compose-hlg", 10**6, 60)
    monkeypatch.setattr(summary_module, "SHIPPED", tmp_path / "summary.json")
    write_summary(summarise(recorder.store), tmp_path / "summary.json")
    assert load_summary() == summarise(recorder.store)
    assert len(json.loads((tmp_path / "summary.json").read_text())["limits"]) == 1


def test_a_later_search_overrules_an_onset_only_where_it_looked(recorder):
    def found():
        return [limit.size for limit in summarise(recorder.store).limits if limit.size]

    recorder.limit("index-ragged", 1000)
    recorder.limit("index-ragged", to=500)
    assert found() == [1000]
    recorder.limit("index-ragged", 2000)
    assert found() == [2000]
    recorder.limit("index-ragged", to=5000)
    assert found() == []


def test_own_records_overrule_the_shipped_ones_of_the_same_version(recorder):
    def ceiling():
        return Ceilings.recorded(load_summary(recorder.store), "1.23.4").ragged_index.count

    shipped = ceiling()
    recorder.limit("index-ragged", to=1000, version="1.23.4")
    assert ceiling() == shipped
    recorder.limit("index-ragged", 2 * shipped, {"indexes": 2 * shipped}, version="1.23.4")
    assert ceiling() == 2 * shipped - 1


def test_a_nightly_after_its_release_takes_the_limits_and_costs_of_that_release(recorder):
    for version, size in (("0.3.3.dev20210425", 500), ("1.0", 1000), ("1.3", 2000)):
        recorder.limit("index-ragged", size, {"indexes": size}, version=version)
        recorder.probe("compose-hlg", 10**6, size, version=version)
    summary = summarise(recorder.store)
    assert Ceilings.recorded(summary, "1.0.dev20210619").composition.count == 999
    assert summary.costs_of("compose-hlg", "1.0.dev20210619")[0].version == "1.0"


def test_a_version_takes_the_limit_of_the_nearest_one_that_tells(recorder):
    recorder.limit("index-ragged", 1000, {"indexes": 1000}, version="1.2")
    recorder.limit("index-ragged", 800, {"indexes": 800}, version="1.10")
    recorder.limit("index-ragged", to=100, version="1.11")
    recorder.limit("index-ragged", to=5000, version="2.0")
    summary = summarise(recorder.store)
    versions = ("1.0", "1.9", "1.10", "1.12", "2.0")
    limits = [Ceilings.recorded(summary, version).composition.count for version in versions]
    assert limits == [999, 999, 799, 799, INT32.count]


def test_costs_come_from_the_largest_undisturbed_probes(recorder):
    recorder.probe("compose-hlg", 100, 5000)
    recorder.probe("compose-hlg", 10**6, 90)
    recorder.probe("compose-hlg", 10**8, 62)
    recorder.probe("compose-hlg", 2 * 10**8, 60)
    recorder.probe("compose-hlg", 4 * 10**8, 58, waited=900)
    [cost] = summarise(recorder.store).costs
    assert (cost.bytes_per_arc.low, cost.bytes_per_arc.typical, cost.probes) == (58, 60, 3)
    assert (cost.seconds_per_arc, cost.contended) == (1e-6, False)
