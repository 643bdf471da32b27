"""Runs tests/in_build, which needs k2, inside the newest and the oldest supported build."""

import os
import subprocess
from pathlib import Path

import pytest

from k2scale.builds.env.provision import with_tools
from k2scale.progress import Progress

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("fixture", ["newest_k2", "oldest_k2"])
def test_the_graphs_and_workloads_pass_their_tests_inside_the_build(fixture, request, tmp_path):
    build = with_tools(request.getfixturevalue(fixture), ["pytest"], Progress())
    # The host's options and plugins mean nothing to the build's own pytest.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [build.python, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path / 'inner'}"],
        cwd=CHECKOUT / "tests" / "in_build",
        env={**env, **build.env, "PYTHONPATH": str(CHECKOUT / "harness"), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        pytest.fail(done.stdout, pytrace=False)
