"""H, L, G and LG, judged by k2 and by OpenFst."""

import k2
import kaldifst
import numpy as np
import pytest
import torch

from k2scale.graphs import arrays, lg
from k2scale.graphs.count import count_hlg
from k2scale.graphs.dense import count_dense_hlg_arcs, make_dense_lg
from k2scale.graphs.grammar import GrammarShape, make_grammar
from k2scale.graphs.lexicon import compile_lexicon, make_lexicon
from k2scale.graphs.lg import count_hlg_arcs, make_lg
from k2scale.graphs.tiling import make_bundle
from k2scale.graphs.topology import make_topology
from k2scale.workloads import _adapter, _engines

TOPOLOGIES = ("standard", "modified")
GENERATORS = {
    "L": lambda size, seed=0: make_lexicon(size, 50, seed),
    "G": lambda size, seed=0: make_grammar(GrammarShape.with_arcs(size), seed),
    "LG": lambda size, seed=0: make_lg(size, 50, seed),
    "dense": lambda size, seed=0: make_dense_lg(size, 60, seed),
    "bundle": make_bundle,
}


def same(left, right):
    names = ("sources", "destinations", "labels", "scores", "aux_labels", "aux_row_splits")
    return all(np.array_equal(getattr(left, name), getattr(right, name)) for name in names)


def is_connected(graph):
    fst = _engines.to_openfst(graph)
    kaldifst.connect(fst)
    return _engines.num_arcs(fst) == graph.num_arcs


@pytest.mark.skipif(not hasattr(k2, "ctc_topo"), reason="this build has no ctc_topo")
@pytest.mark.parametrize("topo", TOPOLOGIES)
@pytest.mark.parametrize("tokens", [1, 2, 7, 300])
def test_h_is_k2s_own_ctc_topo(tokens, topo):
    theirs = k2.ctc_topo(tokens, modified=topo == "modified")
    assert same(make_topology(tokens, topo), _adapter.to_graph(theirs))


def test_l_marks_homophones_and_prefixes_and_nothing_else():
    spellings = np.array([[1, 2], [1, 0], [3, 0], [1, 2], [2, 1]], "int32")
    graph = compile_lexicon(spellings, tokens=3)

    def spell(word):
        labels, arc = [], graph.aux_labels.tolist().index(word)
        while True:
            labels.append(graph.labels[arc])
            if graph.destinations[arc] == 0:
                return labels
            arc = graph.sources.tolist().index(graph.destinations[arc])

    # 4 is #0, 5 is #1 and 6 is #2. Word 6 is the word #0.
    assert [spell(word) for word in range(1, 7)] == [[1, 2, 5], [1, 5], [3], [1, 2, 6], [2, 1], [4]]


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_g_has_exactly_the_arcs_or_ngrams_asked_for(order):
    for size in (*range(1, 30), 1000):
        shape = GrammarShape.with_arcs(size, order)
        graph = make_grammar(shape)
        assert graph.num_arcs == size
        assert graph.aux_labels.max() <= shape.words
        assert _adapter.has_property(_adapter.to_fsa(graph), "ARC_SORTED_AND_DETERMINISTIC")
        assert is_connected(graph)
        ngrams = make_grammar(GrammarShape.with_ngrams(size, order)).aux_labels > 0
        assert np.count_nonzero(ngrams) == size


@pytest.mark.parametrize("order", [2, 3, 4])
def test_each_arc_of_g_leads_to_the_longest_history_that_it_can(order):
    shape = GrammarShape.with_ngrams(3000, order)
    graph = make_grammar(shape)
    arcs = [arc for arc in graph.arcs[:, :3].tolist() if arc[2] > 0]
    histories = {0: ()}
    for source, destination, word in arcs:
        if word != shape.backoff_label:
            histories.setdefault(destination, (*histories[source], word))
    states = {history: state for state, history in histories.items()}
    assert len(states) == sum(shape.histories)
    assert max(map(len, states)) == order - 1

    for source, destination, word in arcs:
        before = histories[source]
        words = before[1:] if word == shape.backoff_label else (*before, word)
        suffixes = (words[start:] for start in range(len(words) + 1))
        assert destination == next(states[suffix] for suffix in suffixes if suffix in states)


def test_l_and_g_compose_in_k2_as_in_openfst():
    shape = GrammarShape.with_ngrams(500)
    L, G = make_lexicon(shape.words, 30), make_grammar(shape)
    ours = k2.connect(k2.compose(k2.arc_sort(_adapter.to_fsa(L)), _adapter.to_fsa(G)))
    left = _engines.to_openfst(L)
    kaldifst.arcsort(left, sort_type="olabel")
    theirs = _engines.from_openfst(kaldifst.compose(left, _engines.to_openfst(G)))
    assert inventory(_adapter.to_graph(ours)) == inventory(theirs)


@pytest.mark.parametrize("topo", TOPOLOGIES)
@pytest.mark.parametrize("name, size", [("LG", 700), ("dense", 3)])
def test_h_and_lg_compose_in_k2_as_in_openfst(name, size, topo):
    H, LG = make_topology(60, topo), GENERATORS[name](size)
    ours = k2.compose(_adapter.to_fsa(H), _adapter.to_fsa(LG))
    theirs = kaldifst.compose(_engines.to_openfst(H), _engines.to_openfst(LG), match_side="right")
    ours = _engines.to_openfst(_adapter.to_graph(ours))
    assert inventory(_engines.from_openfst(ours)) == inventory(_engines.from_openfst(theirs))


def inventory(graph):
    """What equal graphs share however they number their states."""
    degrees = np.bincount(graph.sources, minlength=graph.num_states)
    ends = degrees[graph.sources], degrees[graph.destinations]
    return sorted(zip(graph.labels, graph.aux_labels, graph.scores, *ends))


def test_a_graph_comes_back_from_openfst_unchanged():
    graph = GENERATORS["G"](300)
    assert same(_engines.from_openfst(_engines.to_openfst(graph)), graph)


def test_an_openfst_start_state_becomes_state_zero():
    fst = kaldifst.compile("1 0 5 6 0.5\n0 0.25\n", keep_state_numbering=True)
    graph = _engines.from_openfst(fst)
    assert graph.arcs[:, :3].tolist() == [[0, 1, 5], [1, 2, -1]]
    assert graph.scores.tolist() == [-0.5, -0.25]


@pytest.mark.parametrize("tokens", [1, 3, 500])
def test_lg_is_whole_and_counted_exactly_wherever_it_stops(tokens):
    period = len(lg._grow_forest(tokens, 0))
    for size in (*range(1, 40), 5000, period, period + 1, period + 2, 2 * period + 77):
        graph = make_lg(size, tokens)
        assert graph.num_arcs == size
        fsa = _adapter.to_fsa(graph)
        assert _adapter.has_property(fsa, "ARC_SORTED")
        assert _adapter.has_property(fsa, "EPSILON_FREE")
        assert is_connected(graph)
        for topo in TOPOLOGIES:
            assert count_hlg_arcs(size, tokens, topo) == count_hlg(graph, tokens, topo).arcs


@pytest.mark.parametrize("topo", TOPOLOGIES)
@pytest.mark.parametrize("states, tokens", [(1, 1), (1, 120), (7, 3), (4, 50), (300, 250)])
def test_the_dense_lg_is_counted_exactly(states, tokens, topo):
    graph = make_dense_lg(states, tokens)
    assert count_dense_hlg_arcs(states, tokens, topo) == count_hlg(graph, tokens, topo).arcs
    filled = graph.labels[np.diff(graph.aux_row_splits) == 1]
    assert filled.tolist() == [label for label in graph.labels if label % 50 == 0 or label == -1]


def test_the_count_of_hlg_rises_with_every_arc_of_lg():
    for start in (1, 2**40):
        counts = [count_hlg_arcs(size, 500, "standard") for size in range(start, start + 40_000)]
        assert np.diff(counts).min() >= 1


def test_lg_has_skewed_degrees_and_mostly_empty_aux_labels():
    graph = make_lg(100_000)
    degrees = np.bincount(graph.sources)
    assert np.median(degrees) == 1
    assert degrees.max() > 50
    assert 0.3 < np.mean(np.diff(graph.aux_row_splits)) < 0.5


@pytest.mark.parametrize("name", GENERATORS)
def test_a_graph_follows_from_its_seed_however_it_is_cut_into_chunks(name, monkeypatch):
    make = GENERATORS[name]
    whole = make(200, 1)
    assert not same(make(200, 2), whole)
    monkeypatch.setattr(arrays, "_CPU_CHUNK", 61)
    assert same(make(200, 1), whole)


@pytest.mark.parametrize("name", GENERATORS)
def test_a_graph_past_int32_is_refused_before_it_is_allocated(name):
    with pytest.raises(OverflowError, match="do not fit in int32"):
        GENERATORS[name](2**40)


@pytest.mark.parametrize("export", ["__dlpack__", "toDlpack"])
def test_a_foreign_array_reaches_torch_without_a_copy(export):
    owner = torch.arange(6, dtype=torch.int32)
    members = {"size": 6, export: lambda _: torch.utils.dlpack.to_dlpack(owner)}
    foreign = type("Foreign", (), members)()
    assert arrays.to_torch(foreign, "cpu").data_ptr() == owner.data_ptr()


def test_k2_shares_a_graphs_memory():
    graph = make_lg(100)
    seen = _adapter.to_graph(_adapter.to_fsa_vec(graph))
    assert np.shares_memory(seen.arcs, graph.arcs)
    assert np.shares_memory(seen.aux_row_splits, graph.aux_row_splits)
