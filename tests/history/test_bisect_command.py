import pytest


def test_a_planted_regression_among_64_commits_takes_at_most_9_builds(cli, repo, workload):
    commits = [repo.commit(LIMIT=4096 if n < 41 else 1024, broken=n == 31) for n in range(64)]

    done = cli("bisect", workload, *repo.flags, "--good", commits[0], "--bad", "main", "--json")

    assert done.status == 0, done.stderr
    (result,) = done.json
    assert (result["good"]["commit"], result["bad"]["commit"]) == (commits[40], commits[41])
    assert (result["size"], result["skipped"]) == (1024, [])
    assert "does not compile" in done.stderr
    assert result["builds"] <= 9


def merge_branch(repo, *changes):
    """Commit each change on a branch, and merge it into a main that has moved on."""
    repo.git("switch", "--quiet", "--create", "side")
    commits = [repo.commit(**change) for change in changes]
    repo.git("switch", "--quiet", "main")
    repo.git("commit", "--quiet", "--allow-empty", "-m", "Elsewhere")
    repo.git("merge", "--quiet", "--no-ff", "-m", "Merge", "side")
    return commits


@pytest.mark.parametrize(("before", "after"), [(64, 16), (16, 64)])
def test_a_change_on_a_merged_branch_is_followed_into_it(cli, repo, workload, before, after):
    start = repo.commit(LIMIT=before)
    branch = merge_branch(repo, {}, {"LIMIT": after}, {})
    order = slice(None, None, 1 if before > after else -1)
    good, bad = [start, "main"][order]

    done = cli(
        "bisect", workload, *repo.flags, "--good", good, "--bad", bad, "--size", 32, "--json"
    )

    (result,) = done.json
    assert [result["good"]["commit"], result["bad"]["commit"]] == branch[:2][order]
    assert result["builds"] == 6


def test_a_merge_is_the_answer_when_its_branch_cannot_be_tested(cli, repo, workload):
    start = repo.commit(LIMIT=64)
    merge_branch(repo, {"LIMIT": 16, "broken": True})
    repo.git("checkout", start, "--", "project.json")
    repo.git("commit", "--quiet", "--amend", "--no-edit")

    done = cli(
        "bisect", workload, *repo.flags, "--good", start, "--bad", "main", "--size", 32, "--json"
    )

    assert done.json[0]["bad"]["commit"] == repo.git("rev-parse", "main")
    assert "the merge is the answer" in done.stderr


def test_no_difference_exits_with_1(cli, repo, workload):
    good, bad = repo.commit(LIMIT=64), repo.commit()

    done = cli("bisect", workload, *repo.flags, "--good", good, "--bad", bad, "--to", 100)

    assert done.status == 1
    assert "No difference" in done.stdout


def test_ends_that_pass_no_size_exit_with_3(cli, repo, workload):
    good, bad = repo.commit(LIMIT=1), repo.commit()

    done = cli("bisect", workload, *repo.flags, "--good", good, "--bad", bad, "--to", 4)

    assert (done.status, "No difference" in done.stdout) == (3, False)
    assert f"k2scale bisect {workload} --good {good}" in done.stdout


def test_the_real_fix_of_index_skewed_is_named_with_its_commits(cli):
    ends = "--good", "0.3.3.dev20210425", "--bad", "0.3.3.dev20210421"

    done = cli("bisect", "index-skewed", *ends, "--size", 65535, "--memory", "1GiB")

    assert done.status == 0, done.stderr
    assert "The fix came with k2 0.3.3.dev20210425" in done.stdout
    assert (
        "--repo https://github.com/k2-fsa/k2 --build BUILD_COMMAND --good ddf57ebb" in done.stdout
    )


@pytest.mark.parametrize(
    ("flags", "advice"),
    [(["--size", 5, "--to", 9], "one or the other"), (["--min-effect", 10], "such as 0.1")],
)
def test_bad_flags_are_refused_before_anything_is_built(cli, flags, advice):
    done = cli("bisect", "index-fsa", "--good", "1.0", "--bad", "1.1", *flags)
    assert (done.status, advice in done.stderr) == (2, True)
