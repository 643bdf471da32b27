"""compose-hlg with each algorithm, engine and source of LG."""

import numpy as np
import pytest
import torch

from k2scale.graphs.lg import make_lg
from k2scale.workloads import _adapter, compose_hlg

OPTIONS = {"tokens": 9, "topo": "standard", "lg": "lexicon", "algorithm": "auto", "engine": "k2"}
DEFAULTS = {**OPTIONS, "tokens": 500, "device": "cpu"}
WAYS = [{"algorithm": "host"}, {"algorithm": "device"}, {"engine": "openfst"}]
# Unsorted, with a dead end, two final arcs from one state, and several tokens into state 0.
OWN_LG = """\
0 1 3 7 -0.5
0 0 2 8 -1
0 2 1 0 -2
1 0 3 0 -1
1 3 -1 -1 -0.25
1 3 -1 -1 -0.75
3
"""


@pytest.fixture
def own_lg(tmp_path):
    path = tmp_path / "LG.fst.txt"
    path.write_text(OWN_LG)
    return str(path)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("topo", ["standard", "modified"])
@pytest.mark.parametrize(
    "lg, size", [("lexicon", 1), ("lexicon", 2), ("lexicon", 900), ("dense", 1), ("dense", 5)]
)
def test_the_result_has_the_arcs_counted_beforehand(run_workload, lg, size, topo, way):
    probe = run_workload("compose-hlg", size, tokens=60, topo=topo, lg=lg, **way)
    assert probe.counts["arcs"] > size


def test_the_dense_lg_of_ten_states_gives_its_known_size():
    dense = {**DEFAULTS, "lg": "dense"}
    assert compose_hlg.counts(10, **dense) == {"arcs": 2_510_511}
    assert compose_hlg.stages(10, **dense) == [("index-ragged", {"axes": 2}, 2_510_511)]
    assert compose_hlg.stages(10, **{**dense, "engine": "openfst"}) == []


@pytest.mark.parametrize("topo", ["standard", "modified"])
def test_the_device_algorithm_gives_the_host_algorithms_graph_and_a_spare_start(run_workload, topo):
    def inventory(algorithm):
        fsa = run_workload("compose-hlg", 2000, tokens=20, topo=topo, algorithm=algorithm).result
        graph = _adapter.to_graph(fsa)
        words = [row.tolist() for row in np.split(graph.aux_labels, graph.aux_row_splits[1:-1])]
        degrees = np.bincount(graph.sources, minlength=graph.num_states)
        ends = degrees[graph.sources], degrees[graph.destinations]
        arcs = list(zip(graph.labels, fsa.tokens.tolist(), graph.scores, words, *ends))
        return arcs[: degrees[0]], arcs[degrees[0] :]

    (start, rest), (spare_start, whole) = inventory("host"), inventory("device")
    assert sorted(whole) == sorted(start + rest)
    assert sorted(spare_start) == sorted(start)


@pytest.mark.parametrize("column", ["destinations", "labels", "scores", "aux_labels"])
def test_a_damaged_result_fails_the_check(run_workload, column):
    probe = run_workload("compose-hlg", 3000)
    damaged = getattr(_adapter.to_graph(probe.result), column)
    damaged[:] = np.roll(damaged, 1)
    with pytest.raises(AssertionError):
        compose_hlg.check(probe.inputs, probe.result)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("topo", ["standard", "modified"])
def test_a_size_is_rounded_up_to_whole_copies_of_a_file(run_workload, own_lg, topo, way):
    options = {"tokens": 9, "topo": topo, "lg": own_lg, **way}
    one, same, two, nine = (
        run_workload("compose-hlg", size, **options).counts["arcs"] for size in (1, 6, 7, 54)
    )
    assert one == same < two
    assert 4 * two < nine < 5 * two


def test_a_saved_lg_gives_what_the_generated_one_does(run_workload, tmp_path):
    path = str(tmp_path / "LG.pt")
    torch.save(_adapter.to_fsa(make_lg(500)).as_dict(), path)
    counts = compose_hlg.counts(500, **DEFAULTS)
    assert run_workload("compose-hlg", 500, lg=path).counts == counts
    assert run_workload("compose-hlg", 1500, lg=path).counts["arcs"] > 3 * counts["arcs"] - 3
    stages = compose_hlg.stages(500, **DEFAULTS)
    assert compose_hlg.stages(500, **{**DEFAULTS, "lg": path}) == stages


def test_plain_aux_labels_have_no_ragged_stage(own_lg):
    assert compose_hlg.stages(6, **{**DEFAULTS, "lg": own_lg}) == []


def test_an_lg_with_epsilons_is_for_the_host_algorithm_alone(run_workload, tmp_path):
    path = tmp_path / "LG.fst.txt"
    path.write_text(OWN_LG.replace("1 0 3 0", "1 0 0 4"))
    assert run_workload("compose-hlg", 20, tokens=9, lg=str(path)).counts["arcs"] > 20
    with pytest.raises(NotImplementedError, match="epsilon"):
        compose_hlg.setup(1, "cpu", lg=str(path), algorithm="device")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"tokens": 0}, "tokens must be at least 1"),
        ({"lg": "dens"}, "lexicon, dense or the path of a file"),
        ({"engine": "openfst", "algorithm": "device"}, "algorithm=device"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        compose_hlg.check_options(**{**OPTIONS, **options})


def test_a_file_that_is_no_lg_over_these_tokens_is_a_bad_option(own_lg, tmp_path):
    with pytest.raises(ValueError, match="tokens=3 or more"):
        compose_hlg.check_options(**{**OPTIONS, "lg": own_lg, "tokens": 2})
    (tmp_path / "notes").write_text("not a graph\n")
    with pytest.raises(ValueError, match="notes"):
        compose_hlg.check_options(**{**OPTIONS, "lg": str(tmp_path / "notes")})


@pytest.mark.parametrize("way", [{"algorithm": "host"}, {"engine": "openfst"}])
def test_what_runs_only_on_the_cpu_is_unsupported_on_a_gpu(way):
    with pytest.raises(NotImplementedError, match="CPU only"):
        compose_hlg.setup(10, "cuda:0", **way)
