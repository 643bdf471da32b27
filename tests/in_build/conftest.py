"""These tests run inside a build, against its k2. tests/workloads/test_in_build.py starts them."""

import importlib
import inspect
from types import SimpleNamespace

import pytest


@pytest.fixture
def run_workload():
    """Run a built-in workload on the CPU, check it, and compare its counts with the result's."""

    def run(name, size, **options):
        workload = importlib.import_module("k2scale.workloads." + name.replace("-", "_"))
        inputs = workload.setup(size, "cpu", **options)
        result = workload.run(inputs)
        workload.check(inputs, result)
        observed = workload.observed(result)
        accepted = inspect.signature(workload.counts).parameters
        counts = workload.counts(size, **{k: v for k, v in options.items() if k in accepted})
        assert observed.items() <= counts.items()
        return SimpleNamespace(workload=workload, inputs=inputs, result=result, counts=observed)

    return run
