"""The predictions of `first-run`, and what bears one out."""

from dataclasses import replace

import pytest

from k2scale.atlas import ATLAS
from k2scale.findings.answer import Answer
from k2scale.findings.card_limits import BY_NAME
from k2scale.findings.expectations import ExpectedLimit
from k2scale.first_run import load_predictions
from k2scale.probe.catalog import check_workload
from k2scale.records import Outcome, Phase, Probe
from k2scale.records.store import Store

SERIALIZE = ExpectedLimit("serialize", {}, "cuda", 268_435_550, "measured", 0, "merge-path")


@pytest.fixture(scope="module")
def probes():
    """The H100's, on both sides of the limit of serialize."""
    found = Store(ATLAS / "cards").read(Probe, containing='"serialize"')
    return {probe.size: probe for probe in found if probe.size in SERIALIZE.sizes}


@pytest.mark.parametrize(
    ("shift", "verdict"),
    [(0, Answer.PASS), (-1, Answer.FAIL), (1, Answer.FAIL), (9, Answer.UNKNOWN)],
)
def test_a_limit_is_held_against_both_of_its_sides(probes, shift, verdict):
    assert replace(SERIALIZE, size=SERIALIZE.size + shift).judge(probes)[0] is verdict


@pytest.mark.parametrize("side", SERIALIZE.sizes)
@pytest.mark.parametrize(
    "ending",
    [
        {"outcome": Outcome.OOM, "phase": Phase.RUN},
        {"outcome": Outcome.ERROR, "phase": Phase.SETUP},
        {"outcome": Outcome.OK, "phase": Phase.CHECK, "checked": False},
    ],
)
def test_a_wall_a_failed_set_up_or_an_unchecked_pass_settles_nothing(probes, side, ending):
    assert SERIALIZE.judge({**probes, side: replace(probes[side], **ending)})[0] is Answer.UNKNOWN


def test_the_shipped_predictions_can_be_run_and_cover_each_limit_of_the_card():
    limits, memory = load_predictions()
    for expected in (*limits, *memory):
        check_workload(expected.workload, expected.options)
    assert {limit.cause for limit in limits if limit.device == "cuda"} >= BY_NAME.keys()
    assert {expected.device for expected in memory} == {"cpu", "cuda"}
