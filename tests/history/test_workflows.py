"""The GitHub workflows that users copy."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import typer.main

from k2scale.cli.app import make_app

WORKFLOWS = sorted(Path(__file__).parents[2].glob("workflows/*.yml"))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_passes_them():
    done = subprocess.run(["actionlint", *WORKFLOWS], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("command", ["compare", "watch", "report"])
def test_their_commands_take_the_flags_that_they_give(command):
    text = "\n".join(each.read_text() for each in WORKFLOWS)
    (call,) = re.findall(rf"k2scale {command} --.*(?:\n {{10}}[-$].*)*", text)
    options = typer.main.get_command(make_app()).commands[command].params
    assert set(re.findall(r"--[a-z-]+", call)) <= {flag for each in options for flag in each.opts}
