"""Against a real Slurm of one node: see slurm_cluster.py."""

import signal
import subprocess
import sys

import pytest
from harness_process import (
    OWN_PYTHON,
    TOY_FLAGS,
    Harness,
    holding_then_overflowing_at,
    onsets,
    refusal,
    stored,
    wait_for,
)
from toy_workloads import write_workload

from k2scale.records import Limit, Outcome
from k2scale.sweep.slurm.pool import MOST_RESUBMISSIONS

ON_SLURM = ("--to", 2000, "--slurm", "batch", *TOY_FLAGS)


@pytest.fixture
def hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_workload(tmp_path, holding_then_overflowing_at(300), "a.py")
    write_workload(tmp_path, holding_then_overflowing_at(500), "b.py")
    (tmp_path / "hold").write_text("100")
    return tmp_path / "hold"


def assert_undisturbed(folder):
    """No probe shows Slurm's doing, and none that passed was run twice."""
    probes = stored(folder)
    assert {probe.outcome for probe in probes} <= {Outcome.OK, Outcome.OVERFLOW}
    small = [(p.conditions.workload.name, p.size) for p in probes if p.size < 100]
    assert len(small) == len(set(small)) > 0


def test_a_sweep_asks_for_what_it_needs_and_survives_a_cancelled_job(slurm, tmp_path, hold):
    extras = ("--slurm-time", "0:30:00", "--slurm-option", "comment=it's a test", "--fresh")
    # The submitting node's own memory is far below the budget.
    small = {"SLURM_MEM_PER_NODE": "64"}
    # A site's defaults for sbatch give way to what the sweep asks for.
    site = {"SBATCH_TIMELIMIT": "5", "SBATCH_MEM_PER_NODE": "64", "SBATCH_ARRAY_INX": "1-3"}
    with Harness(
        tmp_path, "limit", "a.py", "b.py", *ON_SLURM, *extras, env=small | site
    ) as harness:
        harness.wait_until_held(2)
        asked = slurm.run("squeue", "-h", "-o", "%m %l %k").splitlines()
        assert asked == ["1280M 30:00 it's a test"] * 2
        slurm.run("scancel", slurm.jobs()[0])
        harness.wait_until_held(3)
        hold.unlink()
        assert harness.wait() == 0
        assert [onsets(line) for line in harness.json] == [[("overflow", 300)], [("overflow", 500)]]
        assert "was cancelled. Resubmitting" in harness.stderr
        assert "warning" not in harness.stderr
    assert len(stored(tmp_path, Limit)) == 2
    assert_undisturbed(tmp_path)
    assert {path.suffix for path in (tmp_path / "results/local").iterdir()} == {".jsonl"}


def test_a_preempted_job_is_no_limit_and_resumes(slurm, tmp_path, hold):
    with Harness(tmp_path, "limit", "a.py", *ON_SLURM) as harness:
        harness.wait_until_held()
        slurm.run("sbatch", "-p", "urgent", "-c", "2", "-o", "/dev/null", "--wrap", "true")
        wait_for(lambda: "was pre-empted. Resubmitting" in harness.stderr)
        assert stored(tmp_path, Limit) == []
        hold.unlink()
        assert harness.wait() == 0
        assert onsets(harness.json[0]) == [("overflow", 300)]
    assert_undisturbed(tmp_path)


def test_a_probe_that_was_suspended_is_dropped_and_run_again(slurm, tmp_path, hold):
    with Harness(tmp_path, "limit", "a.py", *ON_SLURM) as harness:
        harness.wait_until_held()
        (job,) = slurm.jobs()
        for name in ("STOP", "CONT"):
            slurm.run("scancel", "--full", f"--signal={name}", job)
        harness.wait_until_held(2)
        hold.unlink()
        assert harness.wait() == 0
        assert "Resubmitting" not in harness.stderr
    assert_undisturbed(tmp_path)


def test_a_job_is_resubmitted_only_so_often(slurm, tmp_path, hold):
    never = ("--slurm-option", "hold")
    with Harness(tmp_path, "limit", "a.py", *ON_SLURM, *never) as harness:
        for _ in range(MOST_RESUBMISSIONS + 1):
            slurm.run("scancel", *wait_for(slurm.jobs))
        assert (harness.wait(), harness.json, slurm.jobs()) == (3, [], [])
        assert f"after {MOST_RESUBMISSIONS} resubmissions" in harness.stderr


def test_slurms_own_memory_kill_is_named_and_is_no_limit(slurm, tmp_path):
    write_workload(tmp_path, "import signal\ndef run(size): kept = touch(200); signal.pause()")
    with Harness(tmp_path, "limit", "toy.py", *ON_SLURM, "--slurm-option", "mem=180M") as harness:
        assert harness.wait() == 3
        assert "killed by Slurm for its memory" in harness.stderr
    assert stored(tmp_path) == stored(tmp_path, Limit) == []


def test_ctrl_c_cancels_our_jobs_and_no_other(slurm, tmp_path, hold):
    other = slurm.run("sbatch", "--parsable", "--hold", "-J", "k2scale", "--wrap", "true")
    with Harness(tmp_path, "scale", "a.py", "b.py", *ON_SLURM) as harness:
        harness.wait_until_held(2)
        harness.send(signal.SIGINT)
        assert harness.wait() == 130
        assert slurm.jobs("PENDING,RUNNING") == [other]
        wait_for(lambda: not harness.processes())
        assert "Traceback" not in harness.stderr


def test_the_default_budget_follows_the_partitions_nodes(slurm, cli, tmp_path):
    write_workload(tmp_path, "def run(size): pass")
    done = cli("scale", "toy.py", "--to", 4, "--slurm", "batch", "--json", *OWN_PYTHON)
    assert done.json[0]["limits"]["memory_bytes"] == 3840 * 2**20


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["--slurm", "bacth"], 2, "Did you mean 'batch'?"),
        (["--slurm-time", "2-0"], 2, "Give --slurm-time 60 or less"),
        (["--slurm-option", "acount=x"], 2, "unrecognized option"),
        (["--device", "cuda:1"], 2, "Slurm chooses each job's card"),
        (["--device", "cuda"], 3, "--gres=gpu:1"),
        (["--memory", "1TiB"], 3, "configuration is not available"),
    ],
)
def test_what_slurm_cannot_run_is_refused_at_once(slurm, hold, args, status, message):
    error = refusal("limit", "a.py", *ON_SLURM, *args)
    assert (error.exit_status, slurm.jobs()) == (status, [])
    assert message in str(error)


def test_a_broken_workload_is_refused_before_it_waits_in_the_queue(slurm, hold, tmp_path):
    write_workload(tmp_path, "1 / 0\ndef run(size): pass", "a.py")
    assert "ZeroDivisionError" in str(refusal("limit", "a.py", *ON_SLURM, "--slurm-option", "hold"))


def test_a_machine_without_slurm_says_so(monkeypatch, tmp_path, hold):
    monkeypatch.setenv("PATH", str(tmp_path))
    error = refusal("limit", "a.py", *ON_SLURM)
    assert error.exit_status == 3
    assert "sbatch" in str(error)


def test_a_missing_extra_is_named(monkeypatch, hold):
    monkeypatch.setitem(sys.modules, "submitit", None)
    error = refusal("limit", "a.py", *ON_SLURM)
    assert error.exit_status == 3
    assert "[slurm]" in str(error)


# Slurm looks at time limits every 30 s from its start, so this waits least at the end.
def test_the_time_limit_is_named_and_is_no_limit(slurm, tmp_path, hold):
    with Harness(tmp_path, "limit", "a.py", *ON_SLURM) as harness:
        harness.wait_until_held()
        shorten = ["scontrol", "update", f"JobId={slurm.jobs()[0]}", "EndTime=now+1"]
        # Slurm refuses a time that has passed while the request was on its way.
        wait_for(lambda: subprocess.run(shorten).returncode == 0)
        assert harness.wait() == 3
        assert "reached its time limit. Raise --slurm-time" in harness.stderr
    assert stored(tmp_path, Limit) == []
    assert_undisturbed(tmp_path)
