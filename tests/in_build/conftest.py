"""These tests run inside a build, against its k2. tests/workloads/test_in_build.py starts them."""

import importlib
from types import SimpleNamespace

import pytest

from k2scale.worker.workload import Workload


@pytest.fixture
def count_workload():
    """A built-in workload's `counts`, called with the defaults of its `setup`."""

    def count(name, size, **options):
        module = load(name)
        workload = Workload({"path": module.__file__, "source": ""}, "cpu")
        workload.module = module
        return workload.counts(size, options)

    return count


@pytest.fixture
def run_workload(count_workload):
    """Run a built-in workload on the CPU, check it, and compare its counts with the result's."""

    def run(name, size, **options):
        workload = load(name)
        inputs = workload.setup(size, "cpu", **options)
        result = workload.run(inputs)
        workload.check(inputs, result)
        observed, counts = workload.observed(result), count_workload(name, size, **options)
        shared = observed.keys() & counts.keys()
        assert shared
        assert all(observed[count] == counts[count] for count in shared)
        return SimpleNamespace(workload=workload, inputs=inputs, result=result, counts=observed)

    return run


def load(name):
    return importlib.import_module("k2scale.workloads." + name.replace("-", "_"))
