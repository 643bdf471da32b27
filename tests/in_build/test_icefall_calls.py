"""swoosh, load-graph, rescore-lattice, mmi-loss and levenshtein: a damaged result is caught."""

import importlib
import inspect
import math

import k2
import pytest

from k2scale.graphs.mmi import count_denominator, count_numerator, make_denominator
from k2scale.workloads import _adapter

HAS_MMI = "max_arcs" in inspect.signature(k2.intersect_dense).parameters
needs_mmi = pytest.mark.skipif(not HAS_MMI, reason="too old")
needs_levenshtein = pytest.mark.skipif(not hasattr(k2, "levenshtein_graph"), reason="too old")

SPEECH = {"batch": 3, "frames": 12, "symbols": 6, "tokens": 9}
LATTICES = {"batch": 3, "frames": 7, "states": 4, "arcs": 2, "ngrams": 9}
PATHS = {"batch": 3, "symbols": 6, "paths": 7}
each_with_axes = pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("mmi_loss", SPEECH, marks=needs_mmi),
        pytest.param("levenshtein", PATHS, marks=needs_levenshtein),
        ("rescore_lattice", LATTICES),
    ],
)


def load(name):
    return importlib.import_module(f"k2scale.workloads.{name}")


def assert_caught(probe, words):
    with pytest.raises(AssertionError, match=words):
        probe.workload.check(probe.inputs, probe.result)


@each_with_axes
def test_every_axis_gives_right_results_from_size_1(run_workload, name, options):
    for axis in load(name).CHOICES["grow"]:
        for size in (1, 2, 23):
            run_workload(name, size, **options, grow=axis)


@each_with_axes
def test_every_axis_has_a_unit_and_ends_at_int32(count_workload, name, options):
    _, *others = axes = load(name).CHOICES["grow"]
    assert set(load(name).UNITS) == {f"grow={axis}" for axis in others}
    for axis in axes:
        assert max(count_workload(name, 2**40, **options, grow=axis).values()) >= 2**40
        with pytest.raises(OverflowError, match="int32"):
            load(name).setup(2**40, "cpu", **options, grow=axis)


@pytest.mark.parametrize("name", ["swoosh", "levenshtein", "mmi_loss"])
def test_a_build_without_the_call_is_unsupported(monkeypatch, name):
    for missing in ("swoosh_l_forward", "levenshtein_alignment"):
        monkeypatch.delattr(k2, missing, raising=False)
    monkeypatch.setattr(k2, "intersect_dense", lambda a_fsas, b_fsas, output_beam: None)
    with pytest.raises(NotImplementedError, match="This build of k2 has no"):
        load(name).setup(1, "cpu")


@pytest.mark.skipif(not hasattr(k2, "swoosh_l"), reason="too old")
@pytest.mark.parametrize("activation", ["l", "r"])
@pytest.mark.parametrize("call", ["forward", "gradient", "derivative"])
def test_one_unwritten_element_of_swoosh_is_caught(run_workload, activation, call):
    run_workload("swoosh", 1, activation=activation, call=call)
    assert run_workload("swoosh", 3, call=call, channels=256).counts == {"elements": 768}
    probe = run_workload("swoosh", 600_000, activation=activation, call=call)
    assert len(probe.result) == (1 if call == "forward" else 2)
    for name, tensor in probe.result.items():
        for place, leftover in ((599_999, 0), (300_001, math.nan)):
            right, tensor[place] = float(tensor[place]), leftover
            assert_caught(probe, f"{name} are wrong from element {place:,}")
            tensor[place] = right


@pytest.mark.parametrize("order", [1, 4])
def test_a_loaded_graph_has_the_arcs_that_were_written(run_workload, order):
    for size in (2, 3, 700):
        run_workload("load_graph", size, order=order)


def test_one_wrong_field_of_a_loaded_graph_is_caught(run_workload):
    probe = run_workload("load_graph", 70_000)
    graph = _adapter.to_graph(probe.result)
    for column in (graph.destinations, graph.labels, graph.aux_labels, graph.scores):
        column[-1] += 1
        assert_caught(probe, "wrong arc between 65,536|score of an arc")
        column[-1] -= 1


def test_a_second_run_on_the_same_inputs_loads_the_whole_file(run_workload):
    probe = run_workload("load_graph", 50)
    probe.workload.check(probe.inputs, probe.workload.run(probe.inputs))


@needs_levenshtein
@pytest.mark.parametrize("damaged", ["scores", "ref_labels", "hyp_labels"])
def test_a_wrong_last_alignment_is_caught(run_workload, damaged):
    probe = run_workload("levenshtein", 3, **PATHS)
    assert set(probe.result.scores.round().tolist()) == {-1, -2}
    owner = probe.result if damaged == "scores" else probe.result.alignments
    getattr(owner, damaged)[-1] += 2
    assert_caught(probe, "edit distance" if damaged == "scores" else damaged)


@pytest.mark.parametrize("lattice", [0, 1, 2])
def test_a_wrong_score_in_any_rescored_path_is_caught(run_workload, lattice):
    probe = run_workload("rescore_lattice", 3, **LATTICES)
    probe.result.best_paths.scores.view(3, -1)[lattice, -1] -= 0.1
    assert_caught(probe, "score of a best path")


def test_a_wrong_word_in_a_rescored_path_is_caught(run_workload):
    probe = run_workload("rescore_lattice", 3, **LATTICES)
    words = _adapter.to_graph(probe.result.best_paths).aux_labels
    words[(words > 0).nonzero()[0][-1]] += 1
    assert_caught(probe, "wrong words")


@needs_mmi
@pytest.mark.parametrize("loss", [0, math.inf, math.nan])
def test_a_lost_mmi_loss_is_caught(run_workload, loss):
    probe = run_workload("mmi_loss", 3, **SPEECH)
    probe.result[1] = loss
    assert_caught(probe, "loss of an utterance")


@needs_mmi
def test_a_lost_frame_of_the_mmi_gradient_is_caught(run_workload):
    probe = run_workload("mmi_loss", 3, **SPEECH)
    probe.inputs.log_probs.grad[-1, -1] = 0
    assert_caught(probe, "gradient")


@needs_mmi
def test_a_beam_that_k2_narrows_is_no_wrong_result(run_workload, monkeypatch):
    exact = run_workload("mmi_loss", 3, **SPEECH).result
    intersect = k2.intersect_dense

    def with_few_states(graphs, outputs, output_beam, max_arcs):
        return intersect(graphs, outputs, output_beam, max_states=100, max_arcs=max_arcs)

    monkeypatch.setattr(k2, "intersect_dense", with_few_states)
    monkeypatch.setattr(load("mmi_loss"), "_MAX_STATES", 100)
    probe = run_workload("mmi_loss", 3, **SPEECH)
    assert (probe.result < exact - 0.1).all()
    probe.result[-1] = -math.inf
    assert_caught(probe, "loss of an utterance")


@needs_mmi
def test_the_numerators_are_counted_exactly():
    denominator = _adapter.to_fsa(make_denominator(9))
    for transcript in ([3], [3, 4, 5, 3, 9]):
        made, _ = load("mmi_loss")._compile(denominator, [transcript])
        size = count_numerator(len(transcript))
        assert (_adapter.num_states(made), _adapter.num_arcs(made)) == (size.states, size.arcs)


@needs_mmi
def test_the_denominator_is_as_large_as_icefalls_steps_make_it():
    tokens = 30
    every, unigrams, final = range(1, tokens + 1), tokens + 1, tokens + 2
    lines = []
    for state in range(final):
        # As in a real model, a few bigrams were never seen.
        unseen = () if state in (0, unigrams) else (state % tokens + 1,)
        lines += [] if state == unigrams else [f"{state} {unigrams} 0 -1"]
        lines += [f"{state} {token} {token} -1" for token in every if token not in unseen]
        lines.append(f"{state} {final} -1 0")
    P = k2.arc_sort(k2.remove_epsilon(k2.Fsa.from_str("\n".join([*lines, str(final)]))))
    H = k2.arc_sort(k2.ctc_topo(tokens).invert())
    real = k2.intersect(H, k2.add_epsilon_self_loops(P), treat_epsilons_specially=False)

    made, size = _adapter.to_fsa(make_denominator(tokens)), count_denominator(tokens)
    assert (_adapter.num_states(made), _adapter.num_arcs(made)) == (size.states, size.arcs)
    assert _adapter.has_property(made, "ARC_SORTED")
    assert size.arcs == pytest.approx(_adapter.num_arcs(real), rel=0.03)
    assert size.states == pytest.approx(_adapter.num_states(real), abs=1)
