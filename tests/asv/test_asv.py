"""Real asv, through the plugin and the checkout's own configuration and suite."""

import json
import math
import shutil

import pytest
from asv_process import CHECKOUT, Asv
from toy_repo import BUILD_COMMAND, ToyRepo, make_wheel
from toy_workloads import write_workload

from k2scale.builds.cache import cache_dir
from k2scale.growth import MEMORY_NOISE

WORKLOAD = """
import toylib

def run(size):
    if size >= toylib.LIMIT:
        raise OverflowError("the index does not fit in int32")
    return touch(8)
"""
TOY = {"workloads": [{"workload": "toy.py", "sizes": [10], "to": 128}]}
PROBED = "cpu.*(time|memory|heap|limit)"


@pytest.fixture
def toy_asv(tmp_path):
    write_workload(tmp_path, WORKLOAD)
    return Asv(tmp_path, tmp_path / "cache", project="toylib", k2scale=TOY)


def test_continuous_shows_the_limit_that_k2_raised_and_publish_draws_it(tmp_path):
    suite = {"workloads": [{"workload": "index-skewed", "from": 2**14, "to": 2**17}]}
    asv = Asv(tmp_path, cache_dir(), k2scale=suite)

    output = asv("continuous", "1acec6f5", "ddf57ebb", "--bench", "cpu.*limit")

    assert "PERFORMANCE INCREASED" in output
    name = "cpu.index_skewed.track_limit"
    assert [asv.results(commit)[name] for commit in ("1acec6f5", "ddf57ebb")] == [
        [1 / 65534],
        [1 / 2**17],
    ]
    assert list(asv.site()) == [name]
    (graph,) = tmp_path.glob(f".asv/html/graphs/summary/{name}.json")
    assert len(json.loads(graph.read_text())) == 2


def test_the_shipped_suite_sees_that_3_axes_overflow_at_half_the_size(tmp_path):
    asv = Asv(tmp_path, cache_dir())

    asv("run", "ddf57ebb^!", "--bench", "cpu.index_ragged.*track_overflow")

    two, three = (f"cpu.index_ragged{axes}.track_overflow" for axes in ("", "_axes_3"))
    share = 100 * 4 * 10**8 / 2**31
    assert asv.results("ddf57ebb") == {
        two: pytest.approx([share], rel=1e-4),
        three: pytest.approx([2 * share], rel=1e-4),
    }
    assert "source.index(indexes, axis=0" in asv.site()[three]["code"]


def test_the_classes_go_on_with_the_history_of_the_released_suite(tmp_path):
    asv = Asv(tmp_path, cache_dir(), k2scale={"workloads": ["*"], "memory": "1GiB"})
    asv("run", "1.23.4^!", "--bench", "just-discover")
    classes = asv.benchmarks()
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "__init__.py").touch()
    for device in ("cpu", "cuda"):
        (tmp_path / "old" / f"{device}.py").write_text(
            "from k2scale.asv_plugin.suite import benchmark_classes\n"
            f"globals().update(benchmark_classes({device!r}))\n"
        )
    asv.configure(benchmark_dir="old")
    asv("run", "1.23.4^!", "--bench", "just-discover")

    def identities(benchmarks):
        probed = {
            n: benchmark for n, benchmark in benchmarks.items() if not n.endswith("track_overflow")
        }
        return {
            n: (probe["version"], probe["params"], probe["unit"]) for n, probe in probed.items()
        }

    assert identities(asv.benchmarks()).items() <= identities(classes).items()
    limit = classes["cpu.index_ragged.track_limit"]
    assert limit["version"] == "1 workload=1 from=None to=134217728 budget=1073741824 timeout=120"


def test_the_heap_peak_is_what_k2_allocates_and_a_case_has_its_own_unit(tmp_path):
    cases = [
        {"workload": "index-ragged", "sizes": ["4M"]},
        {"workload": "compose-hlg", "set": {"lg": "dense"}},
    ]
    asv = Asv(tmp_path, cache_dir(), k2scale={"workloads": cases})

    asv("run", "1.23.4^!", "--bench", "cpu.index_ragged.track_heap_peak")

    [[peak]] = asv.results("62e404dd").values()
    # k2 holds five int32 for each index. The indexes themselves are inputs, and do not count.
    assert peak == pytest.approx(5 * 4 * 4_000_000, rel=0.01)
    assert asv.benchmarks()["cpu.compose_hlg_lg_dense.track_limit"]["unit"] == "1/states"


def test_a_few_mib_of_memory_are_noise_and_more_is_a_regression(tmp_path):
    write_workload(tmp_path, "import toylib\ndef run(size): return touch(toylib.MIB)")
    for version, mib in {"1.0": 2, "1.1": 6, "1.2": 30}.items():
        make_wheel(tmp_path / "wheels", version=version, source=f"MIB = {mib}")
    suite = {**TOY, "find_links": ["wheels"]}
    asv = Asv(tmp_path, tmp_path / "cache", project="toylib", k2scale=suite)
    asv.env.update(PIP_NO_INDEX="1", K2SCALE_MACHINE="our runners")

    assert "NOT SIGNIFICANTLY" in asv("continuous", "1.0", "1.1", "--bench", "cpu.*peak_memory")
    assert "DECREASED" in asv("continuous", "1.1", "1.2", "--bench", "cpu.*peak_memory", status=1)
    assert (tmp_path / "results/asv/our_runners").is_dir()


def test_what_could_not_be_traced_has_no_value_and_exits_with_3(toy_asv, tmp_path):
    write_workload(tmp_path, "import os, toylib\ndef run(size): os.system('true')")
    make_wheel(tmp_path / "wheels")
    toy_asv.configure(k2scale={**TOY, "find_links": ["wheels"]})
    toy_asv.env.update(PIP_NO_INDEX="1", K2SCALE_CACHE=str(cache_dir()))

    assert "Unknown, as" in toy_asv("run", "ALL", "--bench", "cpu.*overflow", status=3)
    assert math.isnan(toy_asv.results("")["cpu.toy.track_overflow"][0])


def test_the_committed_history_lists_the_3_axis_regression_and_no_noise(tmp_path):
    asv = Asv(tmp_path, cache_dir())
    shutil.copytree(CHECKOUT / "results/asv/reference", tmp_path / "results/asv/reference")
    asv.site()

    listed = json.loads((tmp_path / ".asv/html/regressions.json").read_text())["regressions"]
    rises = {name: last - best for name, *_, last, best, _jumps in listed}
    [(before, after, *_)] = next(row[-1] for row in listed if "axes_3.track_overflow" in row[0])
    tags = json.loads((tmp_path / ".asv/html/index.json").read_text())["tags"]
    assert (before, after) == (None, tags["0.3.3.dev20210425"]), "a step at that one release"
    assert all(rise > MEMORY_NOISE for name, rise in rises.items() if "peak_memory" in name)


def test_new_measures_an_added_commit_and_a_failed_build_keeps_its_results(toy_asv, tmp_path):
    repo = ToyRepo(tmp_path / "repo")
    first = repo.commit(LIMIT=65)
    toy_asv.configure(repo="repo", build_command=BUILD_COMMAND)

    toy_asv("run", "NEW", "--quick", "--bench", PROBED)
    before = toy_asv.results(first)
    assert before["cpu.toy.time_operation"][0] > 0
    assert before["cpu.toy.track_peak_memory"][0] == pytest.approx(8 * 2**20, rel=0.3)
    assert before["cpu.toy.track_limit"] == [1 / 64]
    assert math.isnan(before["cpu.toy.track_heap_peak"][0]), "no memray in this build"

    second = repo.commit(LIMIT=33)
    assert first[:8] not in toy_asv("run", "NEW", "--bench", "cpu.*limit")
    assert toy_asv.results(second) == {"cpu.toy.track_limit": [1 / 32]}

    only_second = f'test "$(git rev-parse HEAD)" = {second} && {BUILD_COMMAND}'
    toy_asv.configure(build_command=only_second)
    assert "failed" in toy_asv("run", f"{first}^!", "--bench", "cpu.*limit", status=2)
    assert toy_asv.results(first)["cpu.toy.track_limit"] == [1 / 64]


def test_counts_form_one_line_across_processors_and_times_do_not(tmp_path):
    write_workload(tmp_path, "import toylib\ndef run(size): return sum(range(toylib.WORK))")
    for version, work in {"1.0": 100_000, "1.1": 103_000}.items():
        make_wheel(tmp_path / "wheels", version=version, source=f"WORK = {work}")
    suite = {**TOY, "find_links": ["wheels"]}
    asv = Asv(tmp_path, tmp_path / "cache", project="toylib", k2scale=suite)
    asv.env.update(PIP_NO_INDEX="1")
    asv("run", "ALL", "--quick", "--bench", "cpu.*(instructions|time)")
    first, _ = sorted(tmp_path.glob("results/asv/*/*-*.json"))
    results = json.loads(first.read_text())
    results["params"].update(cpu="Another processor", ram="1")
    first.write_text(json.dumps(results))

    asv.site()

    def lines(measure):
        paths = tmp_path.glob(f".asv/html/graphs/arch*/**/cpu.toy.{measure}.json")
        return [[value for _, (value,) in json.loads(path.read_text())] for path in paths]

    [(before, after)] = lines("track_instructions")
    assert after / before == pytest.approx(1.03, abs=0.002)
    assert [len(line) for line in lines("time_operation")] == [1, 1]


def test_releases_with_no_commit_go_by_their_versions(toy_asv, tmp_path):
    for version, limit in {"1.0": 9, "1.1": 65, "1.2": 33}.items():
        make_wheel(tmp_path / "wheels", version=version, source=f"LIMIT = {limit}")
    toy_asv.configure(k2scale={**TOY, "find_links": ["wheels"]})
    toy_asv.env.update(PIP_NO_INDEX="1")

    assert "2 commits" in toy_asv("run", "1.0..HEAD", "--bench", "cpu.*limit")

    assert " 2 | cpu.toy.track_limit" in toy_asv("compare", "1.2^", "1.2")
    assert "Unknown release '1.3'" in toy_asv("run", "1.3^!", status=1)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"k2scale": {"memroy": "1GiB"}}, "Did you mean 'memory'?"),
        ({"k2scale": {"workloads": "index-fsa"}}, '"workloads" must be a list'),
        ({"build_command": "make"}, '"build_command" needs a repository'),
    ],
)
def test_a_wrong_configuration_is_explained(toy_asv, changes, advice):
    toy_asv.configure(**changes)
    assert advice in " ".join(toy_asv("run", status=1).split())
