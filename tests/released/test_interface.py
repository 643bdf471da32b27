"""What each release offers. That release wrote its folder.

A pin is dropped only for a name that the manual never showed, with an entry in CHANGELOG.md.
"""

import json
from pathlib import Path

import pytest
from released import interface

import k2scale


def pinned(kind):
    return [
        pytest.param(name, pins, id=f"{path.parent.name}-{name}")
        for path in sorted(Path(__file__).parent.glob(f"*/{kind}.json"))
        for name, pins in json.loads(path.read_text()).items()
    ]


@pytest.fixture(scope="module")
def flags():
    return interface.flags()


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    return interface.run_everything(tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize(("command", "released"), pinned("flags"))
def test_every_released_flag_is_still_taken(flags, command, released):
    assert set(released) - set(flags[command]) == set()


@pytest.mark.parametrize(("command", "released"), pinned("json_fields"))
def test_every_released_json_field_is_still_printed(answers, command, released):
    assert set(released) - interface.field_paths(answers[0][command]) == set()


@pytest.mark.parametrize(("name", "released"), pinned("parameters"))
def test_every_released_name_is_exported_and_takes_what_it_took(name, released):
    now = interface.parameters(name)
    assert name in k2scale.__all__
    assert now["positional"][: len(released["positional"])] == released["positional"]
    assert set(released["named"]) - set(now["named"]) == set()
    assert set(now.get("required", ())) <= set(released.get("required", ()))


@pytest.mark.parametrize(("function", "released"), pinned("attributes"))
def test_every_documented_attribute_of_a_result_is_still_there(answers, function, released):
    assert [path for path in released if not interface.has_path(answers[1][function], path)] == []
