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


def test_no_difference_exits_with_1(cli, repo, workload):
    good, bad = repo.commit(LIMIT=64), repo.commit()

    done = cli("bisect", workload, *repo.flags, "--good", good, "--bad", bad, "--to", 100)

    assert done.status == 1
    assert "No difference" in done.stdout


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
