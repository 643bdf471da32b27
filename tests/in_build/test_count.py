"""The count, and the graph readers, against real k2."""

import gzip
import os

import numpy as np
import pytest
import torch

from k2scale.errors import BadInputError
from k2scale.graphs.count import GraphSize, count_hlg
from k2scale.graphs.files import read_graph
from k2scale.graphs.graph import Graph
from k2scale.graphs.topology import make_topology
from k2scale.workloads import _adapter

import k2  # isort: skip


def random_graph(seed, states, arcs, labels, epsilons=0.0):
    rng = np.random.default_rng(seed)
    table = np.zeros((arcs, 4), np.int32)
    table[:, 0] = np.sort(rng.integers(0, states, arcs))
    table[:, 1] = rng.integers(0, states, arcs)
    table[:, 2] = rng.integers(1, labels + 1, arcs) * (rng.random(arcs) >= epsilons)
    table[:, 3] = (rng.integers(-64, 1, arcs) / 8).astype(np.float32).view(np.int32)
    is_final = rng.random(arcs) < 0.05
    is_final[-1] = True
    table[is_final, 1:3] = states, -1
    return Graph(table, np.where(is_final, -1, rng.integers(0, 9, arcs)).astype(np.int32))


def composed_size(graph, tokens, topo):
    h = _adapter.to_fsa(make_topology(tokens, topo))
    hlg = k2.compose(h, k2.arc_sort(_adapter.to_fsa(graph)), inner_labels="tokens")
    return GraphSize(_adapter.num_states(hlg), _adapter.num_arcs(hlg))


@pytest.mark.parametrize("topo", ["standard", "modified"])
@pytest.mark.parametrize("epsilons", [0.0, 0.1, 0.6])
def test_the_count_equals_k2s_on_random_graphs(topo, epsilons):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        states, tokens = int(rng.integers(1, 300)), int(rng.integers(1, 12))
        # Few arcs leave states unreachable, and some labels lie above the tokens.
        arcs = int(states * rng.uniform(0.3, 5)) + 2
        graph = random_graph(seed, states, arcs, tokens + seed % 3, epsilons)
        assert count_hlg(graph, tokens, topo) == composed_size(graph, tokens, topo), seed


@pytest.mark.parametrize("topo", ["standard", "modified"])
def test_the_count_equals_k2s_on_a_graph_of_several_chunks(topo):
    graph = random_graph(0, 70_000, 150_000, 21, epsilons=0.1)
    assert count_hlg(graph, 20, topo) == composed_size(graph, 20, topo)


def assert_same_graph(left, right):
    for name in ("sources", "destinations", "labels", "scores", "aux_labels", "aux_row_splits"):
        np.testing.assert_array_equal(getattr(left, name), getattr(right, name))


def with_ragged_words(graph):
    sizes = np.arange(graph.num_arcs) % 3
    splits = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
    return Graph(graph.arcs, np.arange(1, splits[-1] + 1, dtype=np.int32), splits)


def test_openfst_text_reads_as_k2_reads_it(tmp_path):
    text = "2 0 1 5 0.5\n0 1 2 0 1.25\n2 1 3 6 0\n1 2 0 0 2\n1 0.75\n0\n"
    (tmp_path / "G.txt").write_text(text)
    expected = _adapter.to_graph(k2.Fsa.from_openfst(text, acceptor=False))
    assert_same_graph(read_graph(tmp_path / "G.txt"), expected)


def test_the_text_that_k2_writes_reads_back(tmp_path):
    graph = random_graph(1, 20, 80, 5)
    (tmp_path / "LG.txt").write_text(k2.to_str(_adapter.to_fsa(graph)))
    assert_same_graph(read_graph(tmp_path / "LG.txt"), graph)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("wrap", [_adapter.to_fsa, _adapter.to_fsa_vec])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_saved_fsa_reads_back(tmp_path, ragged, wrap, zipped):
    graph = random_graph(2, 20, 80, 5)
    graph = with_ragged_words(graph) if ragged else graph
    fsa = wrap(graph)
    fsa.symbols = k2.SymbolTable.from_str("<eps> 0\na 1")
    torch.save(fsa.as_dict(), tmp_path / "LG.pt", _use_new_zipfile_serialization=zipped)
    (tmp_path / "LG.pt.gz").write_bytes(gzip.compress((tmp_path / "LG.pt").read_bytes()))
    assert_same_graph(read_graph(tmp_path / "LG.pt"), graph)
    assert_same_graph(read_graph(tmp_path / "LG.pt.gz"), graph)


def test_a_pickle_that_would_run_code_is_refused_unrun(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"arcs": MakesFolder()}, tmp_path / "LG.pt")
    with pytest.raises(BadInputError, match="mkdir"):
        read_graph(tmp_path / "LG.pt")
    assert not (tmp_path / "ran").exists()


def test_a_cut_off_pickle_and_a_checkpoint_are_named(tmp_path):
    path = tmp_path / "LG.pt"
    torch.save({"weight": torch.zeros(1000)}, path)
    with pytest.raises(BadInputError, match="holds no graph"):
        read_graph(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(BadInputError, match="cut off"):
        read_graph(path)
