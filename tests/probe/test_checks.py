"""A result that was not found right never reads as a checked pass."""

import pytest
from toy_workloads import experiment, write_workload

from k2scale.errors import BadInputError
from k2scale.probe.prober import Prober
from k2scale.records import Outcome, Phase

WRONG_FROM_1000 = "def run(n): return n if n < 1000 else -1\n"
# Only the runner sees a check's memory, so the check waits to be seen.
HOARDING = "import signal\ndef check(n, r): kept = touch(400); signal.pause()"
COUNTED = "def counts(size): return {'arcs': size, 'in': 1}\ndef observed(r): return {'arcs': r}\n"


@pytest.fixture
def probes(plain_build, tmp_path):
    def run(body):
        with Prober(plain_build, experiment(write_workload(tmp_path, body))) as prober:
            return prober.probe(999), prober.probe(1000)

    return run


@pytest.mark.parametrize(
    "check",
    [
        "def check(n, r): assert r == n",
        "def check(n, r): return r == n",
        "import numpy\ndef check(n, r): return numpy.array([n, r]) == n",
        "import beside\ndef check(n, r): beside.same(n, r)",
        COUNTED,
        COUNTED + HOARDING,
    ],
)
def test_a_wrong_result_is_wrong_however_the_workload_says_so(probes, check, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    (tmp_path / "beside.py").write_text("def same(n, r): assert r == n")
    right, wrong = probes(WRONG_FROM_1000 + check)
    assert (right.outcome, wrong.outcome, wrong.phase) == (Outcome.OK, Outcome.WRONG, Phase.CHECK)


@pytest.mark.parametrize(
    ("check", "checked", "unchecked"),
    [
        ("", False, False),
        ("def check(n, r): return 0", True, False),
        (HOARDING, False, True),
        ("def check(n, r): raise MemoryError", False, True),
    ],
)
def test_a_check_that_does_not_finish_leaves_the_pass_unchecked(probes, check, checked, unchecked):
    _, probe = probes(WRONG_FROM_1000 + check)
    assert (probe.outcome, probe.checked, probe.unchecked) == (Outcome.OK, checked, unchecked)


@pytest.mark.parametrize("check", ["async def check(n, r): assert 0", "def check(n, r): yield"])
def test_a_check_whose_body_would_never_run_is_refused(probes, check):
    with pytest.raises(BadInputError, match="never runs"):
        probes(WRONG_FROM_1000 + check)
