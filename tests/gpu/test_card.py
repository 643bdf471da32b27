"""The card's accounting, over stand-ins for the driver, torch and CuPy."""

import json
import pickle
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from gpu.fake_libraries import hold, make_cupy, make_torch
from history.releases import Releases
from toy_workloads import experiment

from k2scale.history import Metric
from k2scale.history.bisect import bisect_history
from k2scale.history.bisector import BisectRequest
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Budget, Outcome
from k2scale.search.observations import Observation
from k2scale.search.plan import Plan
from k2scale.search.walls import Forecast
from k2scale.units import GIB, MIB
from k2scale.worker.gpu import Card

CONTEXT_MIB = 300


@pytest.fixture
def start(driver, monkeypatch):
    """Warm a card up. The libraries appear only then, as when `setup` imports them."""
    monkeypatch.setenv("FAKE_OWN_MIB", "0")

    def start_card(budget_mib=None, **libraries):
        def warm():
            hold(CONTEXT_MIB)
            for name, library in libraries.items():
                monkeypatch.setitem(sys.modules, name, library)
                library.pool.allocate(50)
                library.pool.free(50)

        card = Card("cuda:0", budget_mib and budget_mib * MIB)
        card.warm_up(warm)
        return card

    return start_card


each_library = pytest.mark.parametrize(
    ("name", "make"), [("torch", make_torch), ("cupy", make_cupy)]
)


@each_library
def test_time_covers_the_operations_kernels_and_not_those_of_set_up(start, name, make):
    library = make()
    card = start(**{name: library})
    library.stream.pending_ms = 9000
    with card.measure():
        library.stream.pending_ms += 250
    assert card.seconds == 0.25


@each_library
def test_the_peak_is_the_operations_own(start, name, make):
    library = make()
    card = start(**{name: library})
    library.pool.allocate(900)
    library.pool.free(800)
    with card.measure():
        library.pool.allocate(40)
        library.pool.free(30)
    library.pool.allocate(5000)
    facts = card.facts()
    assert facts["peak_bytes"] == 40 * MIB
    assert facts["process_bytes"] == (CONTEXT_MIB + 140) * MIB
    assert facts["total_bytes"] == 16 * GIB
    assert not facts["over_budget"]


@each_library
def test_the_budget_covers_the_context_from_set_up_on(start, name, make):
    library = make()
    card = start(1024, **{name: library})
    library.pool.allocate(1024 - CONTEXT_MIB)
    with pytest.raises(RuntimeError, match="out of memory"):
        library.pool.allocate(1)
    assert card.facts()["budget_bytes"] == GIB
    assert card.facts()["peak_bytes"] is None


@each_library
def test_a_budget_below_the_context_leaves_nothing(start, name, make):
    library = make()
    start(100, **{name: library})
    with pytest.raises(RuntimeError, match="out of memory"):
        library.pool.allocate(1)


def test_inputs_that_cupy_holds_leave_less_for_torch(start):
    torch, cupy = make_torch(), make_cupy()
    card = start(1024, torch=torch, cupy=cupy)
    cupy.pool.allocate(700)
    cupy.pool.free(100)
    with card.measure():
        torch.pool.allocate(124)
        with pytest.raises(RuntimeError, match="out of memory"):
            torch.pool.allocate(1)
    facts = card.facts()
    assert (facts["cupy_pool_bytes"], facts["torch_allocated_bytes"]) == (600 * MIB, 124 * MIB)


@pytest.mark.parametrize(
    ("setup_mib", "run_mib", "over"), [(724, 724, False), (725, 1, True), (1, 725, True)]
)
def test_a_torch_with_no_cap_is_judged_by_its_peak(start, setup_mib, run_mib, over):
    torch = make_torch(can_cap=False)
    card = start(1024, torch=torch)
    torch.pool.allocate(setup_mib)
    torch.pool.free(setup_mib)
    with card.measure():
        torch.pool.allocate(run_mib)
    assert card.facts()["over_budget"] is over


@pytest.mark.parametrize("place", ["FAKE_HOST", "FAKE_CONTAINER"])
def test_memory_of_other_processes_is_told_from_our_own(start, monkeypatch, place):
    monkeypatch.setenv(place, "1")
    monkeypatch.setenv("FAKE_FOREIGN_MIB", "15000")
    facts = start(torch=make_torch()).facts()
    assert (facts["process_bytes"], facts["foreign_bytes"]) == (CONTEXT_MIB * MIB, 15000 * MIB)


def test_without_nvml_the_pools_are_still_measured(start, monkeypatch):
    monkeypatch.setenv("FAKE_NO_NVML", "1")
    torch = make_torch()
    card = start(torch=torch)
    with card.measure():
        torch.pool.allocate(7)
    assert (card.facts()["peak_bytes"], card.facts()["foreign_bytes"]) == (7 * MIB, None)


def test_a_kernels_late_error_is_the_operations_and_facts_survive_it(start):
    torch = make_torch()
    card = start(torch=torch)
    with pytest.raises(RuntimeError, match="illegal"), card.measure():
        torch.stream.error = RuntimeError("CUDA error: an illegal memory access was encountered")
        torch.cuda.max_memory_allocated = torch.stream.synchronize
    assert card.seconds is None
    assert card.facts()["total_bytes"] == 16 * GIB


def test_a_torch_without_cuda_is_unsupported(start):
    with pytest.raises(NotImplementedError, match="has no CUDA"):
        start(torch=make_torch(available=False))


def test_a_k2_without_cuda_is_unsupported(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "k2", SimpleNamespace(with_cuda=False))
    with pytest.raises(NotImplementedError, match="built without CUDA"):
        start(torch=make_torch())


def test_a_workload_with_neither_library_is_unsupported(start):
    with pytest.raises(NotImplementedError, match="torch or CuPy"), start().measure():
        pass


def test_the_snapshot_is_saved_even_when_the_operation_fails(start, tmp_path):
    torch = make_torch()
    torch.cuda.memory._record_memory_history = lambda enabled: None
    torch.cuda.memory._snapshot = lambda: {"segments": []}
    with pytest.raises(MemoryError), start(torch=torch).snapshot(tmp_path / "snapshot"):
        raise MemoryError
    assert pickle.loads((tmp_path / "snapshot").read_bytes()) == {"segments": []}


def test_a_torch_without_snapshots_saves_none(start, tmp_path):
    with start(torch=make_torch()).snapshot(tmp_path / "snapshot"):
        pass
    assert not (tmp_path / "snapshot").exists()


WORKLOAD = """
import sys

sys.path.insert(0, {folder!r})
import fake_libraries

torch = sys.modules["torch"] = fake_libraries.make_torch(can_cap={can_cap})

def setup(size, device):
    return size

def run(size):
    torch.pool.allocate(size)
    torch.stream.pending_ms += size
    torch.pool.free(size)
"""
FILL = WORKLOAD.format(folder=str(Path(__file__).parent), can_cap=True)


@pytest.mark.parametrize("can_cap", [True, False])
def test_a_probe_is_oom_once_it_passes_the_cards_budget(cli, driver_env, tmp_path, can_cap):
    workload = tmp_path / "fill.py"
    workload.write_text(WORKLOAD.format(folder=str(Path(__file__).parent), can_cap=can_cap))
    flags = ["--python", sys.executable, "--device", "cuda", "--gpu-memory", "1GiB", "--json"]
    fits, fails = (
        cli("probe", workload, "--size", size, *flags, env=driver_env).json[0]
        for size in (1024, 1025)
    )
    assert (fits["outcome"], fits["seconds"], fits["gpu"]["peak_bytes"]) == ("ok", 1.024, GIB)
    assert fails["outcome"] == "oom"


@pytest.mark.parametrize(("starts_cuda", "imports"), [(False, [1, 1, 1]), (True, [3, 4, 5])])
def test_probes_share_one_import_unless_it_starts_cuda(
    driver, driver_env, plain_build, tmp_path, starts_cuda, imports
):
    (tmp_path / "site").mkdir()
    trail = tmp_path / "trail"
    library = f"import ctypes\nprint('imported', file=open({str(trail)!r}, 'a'), flush=True)\n"
    library += "ctypes.CDLL('libcuda.so.1').cuInit(0)" * starts_cuda
    (tmp_path / "site" / "library.py").write_text(library)
    (tmp_path / "fill.py").write_text("import library" + FILL)
    env = {name: str(value) for name, value in driver_env.items()}
    build = replace(plain_build, env={**env, "PYTHONPATH": str(tmp_path / "site")})
    with Prober(build, experiment(tmp_path / "fill.py", timeout=600, device="cuda:0")) as prober:
        for size, count in enumerate(imports, 1):
            assert prober.probe(size).outcome is Outcome.OK
            assert trail.read_text().count("imported") == count


def test_scale_gives_the_cards_memory(cli, driver_env, tmp_path):
    (tmp_path / "fill.py").write_text(FILL)
    flags = ["--python", sys.executable, "--device", "cuda", "--from", 64, "--to", 1024, "--json"]
    (scaling,) = cli("scale", "fill.py", *flags, env=driver_env).json
    assert [point["peak_bytes"] for point in scaling["points"]] == [MIB << n for n in range(6, 11)]
    assert scaling["fits"]["peak_bytes"]["exponent"] == pytest.approx(1)


@pytest.mark.parametrize(("budget", "mib"), [(None, 16384), (3000 * MIB, 3000)])
def test_a_search_aims_at_the_cards_budget(driver, driver_env, plain_build, tmp_path, budget, mib):
    (tmp_path / "fill.py").write_text(FILL)
    build = replace(plain_build, env={name: str(value) for name, value in driver_env.items()})
    plan = Experiment(str(tmp_path / "fill.py"), Budget(GIB, 60, budget), device="cuda:0")
    with Prober(build, plan) as prober:
        seen = [Observation.of(prober.probe(size)) for size in (1, 500, 1000)]
    forecast = Forecast(Plan(1, 10**6, {}, plan.limits), seen, seen[-1])
    assert forecast.wall(Outcome.OOM) == pytest.approx(mib, rel=0.01)


def test_bisect_compares_the_cards_memory(driver, driver_env, tmp_path, monkeypatch):
    for name, value in driver_env.items():
        monkeypatch.setenv(name, str(value))
    source = FILL.replace("return size", "return json.loads(os.environ['TRAITS'])['mib']")
    (tmp_path / "fill.py").write_text("import json, os" + source)
    plan = experiment(tmp_path / "fill.py", device="cuda:0")
    releases = Releases([{"mib": 100}, {"mib": 200}])
    found = bisect_history(releases, plan, BisectRequest("0", "1", Metric.MEMORY, size=100))
    assert (found.change, found.bad.version) == ("regression", "1")


PROFILED = """
memory = torch.cuda.memory = fake_libraries.History()
REGION = "k2::PytorchCudaContext::Allocate(unsigned long, void**)", "k2::NewRegion(unsigned long)"

def run(size):
    mapping = __import__("mmap").mmap(-1, 2**30)
    memory.free(99, 500)
    memory.allocate(1, 30, *REGION, "k2::Array1<int>::Init(int)", "k2::ArcSort(k2::Fsa&)")
    memory.free(1, 30)
    memory.allocate(1, 20, *REGION, "k2::DeviceIntersector::Forward()")
    memory.allocate(2, 20, *REGION, "k2::DeviceIntersector::Forward()")
    memory.allocate(3, 5, "at::detail::empty_cuda(long)")
    memory.free(2, 20)
"""


def test_profile_gives_the_holders_at_the_cards_peak(cli, driver_env, tmp_path):
    (tmp_path / "fill.py").write_text(FILL + PROFILED)
    flags = ["--size", 2, "--python", sys.executable, "--device", "cuda", "--out", "out"]
    (profile,) = cli("profile", "fill.py", *flags, "--json", env=driver_env).json
    holders = [(site["function"], site["bytes"], site["allocations"]) for site in profile["sites"]]
    assert holders == [("k2::DeviceIntersector::Forward", 20 * MIB, 1)] * 2 + [
        ("fill.run", 5 * MIB, 1)
    ]
    assert all(site["caller"].startswith("fill.py:") for site in profile["sites"])
    assert profile["heap_peak_bytes"] == 45 * MIB


def test_profile_names_no_holder_where_torch_records_none(cli, driver_env, tmp_path):
    old = "torch.cuda.memory._record_memory_history = bool\ntorch.cuda.memory._snapshot = list\n"
    (tmp_path / "fill.py").write_text(FILL + old)
    flags = ["--size", 2, "--python", sys.executable, "--device", "cuda", "--out", "out"]
    text = " ".join(cli("profile", "fill.py", *flags, env=driver_env).stdout.split())
    assert "version 2.1" in text
    assert "heap peak" not in text


def test_headroom_probes_the_card_that_is_here(cli, driver_env, short_replays, tmp_path):
    (tmp_path / "fill.py").write_text(
        f"import sys\nsys.path.insert(0, {str(Path(__file__).parent)!r})\n"
        "from fake_libraries import make_torch\n"
        "def setup(size, device):\n"
        "    if device != 'cpu':\n"
        "        return size, sys.modules.setdefault('torch', make_torch()).pool\n"
        "def run(inputs):\n"
        "    if inputs:\n"
        "        inputs[1].allocate(inputs[0])\n"
        "def check(inputs, result): return True\n"
    )
    flags = ["--python", sys.executable, "--device", "cuda", "--gpu-memory", "2GiB", "--json"]
    answers = [
        json.loads(cli("headroom", "fill.py", "--size", mib, *flags, env=driver_env).stdout)
        for mib in (500, 3000)
    ]
    assert [(one["verdict"], one["basis"]) for one in answers] == [
        ("fits", "measured"),
        ("oom", "measured"),
    ]
    assert answers[0]["operation_bytes"] == 500 * MIB

    # A probe beside others may have taken their memory for its own context.
    for path in (tmp_path / "results").rglob("*.jsonl"):
        path.write_text(path.read_text().replace('"gpu":{"name"', '"gpu":{"shared":true,"name"'))
    again = cli("headroom", "fill.py", "--size", 500, *flags, env=driver_env)
    assert "500 ok" in again.stderr
