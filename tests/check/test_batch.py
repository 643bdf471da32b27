from dataclasses import replace

import pytest
from report.made_up import replayed

from k2scale.atlas.summary import load_summary
from k2scale.check.batch import FRAMES, largest_batch
from k2scale.formulas import Term
from k2scale.graphs.count import GraphSize
from k2scale.records import Basis, Bound, Laws, Verdict


def batch(states, arcs, tokens=5, store=None):
    return largest_batch(GraphSize(states, arcs), tokens, 2**40, load_summary(store), None)


@pytest.mark.parametrize(
    ("states", "arcs", "failing"), [(12_002, 47_999, 29_825), (300_001, 900_000, 1432)]
)
def test_the_copies_stop_where_index_fsa_was_measured_to_fail(states, arcs, failing):
    assert batch(states, arcs).by_index_fsa == failing - 1


def test_the_scores_of_every_state_and_frame_bound_the_batch():
    found = batch(12_002, 47_999)
    assert found.by_overflow == 2**31 // (12_002 * (FRAMES + 2))
    assert "batch × states × (frames + 2)" in found.ceiling.source


def test_a_batch_of_tiny_graphs_ends_at_16_bits():
    assert batch(10, 30).by_overflow == 65_536


@pytest.mark.parametrize(("states", "tokens"), [(70_000, 5), (9, 70_000)])
def test_no_batch_is_safe_past_a_limit_on_one_graph(states, tokens):
    assert batch(states, 4 * states, tokens).by_overflow == 0


def test_laws_in_the_users_store_overrule_the_shipped_ones(recorder):
    bound = Bound([Term(4, ["batch", "arcs"])], 2**31, "k2::Step", Verdict.REHEARSED, "SIGSEGV")
    smallest = {"batch": 1, "arcs": 1, "states": 2}
    conditions = recorder.conditions("index-fsa", "99.0", {})
    recorder.store.append(Laws(conditions, list(smallest), smallest, [bound]))
    found = batch(2, 10**6, store=recorder.store)
    assert (found.by_overflow, found.ceiling.basis) == (536, Basis.PREDICTED)


def test_a_stored_replay_adds_what_the_states_of_its_own_version_cost(recorder):
    terms = [Term(32, ["batch", "arcs"]), Term(10, ["batch", "states"])]
    axes = {"arcs": 900, "states": 300}
    replay = replayed(recorder.conditions("index-fsa", "99.0", axes), terms, name="batch", **axes)
    shapes = [replace(probe, bytes=probe.bytes - 2**30) for probe in replay.probes]
    recorder.store.append(replace(replay, shapes=shapes))
    graph, summary = GraphSize(500, 1000), load_summary(recorder.store)
    own, other = (largest_batch(graph, 5, 3_700_000, summary, v) for v in ("99.0", "1.23.4"))
    assert own.by_memory == 100
    assert other.by_memory == pytest.approx(3700 / 32, rel=0.02)
