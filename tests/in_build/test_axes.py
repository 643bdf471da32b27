"""The workloads with a `grow` option: every axis runs, and a damaged result is caught."""

import importlib

import k2
import pytest
import torch

from k2scale.workloads import _adapter

LATTICES = {"batch": 3, "frames": 7, "states": 4, "arcs": 2}
SPEECH = {"batch": 3, "frames": 12, "symbols": 6, "tokens": 9}
GRAPH = {"batch": 4, "frames": 12, "states": 5, "tokens": 9}
CASES = [
    ("index_fsa", {"batch": 3, "arcs": 20, "states": 7}),
    ("intersect_dense", GRAPH),
    ("intersect_dense", {**GRAPH, "pruned": True, "arcs": 3}),
    ("shortest_path", LATTICES),
    ("shortest_path", {**LATTICES, "longest": 20}),
    ("total_scores", LATTICES),
    ("total_scores", {**LATTICES, "semiring": "tropical"}),
    ("nbest", {**LATTICES, "paths": 20}),
    ("nbest", {**LATTICES, "paths": 20, "intersect": True, "chunk": 16}),
    ("ctc_loss", SPEECH),
    *(("rnnt_loss", {**SPEECH, "loss": loss}) for loss in ("simple", "smoothed", "pruned")),
    ("rnnt_loss", {**SPEECH, "joiner": 16}),
    ("rnnt_decode", GRAPH),
    ("rnnt_decode", {**GRAPH, "arcs": 3, "context": 3}),
]
NEEDS = {
    "nbest": "Nbest",
    "ctc_loss": "ctc_loss",
    "rnnt_loss": "rnnt_loss_simple",
    "rnnt_decode": "RnntDecodingStreams",
}


def cases(*names):
    chosen = [
        pytest.param(
            name,
            options,
            id="-".join([name, *map(str, options.values())]),
            marks=pytest.mark.skipif(not hasattr(k2, NEEDS.get(name, "Fsa")), reason="too old"),
        )
        for name, options in CASES
        if name in names or not names
    ]
    return pytest.mark.parametrize(("name", "options"), chosen)


def load(name):
    return importlib.import_module(f"k2scale.workloads.{name}")


def assert_caught(probe, words):
    with pytest.raises(AssertionError, match=words):
        probe.workload.check(probe.inputs, probe.result)


@cases()
def test_every_axis_gives_right_results_from_size_1(run_workload, name, options):
    for axis in load(name).CHOICES["grow"]:
        for size in (1, 2, 37):
            run_workload(name, size, **options, grow=axis)


@cases()
def test_every_axis_has_a_unit_and_counts_that_grow(count_workload, name, options):
    default, *others = axes = load(name).CHOICES["grow"]
    assert default == "batch"
    assert set(load(name).UNITS) == {f"grow={axis}" for axis in others}
    for axis in axes:
        sizes = [*range(1, 20), 2**20, 2**40]
        counts = [count_workload(name, size, **options, grow=axis) for size in sizes]
        for smaller, larger in zip(counts, counts[1:]):
            assert all(smaller[count] <= larger[count] for count in smaller)
        assert max(counts[-1].values()) >= 2**40
        with pytest.raises(OverflowError, match="int32"):
            load(name).setup(2**40, "cpu", **options, grow=axis)


@pytest.mark.parametrize("name", NEEDS)
def test_a_build_without_the_operation_is_unsupported(monkeypatch, name):
    for missing in (NEEDS[name], "rnnt_loss_pruned"):
        monkeypatch.delattr(k2, missing, raising=False)
    with pytest.raises(NotImplementedError, match="This build of k2 has no"):
        load(name).setup(1, "cpu")


@cases("total_scores", "ctc_loss", "rnnt_loss")
def test_a_wrong_last_total_is_caught(run_workload, name, options):
    probe = run_workload(name, 3, **options)
    probe.result[-1] += 0.2
    assert_caught(probe, r"total of lattice 2|loss of (an )?utterance")


@pytest.mark.parametrize("semiring", ["log", "tropical"])
def test_backward_totals_are_checked_and_need_no_incoming_arcs(run_workload, semiring):
    probe = run_workload("total_scores", 3, **LATTICES, semiring=semiring, direction="backward")
    assert "state_batches" in probe.inputs.fsas._cache
    assert "incoming_arcs" not in probe.inputs.fsas._cache
    probe.result[-1] += 0.2
    assert_caught(probe, "total of lattice 2")


@cases("total_scores", "ctc_loss", "rnnt_loss")
def test_a_lost_gradient_is_caught(run_workload, name, options):
    probe = run_workload(name, 3, **options)
    leaf = {"total_scores": "fsas", "ctc_loss": "log_probs", "rnnt_loss": "am"}[name]
    gradient = getattr(probe.inputs, leaf).grad.view(-1)
    gradient[-len(gradient) // 4 :] = 0
    assert_caught(probe, "gradient of .* 2")


@cases("shortest_path", "nbest", "rnnt_decode")
@pytest.mark.parametrize("attribute", ["scores", "aux_labels"])
def test_a_path_with_wrong_scores_or_words_is_caught(run_workload, name, options, attribute):
    probe = run_workload(name, 3, **options)
    fsa = probe.result.fsa if name == "nbest" else probe.result
    setattr(fsa, attribute, getattr(fsa, attribute) + 1)
    assert_caught(probe, r"lattice 0|[Ss]tream 0")


def spy(monkeypatch, name):
    """The arguments of each call of a function of k2."""
    calls, function = [], getattr(k2, name)

    def noting(*arguments, **options):
        calls.append(arguments)
        return function(*arguments, **options)

    monkeypatch.setattr(k2, name, noting)
    return calls


@pytest.mark.skipif(not hasattr(k2, "rnnt_loss_pruned"), reason="too old")
def test_a_joiner_prunes_tensors_of_its_own_width_and_is_checked(run_workload, monkeypatch):
    calls = spy(monkeypatch, "do_rnnt_pruning")
    run_workload("rnnt_loss", 3, **SPEECH)
    probe = run_workload("rnnt_loss", 3, **SPEECH, joiner=512)
    assert [(am.shape[-1], lm.shape[-1]) for am, lm, _ in calls] == [(10, 10), (512, 512)]
    probe.inputs.joiner.decoded.grad[-1] = 0
    assert_caught(probe, "gradient of utterance 2")
    with pytest.raises(ValueError, match="no joiner"):
        probe.workload.check_options(**SPEECH, loss="simple", joiner=512, prune_range=5)


@pytest.mark.skipif(not hasattr(k2, "rnnt_loss_pruned"), reason="too old")
@pytest.mark.parametrize("joiner", [0, 16])
def test_prune_range_is_the_width_of_the_band(run_workload, count_workload, monkeypatch, joiner):
    calls, logits = spy(monkeypatch, "rnnt_loss_pruned"), []
    for prune_range in (2, 6, 50):
        options = {**SPEECH, "joiner": joiner, "prune_range": prune_range}
        run_workload("rnnt_loss", 3, **options)
        logits.append(count_workload("rnnt_loss", 3, **options)["logits"])
    assert [call[0].shape[2] for call in calls] == [2, 6, 7]
    assert [call[0].numel() for call in calls] == logits


@pytest.mark.skipif(not hasattr(k2, "Nbest"), reason="too old")
def test_paths_meet_their_lattices_a_chunk_at_a_time(run_workload, monkeypatch):
    calls = spy(monkeypatch, "intersect_device")
    probe = run_workload("nbest", 3, frames=30, paths=40, intersect=True)
    assert probe.counts["paths"] == 120
    assert [sentences.shape[0] for _, sentences, _ in calls] == [50, 50, 20]


def test_a_path_that_is_not_the_best_is_caught(run_workload):
    probe = run_workload("shortest_path", 3, **LATTICES)
    reversed_scores = _adapter.pick(probe.inputs.fsas, 0)
    reversed_scores.scores = -reversed_scores.scores
    worst = k2.shortest_path(reversed_scores, True)
    worst.scores = -worst.scores
    probe.result = k2.index_fsa(worst, torch.zeros(3, dtype=torch.int32))
    assert_caught(probe, "The path of lattice 0 scores")


def test_a_token_past_k2s_16_bit_label_does_not_pass(run_workload):
    options = {"grow": "tokens", "frames": 2, "states": 3}
    run_workload("intersect_dense", 2**16 - 2, **options)
    with pytest.raises(AssertionError, match="lattice 0"):
        run_workload("intersect_dense", 2**16, **options)
