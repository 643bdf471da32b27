"""Many GPU containers run under gVisor, whose kernel keeps no high-water mark."""

import sys
from dataclasses import replace

import pytest
from toy_workloads import experiment, write_workload

from k2scale.probe.prober import Prober
from k2scale.probe.transcript import Transcript
from k2scale.records import Outcome
from k2scale.units import MIB

BODY = """
import pathlib, time
from k2scale.worker.meter import step
def setup(size, device): return size, len(touch(100))
def run(inputs):
    assert "VmHWM" not in open("/proc/self/status").read()
    with step("hold"):
        held = touch(inputs[0])
        pathlib.Path(__file__).with_name("holding").touch()
        while not pathlib.Path(__file__).with_name("sampled").exists():
            time.sleep(0.01)
        del held
def check(inputs, result): touch(120)
"""


def test_the_peak_is_sampled_and_said_to_be(gvisor_env, plain_build, tmp_path, monkeypatch):
    add_sample, while_holding = Transcript.add_sample, []

    def release_once_sampled(transcript, sample):
        add_sample(transcript, sample)
        # The first of these may have been taken before the workload held it all.
        if while_holding:
            (tmp_path / "sampled").touch()
        elif (tmp_path / "holding").exists():
            while_holding.append(sample)

    monkeypatch.setattr(Transcript, "add_sample", release_once_sampled)
    build = replace(plain_build, env={name: str(value) for name, value in gvisor_env.items()})
    with Prober(build, experiment(write_workload(tmp_path, BODY), timeout=600)) as prober:
        probe = prober.probe(50)
    assert (probe.outcome, probe.checked, probe.peak_sampled) == (Outcome.OK, True, True)
    peaks = [probe.peak_bytes, probe.steps[0].peak_bytes]
    assert peaks == pytest.approx([50 * MIB] * 2, rel=0.1)


def test_the_budget_is_enforced(cli, gvisor_env, tmp_path):
    flags = ["--size", 300, "--python", sys.executable, "--memory", "256MiB", "--json"]
    (record,) = cli("probe", write_workload(tmp_path, BODY), *flags, env=gvisor_env).json
    assert (record["outcome"], record["kill_reason"], record["phase"]) == ("oom", "memory", "run")
