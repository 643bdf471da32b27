import pytest

from k2scale.atlas.summary import load_summary
from k2scale.check.batch import FRAMES, SYMBOLS, largest_batch, utterance_bytes
from k2scale.formulas import Term
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Basis, Bound, Budget, Laws, Verdict
from k2scale.units import GIB


def batch(tokens, memory_bytes=2**40, store=None):
    return largest_batch(tokens, memory_bytes, load_summary(store), None)


def test_with_word_pieces_the_arcs_of_the_copies_bound_the_batch():
    found = batch(500)
    graph = found.denominator
    assert found.by_index_fsa == (2**31 - 3) // (1 + 2 * graph.states + graph.arcs)
    assert found.by_overflow == 2**31 // (2 * graph.arcs)
    assert "MergeRaggedLayer" in found.ceiling.source


def test_with_phones_the_scores_of_the_numerators_bound_the_batch():
    found = batch(40)
    assert found.by_overflow == 2**31 // ((4 * SYMBOLS + 2) * (FRAMES + 2))
    assert "batch × states × (frames + 2)" in found.ceiling.source


def test_no_batch_is_safe_past_a_limit_on_one_graph():
    assert batch(70_000).by_overflow == 0


@pytest.mark.parametrize("workload", ["index-fsa", "mmi-loss"])
def test_laws_in_the_users_store_count(recorder, workload):
    bound = Bound([Term(4 * 10**6, ["batch"])], 2**31, "k2::Step", Verdict.REHEARSED, "SIGSEGV")
    conditions = recorder.conditions(workload, "99.0", {})
    recorder.store.append(Laws(conditions, ["batch"], {"batch": 1}, [bound]))
    found = batch(40, store=recorder.store)
    assert (found.by_overflow, found.ceiling.basis) == (536, Basis.PREDICTED)


def test_the_batch_that_fits_follows_the_memory():
    assert batch(500, 2**20).by_memory == 0
    each = utterance_bytes(500, FRAMES, SYMBOLS)
    assert batch(500, 9 * GIB + 10 * each).by_memory == batch(500, 9 * GIB).by_memory + 10


@pytest.mark.parametrize(
    "options",
    [{"tokens": 20, "frames": 500, "symbols": 250}, {"tokens": 150, "frames": 20, "symbols": 4}],
)
def test_the_bytes_of_an_utterance_are_those_of_the_real_loss(newest_k2, options):
    with Prober(newest_k2, Experiment("mmi-loss", Budget(GIB), options)) as prober:
        small, large = (prober.probe(size).peak_bytes for size in (15, 30))
    assert utterance_bytes(**options) == pytest.approx((large - small) / 15, rel=0.15)
