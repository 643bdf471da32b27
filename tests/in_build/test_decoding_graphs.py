"""intersect-dense and rnnt-decode with a user's graph or a generated HLG."""

import gzip
from types import SimpleNamespace

import k2
import numpy as np
import pytest
import torch

from k2scale.graphs.files import read_graph
from k2scale.graphs.hlg import make_hlg
from k2scale.graphs.lg import make_lg
from k2scale.workloads import _adapter
from k2scale.workloads._speech import make_speech

TOKENS = 12
SEARCHES = [
    pytest.param("intersect_dense", {"pruned": True}, id="pruned"),
    pytest.param("intersect_dense", {"pruned": False}, id="exact"),
    pytest.param(
        "rnnt_decode",
        {},
        id="transducer",
        marks=pytest.mark.skipif(not hasattr(k2, "RnntDecodingStreams"), reason="too old"),
    ),
]
searches = pytest.mark.parametrize(("name", "search"), SEARCHES)
# Two words, and after the token 5 an end of the sentence, from which nothing leads back.
WITH_AN_END = """\
0 0 0 0
0 1 1 7 0.5
0 2 3 8 1.5
0 3 5 0
1 1 0 0
1 0 2 0
2 2 0 0
2 0 4 0
3 4 0 0
4 4 0 0
0 0.25
4
"""


@pytest.fixture(scope="module")
def hlg(tmp_path_factory):
    """Saved as icefall saves it."""
    path = tmp_path_factory.mktemp("graph") / "HLG.pt"
    torch.save(_adapter.to_fsa(make_hlg(5000, TOKENS)).as_dict(), path)
    return {"graph": str(path), "tokens": TOKENS, "frames": 60}


def write(folder, text):
    path = folder / "graph.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def speak(graph, is_ctc, tokens=5):
    n = SimpleNamespace(frames=2000, tokens=tokens, blanks=0.8, temperature=1.0, lm_scale=1.0)
    return make_speech(graph, n, 4, is_ctc)


@pytest.mark.parametrize("arcs", [1000, 1001, 70_000])
def test_a_generated_hlg_has_its_arcs_and_the_shape_of_ctc(arcs):
    graph = make_hlg(arcs, TOKENS)
    assert _adapter.num_arcs(_adapter.to_fsa(graph)) == arcs
    assert graph.labels.max() <= TOKENS
    entered_by = np.zeros(graph.num_states, "int32")
    entered_by[graph.destinations] = graph.labels
    assert (entered_by[graph.destinations] == graph.labels).all()


@searches
def test_a_saved_graph_decodes_as_the_same_generated_one(run_workload, hlg, name, search):
    saved = run_workload(name, 5, **search, **hlg)
    made = run_workload(name, 5, **search, hlg_arcs=5000, tokens=TOKENS, frames=60)
    assert torch.equal(_adapter.arc_table(saved.result), _adapter.arc_table(made.result))
    assert saved.result.get_tot_scores(True, False).isfinite().all()


@searches
@pytest.mark.parametrize("frames", [1, 2, 45])
def test_graphs_of_other_kinds_pass(run_workload, tmp_path, name, search, frames):
    torch.save(_adapter.to_fsa(make_lg(300, TOKENS)).as_dict(), tmp_path / "LG.pt")
    texts = WITH_AN_END, "0 1 1\n1 2 2\n2\n", "0 0 1\n0 0 2\n0\n", "0 1 0\n1 1 0\n1\n", "0\n"
    paths = [tmp_path / "LG.pt", *(tmp_path / f"{number}.txt" for number in range(len(texts)))]
    for path, text in zip(paths[1:], texts):
        path.write_text(text)
    for path in paths:
        run_workload(name, 2, **search, graph=str(path), tokens=TOKENS, frames=frames)


@pytest.mark.parametrize("is_ctc", [True, False])
def test_speech_is_mostly_blank_and_goes_on_past_an_end_of_sentence(tmp_path, is_ctc):
    speech = speak(read_graph(write(tmp_path, WITH_AN_END)), is_ctc)
    labels = speech.log_probs.argmax(axis=2)
    assert 0.75 < (labels[:, -500:] == 0).mean() < 0.85
    assert np.isfinite(speech.path_scores).all()
    assert not np.array_equal(labels[0], labels[1]) and np.array_equal(labels[0], labels[3])


@pytest.mark.parametrize("tokens", [41, 2000])
def test_a_frames_label_has_most_of_its_probability_in_any_vocabulary(tokens):
    others = np.exp(speak(make_hlg(1000, tokens), True, tokens).log_probs).sum(axis=2) - 1
    assert others.min() >= 0 and np.median(others) < 0.01


@searches
def test_each_setting_changes_what_the_search_keeps(run_workload, hlg, name, search):
    narrower = [{"temperature": 0.3}, {"lm_scale": 5.0}]
    if name == "rnnt_decode":
        narrower += [{"beam": 2.0}, {"max_states": 2}, {"max_contexts": 1}]
    else:
        narrower += [{"output_beam": 2.0}]
    if search.get("pruned"):
        narrower += [{"beam": 1.0, "min_active": 0}, {"min_active": 0, "max_active": 1}]
    usual = run_workload(name, 2, **search, **hlg).counts["arcs"]
    for setting in narrower:
        assert run_workload(name, 2, **search, **hlg, **setting).counts["arcs"] < usual, setting


@searches
@pytest.mark.parametrize(
    ("attribute", "words"), [("scores", "in place of"), ("origins", "follow the graph")]
)
def test_a_damaged_lattice_is_caught(run_workload, hlg, name, search, attribute, words):
    probe = run_workload(name, 2, **search, **hlg)
    values = getattr(probe.result, attribute)
    setattr(probe.result, attribute, values + (values != 0) * (1 if attribute == "origins" else -1))
    with pytest.raises(AssertionError, match=words):
        probe.workload.check(probe.inputs, probe.result)


@searches
def test_wrong_words_are_caught(run_workload, hlg, name, search):
    probe = run_workload(name, 1, **search, **hlg)
    _adapter.ragged_values(probe.result.aux_labels).add_(1)
    with pytest.raises(AssertionError, match="wrong words"):
        probe.workload.check(probe.inputs, probe.result)


@searches
def test_a_lattice_that_lost_its_best_paths_or_its_frames_is_caught(
    run_workload, hlg, name, search
):
    probe = run_workload(name, 2, **search, **hlg)
    scores = probe.result.scores.clone()
    probe.result.scores = -scores
    probe.result.true_scores = scores
    worst = k2.shortest_path(probe.result, True)
    worst.scores = worst.true_scores
    with pytest.raises(AssertionError, match="The best path of lattice 0 scores"):
        probe.workload.check(probe.inputs, worst)
    short = run_workload(name, 2, **search, **{**hlg, "frames": 2}, temperature=0.01)
    with pytest.raises(AssertionError, match=r"missing|wrong length"):
        probe.workload.check(probe.inputs, short.result)


@pytest.mark.parametrize(
    "saved",
    [
        WITH_AN_END.replace("\n", "\r\n").encode(),
        WITH_AN_END.replace("\n", "\r").encode(),
        WITH_AN_END.encode("utf-8-sig"),
        WITH_AN_END.encode("utf-16"),
        WITH_AN_END.replace(" ", "\t").rstrip().encode(),
        gzip.compress(WITH_AN_END.encode(), mtime=0),
    ],
    ids=["crlf", "cr", "bom", "utf-16", "tabs", "gzip"],
)
def test_text_as_people_save_it_gives_the_same_lattices(run_workload, tmp_path_factory, saved):
    clean, other = (
        run_workload("intersect_dense", 1, graph=write(tmp_path_factory.mktemp("text"), text))
        for text in (WITH_AN_END, saved)
    )
    assert torch.equal(_adapter.arc_table(clean.result), _adapter.arc_table(other.result))


def test_text_with_the_tokens_of_an_hlg_before_its_words_keeps_the_words(tmp_path):
    graph = read_graph(write(tmp_path, "0 1 3 3 [ 7 8 ] -0.5\n1 1 0 0 [ ] 0\n1 2 -1 -1 [ ] 0\n2\n"))
    assert graph.aux_labels.tolist() == [7, 8] and graph.aux_row_splits.tolist() == [0, 2, 2, 2]
    assert graph.scores.tolist() == [-0.5, 0, 0]
