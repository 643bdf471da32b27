"""Laws in several axes from the real tracer, and that they agree with a trace along one."""

import subprocess
from pathlib import Path

import pytest
from predict.kernels import HARMFUL, compile_kernels, write_workload

from k2scale.findings.answer import Answer
from k2scale.findings.bounds import holds
from k2scale.predict import open_tracer
from k2scale.predict.axes.overflows import find_bounds
from k2scale.predict.axes.space import Space
from k2scale.predict.process import TracedHost
from k2scale.predict.runs import open_traced
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Experiment
from k2scale.records import Budget
from k2scale.units import GIB

RIGHT = {
    "window": "3000 * other * min(n, 600)",
    "pairs": "n * n // other",
    "late": "n * other",
    "steps": "(n // 3 * 3 + 9) * other * 50",
    "mark": "1",
    "context": "other - 1",
    "two_versions": "n**3 * other",
    "capped_power": "min(n, 600) ** 4 * other",
}
WORKLOAD = """
import ctypes, pathlib
function = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libaxes.so"))).{name}
function.restype, function.argtypes = ctypes.c_int64, [ctypes.c_int64] * 2
def setup(size, device, other=10): return size, other
def run(axes): return function(*axes)
def check(axes, result):
    n, other = axes
    assert result == {right}
"""
KERNELS = ["offset", "unsigned_area", "debt", "ushort_id", "triples"]


@pytest.fixture(scope="module")
def bounds(plain_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("axes")
    compile_kernels(folder, "-O2")
    flags = "-O1", "-fwrapv", "-shared", "-fPIC", "-o", folder / "libaxes.so"
    subprocess.run(["cc", *flags, Path(__file__).with_name("axes.c")], check=True)
    paths = {name: write_workload(folder, name) for name in KERNELS}
    for name, right in RIGHT.items():
        paths[name] = folder / f"{name}.py"
        paths[name].write_text(WORKLOAD.format(name=name, right=right))
    experiments = {name: Experiment(str(path), Budget(GIB)) for name, path in paths.items()}
    bounds = {}
    with open_tracer(plain_build, list(experiments.values())) as process:
        for name, experiment in experiments.items():
            host = TracedHost(process, find_workload(experiment.workload), experiment.limits)
            with open_traced(process, experiment, host) as prober:
                space = Space.of(prober.workload, {}, 100)
                bounds[name], _ = find_bounds(
                    space, prober, host, space.find_smallest(prober), experiment
                )
    return bounds


@pytest.fixture(scope="module")
def answer(bounds):
    def by_laws(name, size, other=1):
        point = {"size": size, "other": other}
        return Answer.gravest([Answer.PASS, *(holds(bound, point) for bound in bounds[name])])

    return by_laws


@pytest.mark.parametrize(
    ("name", "size"), [*((name, HARMFUL[name][2]) for name in KERNELS), ("mark", 2**29 + 1)]
)
def test_the_first_size_to_fail_is_the_one_that_trace_finds(answer, name, size):
    assert (answer(name, size - 1), answer(name, size)) == ("pass", "fail")


def test_a_value_that_levels_off_beyond_the_small_runs_raises_no_alarm(answer):
    assert answer("window", 10**7, 8) != "fail"
    assert answer("window", 600, 1200) != "pass"


def test_a_ceiling_holds_where_an_axis_that_divides_the_value_is_least(answer):
    assert (answer("pairs", 30_000, 1), answer("pairs", 46_341, 1)) == ("pass", "unknown")


def test_code_that_only_large_runs_reach_does_not_pass_unrehearsed(answer):
    assert answer("late", 10**6, 10**4) != "pass"


def test_an_estimate_answers_only_outside_its_interval(answer):
    answers = [answer("steps", size, 100) for size in (100_000, 429_000, 2_000_000)]
    assert answers == ["pass", "unknown", "fail"]


def test_a_packed_key_has_the_product_of_its_digits_as_its_law(bounds, answer):
    assert "about (size + 1)^4 × other < 2^63" in [bound.formula for bound in bounds["context"]]
    assert [answer("context", 6000, states) for states in (6500, 8000)] == ["pass", "fail"]


def test_a_wide_value_that_levels_off_raises_no_alarm(answer):
    assert answer("capped_power", 10**6, 8) != "fail"
    assert answer("capped_power", 600, 10**8) != "pass"


def test_a_branch_to_another_version_of_a_wide_product_is_no_guard(answer):
    assert [answer("two_versions", size, 8) for size in (2**20 - 1, 2**20)] == ["pass", "fail"]
