import pytest
from diagnose import crash_logs as logs
from diagnose.crash_logs import check, cuda_oom, traceback

from k2scale.probe.diagnose.ending import Ending, diagnose
from k2scale.records import KillReason, Outcome, Phase
from k2scale.units import GIB

OVERFLOW = check(logs.NEGATIVE_SIZE)
ARRAY_OF_MINUS_ONE = (
    "[F] array.h:501:void k2::Array1<T>::Init(k2::ContextPtr, int32_t, k2::Dtype) "
    "[with T = k2::Arc] Check failed: size >= 0 (-1 vs. 0)\n"
)
ALARMING = "Killed\nout of memory\nRuntimeError: CUDA out of memory.\nSegmentation fault\n"


def raising(message, *bases, operation=None, **facts):
    name = message.split(":")[0].rpartition(".")[2]
    types = (name, *bases, "Exception")
    return Ending(1, exception=traceback(message, operation), exception_types=types, **facts)


def failing(statement, *native, operation="index", **facts):
    return raising(
        logs.K2_EXCEPTION, operation=operation, stdout=check(statement, *native), **facts
    )


def verdict(ending):
    outcome, evidence = diagnose(ending)
    assert evidence.summary.endswith(".")
    assert "\n" not in evidence.summary
    return f"{outcome} {evidence.rule}"


@pytest.mark.parametrize(
    "facts",
    [
        {"signal": "SIGSEGV"},
        {"signal": "SIGABRT"},
        {"signal": "SIGKILL", "kill_reason": KillReason.MEMORY},
        {"signal": "SIGKILL", "kill_reason": KillReason.DEADLINE},
        {"exit_status": 1, "over_budget": True},
        {"exception": traceback("MemoryError"), "exception_types": ("MemoryError",)},
    ],
)
def test_evidence_of_an_overflow_outranks_what_followed_it(facts):
    assert verdict(Ending(stdout=OVERFLOW, **facts)) == "overflow negative-size"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (Ending(signal="SIGKILL", kill_reason=KillReason.MEMORY), "oom over-budget"),
        (Ending(signal="SIGKILL", kill_reason=KillReason.KERNEL_OOM), "oom kernel-oom"),
        (Ending(signal="SIGKILL", kill_reason=KillReason.DEADLINE), "timeout deadline"),
        (Ending(0, phase=Phase.DONE, over_budget=True), "oom over-budget"),
        (raising("ValueError: no", over_budget=True), "oom over-budget"),
        (Ending(signal="SIGKILL"), "crash signal"),
        (Ending(signal="SIGSEGV"), "crash signal"),
        (Ending(0), "crash early-exit"),
        (Ending(137), "crash early-exit"),
        (Ending(signal="SIGABRT", stderr=logs.FAILURES["bad_alloc"][0]), "oom host-out-of-memory"),
        (Ending(signal="SIGABRT", stdout=check("a == b (1 vs. 2)")), "crash signal"),
    ],
)
def test_kills_signals_and_exits_are_told_apart(ending, expected):
    assert verdict(ending) == expected


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (raising(logs.CPU_REFUSAL.format(2**33)), "oom host-out-of-memory"),
        (raising(logs.CPU_REFUSAL.format(2**64 - 2**33)), "overflow negative-allocation"),
        (raising("MemoryError"), "oom host-out-of-memory"),
        (raising("pool.Exhausted: full", "MemoryError"), "oom host-out-of-memory"),
        (raising("OverflowError"), "overflow integer-range"),
        (
            raising("OverflowError: signed integer is greater than maximum"),
            "overflow integer-range",
        ),
        (raising("OverflowError: connect(): port must be 0-65535."), "error exception"),
        (raising("pool.TooMany: full", "OverflowError"), "overflow integer-range"),
        (raising("ValueError: negative dimensions are not allowed"), "overflow suspect-size"),
        (raising("AssertionError: out of memory", phase=Phase.CHECK), "wrong wrong-result"),
        (raising("AssertionError", phase=Phase.CHECK), "wrong wrong-result"),
        (raising("AssertionError", phase=Phase.RUN), "error exception"),
        (raising("NotImplementedError: CPU only"), "unsupported not-implemented"),
        (raising("ModuleNotFoundError: No module named 'k2'"), "unsupported import-failed"),
        (
            raising("AssertionError: Torch not compiled with CUDA enabled"),
            "unsupported no-cuda-support",
        ),
        (raising("RuntimeError: CUDA error: no kernel image"), "unsupported no-kernel-image"),
        (raising("RuntimeError: CUDA error: an illegal memory access"), "crash illegal-access"),
        (raising("RuntimeError: CUDA error: device-side assert triggered"), "crash device-assert"),
        (raising(logs.cuda_error("invalid configuration argument", "")), "overflow launch-refused"),
        (raising(logs.cuda_error("invalid argument", "")), "crash gpu-failure"),
        (raising(logs.cuda_error("out of memory", "")), "oom gpu-out-of-memory"),
        (
            raising("FloatingPointError: overflow encountered in scalar multiply"),
            "overflow arithmetic",
        ),
        (raising("RuntimeWarning: overflow encountered in int_scalars"), "overflow arithmetic"),
        (raising("FloatingPointError: overflow encountered in exp"), "error exception"),
        (
            raising("CuSparseError: CUSPARSE_STATUS_INSUFFICIENT_RESOURCES"),
            "overflow sparse-resources",
        ),
        (failing("t == oarc_idx1 (-35 vs. 0)"), "overflow merge-map"),
        (
            raising("AttributeError: module 'numpy' has no attribute 'typeDict'"),
            "unsupported wrong-numpy",
        ),
        (raising("AttributeError: module 'numpy' has no attribute 'zeroes'"), "error exception"),
        (raising("ValueError: bad beam"), "error exception"),
        (raising("oddly_named"), "error exception"),
        (failing("a == b (1 vs. 2)"), "error failed-check"),
        (failing("size >= 0 (-1 vs. 0)"), "error failed-check"),
        (raising(logs.K2_EXCEPTION, stdout=ARRAY_OF_MINUS_ONE), "overflow negative-size"),
        (Ending(signal="SIGABRT", stdout=ARRAY_OF_MINUS_ONE), "overflow negative-size"),
        (
            raising(logs.K2_EXCEPTION, operation="shortest_path", stdout=ARRAY_OF_MINUS_ONE),
            "error uninitialised-size",
        ),
        (failing(logs.NEGATIVE_SIZE, operation="shortest_path"), "error uninitialised-size"),
        (failing(f"{logs.ROW_SPLITS} (2 vs. 1)"), "error failed-check"),
        (failing(f"{logs.ROW_SPLITS} (2 vs. 1)", logs.INDEX_AXIS0), "overflow row-splits"),
        (failing(f"{logs.ROW_SPLITS} (2 vs. 1)", "k2::Index(int)"), "overflow suspect-size"),
    ],
)
def test_exceptions_are_told_apart(ending, expected):
    assert verdict(ending) == expected


def test_a_workloads_chatter_does_not_decide_its_outcome():
    noise = {"stdout": ALARMING, "stderr": ALARMING}
    assert verdict(raising("ValueError: bad beam", **noise)) == "error exception"
    assert verdict(Ending(signal="SIGSEGV", **noise)) == "crash signal"
    assert verdict(Ending(3, **noise)) == "crash early-exit"


def test_a_source_line_in_the_traceback_does_not_decide_the_outcome():
    text = traceback("KeyError: 3", source="table[3] or OverflowError: std::bad_alloc")
    assert verdict(Ending(1, exception=text, exception_types=("KeyError",))) == "error exception"


def test_an_exception_that_was_handled_does_not_make_a_probe_unsupported():
    link = "\nDuring handling of the above exception, another exception occurred:\n\n"
    text = traceback("ImportError: no cupy") + link + traceback("ValueError: bad beam")
    outcome, evidence = diagnose(Ending(1, exception=text, exception_types=("ValueError",)))
    assert (outcome, evidence.line) == (Outcome.ERROR, "ValueError: bad beam")


@pytest.mark.parametrize(
    ("request_", "foreign", "budget", "expected"),
    [
        ("2.00 GiB", None, 16, "oom gpu-out-of-memory"),
        ("2.00 GiB", 0.3, 16, "oom gpu-out-of-memory"),
        ("2.00 GiB", 12, 16, "unsupported card-taken"),
        ("2.00 GiB", 12, 3, "oom gpu-out-of-memory"),
        ("40.00 GiB", 12, 16, "oom gpu-out-of-memory"),
        ("17179869180.50 GiB", 12, 16, "overflow negative-allocation"),
    ],
)
def test_a_card_that_others_filled_is_no_limit(request_, foreign, budget, expected):
    gpu = {
        "total_bytes": 16 * GIB,
        "foreign_bytes": foreign and int(foreign * GIB),
        "budget_bytes": budget * GIB,
    }
    assert verdict(raising(cuda_oom(request_), gpu=gpu)) == expected


@pytest.mark.parametrize(
    ("ending", "size", "overshoot"),
    [
        (failing(logs.NEGATIVE_SIZE), None, 3000 / 2048),
        (failing(logs.BYTE_OFFSET), 600_000_000, 600_000_000 / 2**29),
        (failing(f"{logs.ROW_SPLITS} (9000000 vs. 326258177)"), 700_000_000, 700_000_000 / 2**29),
        (failing(logs.UINT16), 70_000, 70_000 / 2**16),
        (raising(logs.CPU_REFUSAL.format(2**64 - 2**33)), None, 1),
        (raising(logs.CPU_REFUSAL.format(2**64 - 2**30)), None, 1.5),
        (raising("ValueError: invalid size -1073741824"), None, 1.5),
        (raising("OverflowError: Python integer 49152 out of bounds for int16"), 49152, 1.5),
        (raising("ValueError: 98304 rows exceed the limit of 65535"), 98304, 1.5),
        (raising(cuda_oom("4.00 GiB")), None, None),
    ],
)
def test_the_numbers_give_a_size_and_a_guess_at_the_onset(ending, size, overshoot):
    evidence = diagnose(ending)[1]
    assert (evidence.decoded_size, evidence.overshoot) == (size, pytest.approx(overshoot))


def test_the_evidence_quotes_the_failed_check():
    assert diagnose(failing(logs.BYTE_OFFSET))[1].line == check(logs.BYTE_OFFSET).strip()


@pytest.mark.parametrize(
    ("handled", "last", "expected"),
    [
        ("OverflowError", "MemoryError", "oom host-out-of-memory"),
        ("MemoryError", "OverflowError", "overflow integer-range"),
        ("MemoryError", "TypeError: __init__() missing 1 argument", "oom host-out-of-memory"),
        ("OverflowError", "NameError: name 'wide' is not defined", "error exception"),
        ("OverflowError", "RuntimeError: the product failed", "overflow integer-range"),
    ],
)
def test_a_handled_exception_counts_only_if_the_last_one_passes_it_on(handled, last, expected):
    text = traceback(handled) + logs.HANDLING + traceback(last)
    assert verdict(Ending(1, exception=text, exception_types=(last.split(":")[0],))) == expected


def test_an_overflow_that_was_printed_and_survived_does_not_hide_the_budget():
    killed = Ending(None, "SIGKILL", KillReason.MEMORY, stderr=traceback("OverflowError"))
    assert verdict(killed) == "oom over-budget"


@pytest.mark.parametrize("ending", [Ending(signal="SIGSEGV"), failing("a == b (1 vs. 2)")])
def test_one_probe_does_not_rule_out_size(ending):
    assert "size" not in diagnose(ending)[1].summary
