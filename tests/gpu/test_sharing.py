"""The order of `first-run`, its probes side by side and its predictions, on a stand-in card."""

import json
from dataclasses import replace

import pytest
from gpu.test_card import FILL
from toy_workloads import experiment

from k2scale import first_run
from k2scale.cli import bare
from k2scale.findings.answer import Answer
from k2scale.first_run.sharing import Job, Room, run_side_by_side
from k2scale.probe import prober
from k2scale.probe.prober import probe_once
from k2scale.records import Outcome, Probe
from k2scale.records.store import Store
from k2scale.search.find import find_limit
from k2scale.units import GIB, MIB

# Size 2 stays until size 3 has found the card full.
NEIGHBOURS = f"""{FILL}
import os, time

def run(size):
    if size == 2:
        while not os.path.exists("met"):
            time.sleep(0.01)
    elif size == 3 and not os.path.exists("met"):
        open("met", "w").close()
        torch.pool.allocate(10**6)
"""
# It is wrong at 2^21 + 1 states alone, and takes 100 MiB.
ROUNDING = f"""{FILL}
def run(size):
    torch.pool.allocate(100)

def check(size, result):
    assert counts(size)["states"] != 2**21 + 1

def counts(size):
    return {{"states": 699_051 * size}}
"""


@pytest.fixture
def build(driver, driver_env, plain_build):
    return replace(plain_build, env={name: str(value) for name, value in driver_env.items()})


@pytest.fixture
def on_the_card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(source):
        (tmp_path / "toy.py").write_text(source)
        return experiment("toy.py", timeout=60, device="cuda:0", store=Store("results"))

    return plan


def test_a_probe_that_a_neighbour_crowded_out_runs_again_alone(build, on_the_card, monkeypatch):
    plan, room = on_the_card(NEIGHBOURS), Room(2, 64 * GIB, 16 * GIB)
    run_side_by_side(build, [Job(plan, [2]), Job(plan, [3])], room)
    stored = [(p.size, p.outcome, p.shared_card) for p in plan.store.read(Probe)]
    assert stored == [(2, Outcome.OK, True), (3, Outcome.OK, False)]
    assert not probe_once(build, plan, 2).shared_card

    monkeypatch.setattr(prober, "WorkerHost", None)
    resumed = Job(plan, [2, 3])
    run_side_by_side(build, [resumed], room)
    assert resumed.is_done


@pytest.mark.parametrize(
    ("room", "most"),
    [
        (Room(64, 512 * GIB, 512 * GIB), 12),
        (Room(3, 512 * GIB, 80 * GIB), 3),
        (Room(64, 512 * GIB, 11 * GIB), 2),
        (Room(64, 24 * GIB, 80 * GIB), 4),
        (Room(64, 24 * GIB), 4),
    ],
)
def test_the_cores_the_card_and_the_host_each_limit_the_probes_at_once(room, most):
    job = Job(experiment("toy.py"), needs_bytes=4 * GIB)
    assert (room.holds([job] * most), room.holds([job] * (most + 1))) == (True, False)


def test_a_search_on_a_card_finds_a_window_with_no_trace(build, on_the_card):
    limit = find_limit(build, on_the_card(ROUNDING), None, 8)
    assert [(o.outcome, o.size, o.until) for o in limit.onsets] == [(Outcome.WRONG, 3, 3)]


def test_it_goes_breadth_first_and_ends_with_what_was_contradicted(
    build, on_the_card, tmp_path, monkeypatch
):
    plan = on_the_card(ROUNDING)
    common = {"workload": "toy.py", "options": {}, "device": "cuda", "source": "guessed"}
    common["needs_bytes"] = GIB
    limit = {**common, "cause": "rounding"}
    predictions = {
        "limits": [
            {**limit, "size": 3, "until": 3},
            {**limit, "size": 6},
            {**limit, "size": 7, "needs_bytes": 17 * GIB},
            {**limit, "size": 7, "device": "cpu"},
            {**limit, "size": 10},
        ],
        "memory": [
            {**common, "size": size, "low_bytes": low * MIB, "high_bytes": (low + 20) * MIB}
            for size, low in ((7, 90), (8, 120))
        ],
    }
    monkeypatch.setattr(first_run, "PREDICTIONS", tmp_path / "predictions.json")
    first_run.PREDICTIONS.write_text(json.dumps(predictions))
    result = first_run.measure_all(build, plan, first_run.choose_workloads(["toy.py"]), 10, 8)

    held, untested, contradicted = Answer.PASS, Answer.UNKNOWN, Answer.FAIL
    verdicts = [held, contradicted, untested, untested, held, contradicted]
    assert [test.verdict for test in result.predictions] == verdicts
    sizes = [probe.size for probe in plan.store.read(Probe) if probe.shared_card]
    assert (sizes[0], sorted(sizes[1:6]), sorted(sizes[6:])) == (1, [2, 3, 4, 5, 6], [7, 8])
    assert all(probe.shared_card for probe in plan.store.read(Probe)[: len(sizes)])
    assert not any(point.shared_card for point in result.workloads[0].scaling.points)
    text = bare._to_text(result)
    assert "It needs about 17.0 GiB." in text
    assert text.endswith(
        "Predictions: 2 held, 2 not tested, 2 contradicted.\n\n"
        "Contradicted: toy.py fails from 6 (rounding), guessed.\n  Measured here: ok at 6.\n\n"
        "Contradicted: toy.py takes 120.0 MiB to 140.0 MiB at 8, guessed.\n"
        "  Measured here: It took 100.0 MiB."
    )


def test_k2s_workloads_come_before_those_of_torch_and_cupy():
    names = list(first_run.choose_workloads([]))
    assert names[:2] == ["compose-hlg", "index-ragged"]
    assert set(names[-2:]) == {"torch-index", "cupy-spgemm"}
