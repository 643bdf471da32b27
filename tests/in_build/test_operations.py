"""The graph operations against real k2: their inputs, closed forms and result checks."""

import ctypes
import importlib

import numpy as np
import pytest
import torch

from k2scale.graphs.epsilons import EPSILON_GRAPHS
from k2scale.graphs.graph import Graph
from k2scale.graphs.tiling import Link, Tiling, final_link, tile
from k2scale.worker import meter
from k2scale.workloads import _adapter, _engines
from k2scale.workloads._checks import assert_equivalent

import _k2  # isort: skip
import k2  # isort: skip

SMALL_BATCH = {"frames": 12, "tokens": 9, "states": 40}
CASES = [
    ("connect", 700, {}),
    ("arc_sort", 700, {}),
    ("determinize", 700, {}),
    ("determinize", 700, {"engine": "openfst"}),
    ("compose_lg", 700, {}),
    ("compose_lg", 700, {"engine": "openfst"}),
    ("remove_epsilon", 700, {}),
    ("remove_epsilon", 700, {"engine": "openfst"}),
    ("remove_epsilon", 70, {"graph": "word-loop"}),
    ("remove_epsilon", 70, {"graph": "word-loop", "engine": "openfst"}),
    ("intersect_device", 70, {"words": 20}),
    ("intersect_device", 70, {"words": 20, "matching": "unsorted"}),
    ("intersect_device", 70, {"words": 20, "matching": "swapped"}),
    ("intersect_dense", 5, SMALL_BATCH),
    ("intersect_dense", 5, {**SMALL_BATCH, "pruned": True}),
    ("pipeline", 400, {"tokens": 40}),
    ("pipeline", 400, {"tokens": 12, "order": 4, "topo": "modified"}),
]
each_case = pytest.mark.parametrize(
    ("name", "size", "options"),
    CASES,
    ids=["-".join([name, *map(str, options.values())]) for name, _, options in CASES],
)


def load(name):
    return importlib.import_module(f"k2scale.workloads.{name}")


@each_case
def test_the_result_passes_its_check_and_has_the_promised_counts(
    count_workload, name, size, options
):
    workload = load(name)
    for tried in (getattr(workload, "SMALLEST", 1), size):
        inputs = workload.setup(tried, "cpu", **options)
        result = workload.run(inputs)
        workload.check(inputs, result)
        observed = workload.observed(result)
        assert min(observed.values()) > 0
        for count, promised in count_workload(name, tried, **options).items():
            assert observed.get(count, promised) == promised


@each_case
def test_the_check_notices_wrong_scores(name, size, options):
    workload = load(name)
    inputs = workload.setup(size, "cpu", **options)
    result = workload.run(inputs)
    if _engines.is_k2(result):
        result.scores = result.scores + 0.5
    else:
        graph = _engines.to_graph(result)
        graph.scores[:] += 0.5
        result = _engines.load(graph, "openfst", "cpu")
    with pytest.raises(AssertionError):
        workload.check(inputs, result)


@pytest.mark.parametrize("name", ["connect", "arc_sort", "determinize", "remove_epsilon"])
def test_the_check_notices_wrong_words(name):
    workload = load(name)
    inputs = workload.setup(700, "cpu")
    result = workload.run(inputs)
    _adapter.ragged_values(result.aux_labels).add_(1)
    with pytest.raises(AssertionError):
        workload.check(inputs, result)


@pytest.mark.parametrize("name", ["connect", "arc_sort", "determinize", "remove_epsilon"])
def test_the_input_has_the_exact_size_and_would_not_do_as_the_result(name):
    workload = load(name)
    for size in (199, 200, 201):
        inputs = workload.setup(size, "cpu")
        fsa = getattr(inputs, "machine", inputs)
        assert _adapter.num_arcs(fsa) == size
        with pytest.raises(AssertionError):
            workload.check(inputs, fsa)


@each_case
def test_counts_never_fall_as_the_size_grows(count_workload, name, size, options):
    sizes = [*range(2, 140), *(2**power + step for power in range(8, 41, 4) for step in (-1, 0, 1))]
    counts = [count_workload(name, tried, **options) for tried in sizes]
    for smaller, larger in zip(counts, counts[1:]):
        assert all(smaller[count] <= larger[count] for count in smaller)


@each_case
def test_an_input_past_int32_is_refused_before_it_is_allocated(name, size, options):
    with pytest.raises(OverflowError, match="int32"):
        load(name).setup(2**40, "cpu", **options)


@pytest.mark.parametrize("graph", EPSILON_GRAPHS)
def test_the_last_stage_of_remove_epsilon_indexes_once_for_each_entry_of_the_arc_map(graph):
    workload = load("remove_epsilon")
    fsa = workload.setup(100, "cpu", graph).machine
    _, arc_map = _k2.remove_epsilon(fsa.arcs, fsa.properties)
    indexes = len(_adapter.ragged_values(arc_map))
    assert workload.stages(100, graph) == [("index-ragged", {"axes": 2}, indexes)]


def test_the_pipeline_records_each_stage_with_the_graph_that_the_last_one_made(monkeypatch):
    events = []
    monkeypatch.setattr(meter, "step_listeners", [events.append])
    workload = load("pipeline")
    result = workload.run(workload.setup(400, "cpu", tokens=12))
    steps = {event["name"]: event["counts"] for event in events if "counts" in event}
    assert len(steps) == len(events) // 2
    assert {"compose-lg", "determinize", "remove-epsilon", "compose-hlg"} < set(steps)
    assert steps["determinize"]["arcs"] != steps["determinize"]["input_arcs"]
    chain = list(steps.values())[2:]
    assert steps["load-graph"]["arcs"] == chain[0]["input_arcs"]
    assert [link["arcs"] for link in chain[:-1]] == [link["input_arcs"] for link in chain[1:]]
    assert chain[-1]["arcs"] == _adapter.num_arcs(result)


@pytest.fixture
def zeroed_heap():
    """glibc fills each new block with the complement of this byte."""
    mallopt, m_perturb = ctypes.CDLL(None).mallopt, -6
    mallopt(m_perturb, 0xFF)
    yield
    mallopt(m_perturb, 0)


def test_a_batch_past_k2s_16_bit_graph_number_does_not_pass(zeroed_heap):
    workload = load("intersect_dense")
    inputs = workload.setup(2**16 + 1, "cpu", frames=4, tokens=4, states=4)
    # k2 then reads uninitialised scores, and stale ones may give any outcome, even the right one.
    with pytest.raises(AssertionError, match="lattice 65,536"):
        workload.check(inputs, workload.run(inputs))


@pytest.mark.parametrize("matching", ["sorted", "unsorted"])
def test_device_intersection_agrees_with_the_hosts(matching):
    workload = load("intersect_device")
    inputs = workload.setup(203, "cpu", words=20, matching=matching)
    on_host = k2.intersect(inputs.model, inputs.sentences, treat_epsilons_specially=False)
    assert torch.equal(_adapter.arc_table(workload.run(inputs)), _adapter.arc_table(on_host))


def test_a_swapped_intersection_that_lost_arcs_is_caught(count_workload):
    workload, options = load("intersect_device"), {"words": 20, "matching": "swapped"}
    inputs = workload.setup(70, "cpu", **options)
    model, lattice = _adapter.to_graph(inputs.model), _adapter.to_graph(inputs.sentences)
    tried = np.bincount(model.sources)[model.destinations[lattice.labels[:70] - 1]].sum()
    assert count_workload("intersect_device", 70, **options)["tried_arcs"] == tried
    with pytest.raises(AssertionError, match="138 arcs, not 140"):
        workload.check(inputs, workload.run(workload.setup(69, "cpu", **options)))


def test_the_counts_of_states_are_those_of_the_inputs(count_workload):
    most = 0
    for size in range(1, 70):
        most = max(most, _adapter.num_states(load("connect").setup(size, "cpu")))
        assert count_workload("connect", size)["most_states"] == most
    for arcs in (0, 3):
        graphs = load("intersect_dense").setup(5, "cpu", arcs=arcs, **SMALL_BATCH).graphs
        counts = count_workload("intersect_dense", 5, arcs=arcs, **SMALL_BATCH)
        assert counts["input_states"] == _adapter.num_states(graphs)
    if hasattr(k2, "ctc_graph"):
        graphs = k2.ctc_graph(load("ctc_loss").setup(5, "cpu").transcripts)
        assert count_workload("ctc_loss", 5)["input_states"] == _adapter.num_states(graphs)


def test_device_epsilon_removal_agrees_with_the_hosts():
    # On the CPU, k2 takes the host algorithm only for a graph without cycles.
    rungs = [
        link
        for state in range(12)
        for link in (
            Link(state, state + 1, 0),
            Link(state, state + 1, 1 + state, word=1 + state),
            Link(state, min(state + 2, 12), 20 + state),
        )
    ]
    source = tile([*rungs, final_link(12)], Tiling(copies=1, lead=1))
    fsa = _adapter.to_fsa(Graph(source.arcs))
    assert _adapter.has_property(fsa, "TOPSORTED_AND_ACYCLIC")
    on_host, on_device = (
        _adapter.to_graph(k2.connect(k2.Fsa(_k2.remove_epsilon(fsa.arcs, properties)[0])))
        for properties in (fsa.properties, 0)
    )
    assert not np.array_equal(on_host.arcs, on_device.arcs)
    assert_equivalent(on_device, on_host, count=30)
    assert_equivalent(on_host, on_device, count=30)


@pytest.mark.parametrize("pruned", [False, True])
def test_dense_intersection_agrees_with_the_hosts_intersection(pruned):
    workload = load("intersect_dense")
    inputs = workload.setup(1, "cpu", pruned=pruned, **SMALL_BATCH)
    frames = SMALL_BATCH["frames"]
    arcs = [
        f"{frame} {frame + 1} {token} {score}"
        for frame, scores in enumerate(inputs.log_probs[:frames].tolist())
        for token, score in enumerate(scores)
    ]
    sausage = k2.Fsa.from_str("\n".join([*arcs, f"{frames} {frames + 1} -1 0", f"{frames + 1}"]))
    on_host = k2.intersect(k2.arc_sort(inputs.graph), sausage, treat_epsilons_specially=False)
    expected = k2.top_sort(k2.connect(on_host)).get_tot_scores(True, False)
    assert torch.allclose(workload.run(inputs).get_tot_scores(True, False), expected)


LEXICON = "ab a b\nab a a b\nalso a b\nb b\n"
MODEL = """\\data\\
ngram 1=5
ngram 2=2
\\1-grams:
-99 <s> -0.3
-0.8 </s>
-0.5 ab -0.2
-0.9 also
-0.7 b -0.1
\\2-grams:
-0.2 <s> ab
-0.3 ab b
\\end\\
"""


@pytest.mark.parametrize("silence", ["", "!SIL SIL\n"])
def test_the_pipeline_builds_and_checks_the_users_own_files(tmp_path, silence):
    (tmp_path / "lexicon.txt").write_text(silence + LEXICON)
    (tmp_path / "lm.arpa").write_text(MODEL)
    workload, files = load("pipeline"), {"lang": str(tmp_path), "lm": str(tmp_path / "lm.arpa")}
    arcs = []
    for size, prune in [(2, True), (1, False), (100, True)]:
        inputs = workload.setup(size, "cpu", prune=prune, **files)
        result = workload.run(inputs)
        workload.check(inputs, result)
        arcs.append(_adapter.num_arcs(result))
    assert arcs[0] < arcs[1] == arcs[2]
    result.scores = result.scores + 0.5
    with pytest.raises(AssertionError):
        workload.check(inputs, result)


def test_the_pipeline_loads_no_text_for_a_saved_grammar(tmp_path, monkeypatch):
    (tmp_path / "lexicon.txt").write_text(LEXICON)
    (tmp_path / "lm.arpa").write_text(MODEL)
    workload, events = load("pipeline"), []
    G = workload.setup(1, "cpu", lang=str(tmp_path), lm=str(tmp_path / "lm.arpa")).grammar
    torch.save(_adapter.to_fsa(G).as_dict(), tmp_path / "G.pt")
    monkeypatch.setattr(meter, "step_listeners", [events.append])
    inputs = workload.setup(1, "cpu", lang=str(tmp_path), lm=str(tmp_path / "G.pt"))
    workload.check(inputs, workload.run(inputs))
    assert events[0]["name"] == "arc-sort-l"


@pytest.mark.parametrize(("lm", "words"), [("", "needs both"), ("absent.arpa", "absent.arpa")])
def test_the_pipeline_refuses_a_missing_model(tmp_path, lm, words):
    (tmp_path / "lexicon.txt").write_text(LEXICON)
    with pytest.raises(ValueError, match=words):
        load("pipeline").check_options(500, 3, str(tmp_path), lm, False)
