"""What earlier releases offer. The files beside this one were taken from them, and only grow."""

import json
import sys
from pathlib import Path

import pytest
import typer.main
from toy_repo import ToyRepo
from toy_workloads import write_workload

from k2scale.cli.app import make_app

FLAGS = json.loads(Path(__file__).with_name("flags.json").read_text())
FIELDS = json.loads(Path(__file__).with_name("json_fields.json").read_text())

OVERFLOWS = """
import toylib

def run(size):
    if size >= toylib.LIMIT:
        raise OverflowError("the index does not fit in int32")
"""


def flags_of(command, name=""):
    found = {name: sorted(flag for each in command.params for flag in each.opts if flag[0] == "-")}
    for word, inner in getattr(command, "commands", {}).items():
        found.update(flags_of(inner, f"{name} {word}".strip()))
    return found


def field_paths(value, path=""):
    if isinstance(value, list):
        return {inner for each in value for inner in field_paths(each, path)}
    if not isinstance(value, dict):
        return set()
    names = {f"{path}.{key}".lstrip("."): each for key, each in value.items()}
    return {*names, *(inner for name, each in names.items() for inner in field_paths(each, name))}


def printed_json(cli, folder):
    """Run each command on a toy library whose limit shrinks."""
    repo, workload = ToyRepo(folder / "repo"), write_workload(folder, OVERFLOWS)
    env = {"K2SCALE_CACHE": folder / "cache"}
    on_toy = [workload, *repo.flags, "--memory", "256MiB"]
    (folder / "LG.txt").write_text("0 1 1 1\n1 2 2 0\n2\n")
    (folder / "crash.log").write_text("Check failed: byte_offset >= 0 (-1803461652 vs. 0)\n")
    good = repo.commit(LIMIT=8)
    cli("watch", *on_toy, "--to", 16, env=env)
    repo.commit(LIMIT=4)
    commands = {
        "watch": [*on_toy, "--to", 16],
        "probe": [*on_toy, "--size", 4],
        "limit": [*on_toy, "--to", 16],
        "scale": [*on_toy, "--to", 16],
        "bisect": [*on_toy, "--good", good, "--bad", "main", "--size", 4],
        "workloads": [],
        "explain": ["crash.log"],
        "check": ["--lg", "LG.txt", "--tokens", 500],
        "doctor": ["--python", sys.executable],
        "report": ["--out", "report"],
        "cache list": [],
    }
    printed = {
        name: cli(*name.split(), *words, "--json", env=env).json[:1]
        for name, words in commands.items()
    }
    return {**printed, "report.json": json.loads((folder / "report/report.json").read_text())}


@pytest.mark.parametrize("command", FLAGS)
def test_every_released_flag_is_still_taken(command):
    assert set(FLAGS[command]) <= set(flags_of(typer.main.get_command(make_app()))[command])


def test_every_released_json_field_is_still_printed(cli, tmp_path):
    printed = printed_json(cli, tmp_path)
    missing = {name: set(FIELDS[name]) - field_paths(printed[name]) for name in FIELDS}
    assert {name: fields for name, fields in missing.items() if fields} == {}
