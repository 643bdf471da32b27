"""`compare`, on commits of a toy library."""

import sys

import pytest
from toy_repo import BUILD_COMMAND, make_wheel
from toy_workloads import write_workload

import k2scale
from k2scale.history.variants import DEFAULT_VARIANTS, choose_variants

COSTLY = """
import time
import toylib

def run(size):
    if size >= toylib.LIMIT:
        raise OverflowError("the index does not fit in int32")
    time.sleep(toylib.SECONDS if size == 1 else 0)
    return touch(toylib.MIB if size == 1 else 0)
"""


@pytest.fixture
def compare(repo, tmp_path):
    def run(before, after):
        base, head = (
            repo.commit(**{"LIMIT": 3, "SECONDS": 0, "MIB": 0, **before}),
            repo.commit(**after),
        )
        sources = k2scale.Sources(repo=str(repo.path), build_command=BUILD_COMMAND)
        workload = write_workload(tmp_path, COSTLY)
        settings = {
            "largest": 1,
            "memory": "256MiB",
            "results": tmp_path / "results",
            "trace": False,
        }
        return k2scale.compare(base, head, [workload], sources, **settings)

    return run


def kinds(deltas):
    return [change.kind.value for change in deltas]


def test_a_lower_limit_exits_with_1_and_a_higher_one_with_0(cli, repo, workload, tmp_path):
    high, low = repo.commit(LIMIT=64), repo.commit(LIMIT=32)
    flags = workload, *repo.flags, "--to", 100, "--memory", "256MiB"
    # As GitHub checks a pull request out: on no branch.
    repo.git("switch", "--quiet", "--detach")
    repo.git("branch", "--quiet", "--delete", "main")

    done = cli("compare", *flags, "--base", high, "--head", low, "--json", "--summary", "pr.md")
    (regression,) = done.json[0]["regressions"]
    assert (done.status, regression["kind"], regression["size"]) == (1, "limit", 32)
    row = "| limit | overflow at 64 elements (measured) | overflow at 32 elements (measured) |"
    assert row in (tmp_path / "pr.md").read_text()

    done = cli("compare", *flags, "--base", low, "--head", high)
    assert (done.status, "No regression and 1 improvement" in done.stdout) == (0, True)


def test_more_time_and_less_memory_are_told_apart(compare):
    found = compare({"MIB": 40}, {"MIB": 5, "SECONDS": 0.15})
    assert (kinds(found.regressions), kinds(found.improvements)) == (["time"], ["memory"])
    assert found.improvements[0].ratio == pytest.approx(5 / 40, abs=0.05)


def test_a_few_mib_are_no_regression(compare):
    assert "memory" not in kinds(compare({"MIB": 2}, {"MIB": 7}).regressions)


def test_a_head_that_cannot_load_the_workload_does_not_pass(compare):
    with pytest.raises(k2scale.UnavailableError, match=r"The head .* cannot run"):
        compare({}, {"source": "raise ImportError('no module')"})


def test_two_wheel_files_of_one_version_are_compared(repo, workload, tmp_path):
    old, new = (make_wheel(tmp_path / str(n), source=f"LIMIT = {n}") for n in (8, 4))
    build = k2scale.get_build(requirement=f"toylib @ {old.as_uri()}")
    for sides in ((str(old), str(new)), (build, new)):
        found = k2scale.compare(*sides, [workload], largest=8, memory="256MiB", results=None)
        assert [change.size for change in found.regressions] == [4]


def test_where_nothing_runs_nothing_passes(workload):
    with pytest.raises(k2scale.UnavailableError, match="nothing was compared"):
        k2scale.compare(sys.executable, sys.executable, [workload], memory="256MiB", results=None)


def test_one_workload_that_neither_side_runs_leaves_the_answer_unknown(repo, workload, tmp_path):
    other = tmp_path / "other.py"
    other.write_text(workload.read_text().replace("import toylib", "import toylob"))
    sources = k2scale.Sources(repo=str(repo.path), build_command=BUILD_COMMAND)
    sides, settings = (repo.commit(LIMIT=4), repo.commit()), {"trace": False, "results": None}
    with pytest.raises(k2scale.UnavailableError, match="toylob") as raised:
        k2scale.compare(*sides, [workload, other], sources, largest=2, **settings)
    assert (raised.value.found.verdict, len(raised.value.found.searches)) == ("unknown", 1)


def test_a_check_that_does_not_finish_on_the_head_is_unknown(cli, repo, tmp_path):
    body = """
    import toylib
    def run(size): return size
    def check(size, result):
        if size >= toylib.CHECKED: raise MemoryError
    """
    sides = "--base", repo.commit(CHECKED=100), "--head", repo.commit(CHECKED=2)
    flags = *repo.flags, "--to", 8, "--memory", "256MiB", "--no-trace", "--summary", "pr.md"
    done = cli("compare", write_workload(tmp_path, body), *sides, *flags, "--json")

    reason, advice = done.json[0]["unknown"]
    assert (done.status, done.json[0]["verdict"], "did not finish" in reason) == (
        3,
        "unknown",
        True,
    )
    assert "k2scale compare" in advice
    assert "--memory 512MiB" in advice
    assert "Verdict: **unknown**" in (tmp_path / "pr.md").read_text()


def test_an_option_narrows_the_default_variants():
    def ragged(**options):
        return [v.options for v in choose_variants((), options) if v.workload == "index-ragged"]

    assert (ragged(), ragged(axes="3")) == ([{}, {"axes": "3"}], [{"axes": "3"}])


def test_an_option_leaves_the_variants_of_decoding_and_training_their_shapes():
    changed = set(map(repr, choose_variants((), {"grow": "arcs"}))) - set(
        map(repr, DEFAULT_VARIANTS)
    )
    assert len(changed) == 1 and "index-fsa" in changed.pop()


def test_a_changed_module_is_listed_unless_the_operation_calls_it(repo, tmp_path):
    sources = k2scale.Sources(repo=str(repo.path), build_command=BUILD_COMMAND)
    commits = repo.commit("def work(): pass", LIMIT=1), repo.commit(LIMIT=2)

    def unexecuted(statement):
        workload = write_workload(tmp_path, f"import toylib\ndef run(size): {statement}")
        settings = {"largest": 2, "trace": False, "memory": "128MiB", "results": None}
        return k2scale.compare(*commits, [workload], sources, **settings).unexecuted

    assert (unexecuted("toylib.work()"), unexecuted("pass")) == ([], ["toylib.py"])
