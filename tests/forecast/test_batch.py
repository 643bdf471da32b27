import pytest

from k2scale.forecast.batch import FRAMES, largest_batch
from k2scale.forecast.recorded import Summary
from k2scale.forecast.summary import summarise
from k2scale.graphs.count import Size
from k2scale.records import Basis


def batch(summary, states, arcs, tokens=5):
    return largest_batch(Size(states, arcs), tokens, 2**40, summary, None)


@pytest.mark.parametrize(
    ("states", "arcs", "failing"), [(12_002, 47_999, 29_825), (300_001, 900_000, 1432)]
)
def test_the_copies_stop_where_index_fsa_was_measured_to_fail(states, arcs, failing):
    assert batch(Summary(), states, arcs).by_index_fsa == failing - 1


def test_the_scores_of_every_state_and_frame_bound_the_batch():
    assert batch(Summary(), 12_002, 47_999).by_overflow == 2**31 // (12_002 * (FRAMES + 2))


def test_a_limit_bounds_the_count_that_fills_its_integer(recorder):
    counts = {"lattices": 65_537, "scores": 1_966_110, "state_scores": 1_572_888}
    recorder.limit("intersect-dense", 65_537, counts, unit="utterances", frames=4)
    assert batch(summarise(recorder.store), 10, 30).by_overflow == 65_536


@pytest.mark.parametrize(
    ("grow", "states", "tokens"), [("states", 70_000, 5), ("tokens", 9, 70_000)]
)
def test_no_batch_is_safe_past_a_limit_on_one_graph(recorder, grow, states, tokens):
    counts = {"lattices": 1, "state_scores": 22 * 65_536}
    recorder.limit("intersect-dense", 65_536, counts, unit=grow, grow=grow)
    summary = summarise(recorder.store)
    assert batch(summary, states, 4 * states, tokens).by_overflow == 0
    assert batch(summary, 60_000, 240_000).by_overflow > 0


def test_a_limit_that_no_count_explains_still_holds(recorder):
    recorder.limit("index-fsa", 100, {"arcs": 100_000}, unit="copies")
    assert batch(summarise(recorder.store), 10, 500).by_overflow == 199


def test_a_traced_law_bounds_the_batch_until_probes_refute_it(recorder):
    site = 2**29 // 1000 + 1

    def record_pass(size):
        recorder.ending("index-fsa", size, counts={"arcs": 1000 * size}, unit="copies")
        return batch(summarise(recorder.store), 2, 10**6)

    recorder.trace("index-fsa", [site], unit="copies")
    record_pass(10)
    found = record_pass(20)
    assert (found.by_overflow, found.ceiling.basis) == (536, Basis.PREDICTED)
    record_pass(site + 100)
    assert record_pass(2 * site + 100).by_overflow == 2147
