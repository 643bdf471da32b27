"""`bare.py first-run`, on the stand-ins for the driver and gVisor."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpu.test_card import FILL
from toy_workloads import write_workload

from k2scale.records import Limit, Probe
from k2scale.records.store import Store
from k2scale.units import MIB

BARE = Path(__file__).parents[2] / "harness" / "k2scale" / "bare.py"


@pytest.fixture
def first_run(driver_env, gvisor_env, tmp_path):
    def run(*arguments, python=("-S",), **variables):
        return subprocess.run(
            [sys.executable, *python, BARE, "first-run", "--memory", "256MiB", *arguments],
            env={**os.environ, **driver_env, **gvisor_env, **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run


def test_it_measures_what_can_run_and_says_why_the_rest_cannot(first_run, tmp_path):
    (tmp_path / "fill.py").write_text(FILL)
    arguments = ("torch-index", "index-fsa", "fill.py", "--to", "4096", "--gpu-memory", "1GiB")
    result = json.loads(first_run(*arguments, "--json").stdout)
    verdicts = {check["name"]: check["passed"] for check in result["checks"]}
    assert verdicts == {"card": True, "NVML": None, "torch-index is measured": None}
    torch, k2, fill = result["workloads"]
    assert ("torch" in torch["obstacle"], k2["obstacle"]) == (True, "It needs k2.")
    assert fill["scaling"]["points"][-1]["peak_bytes"] == 1024 * MIB
    assert fill["limit"]["largest_ok"] <= 1024 < fill["limit"]["onsets"][0]["size"]

    again = first_run(*arguments)
    assert (again.returncode, "1,024: 1.0 s, 1.0 GiB" in again.stdout) == (0, True)
    assert Store(tmp_path / "results").read(Limit)[-1].probes == 0


def test_it_checks_that_a_library_is_measured_on_the_card_and_keeps_a_budget(first_run):
    folder = Path(__file__).parent
    path = f"{folder}:{folder / 'stand_in'}"
    done = first_run("torch-index", "--to", "1", "--json", python=(), PYTHONPATH=path)
    checks = json.loads(done.stdout)["checks"]
    assert [check["passed"] for check in checks] == [True] * 4
    assert "added 1.0 MiB on cuda:0. The host's memory is sampled" in checks[2]["detail"]
    assert "Under 3.0 GiB: oom" in checks[3]["detail"]


def test_torch_is_not_imported_again_for_each_probe(first_run, tmp_path):
    folder, trail = Path(__file__).parent, tmp_path / "trail"
    noting = f"\nprint('imported', file=open({str(trail)!r}, 'a'), flush=True)"
    (tmp_path / "torch.py").write_text((folder / "stand_in" / "torch.py").read_text() + noting)
    first_run("torch-index", "--to", "4096", python=(), PYTHONPATH=f"{folder}:{tmp_path}")
    # One for each of the two checks, one for `scale` and one for `limit`.
    assert trail.read_text().count("imported") == 4
    assert len(Store(tmp_path / "results").read(Probe)) > 8


def test_a_broken_library_fails_its_check_and_the_rest_still_runs(first_run, tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9: cannot open')")
    (tmp_path / "fill.py").write_text(FILL)
    arguments = ("torch-index", "fill.py", "--to", "1", "--json")
    done = first_run(*arguments, python=(), PYTHONPATH=str(tmp_path))
    torch, fill = json.loads(done.stdout)["workloads"]
    assert (done.returncode, "libcudnn" in torch["obstacle"]) == (1, True)
    assert fill["limit"]["largest_ok"] == 1


def test_it_stops_on_time_and_stores_no_false_timeout(first_run, tmp_path):
    write_workload(tmp_path, "import time\ndef run(size): time.sleep(3600 * (size > 1))")
    done = first_run("toy.py", "--device", "cpu", "--to", "16", "--minutes", "0.05")
    assert (done.returncode, "The time ran out" in done.stdout) == (0, True)
    assert {probe.size for probe in Store(tmp_path / "results").read(Probe)} <= {1}


def test_with_nothing_to_run_it_says_so(first_run):
    done = first_run("index-fsa")
    assert (done.returncode, "No workload can run here" in done.stderr) == (3, True)
