from dataclasses import replace

import pytest
from released import interface
from toy_workloads import experiment, write_workload

from k2scale.probe.experiment import with_last_budget
from k2scale.probe.machine import cgroup_headroom
from k2scale.probe.prober import Prober
from k2scale.records import Budget
from k2scale.records.store import Store
from k2scale.search.find import find_limit
from k2scale.units import GIB, MIB

BODY = """
def setup(size, device, width=1): return size
def run(size):
    if size > 5000: raise OverflowError("int32")
"""


def probes_run(build, plan, size=3):
    with Prober(build, plan) as prober:
        prober.probe(size)
        return prober.probes_run


@pytest.fixture
def plan(plain_build, tmp_path):
    first = experiment(write_workload(tmp_path, BODY), store=Store(tmp_path / "results"))
    assert probes_run(plain_build, first) == 1
    return first


def test_the_same_experiment_is_reused(plain_build, plan):
    assert probes_run(plain_build, plan) == 0
    assert probes_run(plain_build, replace(plan, options={"width": "1"})) == 0


@pytest.mark.parametrize(
    "change", [{"fresh": True}, {"options": {"width": "2"}}, {"limits": Budget(GIB)}]
)
def test_other_conditions_are_measured_again(plain_build, plan, change):
    assert probes_run(plain_build, replace(plan, **change)) == 1


def test_another_build_or_an_edited_workload_is_measured_again(plain_build, plan, tmp_path):
    other = replace(plain_build, info=replace(plain_build.info, key="other"))
    assert probes_run(other, plan) == 1
    write_workload(tmp_path, BODY + "# edited")
    assert probes_run(plain_build, plan) == 1


def test_a_repeated_search_runs_no_probe(plain_build, plan):
    first, second = (find_limit(plain_build, plan, largest=10**6) for _ in range(2))
    assert (
        [onset.size for onset in second.onsets] == [onset.size for onset in first.onsets] == [5001]
    )
    assert (first.probes > 0, second.probes) == (True, 0)


def test_a_bisection_says_once_that_it_reuses_probes(cli, tmp_path):
    write_workload(tmp_path, interface.TOY)
    for version in interface.LIMITS:
        interface.publish(tmp_path, version)
    command = ("bisect", *interface.ON_RELEASES, "--good", "1.0", "--bad", "1.2", "--size", 4)
    first, second = (cli(*command, env=interface.offline(tmp_path)) for _ in range(2))
    assert (first.status, second.status, second.stderr.count("Reusing stored probes")) == (0, 0, 1)


@pytest.mark.parametrize(("default_mib", "taken_mib"), [(240, 256), (280, 256), (512, 512)])
def test_a_default_budget_that_drifted_keeps_the_stored_one(plan, default_mib, taken_mib):
    limits = with_last_budget(Budget(default_mib * MIB), plan.store, "cpu")
    assert limits.memory_bytes == taken_mib * MIB


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "1000", "memory.current": "700", "memory.stat": "anon 9\ninactive_file 300"},
        {
            "memory.limit_in_bytes": "1000",
            "memory.usage_in_bytes": "700",
            "memory.stat": "total_inactive_file 100\ntotal_active_file 200",
        },
    ],
)
def test_a_container_limit_counts_but_its_page_cache_does_not(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_headroom(tmp_path) == 600


def test_a_probe_that_is_given_up_leaves_no_record(plain_build, tmp_path):
    path = write_workload(tmp_path, "import signal\ndef run(size): size == 1 or signal.pause()")
    store = Store(tmp_path / "results")
    with Prober(plain_build, experiment(path, store=store)) as prober:
        assert prober.probe_within(2, 0.2) is None
        quick = prober.probe_within(1, Budget.timeout_seconds - 1)
    assert list(store.records()) == [quick]
