"""When a stored replay serves another configuration."""

from dataclasses import replace

import pytest
from report.made_up import on, replayed

from k2scale.findings.memory import MemoryModel
from k2scale.formulas import Term, evaluate
from k2scale.records import Peak


@pytest.mark.parametrize(
    ("recorded", "asked", "serves"), [(50, 20, True), (50, 2, False), (2, 50, False), (2, 2, True)]
)
def test_a_tiny_axis_may_take_another_branch(recorded, asked, serves):
    terms = [Term(8, ["size", "symbols"])]
    replay = replayed(on(), terms, symbols=recorded)
    shape = {"size": 2**18, "symbols": 30}
    model = MemoryModel(replace(replay, shapes=[Peak(shape, evaluate(terms, shape))]))
    assert model.serves({"size": 2**25, "symbols": asked}) is serves
