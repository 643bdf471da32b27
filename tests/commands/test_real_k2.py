"""The commands on published k2 builds. The expected sizes are k2's real limits."""

import subprocess

import pytest

ISSUE_730 = "0.3.3.dev20210421"


def onsets(limit):
    return [(onset["outcome"], onset["size"], onset["basis"]) for onset in limit["onsets"]]


def run_alone(build, script, *arguments):
    """A build has no k2scale, and -I keeps the script's folder and PYTHONPATH from lending one."""
    command = [build.python, "-I", script, *arguments]
    return subprocess.run(command, env=dict(build.env), capture_output=True, text=True)


@pytest.mark.usefixtures("huge_pages")
def test_the_batch_overflow_is_found_behind_the_memory_wall(cli, newest_k2, tmp_path):
    done = cli(
        *("limit", "index-fsa", "--k2", "1.23.4", "--memory", "512MiB", "--to", 3000),
        *("--no-trace", "--json", "--reproducer", "bug.py"),
    )
    (limit,) = done.json
    wall, overflow = onsets(limit)
    assert (wall[0], overflow) == ("oom", ("overflow", 2048, "measured"))
    assert limit["largest_ok"] == limit["onsets"][0]["below"]

    failed = run_alone(newest_k2, tmp_path / "bug.py")
    assert failed.returncode != 0
    assert "size >= 0 (-2147483648 vs. 0)" in failed.stdout + failed.stderr
    assert run_alone(newest_k2, tmp_path / "bug.py", "2").stdout == "passed at size 2\n"


def test_the_training_crash_of_k2_issue_730_is_an_overflow(cli):
    flags = ("--k2", ISSUE_730, "--set", "arcs=41829229", "--memory", "2GiB", "--json")
    (probe,) = cli("probe", "index-fsa", "--size", 77, *flags).json
    assert (probe["outcome"], probe["phase"]) == ("overflow", "run")
    assert probe["build"]["commit"].startswith("1acec6f5")


def test_a_window_is_found_with_its_end_and_is_gone_in_the_next_build(cli, oldest_k2, tmp_path):
    builds = ("--k2", ISSUE_730, "--k2", "0.3.3.dev20210425")
    flags = ("--to", "4e6", "--no-trace", "--json", "--reproducer", "bug.py")
    broken, fixed = cli("limit", "index-skewed", *builds, *flags).json
    (script,) = tmp_path.glob("bug*")
    failed = run_alone(oldest_k2, script)
    assert "Check failed" in failed.stdout + failed.stderr
    assert onsets(broken) == [("overflow", 65535, "measured")]
    assert 524_288 <= broken["onsets"][0]["until"] < 1_048_576
    assert (fixed["onsets"], fixed["largest_ok"]) == ([], 4_000_000)
    assert "none up to 4,000,000" in fixed["summary"]


def test_compose_counts_its_output_arcs(cli):
    (probe,) = cli("probe", "compose-hlg", "--set", "lg=dense", "--size", 10, "--json").json
    assert (probe["outcome"], probe["checked"]) == ("ok", True)
    assert probe["counts"]["arcs"] == 2_510_511


def test_scale_fits_linear_memory_to_an_index(cli):
    (scaling,) = cli("scale", "index-ragged", "--from", "2^21", "--to", "2^24", "--json").json
    assert [point["size"] for point in scaling["points"]] == [2**21, 2**22, 2**23, 2**24]
    assert scaling["fits"]["peak_bytes"]["exponent"] == pytest.approx(1, abs=0.15)


@pytest.mark.usefixtures("traced_results")
def test_the_overview_ends_in_a_table_and_a_report(cli, tmp_path):
    done = cli("overview", "--memory", "384MiB")
    assert done.status == 0, done.stderr
    assert any(
        line.split()[:4] == ["index-fsa", "overflow", "at", "2,048"]
        for line in done.stdout.splitlines()
    )
    compose = (line for line in done.stdout.splitlines() if line.startswith("compose-hlg  "))
    assert any("predicted" in line and "Array2<int>::Row" in line for line in compose)
    assert "index.html" in done.stdout
    assert (tmp_path / "report" / "index.html").exists()


def test_the_gate_names_the_overflow_that_came_with_3_axes(cli, oldest_k2, newest_k2):
    sides = "--base", ISSUE_730, "--head", "1.23.4", "--to", 5000, "--memory", "1GiB"
    done = cli("compare", "index-ragged", "--set", "axes=3", *sides, "--json")
    (found,) = (
        change for change in done.json[0]["regressions"] if change["kind"] == "predicted-limit"
    )
    assert (done.status, found["size"], found["counterpart"]["size"]) == (1, 2**28 - 1, 2**29 - 1)
