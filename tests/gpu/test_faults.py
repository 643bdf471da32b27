"""Failures on a card: the H100's own records and logs, and stand-ins that print what it printed."""

import io
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from diagnose import crash_logs as logs
from diagnose.test_ending import raising
from made_up_library import Library
from toy_workloads import experiment

from k2scale.atlas import ATLAS
from k2scale.atlas.known import Summary
from k2scale.explain import explain_log
from k2scale.findings.crossings import describe_crossing
from k2scale.findings.standing import gather
from k2scale.probe.diagnose.ending import Ending, diagnose
from k2scale.probe.prober import probe_once
from k2scale.probe.transcript import anonymize
from k2scale.records import Limit, Outcome, Probe
from k2scale.records.store import Store
from k2scale.search.find import find_limit
from k2scale.search.observations import Observation
from k2scale.symbols import function_of_check
from k2scale.units import GIB, format_bytes

HERE = Path(__file__).parent
LOGS = HERE / "h100_logs"


@pytest.fixture(scope="module")
def h100():
    return list(Store(ATLAS / "cards").records())


@pytest.fixture(scope="module")
def standings(h100):
    on_card = gather(record for record in h100 if record.conditions.device != "cpu")
    return {standing.conditions.workload.label: standing for standing in on_card.values()}


def ending_of(probe):
    evidence = probe.evidence
    return Ending(
        probe.exit_status,
        probe.signal,
        phase=probe.phase,
        exception=evidence.exception,
        exception_types=("RuntimeError",) if evidence.exception else (),
        stdout=evidence.stdout,
        stderr=evidence.stderr,
        gpu=probe.gpu,
        gpu_budget_bytes=probe.conditions.limits.gpu_memory_bytes,
    )


# What each error means, and whose it is.

ERRORS = [
    (1, "InvalidValue", "invalid argument", "crash", "out of range"),
    (700, "IllegalAddress", "an illegal memory access was encountered", "crash", "outside"),
    (701, "LaunchOutOfResources", "too many resources requested for launch", "crash", "threads"),
    (710, "Assert", "device-side assert triggered", "crash", "assertion"),
    (715, "IllegalInstruction", "an illegal instruction was encountered", "crash", "instruction"),
    (716, "MisalignedAddress", "misaligned address", "crash", "no multiple"),
    (
        717,
        "InvalidAddressSpace",
        "operation not supported on global/shared address space",
        "crash",
        "wrong kind of memory",
    ),
    (719, "LaunchFailure", "unspecified launch failure", "crash", "usual cause"),
    (12, "InvalidPitchValue", "invalid pitch argument", "crash", "pitch"),
    (9, "InvalidConfiguration", "invalid configuration argument", "overflow", "refused"),
    (34, "StubLibrary", "CUDA driver is a stub library", "unsupported", "lacks CUDA"),
    (101, "InvalidDevice", "invalid device ordinal", "unsupported", "no such card"),
    (209, "NoKernelImageForDevice", "no kernel image is available", "unsupported", "no kernels"),
    (214, "ECCUncorrectable", "uncorrectable ECC error encountered", "unsupported", "hardware"),
    (218, "InvalidPtx", "a PTX JIT compilation failed", "unsupported", "no kernels"),
    (802, "SystemNotReady", "system not yet initialized", "unsupported", "driver is broken"),
    (
        803,
        "SystemDriverMismatch",
        "system has unsupported display driver / cuda driver combination",
        "unsupported",
        "driver is broken",
    ),
    (3, "InitializationError", "initialization error", "error", "could not start"),
    (702, "LaunchTimeout", "the launch timed out and was terminated", "error", "display"),
    (801, "NotSupported", "operation not supported", "error", "does not offer"),
    (999, "Unknown", "unknown error", "error", "machine may be at fault"),
]


@pytest.mark.parametrize(("code", "name", "words", "outcome", "meaning"), ERRORS)
def test_an_error_means_the_same_from_k2_torch_and_cupy(code, name, words, outcome, meaning):
    check = logs.check(f"e == cudaSuccess ({code} vs. 0)  Error: {words}.")
    for ending in (
        raising(logs.K2_EXCEPTION, stdout=check),
        raising(logs.cuda_error(words, f"cudaError{name}")),
        raising(f"RuntimeError: CUDA error: {words}"),
        raising(f"cupy_backends.cuda.api.runtime.CUDARuntimeError: cudaError{name}: {words}"),
    ):
        found, evidence = diagnose(ending)
        assert (found, meaning in evidence.summary) == (outcome, True), evidence.summary


@pytest.mark.parametrize("words", ["Invalid argument", "unknown error", "illegal instruction"])
def test_the_same_words_are_no_cuda_error_elsewhere(words):
    assert diagnose(raising(f"OSError: {words}"))[1].rule == "exception"


def test_the_h100s_cuda_errors_are_the_operations_as_stored_and_as_seen(h100, standings):
    judged = {probe.id: probe for standing in standings.values() for probe in standing.probes}
    failed = [p for p in h100 if isinstance(p, Probe) and p.outcome in ("error", "crash")]
    failed = [probe for probe in failed if "Fsa is not valid" not in probe.evidence.line]
    assert len(failed) > 40
    for probe in failed:
        outcome, evidence = diagnose(ending_of(probe))
        assert outcome is judged[probe.id].outcome
        assert outcome in (Outcome.CRASH, Outcome.OVERFLOW)
        assert evidence.summary == judged[probe.id].evidence.summary
        assert "assertion" not in evidence.summary


@pytest.mark.parametrize(
    ("label", "onsets"),
    [
        ("index-fsa", [("overflow", 1025), ("overflow", 2048)]),
        ("serialize", [("overflow", 268_435_550)]),
        ("index-ragged", [("overflow", 536_870_911)]),
        ("k2_card_cases.py case=sort", [("crash", 1_476_395_009)]),
        ("k2_card_cases.py case=ranges-lattice", [("crash", 1)]),
        ("remove-epsilon graph=word-loop", [("crash", 139_021), ("overflow", 139_022)]),
    ],
)
def test_a_stored_error_is_an_overflow_only_where_it_begins_at_a_power_of_two(
    standings, label, onsets
):
    faults = [failure for failure in standings[label].onsets if not failure.outcome.is_wall]
    assert [(failure.outcome, failure.size) for failure in faults] == onsets


@pytest.mark.parametrize(
    ("size", "before", "after", "crossing"),
    [
        (1025, 2**30, 2**30 + 2**20, "There the count of arcs crosses 2^30."),
        (94, 2**28 + 93, 2**28 + 94, "There the count of arcs is within 93 of 2^28."),
        (2**28 + 10**4, 2**28 + 9999, 2**28 + 10**4, ""),
        (6, 1000, 1200, ""),
    ],
)
def test_a_crossing_is_close_and_no_chance(size, before, after, crossing):
    assert describe_crossing(size, {"arcs": before}, {"arcs": after}) == crossing


def test_each_refusal_under_a_budget_names_it_and_what_was_free_of_it(h100):
    probes = [p for p in h100 if isinstance(p, Probe) and p.evidence.rule == "gpu-out-of-memory"]
    summaries = set()
    for probe in probes:
        summary, budget = (
            diagnose(ending_of(probe))[1].summary,
            probe.conditions.limits.gpu_memory_bytes,
        )
        assert ("budget" in summary) == bool(budget), probe.evidence.line
        assert not budget or summary.endswith(f" free of the budget of {format_bytes(budget)}.")
        summaries.add(summary.partition(": ")[2])
    assert "it asked for 3.7 GiB, with 2.4 GiB free of the budget of 3.0 GiB." in summaries


def test_a_card_that_fills_before_the_budget_is_not_blamed_on_it():
    message = logs.cuda_oom("2.00 GiB").replace("free;", "free; 11.00 GiB allowed;")
    summary = diagnose(raising(message, gpu_budget_bytes=16 * GIB))[1].summary
    assert summary.endswith("with 1.2 GiB of 11.0 GiB free.")


# Runs of a stand-in.

WORKLOAD = """
import os, sys

sys.path.insert(0, {folder!r})
import fake_libraries

sys.modules["torch"] = fake_libraries.make_torch()

def counts(size):
    return {{"arcs": size * 2**20}}

def setup(size, device):
    return size

def run(size):
    if size < {onset}:
        return
    if os.environ.get("K2_SYNC_KERNELS") and os.environ.get("CUDA_LAUNCH_BLOCKING"):
        print(size, file=open({trail!r}, "a"))
        if {racy}:
            return
        print(open({log!r}).read())
    else:
        print(
            "[F] k2/k2/csrc/array.h:385:T k2::Array1<T>::operator[](int32_t) const [with T = int] "
            "Check failed: ret == cudaSuccess {error}."
        )
    raise RuntimeError("Some bad things happened.")
"""
WRONG_SPACE = "(717 vs. 0)  Error: operation not supported on global/shared address space"


@pytest.fixture
def failing(driver, driver_env, plain_build, tmp_path):
    def make(onset=1025, error=WRONG_SPACE, racy=False):
        path, log = tmp_path / "kernel.py", str(LOGS / "serialize-268435550.log")
        trail = str(tmp_path / "trail")
        path.write_text(
            WORKLOAD.format(
                folder=str(HERE), onset=onset, error=error, racy=racy, log=log, trail=trail
            )
        )
        build = replace(plain_build, env={name: str(value) for name, value in driver_env.items()})
        return build, experiment(path, device="cuda:0")

    return make


@pytest.mark.parametrize(
    ("error", "status"), [(WRONG_SPACE, 1), ("(214 vs. 0)  Error: uncorrectable ECC error", 125)]
)
def test_git_bisect_skips_a_broken_card_and_no_kernels_fault(
    cli, failing, driver_env, error, status
):
    failing(error=error)
    flags = ["--python", sys.executable, "--device", "cuda", "--exit-status"]
    done = cli("probe", "kernel.py", "--size", 1025, *flags, env=driver_env)
    assert done.status == status
    assert ("fails in k2::Cat" in " ".join(done.stdout.split())) == (status == 1)


def test_the_first_outcome_stands_when_waiting_hides_the_fault(failing, tmp_path):
    probe = probe_once(*failing(racy=True), 1025)
    assert (probe.outcome, probe.synchronized, probe.evidence.launched_by) == ("crash", False, None)
    assert (tmp_path / "trail").read_text() == "1025\n"


@pytest.mark.parametrize(("size", "outcome"), [(1025, "overflow"), (1030, "crash")])
def test_limit_judges_the_onset_and_runs_only_that_again(failing, tmp_path, size, outcome):
    build, plan = failing(size)
    store = Store(tmp_path / "store")
    limit = find_limit(build, replace(plan, store=store), 1020, 1040)
    (onset,) = limit.onsets
    assert (onset.outcome, onset.size, onset.function) == (outcome, size, "k2::Cat")
    assert "not sought" not in limit.summary
    assert (tmp_path / "trail").read_text() == f"{size}\n"
    assert store.read(Limit) == [limit]
    (standing,) = gather(store.records()).values()
    (failure,) = standing.onsets
    assert (failure.outcome, failure.size, standing.last_size(failure)) == (outcome, size, 1040)


# Logs.


@pytest.mark.parametrize(
    ("name", "function", "limit", "advice"),
    [
        ("serialize-268435550", "k2::Cat", 2**30 + 1, "only on a card: mgpu::merge_path"),
        ("state-batches-13421773", "k2::GetStateBatches", 429_496_730, "five rows"),
        ("index-fsa-1025", "k2::IndexAxis0", None, "harm: mgpu::merge_path"),
        ("connect-631612840", "k2::GetTransposeReordering", None, "from 264,600,001 arcs"),
        (
            "intersect-dense-65536-states",
            "k2::MultiGraphDenseIntersect::FormatOutput",
            None,
            "65,536 states",
        ),
    ],
)
def test_a_log_gets_the_cards_limit_or_the_candidates(name, function, limit, advice):
    (found,) = explain_log(LOGS / f"{name}.log")
    assert (found.function, found.limit, found.size) == (function, limit, None)
    assert (found.cause, found.probable) == (("overflow", True) if limit else ("unknown", False))
    assert advice in " ".join(found.advice)


def test_a_function_that_only_waited_for_the_kernel_is_not_named(h100):
    lines = {p.evidence.line for p in h100 if isinstance(p, Probe) and p.outcome == "error"}
    assert set(map(function_of_check, lines)) >= {"", "k2::SwooshForward"}
    assert not any(function_of_check(line) for line in lines if "operator" in line)
    waited = logs.check(f"ret == cudaSuccess {WRONG_SPACE}.", "k2::Cat<int>(int)")
    (found,) = explain_log(io.BytesIO(waited.replace("Step", "Array1<T>::operator[]").encode()))
    assert (found.cause, found.function) == ("unknown", None)
    assert "A candidate in this stack: mgpu::merge_path" in found.advice[0]


def test_only_a_cards_log_gets_a_cards_limit(standings):
    log = standings["connect"].failed_probe(264_600_001).evidence.stdout

    def advice(text):
        return " ".join(explain_log(io.BytesIO(text.encode()), Summary())[0].advice)

    assert "only on a card" in advice(log)
    assert "264,600,001" not in advice(log.replace("signed char", "int"))
    for function in ("Cat<int>", "GetStateBatches"):
        assert "card" not in advice(
            logs.k2_failure(logs.NEGATIVE_SIZE, "index", f"k2::{function}(int)")
        )


# Patience.


def replay(probes):
    """Each size ends as the nearest that the card ran, on its side of the first failure."""

    def behaviour(size):
        alike = (probe for probe in probes if (probe.size < 65_536) == (size < 65_536))
        nearest = min(alike, key=lambda probe: max(probe.size / size, size / probe.size))
        return replace(Observation.of(nearest), size=size)

    return Library(behaviour)


@pytest.mark.parametrize("patience", [0, 30, 120, 10**4])
def test_the_search_that_never_ended_keeps_to_its_patience(standings, patience):
    probes = standings["intersect-dense frames=20 grow=states tokens=4"].probes
    library = replay(probes)
    found = library.search(counts=lambda size: {"state_scores": 22 * size}, patience=patience)
    assert (found.onsets[0].outcome, found.onsets[0].size) == ("crash", 65_536)
    beyond = [probe for probe in library.log if probe.size > 65_537]
    assert sum(probe.seconds for probe in beyond) <= patience + 11
    assert sum(probe.outcome is Outcome.WRONG for probe in beyond) <= 2


def test_a_bisection_that_patience_cannot_finish_is_not_begun():
    def behaviour(size):
        outcome = "ok" if size < 100 else "error" if size < 3_000_000 else "wrong"
        return Observation(size, Outcome(outcome), seconds=10 if outcome == "wrong" else 0.1)

    hasty, patient = Library(behaviour), Library(behaviour)
    assert [onset.size for onset in hasty.search(5 * 10**6, patience=100).onsets] == [100]
    assert sum(probe.seconds for probe in hasty.log if probe.size > 100) < 100
    assert patient.search(5 * 10**6, patience=500).onsets[1].size == 3_000_000


# Paths.


@pytest.mark.parametrize(
    ("frame", "kept"),
    [
        ("/opt/my env/bin/python(_start+0x25) [0x657a05]", "python(_start+0x25) [0x657a05]"),
        (f"{Path.home()}/asr/.venv/bin/python3() [0x58216f]", "python3() [0x58216f]"),
        ("/usr/lib/x86_64-linux-gnu/libc.so.6(+0x2a1ca) [0x7f]", "libc.so.6(+0x2a1ca) [0x7f]"),
        ("/e/site-packages/k2/lib/a.so(f()+0x1) [0x7f]", "k2/lib/a.so(f()+0x1) [0x7f]"),
        (
            "frame #9: _start + 0x25 (0x65 in /srv/v/bin/python)",
            "frame #9: _start + 0x25 (0x65 in python)",
        ),
        (
            "frame #1: f() + 0x2 (0x65 in /srv/v/libk.so.1)",
            "frame #1: f() + 0x2 (0x65 in libk.so.1)",
        ),
        ("#0 0x4f in Grow /srv/me/grid.cc:12:3", "#0 0x4f in Grow grid.cc:12:3"),
        ('  File "/srv/my code/train.py", line 3', '  File "train.py", line 3'),
        ("see https://example.org/bin/a.so, or gdb /path/to/your/code.py",) * 2,
    ],
)
def test_a_stack_keeps_no_folder_of_the_machine(frame, kept):
    assert anonymize(f"\n{frame}\n", []) == f"\n{kept}\n"
