"""`graph=FILE` as the commands meet it."""

import os

import pytest

from k2scale.errors import BadInputError
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Budget, Outcome
from k2scale.records.store import Store
from k2scale.units import GIB

GRAPH = "0 0 0\n0 0 3 1.5\n0 0 7 0.5\n0\n"


@pytest.fixture
def graph(tmp_path):
    path = tmp_path / "graph.txt"
    path.write_text(GRAPH)
    return path


def experiment(name, store=None, **options):
    return Experiment(name, Budget(GIB), {k: str(v) for k, v in options.items()}, store=store)


@pytest.mark.parametrize("name", ["intersect-dense", "rnnt-decode"])
def test_tokens_is_the_highest_label_and_the_default_graphs_axes_are_gone(newest_k2, graph, name):
    space = Space.of(*load_declaration(newest_k2, experiment(name, graph=graph)), size=2)
    assert {"batch": 2, "frames": 250, "tokens": 7}.items() <= space.point.items()
    assert space.point.keys().isdisjoint({"states", "arcs"})
    assert space.fixed.get("pruned") is (True if name == "intersect-dense" else None)


def test_what_the_user_sets_stands_even_where_it_is_the_usual_default(newest_k2, graph):
    asked = experiment("intersect-dense", graph=graph, tokens=500, pruned="false")
    _, options = load_declaration(newest_k2, asked)
    assert (options["tokens"], options["pruned"]) == (500, False)


def test_a_changed_graph_is_probed_again(newest_k2, graph, tmp_path):
    asked = experiment("intersect-dense", Store(tmp_path / "results"), graph=graph, frames=10)
    with Prober(newest_k2, asked) as prober:
        assert prober.probe(1).outcome is Outcome.OK
    with Prober(newest_k2, asked) as prober:
        assert prober.history(1)
    before = graph.stat()
    graph.write_text(GRAPH.replace("1.5", "2.5"))
    os.utime(graph, ns=(before.st_atime_ns, before.st_mtime_ns))
    with Prober(newest_k2, asked) as prober:
        assert not prober.history(1)


def test_options_that_cannot_work_are_refused_with_their_cause(newest_k2, graph, tmp_path):
    (tmp_path / "words.txt").write_text("<eps> 0\nhello 1\n")
    os.mkfifo(tmp_path / "pipe")
    refusals = [
        ({"tokens": 6}, "has labels up to 7, but tokens is 6"),
        ({"graph": str(tmp_path / "words.txt")}, "Expected a graph"),
        ({"graph": str(tmp_path)}, "is a folder"),
        ({"graph": str(tmp_path / "pipe")}, "can be read only once"),
        ({"states": 9}, "states shapes the default graph"),
        ({"grow": "tokens"}, "grow takes batch or frames"),
        ({"hlg_arcs": 5000}, "Leave out one"),
        ({"graph": "", "hlg_arcs": 50}, "at least 1000"),
        ({"graph": "", "temperature": 2.0}, "needs a real decoding graph"),
        ({"pruned": False, "beam": 10.0}, "Set pruned=true"),
        ({"beam": 0.0}, "above 0"),
    ]
    with Prober(newest_k2, experiment("intersect-dense", graph=graph)) as prober:
        for options, words in refusals:
            assert words in prober.with_options(options).objection()
    with pytest.raises(BadInputError, match=r"HLG\.pt does not exist"):
        Prober(newest_k2, experiment("rnnt-decode", graph=tmp_path / "HLG.pt"))


def test_one_state_a_frame_is_refused_only_for_the_default_graph(newest_k2, graph):
    with Prober(newest_k2, experiment("rnnt-decode", graph=graph, max_states=1)) as prober:
        assert not prober.objection()
        assert "max_states must be at least 2" in prober.with_options({"graph": ""}).objection()
