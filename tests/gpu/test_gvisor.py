"""Many GPU containers run under gVisor, whose kernel keeps no high-water mark."""

import sys

import pytest
from toy_workloads import write_workload

from k2scale.units import MIB

BODY = """
import time
from k2scale.worker.meter import step
def setup(size, device): return size, len(touch(100))
def run(inputs):
    assert "VmHWM" not in open("/proc/self/status").read()
    with step("hold"):
        held = touch(inputs[0])
        time.sleep(0.3 if inputs[0] < 100 else 60)
        del held
def check(inputs, result): touch(120)
"""


@pytest.fixture
def probe(cli, gvisor_env, tmp_path):
    flags = ["--python", sys.executable, "--memory", "256MiB", "--json"]
    path = write_workload(tmp_path, BODY)
    return lambda size: cli("probe", path, "--size", size, *flags, env=gvisor_env).json[0]


def test_the_peak_is_sampled_and_said_to_be(probe):
    record = probe(50)
    assert (record["outcome"], record["checked"], record["peak_sampled"]) == ("ok", True, True)
    peaks = [record["peak_bytes"], record["steps"][0]["peak_bytes"]]
    assert peaks == pytest.approx([50 * MIB] * 2, rel=0.1)


def test_the_budget_is_enforced(probe):
    record = probe(300)
    assert (record["outcome"], record["kill_reason"], record["phase"]) == ("oom", "memory", "run")
