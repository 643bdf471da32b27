import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness_process import (
    HOLDING,
    TOY_FLAGS,
    Harness,
    holding_then_overflowing_at,
    onsets,
    stored,
    wait_for,
)
from toy_workloads import write_workload

import k2scale

STATUS = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -9}
SEARCH = ("limit", "toy.py", "--to", 2000, *TOY_FLAGS)

UNRULY = f"""{HOLDING}
import os, signal, subprocess

def run(size):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    if os.fork() == 0:
        os.setsid()
        if os.fork():
            os._exit(0)
        os.closerange(0, 1024)
    hold(size)
"""


def name(value):
    return getattr(value, "name", "")


def end(harness, number):
    harness.send(number)
    assert harness.wait() == STATUS[number]
    if STATUS[number] > 0:
        assert harness.processes() == []
    wait_for(lambda: not harness.processes())
    assert "Traceback" not in harness.stderr


@pytest.mark.parametrize("number", STATUS, ids=name)
def test_an_ended_search_keeps_its_finished_probes_and_resumes(cli, tmp_path, number):
    write_workload(tmp_path, holding_then_overflowing_at(700))
    (tmp_path / "hold").write_text("100")
    with Harness(tmp_path, *SEARCH) as harness:
        harness.wait_until_held()
        end(harness, number)
    kept = stored(tmp_path)
    assert len(kept) == harness.stderr.count(" ok (") > 0

    (tmp_path / "hold").unlink()
    (resumed,) = cli(*SEARCH).json
    assert (onsets(resumed), resumed["reused"]) == ([("overflow", 700)], len(kept))


@pytest.mark.parametrize("number", STATUS, ids=name)
def test_a_workload_that_forks_daemonizes_and_ignores_signals_is_ended(tmp_path, number):
    write_workload(tmp_path, UNRULY)
    (tmp_path / "hold").write_text("1")
    with Harness(tmp_path, *SEARCH) as harness:
        harness.wait_until_held(2)
        end(harness, number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=name)
@pytest.mark.parametrize("opening", ["", "PRELOAD = ('library',)"], ids=["own", "preloaded"])
def test_a_workload_that_hangs_at_import_is_ended(tmp_path, number, opening):
    (tmp_path / "library.py").write_text(f"{UNRULY}\nrun(1)")
    write_workload(tmp_path, f"{opening}\nfrom library import run")
    (tmp_path / "hold").write_text("1")
    with Harness(tmp_path, *SEARCH) as harness:
        harness.wait_until_held(2)
        end(harness, number)


def test_a_daemon_does_not_outlive_the_probe_that_started_it(tmp_path):
    write_workload(
        tmp_path,
        "import subprocess\n"
        "def run(size): subprocess.Popen(['sleep', '600'], start_new_session=True)",
    )
    with Harness(tmp_path, "probe", "toy.py", "--size", 1, *TOY_FLAGS) as harness:
        assert (harness.wait(), harness.processes()) == (0, [])
        assert harness.json[0]["outcome"] == "ok"


# It presses Ctrl-C as the module is imported, and mishandles that as libraries do.
INTERRUPTING = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                {handling}

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
"""
SCRIPT = [Path(sys.executable).with_name("k2scale"), "workloads"]
MODULE = [sys.executable, "-m", "k2scale"]
BARE = [sys.executable, Path(k2scale.__file__).with_name("bare.py"), "--help"]


@pytest.mark.parametrize(
    ("command", "module", "handling"),
    [
        (SCRIPT, "typer", "pass"),
        ([*MODULE, "workloads"], "k2scale.records", "raise"),
        ([*MODULE, "report", "--out", "out"], "k2scale.report", "raise ImportError from None"),
        (BARE, "runpy", "raise"),
        (BARE, "k2scale.api", "pass"),
    ],
)
def test_ctrl_c_during_an_import_ends_the_command_quietly(tmp_path, command, module, handling):
    hook = INTERRUPTING.format(module=module, handling=handling)
    (tmp_path / "sitecustomize.py").write_text(hook)
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
