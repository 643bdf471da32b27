"""Traces of published k2 builds. The expected sizes are k2's real limits."""

from pathlib import Path

import pytest

from k2scale import trace_experiments
from k2scale.findings.sites import limiting
from k2scale.findings.wording import describe_failure
from k2scale.probe.experiment import Experiment
from k2scale.records import Budget
from k2scale.units import GIB


def experiment(workload, device="cpu", **options):
    return Experiment(workload, Budget(2 * GIB), options, device)


def first_failure(trace):
    site = limiting(trace.sites)[0]
    assert site.exact
    assert site.failed_rehearsal
    assert site.verdict in ("rehearsed", "confirmed")
    return site


def described(site):
    return site.fails_from, site.bits, site.law, site.function


SMALL = {"frames": 4, "tokens": 4, "states": 4}
NEWEST = {
    "two axes": experiment("index-ragged"),
    "three axes": experiment("index-ragged", axes=3),
    "copies": experiment("index-fsa", arcs=1000),
    "on a card": experiment("compose-hlg", "cuda:0", tokens=20),
    "counts": experiment(str(Path(__file__).with_name("card_counts.py")), "cuda:0"),
    "host only": experiment("determinize", "cuda:0"),
    "pruned": experiment("intersect-dense", pruned=True, **SMALL),
    "graphs": experiment("intersect-dense", **SMALL),
    "tokens": experiment("intersect-dense", grow="tokens", frames=4, states=4),
    "contexts": experiment("rnnt-decode", grow="tokens", batch=1, frames=30, context=4),
    # The second process begins here.
    "lattices": experiment("total-scores"),
}


@pytest.fixture(scope="module")
def traces(newest_k2):
    return dict(zip(NEWEST, trace_experiments(newest_k2, list(NEWEST.values())), strict=True))


def test_the_limits_of_the_newest_release_are_predicted_to_the_element(traces):
    row = "k2::Array2<int>::Row"
    assert described(first_failure(traces["two axes"])) == (536_870_911, 32, "4n + 4", row)
    assert limiting(traces["two axes"].sites)[1].fails_from == 1_073_741_824
    assert described(first_failure(traces["three axes"])) == (268_435_455, 32, "8n + 8", row)
    copies = first_failure(traces["copies"])
    assert (copies.fails_from, copies.function) == (2_136_800, "k2::RaggedShapeFromTotSizes")
    assert any("DeviceIntersector" in site.function for site in traces["on a card"].sites)
    assert traces["host only"].outcome == "unsupported"


def test_each_limit_of_a_card_is_placed_by_the_count_that_k2_is_given(traces):
    sites = [site for site in limiting(traces["counts"].sites) if site.card_limit]
    assert {(site.verdict, site.exact) for site in sites} == {("known", True)}
    assert {(site.card_limit, site.law, site.fails_from, site.until) for site in sites} == {
        ("float-logarithm", "3n", 699_051, 699_051),
        ("float-logarithm", "5n", 838_861, 838_861),  # It steps over the first window.
        ("radix-scratch", "4n", 66_150_001, None),
        ("state-powers", "5n", 85_899_346, None),
        ("merge-path", "18n + 4", 59_652_345, None),
        ("doubled-arcs", "2n", 2**29, None),
        ("segmented-sort", "7n", 210_913_573, None),
        ("block-count", "64n", 2**25 - 3, 2**25 - 1),
        ("swoosh-count", "64n", 2**25, None),
        ("packed-accessor", "12n", 178_956_971, None),
    }
    assert "get_incoming_arcs" in sites[0].python_call


def test_a_second_process_changes_no_verdict_up_to_the_first_failure(traces, newest_k2):
    """A few unrehearsed sites come and go with the state of the heap."""

    def settled(trace):
        last = first_failure(trace).size
        sites = (site for site in trace.sites if site.rehearsal and site.size <= last)
        return [(site.size, site.function, site.verdict) for site in sites]

    (alone,) = trace_experiments(newest_k2, [NEWEST["lattices"]])
    beside = traces["lattices"]
    assert (alone.traced_sizes, settled(alone)) == (beside.traced_sizes, settled(beside))


def test_a_rehearsal_names_the_signal_and_the_callers(traces):
    rehearsal = first_failure(traces["two axes"]).rehearsal
    assert (rehearsal.outcome, rehearsal.signal) == ("crash", "SIGSEGV")
    assert rehearsal.stack[:2] == ["k2::Array2<int>::Row", "k2::IndexAxis0"]


def test_harmless_sites_give_way_to_the_check_that_will_fail(traces):
    site = first_failure(traces["pruned"])
    assert (site.fails_from, describe_failure(site)) == (53_688, "Check failed: n >= 0")
    earlier = [each for each in traces["pruned"].sites if each.size < 53_688]
    assert 42_950 in [each.size for each in earlier]
    assert {each.verdict for each in earlier} == {"harmless"}
    (transpose,) = (each for each in traces["lattices"].sites if each.size == 2_919)
    assert (transpose.function, transpose.verdict) == ("k2::Transpose", "harmless")


@pytest.mark.parametrize(("case", "size"), [("graphs", 65_537), ("tokens", 65_535)])
def test_a_16_bit_field_gives_a_wrong_result(traces, case, size):
    site = first_failure(traces[case])
    assert (site.fails_from, site.bits, site.rehearsal.outcome) == (size, 16, "wrong")
    assert site.function.endswith("InitCompressedArcs")


def test_contexts_that_are_packed_in_64_bits_have_their_function_and_law(traces):
    """A negative state reads stray memory, so the rehearsal may be wrong or may crash."""
    site = first_failure(traces["contexts"])
    assert (site.fails_from, site.bits) == (46_340, 64)
    assert site.law.startswith("2n^4 + 8n^3")
    assert site.function.endswith("RnntDecodingStreams::Advance")


def test_the_oldest_release_fails_the_checks_that_its_users_met(oldest_k2, monkeypatch):
    monkeypatch.setattr("k2scale.predict.has_room_for_two", lambda _: False)  # One start, not two.
    experiments = [experiment("index-skewed"), experiment("compose-hlg")]
    skewed, compose = map(first_failure, trace_experiments(oldest_k2, experiments))
    assert described(skewed) == (65_535, 16, "n + 1", "k2::GetTaskRedirect")
    assert compose.fails_from == 143_346_685
    assert "byte_offset" in describe_failure(compose)
