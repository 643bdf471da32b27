"""A card's memory from real replays on the CPU, held against what an H100 measured."""

import pytest

from k2scale.atlas import ATLAS
from k2scale.findings.card_memory import CardModel
from k2scale.formulas import Term
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.predict.memory import model_card
from k2scale.probe.experiment import Experiment
from k2scale.records import Allocation, Budget, Growth, Outcome, Probe, Replay, Span
from k2scale.records.store import Store
from k2scale.units import GIB, MIB

CAP = 6 * GIB
# Like a beam search, it has a cap that no small run meets, and it keeps tiny blocks. Its rows
# scatter by a large share, so its small runs stay uncertain whichever shapes are drawn.
CAPPED = """
import torch
def setup(size, device, width=100_000_000): return size, min(width, 5 * 10**6)
def run(axes):
    rows = torch.ones(axes[0], axes[1] * (10 + axes[1] % 7) // 10, dtype=torch.uint8)
    return rows, [torch.ones(1) for _ in range(40 * axes[0])]
"""


def predict(build, name, size, **options):
    experiment = Experiment(str(name), Budget(2 * GIB), options, "cuda")
    workload, converted = load_declaration(build, experiment)
    space = Space.of(workload, converted, size)
    model = model_card(build, experiment, workload, space)
    return model if isinstance(model, str) else model.at(space.point)


def test_the_interval_holds_what_the_h100_measured(newest_k2, monkeypatch):
    """Its peak is in the scratch of a sort, which the CPU does not have."""
    monkeypatch.setattr("k2scale.predict.memory.runs.AMPLE_BYTES", 24 * MIB)
    monkeypatch.setattr("k2scale.predict.memory.runs.PART_BYTES", 48 * MIB)
    probes = [
        p for p in Store(ATLAS / "cards").read(Probe) if p.conditions.workload.name == "connect"
    ]
    passed = next(probe for probe in probes if probe.size == 26_116_117)
    wall = min(probe.size for probe in probes if probe.outcome is Outcome.OOM)
    predicted = predict(newest_k2, "connect", passed.size)
    assert predicted.operation_bytes == pytest.approx(passed.gpu["peak_bytes"], rel=0.03)
    assert predicted.peak.low < passed.gpu["held_bytes"] < predicted.peak.high
    assert wall / 2 < predicted.largest("size", 1, CAP, "high") < wall


def test_parts_are_recorded_where_small_runs_tell_too_little(newest_k2, tmp_path, monkeypatch):
    monkeypatch.setattr("k2scale.predict.memory.runs.PART_BYTES", 200 * MIB)
    # Only bytes may end the runs, or a busy machine would make other ones.
    monkeypatch.setattr("k2scale.predict.memory.runs.AMPLE_SECONDS", 10**6)
    monkeypatch.setattr("k2scale.predict.memory.runs.PART_SECONDS", 10**6)
    (tmp_path / "capped.py").write_text(CAPPED)
    predicted = predict(newest_k2, tmp_path / "capped.py", 1000)
    assert predicted.model.replay.along == "size"
    assert predicted.operation_bytes == pytest.approx(1000 * (7_500_000 + 40 * 512), rel=0.002)


def test_what_an_import_made_lies_on_the_card_too(newest_k2, tmp_path, short_replays):
    """Each run finds it there, as it does the graph of `graph=FILE`."""
    (tmp_path / "net.py").write_text("import torch\nweights = torch.empty(2**30)")
    (tmp_path / "step.py").write_text(
        "import torch, net\n"
        "def setup(size, device): return size\n"
        "def run(size): return torch.ones(size)"
    )
    predicted = predict(newest_k2, tmp_path / "step.py", 2**28)
    assert predicted.peak.low < 2 * GIB < 5 * GIB < predicted.peak.typical < 6 * GIB
    assert predicted.largest("size", 1, 4 * GIB, "high") == 0


def test_a_sort_in_place_takes_a_second_copy_on_a_card(newest_k2, short_replays):
    predicted = predict(newest_k2, "sort-ragged", 10**9)
    assert predicted.operation_bytes == pytest.approx(4 * 10**9, rel=0.02)


def test_the_scratch_of_a_histogram_stops_at_its_cap_whatever_the_runs_aimed_at():
    counts = Allocation("k2::GetCounts", None, "posix_memalign", 0, [Span(1, 2)])
    aim = {"size": 1000}
    replay = Replay(None, aim, aim, [Growth([Term(4, ["size"])])], [counts], operation_start=0)
    for size, scratch in ((10**6, 396 * 4 * 10**6), (10**8, 8 * GIB)):
        point = {"size": size}
        assert CardModel(replay, point).at(point).operation_bytes == 4 * size + scratch


def test_a_workload_of_another_library_has_no_prediction(newest_k2):
    assert "another library" in predict(newest_k2, "cupy-spgemm", 1000)
