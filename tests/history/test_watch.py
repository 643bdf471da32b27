import json
import re
import subprocess
import sys

import pytest
from toy_repo import BUILD_COMMAND, make_wheel
from toy_workloads import experiment

from k2scale.builds.sources import Sources
from k2scale.errors import UnavailableError
from k2scale.history.searcher import Rules
from k2scale.history.summary import round_markdown
from k2scale.history.watch import watch_round
from k2scale.probe.machine import this_machine
from k2scale.records.store import Store


@pytest.fixture
def watch(repo, workload, tmp_path):
    def run(report=lambda found: None, trace=False, sources=None, **limits):
        sources = sources or Sources(repo=str(repo.path), build_command=BUILD_COMMAND)
        trials = [experiment(workload, **limits)]
        return watch_round(
            sources, trials, Store(tmp_path / "results"), Rules(largest=1024, trace=trace), report
        )

    return run


def test_a_shrunken_limit_is_reported_once(cli, repo, workload, tmp_path):
    def run():
        flags = "--to", 1024, "--memory", "256MiB", "--no-trace", "--json"
        done = cli("watch", workload, *repo.flags, *flags)
        (found,) = done.json
        return (
            done.status,
            [measurement["commit"] for measurement in found["measured"]],
            found["regressions"],
        )

    repo.commit(LIMIT=64)
    baseline = repo.commit(LIMIT=512)
    assert run() == (0, [baseline], [])

    repo.commit(broken=True)
    shrunk = repo.commit(LIMIT=256)
    status, measured, (regression,) = run()
    assert (status, measured) == (1, [shrunk])
    assert (regression["good"]["commit"], regression["bad"]["commit"]) == (baseline, shrunk)

    assert run() == (0, [], [])
    summary = (tmp_path / "results/local/watch/summary.md").read_text()
    assert "Reported earlier" in summary
    assert (
        "| overflow at 512 elements (measured) | overflow at 256 elements (measured) |" in summary
    )


def test_a_regression_outlives_an_interruption_before_its_report(repo, watch):
    def interrupt(_found):
        raise KeyboardInterrupt

    repo.commit(LIMIT=512)
    watch()
    repo.commit(LIMIT=256)
    with pytest.raises(KeyboardInterrupt):
        watch(interrupt)

    assert [len(watch().regressions) for _ in range(2)] == [1, 0]


def test_after_a_change_of_workload_the_baseline_is_measured_again(repo, watch, workload):
    repo.commit(LIMIT=512)
    watch()
    workload.write_text(workload.read_text().replace("size >=", "2 * size >="))
    repo.commit()
    assert watch().regressions == []

    repo.commit(LIMIT=256)
    (regression,) = watch(memory_mib=128).regressions
    assert (regression.largest_ok_before, regression.largest_ok) == (255, 127)


def test_a_baseline_holds_on_a_runner_with_another_processor(repo, watch, monkeypatch, tmp_path):
    baseline = repo.commit(LIMIT=512)
    watch(trace=True)
    repo.commit(LIMIT=256)
    monkeypatch.setenv("K2SCALE_MACHINE", "another runner")
    this_machine.cache_clear()
    try:
        (regression,) = watch(trace=True).regressions
    finally:
        this_machine.cache_clear()

    assert (regression.largest_ok_before, regression.largest_ok) == (511, 255)
    records = Store(tmp_path / "results").records()
    of_baseline = [record for record in records if record.conditions.build.commit == baseline]
    assert {record.KIND for record in of_baseline} == {"probe", "limit", "instructions", "replay"}
    measured = [record for record in of_baseline if record.KIND in ("limit", "instructions")]
    assert len({record.conditions.machine.id for record in measured}) == 1


def test_a_wall_that_creeps_down_is_reported_against_where_it_began(repo, watch, workload):
    workload.write_text(re.sub("OverflowError.*", "MemoryError", workload.read_text()))
    start = repo.commit(LIMIT=1000)
    watch()
    repo.commit(LIMIT=940)
    assert watch().regressions == []

    crept = repo.commit(LIMIT=880)
    (regression,) = watch().regressions
    assert (regression.good.commit, regression.bad.commit) == (start, crept)


def test_only_commits_that_touch_a_path_are_measured(cli, repo, workload):
    def measured():
        flags = *repo.flags, "--path", "toylib.py", "--to", 4, "--no-trace", "--json"
        return [
            measurement["commit"]
            for measurement in cli("watch", workload, *flags).json[0]["measured"]
        ]

    baseline = repo.commit(LIMIT=512)
    repo.commit()
    assert measured() == [baseline]
    _, touching, _ = repo.commit(), repo.commit(LIMIT=513), repo.commit()
    assert measured() == [touching]


def test_a_broken_tip_is_unknown_on_every_run_until_a_newer_build_works(repo, watch):
    baseline = repo.commit(LIMIT=512)
    repo.commit("raise ImportError('<b>no | module</b>')")
    first = watch()
    assert [measured.revision.commit for measured in first.measured] == [baseline]
    assert r"&lt;b&gt;no \| module&lt;/b&gt;" in round_markdown(first)

    for found in (first, watch(), watch(), watch()):
        assert (found.verdict, len(found.skipped), found.regressions) == ("unknown", 1, [])
    repo.commit("")
    mended = watch()
    # The broken build has had its tries, now that it is no longer the newest.
    assert (mended.verdict, mended.skipped, len(mended.measured)) == ("pass", [], 1)


@pytest.mark.parametrize(
    "fault", [{"broken": True}, {"source": "import os; os.kill(os.getpid(), 11)"}]
)
def test_the_command_exits_with_3_while_the_newest_commit_cannot_be_tested(
    cli, repo, workload, tmp_path, fault
):
    flags = workload, *repo.flags, "--to", 4, "--no-trace"
    repo.commit(LIMIT=512)
    assert cli("watch", *flags).status == 0
    tip = repo.commit(**fault)

    done = cli("watch", *flags, "--json", "--every", "1s")
    reason, advice = done.json[0]["unknown"]
    assert (done.status, done.json[0]["verdict"], tip[:8] in reason) == (3, "unknown", True)
    assert f"k2scale watch {workload} --to 4 --no-trace --repo" in advice
    assert "## Unknown" in (tmp_path / "results/local/watch/summary.md").read_text()
    again = cli("watch", *flags)
    assert (again.status, "Nothing new" in again.stdout) == (3, False)


def test_a_baseline_that_passes_no_size_is_unknown_with_nothing_new_too(repo, watch):
    repo.commit(LIMIT=1)
    assert [watch().verdict for _ in range(2)] == ["unknown", "unknown"]
    repo.commit(LIMIT=4)
    assert watch().verdict == "pass"


def test_a_build_whose_baseline_is_gone_is_unknown_once(watch, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    sources = Sources(package="toylib", find_links=(str(tmp_path / "wheels"),))
    old = make_wheel(tmp_path / "wheels", version="1.0", source="LIMIT = 512")
    watch(sources=sources)
    old.unlink()
    make_wheel(tmp_path / "wheels", version="1.1", source="LIMIT = 4")

    found = watch(sources=sources, memory_mib=128)
    assert (found.verdict, "compared with nothing" in found.missing[0].sentence) == (
        "unknown",
        True,
    )
    assert watch(sources=sources, memory_mib=128).verdict == "pass"


def test_a_workload_that_broke_is_an_error_and_not_a_skipped_build(repo, watch, workload):
    repo.commit(LIMIT=4)
    watch()
    workload.write_text(workload.read_text().replace("import toylib", "import toylob"))
    repo.commit()

    with pytest.raises(UnavailableError, match="toylob"):
        watch()


def test_every_goes_on_until_a_regression(repo, workload, tmp_path):
    repo.commit(LIMIT=512)
    flags = [*repo.flags, "--to", "1024", "--every", "0.2", "--no-trace", "--json"]
    command = [sys.executable, "-m", "k2scale", "watch", workload, *flags]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            repo.commit(LIMIT=1)
            output, _ = process.communicate()
        finally:
            process.kill()

    (regression,) = json.loads(output.splitlines()[-1])["regressions"]
    assert (process.returncode, regression["outcome"]) == (1, "overflow")
    assert regression["largest_ok"] is None
