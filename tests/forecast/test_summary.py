import json

from k2scale.forecast import summary as summary_module
from k2scale.forecast.recorded import INT32, Ceilings
from k2scale.forecast.summary import load_summary, summarise, write_summary
from k2scale.records import Outcome


def test_the_shipped_summary_has_what_check_needs():
    summary = load_summary()
    assert Ceilings.recorded(summary, None).composition.count < INT32.count
    assert {"compose-hlg", "index-fsa"} <= {cost.workload for cost in summary.costs}


def test_a_written_summary_loads_back_equal(recorder, tmp_path, monkeypatch):
    recorder.limit("index-ragged", 1000, {"indexes": 1000}, axes=2)
    recorder.probe("compose-hlg", 10**6, 60)
    monkeypatch.setattr(summary_module, "SHIPPED", tmp_path / "summary.json")
    write_summary(summarise(recorder.store), tmp_path / "summary.json")
    assert load_summary() == summarise(recorder.store)
    assert len(json.loads((tmp_path / "summary.json").read_text())["limits"]) == 1


def test_a_later_search_overrules_an_onset_only_where_it_looked(recorder):
    def found():
        return [(k.outcome, k.size, k.largest_ok) for k in summarise(recorder.store).limits]

    recorder.limit("index-ragged", 1000)
    recorder.limit("index-ragged", to=500)
    assert found() == [(Outcome.OVERFLOW, 1000, 999)]
    recorder.limit("index-ragged", 2000)
    assert found() == [(Outcome.OVERFLOW, 2000, 1999)]
    recorder.limit("index-ragged", to=5000)
    assert found() == [(None, None, 5000)]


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
    assert (cost.seconds_per_arc.high, cost.contended) == (1e-6, False)
    assert cost.process_bytes == 100 * 2**20
