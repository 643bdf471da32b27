import os
import signal
from dataclasses import replace

import pytest
from harness_process import (
    TOY_FLAGS,
    Harness,
    holding_then_overflowing_at,
    onsets,
    stored,
    wait_for,
)
from toy_workloads import experiment, overflowing_at, write_workload

from k2scale.records import Limit
from k2scale.sweep.local import local_pool
from k2scale.worker.processes import descendants

SWEEP = ("limit", "a.py", "b.py", "c.py", "--to", 2000, *TOY_FLAGS)
ONSETS = [[("overflow", size)] for size in (300, 500, 700)]


@pytest.fixture(autouse=True)
def hold(tmp_path):
    for name, threshold in (("a.py", 300), ("b.py", 500), ("c.py", 700)):
        write_workload(tmp_path, holding_then_overflowing_at(threshold), name)
    (tmp_path / "hold").write_text("100")
    return tmp_path / "hold"


def test_results_keep_their_order_when_later_searches_end_first(tmp_path, hold):
    write_workload(tmp_path, overflowing_at(500), "b.py")
    write_workload(tmp_path, overflowing_at(700), "c.py")
    with Harness(tmp_path, *SWEEP, "--jobs", 2) as harness:
        wait_for(lambda: len(stored(tmp_path, Limit)) == 2)
        assert harness.json == []
        hold.unlink()
        assert harness.wait() == 0
        assert [onsets(line) for line in harness.json] == ONSETS


@pytest.mark.parametrize(
    ("available_mib", "at_once", "warning"),
    [(600, 2, "running 2 searches at a time"), (500, 1, "running one search at a time")],
)
def test_searches_run_together_only_while_their_budgets_fit(
    tmp_path, hold, available_mib, at_once, warning
):
    allocation = {"SLURM_MEM_PER_NODE": str(available_mib)}
    with Harness(tmp_path, *SWEEP, "--jobs", 3, env=allocation) as harness:
        harness.wait_until_held(at_once)
        started = {probe.conditions.workload.name for probe in stored(tmp_path)}
        assert len(started) == at_once
        # A search under way has a warden, a server and a probe, and beside others a process more.
        assert len(descendants(harness.process.pid)) == (3 if at_once == 1 else 4 * at_once)
        assert warning in harness.stderr


def test_a_card_takes_one_search_at_a_time(caplog):
    pool = local_pool(replace(experiment("a.py"), device="cuda:0"), jobs=2)
    assert not pool.has_room()
    assert "one at a time" in caplog.text


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_ending_the_sweep_ends_every_search(tmp_path, number, status):
    with Harness(tmp_path, *SWEEP, "--jobs", 2) as harness:
        harness.wait_until_held(2)
        harness.send(number)
        assert harness.wait() == status
        wait_for(lambda: not harness.processes())
        assert "Traceback" not in harness.stderr


def test_a_search_that_is_killed_does_not_stop_the_others(tmp_path, hold):
    with Harness(tmp_path, *SWEEP, "--jobs", 2) as harness:
        harness.wait_until_held(2)
        os.kill(descendants(harness.process.pid)[0], signal.SIGKILL)
        hold.unlink()
        assert harness.wait() == 3
        assert [onsets(line) for line in harness.json] == ONSETS[1:]
        assert "ended by signal 9" in harness.stderr
