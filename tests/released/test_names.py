"""Names that programs written against a release import."""

import importlib

import pytest

from k2scale.records import Onset, Outcome

RELEASED = {
    "k2scale": "load_results",
    "k2scale.asv_plugin.suite": "benchmark_classes",
    "k2scale.builds.history": "open_history",
    "k2scale.builds.make_k2_wheels": "main",
    "k2scale.builds.select": "select_builds",
    "k2scale.builds.sources": "Sources",
    "k2scale.cli.output": "ConsoleProgress out",
    "k2scale.forecast.summary": "main",
    "k2scale.graphs.dense": "make_dense_lg",
    "k2scale.graphs.grammar": "make_grammar",
    "k2scale.graphs.lexicon": "make_lexicon",
    "k2scale.graphs.lg": "make_lg",
    "k2scale.graphs.topology": "make_topology",
    "k2scale.jobs.bisect": "bisect_history",
    "k2scale.jobs.bisect_question": "Question",
    "k2scale.jobs.limit": "Effort find_limit",
    "k2scale.jobs.scale": "measure_scaling",
    "k2scale.records": "Basis Bisection Evidence Limit Limits Onset Options Probe Record",
    "k2scale.runner.build": "Build",
    "k2scale.runner.experiment": "Experiment",
    "k2scale.runner.machine": "available_memory this_machine",
    "k2scale.runner.output": "for_the_record",
    "k2scale.search.noise": "beyond_noise",
    "k2scale.search.observations": "WALLS",
    "k2scale.store": "Store",
    "k2scale.store.codec": "to_json",
    "k2scale.units": "GIB format_bytes",
    "k2scale.worker.meter": "step",
}


@pytest.mark.parametrize("module", RELEASED)
def test_every_released_name_imports(module):
    found = importlib.import_module(module)
    assert [name for name in RELEASED[module].split() if not hasattr(found, name)] == []


def test_a_search_written_for_the_first_release_runs(plain_build, tmp_path):
    from k2scale.jobs.limit import Effort, find_limit
    from k2scale.records import Limits
    from k2scale.runner.experiment import Experiment
    from k2scale.search.noise import beyond_noise
    from k2scale.search.observations import WALLS
    from k2scale.store import Store

    path = tmp_path / "op.py"
    path.write_text("def setup(size, device): return size\ndef run(size): bytes([size])\n")
    experiment = Experiment(str(path), Limits(2**28), {}, store=Store(tmp_path, subfolder=""))
    effort = Effort(tolerance=0.1, patience=10, stage_limits=Limits(2**29))
    (onset,) = find_limit(plain_build, experiment, largest=999, hints=(), effort=effort).onsets
    assert (beyond_noise(onset), onset.outcome in WALLS) == (256, False)
    assert beyond_noise(Onset(Outcome.TIMEOUT, 100)) == 150
