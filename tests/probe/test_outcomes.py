import tempfile

import pytest
from toy_workloads import experiment, write_workload

from k2scale.probe.prober import Prober
from k2scale.probe.transcript import Transcript
from k2scale.records import KillReason, Outcome, Phase
from k2scale.units import MIB


@pytest.fixture
def probe(plain_build, tmp_path):
    def run(body, size=1, **fields):
        with Prober(plain_build, experiment(write_workload(tmp_path, body), **fields)) as prober:
            return prober.probe(size)

    return run


@pytest.fixture
def await_sample(monkeypatch, tmp_path):
    """A statement that holds a workload until the runner has taken a whole sample of it."""
    tally, add_sample = tmp_path / "samples", Transcript.add_sample
    tally.mkdir()

    def add_and_count(transcript, sample):
        add_sample(transcript, sample)
        tempfile.mkdtemp(dir=tally)

    monkeypatch.setattr(Transcript, "add_sample", add_and_count)
    count = f"len(os.listdir({str(tally)!r}))"
    return f"seen = {count}; [time.sleep(0.01) for _ in iter(lambda: {count} > seen + 2, True)]"


def running(statement):
    return f"import ctypes, os, signal, sys, time\ndef run(size):\n    {statement}\n"


@pytest.mark.parametrize(
    ("statement", "outcome", "exit_status", "signal", "kill_reason"),
    [
        ("pass", "ok", 0, None, None),
        ("raise OverflowError('too big for int32')", "overflow", 1, None, None),
        ("raise KeyError('word')", "error", 1, None, None),
        ("assert False", "error", 1, None, None),
        ("raise NotImplementedError('no such op')", "unsupported", 1, None, None),
        ("bytearray(2**50)", "oom", 1, None, None),
        ("raise TypeError('garbled') from MemoryError()", "oom", 1, None, None),
        ("ctypes.string_at(0)", "crash", None, "SIGSEGV", None),
        ("os.abort()", "crash", None, "SIGABRT", None),
        ("os.kill(os.getpid(), signal.SIGKILL)", "crash", None, "SIGKILL", None),
        ("os._exit(0)", "crash", 0, None, None),
        ("sys.exit(7)", "crash", 7, None, None),
        ("time.sleep(60)", "timeout", None, "SIGKILL", "deadline"),
        ("[touch(16) for _ in range(100)]; time.sleep(60)", "oom", None, "SIGKILL", "memory"),
    ],
)
def test_status_kill_and_outcome_are_three_facts(
    probe, statement, outcome, exit_status, signal, kill_reason
):
    result = probe(running(statement), timeout=1 if outcome == "timeout" else 30)
    assert (result.outcome, result.exit_status) == (outcome, exit_status)
    assert (result.signal, result.kill_reason) == (signal, kill_reason)
    if outcome != "timeout":
        assert result.phase is (Phase.DONE if outcome == "ok" else Phase.RUN)


def test_running_out_in_the_check_alone_is_ok_but_unchecked(probe):
    result = probe("def run(size): pass\ndef check(inputs, result): touch(400)")
    assert (result.outcome, result.checked) == (Outcome.OK, False)
    assert result.resident_bytes < 100 * MIB


def test_a_failure_in_setup_names_its_phase(probe):
    result = probe("def setup(size, device): return touch(400)\ndef run(inputs): pass")
    assert (result.outcome, result.phase, result.seconds) == (Outcome.OOM, Phase.SETUP, None)


def test_a_brief_peak_over_the_budget_is_oom_even_if_the_probe_finishes(probe):
    result = probe(running("touch(60)"), memory_mib=64)
    assert (result.outcome, result.phase) == (Outcome.OOM, Phase.RUN)


def test_reserved_but_untouched_memory_does_not_count(probe):
    assert probe("import mmap\ndef run(size): return mmap.mmap(-1, 2**31)").outcome is Outcome.OK


def test_time_and_memory_cover_the_operation_alone(probe):
    result = probe("""
        import time
        def setup(size, device):
            time.sleep(0.5)
            touch(150)
            return touch(60)
        def run(inputs): touch(40)
        def check(inputs, result): touch(100)
    """)
    assert result.seconds + result.setup_seconds <= result.wall_seconds
    assert result.peak_bytes == pytest.approx(40 * MIB, rel=0.15)
    assert result.setup_bytes == result.resident_bytes > 150 * MIB


IN_MEMORY = {
    "unnamed": "tempfile.TemporaryFile(dir='/dev/shm')",
    "memfd": "open(os.memfd_create('x'), 'wb')",
}


@pytest.mark.parametrize("file", IN_MEMORY.values(), ids=IN_MEMORY)
def test_a_file_that_is_kept_in_memory_counts(probe, await_sample, file):
    body = f"""
        import os, tempfile, time
        def run(size):
            with {file} as file:
                for _ in range(size):
                    file.write(touch(1))
                {await_sample}
    """
    fits, fails = (probe(body, size, memory_mib=128) for size in (60, 200))
    assert (fits.outcome, fits.peak_sampled, fails.outcome) == (Outcome.OK, True, Outcome.OOM)
    assert fits.peak_bytes == pytest.approx(60 * MIB, rel=0.15)


def test_closed_files_in_memory_count_too_and_mapped_ones_once(probe, await_sample):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        result = probe(f"""
            import mmap, os, pathlib, time
            def run(size):
                for number in range(40):
                    pathlib.Path({folder!r}, str(number)).write_bytes(touch(1))
                with open({folder!r} + "/mapped", "w+b") as file:
                    file.truncate(40 * 2**20)
                    mapped = mmap.mmap(file.fileno(), 0)
                    for _ in range(40):
                        mapped.write(touch(1))
                    {await_sample}
        """)
    assert result.peak_bytes == pytest.approx(80 * MIB, rel=0.15)


def test_forks_share_one_budget(probe):
    result = probe("""
        import os, time
        def run(size):
            for _ in range(4):
                if os.fork() == 0:
                    held = touch(100)
                    break
            time.sleep(60)
    """)
    assert (result.outcome, result.kill_reason) == (Outcome.OOM, KillReason.MEMORY)


def test_pages_that_forks_share_count_once(probe, await_sample):
    result = probe(f"""
        import os, time
        def run(size):
            held = touch(120)
            for _ in range(4):
                if os.fork() == 0:
                    time.sleep(60)
            {await_sample}
    """)
    assert result.outcome is Outcome.OK


def test_a_flood_of_binary_output_is_kept_as_head_and_tail(probe):
    result = probe("""
        import os
        def run(size):
            print("first words")
            for _ in range(200):
                os.write(1, b"\\xff\\x00" * 2**19)
            print("last words")
    """)
    assert result.outcome is Outcome.OK
    assert result.evidence.stdout.startswith("first words")
    assert result.evidence.stdout.endswith("last words\n")
    assert len(result.evidence.stdout) < 3000


def test_an_endless_flood_still_meets_its_deadline(probe):
    result = probe(running("[os.write(2, b'x' * 2**16) and 0 for _ in iter(int, 1)]"), timeout=0.5)
    assert result.outcome is Outcome.TIMEOUT


def test_a_probe_that_kills_its_server_does_not_end_the_next(plain_build, tmp_path):
    path = write_workload(
        tmp_path, running("size == 1 and (os.kill(os.getppid(), 9) or time.sleep(60))")
    )
    with Prober(plain_build, experiment(path)) as prober:
        assert [prober.probe(size).outcome for size in (1, 2)] == [Outcome.CRASH, Outcome.OK]


def test_a_missing_library_is_unsupported(probe):
    result = probe("import no_such_library\ndef run(size): pass")
    assert result.outcome is Outcome.UNSUPPORTED
    assert "no_such_library" in result.evidence.summary


def test_evidence_names_no_folder_of_this_machine(probe, tmp_path):
    result = probe(running("raise KeyError(1)"))
    assert 'File "toy.py"' in result.evidence.exception
    assert str(tmp_path) not in repr(result)


def test_counts_and_steps_are_recorded_up_to_a_crash(probe):
    result = probe(
        """
        import os
        from k2scale.worker.meter import step
        def counts(size): return {"arcs": 3 * size}
        def run(size):
            with step("first") as counts:
                counts["arcs"] = 5
            with step("second"):
                os.abort()
    """,
        size=4,
    )
    assert result.expected_counts == {"arcs": 12}
    first, second = result.steps
    assert (first.name, first.counts, second.name, second.seconds) == (
        "first",
        {"arcs": 5},
        "second",
        None,
    )


def test_probes_dump_no_core_and_are_first_for_the_oom_killer(probe):
    result = probe("""
        import resource
        def run(size):
            assert resource.getrlimit(resource.RLIMIT_CORE)[1] <= 1
            assert open("/proc/self/oom_score_adj").read() == "1000\\n"
    """)
    assert result.outcome is Outcome.OK


def test_a_kill_that_the_kernel_counted_is_oom(probe, monkeypatch):
    # The machine itself cannot be run out of memory in a test, so its counter is faked.
    monkeypatch.setattr("k2scale.probe.prober.oom_kills", iter(range(9)).__next__)
    result = probe(running("os.kill(os.getpid(), signal.SIGKILL)"))
    assert (result.outcome, result.kill_reason) == (Outcome.OOM, KillReason.KERNEL_OOM)


def test_a_fork_that_returns_does_not_report_for_its_parent(probe):
    result = probe(running("if os.fork(): os.wait(); os.abort()"))
    assert (result.outcome, result.phase, result.seconds) == (Outcome.CRASH, Phase.RUN, None)


def test_a_spawned_process_can_call_the_workloads_functions(probe):
    body = """
        import multiprocessing
        def double(number): return 2 * number
        def run(size):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.map(double, [size]) == [2]
    """
    assert probe(body).outcome is Outcome.OK
