import bz2
import gzip
import io
import json
import lzma
import random
import textwrap
import tracemalloc

import pytest
from diagnose import crash_logs as logs
from diagnose.crash_logs import CHATTER, FAILURES, k2_failure, traceback
from hypothesis import given, settings
from hypothesis import strategies as st

from k2scale.explain.log import MOST_FINDINGS, read_log

QUIET = "2024-03-01 10:00:00,000 INFO [train.py:80] Epoch 1, batch 50, loss=0.31\n"
FILLER = "=" * 1023 + "\n"


def findings(log):
    return read_log(io.BytesIO(log.encode() if isinstance(log, str) else log))


def causes(log):
    return [(finding.diagnosis.cause.value, finding.diagnosis.size) for finding in findings(log)]


def prefixed(prefix):
    return lambda log: "".join(prefix + line for line in log.splitlines(keepends=True))


def hard_wrapped(width):
    return lambda log: "".join(
        line[start : start + width].rstrip() + "\n"
        for line in log.splitlines()
        for start in range(0, len(line) or 1, width)
    )


def word_wrapped(log):
    return "".join(textwrap.fill(line, 72) + "\n" for line in log.splitlines())


def docker_json(log):
    return "".join(
        json.dumps({"log": f"{line}\n", "stream": "stderr"}, separators=(",", ":")) + "\n"
        for line in log.splitlines()
    )


PASTES = {
    "plain": str,
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "colour": lambda log: "".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in log.splitlines()),
    "time": prefixed("2024-03-01T10:00:00.1234567Z "),
    "rank": prefixed("[rank3]: "),
    "srun": prefixed(" 7: "),
    "time and rank": prefixed("[2024-03-01 10:00:00] [1,0]<stderr>:"),
    "unknown prefix": prefixed("<job asr/train> "),
    "quoted": prefixed("> "),
    "indented": prefixed("    "),
    "docker json": docker_json,
    "hard wrap": hard_wrapped(80),
    "word wrap": word_wrapped,
    "wrap under a prefix": lambda log: prefixed("[rank0]: ")(hard_wrapped(100)(log)),
    "gzip": lambda log: gzip.compress(log.encode()),
    "utf-16": lambda log: log.encode("utf-16"),
    "xz": lambda log: lzma.compress(log.encode(), preset=0),
    "bzip2": lambda log: bz2.compress(log.encode(), 1),
    "utf-16 without a mark": lambda log: log.encode("utf-16-be"),
    "binary": lambda log: random.Random(0).randbytes(999) + b"\n" + log.encode() + b"\0\xff\x80",
    "chatter": lambda log: CHATTER + log + CHATTER,
}


@pytest.mark.parametrize("paste", PASTES)
def test_each_failure_is_one_finding_however_it_was_pasted(paste):
    found = {name: causes(PASTES[paste](log)) for name, (log, _, _) in FAILURES.items()}
    assert {
        name: finding for name, finding in found.items() if finding != [FAILURES[name][1:]]
    } == {}


@pytest.mark.parametrize("paste", PASTES)
def test_a_librarys_own_words_choose_the_rule(paste):
    for name, (log, cause, rule) in logs.BY_RULE.items():
        found = [finding.diagnosis for finding in findings(PASTES[paste](log))]
        assert [(diagnosis.cause, diagnosis.rule.name) for diagnosis in found] == [(cause, rule)], (
            name
        )


@pytest.mark.parametrize("name", ["byte offset", "exabytes on a card", "shortest path"])
def test_a_wrap_may_fall_at_any_column(name):
    log, *expected = FAILURES[name]
    assert [w for w in range(40, 140) if causes(hard_wrapped(w)(log)) != [tuple(expected)]] == []


def test_a_check_wrapped_inside_its_first_words_is_read():
    assert causes(f"x.h:7 Check fa\niled: {logs.BYTE_OFFSET}\n") == [("overflow", 600_000_000)]


def test_each_failure_is_found_in_the_middle_of_a_long_log():
    padding = FILLER * 100
    for name, (log, cause, size) in FAILURES.items():
        assert causes(padding + log + padding) == [(cause, size)], name
    for name, (log, _, rule) in logs.BY_RULE.items():
        assert [found.diagnosis.rule.name for found in findings(padding + log + padding)] == [
            rule
        ], name


def test_a_failure_may_straddle_two_blocks():
    log, *expected = FAILURES["shortest path"]
    for shift in range(0, 900, 90):
        above = FILLER * 159 + FILLER[shift:]
        (finding,) = findings(above + log + FILLER * 128)
        assert [finding.diagnosis.cause.value, finding.diagnosis.size] == expected
        assert finding.first_line == 161


@pytest.mark.parametrize("log", ["", "\n\n", CHATTER, random.Random(1).randbytes(50_000)], ids=len)
def test_a_log_without_a_failure_gives_one_unknown_finding(log):
    assert [finding.diagnosis.rule.name for finding in findings(log)] == ["no-failure"]


@pytest.mark.parametrize(
    "report",
    [
        "setup_workspace failed init",
        "mmap of the index returned errno=22",
        "open graph.bin: error EMFILE",
        "write: Input/output error",
        "job 12 ended, Status: FAILED",
        "cudaMalloc returned status 2",
        "solver stopped with rc=3",
        "NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off the bus.",
        'Exception in thread "w" java.lang.NegativeArraySizeException: -1',
        "thread 'main' panicked at src/graph.rs:9:5",
        'Exception in thread "main" java.lang.IllegalStateException: shut\n\tat a.B.c(B.java:7)',
        "[ Stack-Trace: ]\n/env/libtool.so(tool::Run()+0x8b) [0x7f00]",
        'Traceback (most recent call last):\n  File "run.py", line 3, in main',
        "2024-03-01 10:00:00,000 ERROR [run.py:3] the lattice is empty",
        "clEnqueueNDRangeKernel gave CL_OUT_OF_RESOURCES",
        "search.cu, line 70: launch(grid) returned 700",
        "the decoder crashed on utterance 7",
        "arpa2fst: could not read the model",
        "graph.cc:12: the table is too large",
        "n1:77:78 [0] NCCL WARN Error while creating a segment",
    ],
)
def test_a_failure_that_no_rule_knows_is_quoted_wherever_it_stands(report):
    for above, below in (("", ""), (CHATTER + QUIET * 2000, QUIET * 2000)):
        (finding,) = findings(f"{above}{report}\n{below}")
        assert finding.diagnosis.cause == "unknown"
        assert finding.line.endswith(report.splitlines()[0][-20:])


@pytest.mark.parametrize(
    "line",
    [
        "12 passed, 0 failed",
        "run.sh: stage 3: 4101 utterances were copied",
        "train.py: epoch 3: 4101 batches   so far",
        "已跳过字段错误",
        "failed: 0, errno=0, exit code 0, status: ok",
        "word error rate 3.5, error: 0.12",
        "utt7 ref: THE FATAL ERROR IN HIS PLAN",
        "UserWarning: Failed to load an optional plugin",
        "Epoch 3, ctc_loss=0.31",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING=1",
        "LOG (fstpush:main():push.cc:9) could not improve further",
    ],
)
def test_talk_of_failures_is_no_failure(line):
    assert [finding.diagnosis.rule.name for finding in findings(line)] == ["no-failure"]


@pytest.mark.parametrize(
    ("report", "rule"),
    [
        ("段错误（核心已转储）", "memory-fault"),
        ("run.sh: строка 4: 4101 Ошибка сегментирования     ./a", "memory-fault"),
        ("run.sh : ligne 4 : 4101 Processus arrêté      ./a", "died"),
        ("run.sh: 第 4 行： 4101 已放弃     （核心已转储）./a", "died"),
    ],
)
def test_a_shells_report_is_found_outside_ascii(report, rule):
    (finding,) = findings(f"{QUIET * 2000}{report}\n{QUIET * 2000}")
    assert (finding.diagnosis.rule.name, finding.line) == (rule, report)


def test_several_failures_are_given_in_order():
    names = ["byte offset", "killed", "shortest path", "card refusal", "small tensor", "uint16"]
    assert causes("".join(FAILURES[name][0] for name in names)) == [
        FAILURES[name][1:] for name in names
    ]


def test_ranks_that_fail_together_are_one_finding():
    lines = k2_failure(logs.BYTE_OFFSET).splitlines()
    log = "".join(f"[rank{rank}]: {line}\n" for line in lines for rank in range(4))
    (finding,) = findings(log + logs.torchrun(1))
    assert (finding.messages, finding.stack.operation) == (4, "compose")


def test_one_traceback_serves_the_checks_of_several_ranks():
    log = logs.check("size >= 0 (-8388608 vs. 0)") + FAILURES["shortest path"][0]
    assert causes(log) == [("not-size", None)]


def test_a_traceback_may_come_before_its_check():
    log = traceback(logs.K2_EXCEPTION, "shortest_path") + "\n" + logs.check(logs.NEGATIVE_SIZE)
    assert causes(log) == [("not-size", None)]


@pytest.mark.parametrize(
    "sequel",
    ["Segmentation fault (core dumped)\n", "Aborted\n", FAILURES["illegal access"][0]],
    ids=["segfault", "abort", "illegal access"],
)
def test_what_follows_from_an_overflow_is_no_finding(sequel):
    assert causes(logs.check(logs.BYTE_OFFSET) + sequel) == [("overflow", 600_000_000)]


def test_an_error_raised_while_handling_another_is_no_finding():
    link = "\nDuring handling of the above exception, another exception occurred:\n\n"
    log = traceback("KeyError: 3") + link + FAILURES["card refusal"][0] + link
    assert causes(log + traceback("ValueError: no batch")) == [("oom", None)]


def test_the_kernels_report_confirms_a_bare_kill():
    (bare,) = findings(FAILURES["killed"][0])
    (confirmed,) = findings(FAILURES["killed"][0] + logs.KERNEL_REPORT)
    assert bare.diagnosis.rule.probable
    assert not confirmed.diagnosis.rule.probable
    assert "60.0 GiB" in confirmed.diagnosis.summary
    assert confirmed.stack.operation == "determinize"


def test_a_log_that_lost_its_line_breaks_is_read():
    for name in ("byte offset", "shortest path", "exabytes on a card", "killed"):
        log, cause, size = FAILURES[name]
        assert causes("x" * 200_000 + " " + log.replace("\n", " ")) == [(cause, size)], name


def test_a_cut_off_gzip_gives_what_it_holds(caplog):
    packed = gzip.compress((FAILURES["byte offset"][0] + QUIET * 5000).encode())
    assert causes(packed[:-20]) == [("overflow", 600_000_000)]
    assert "cut off" in caplog.text


def test_a_new_failure_is_found_within_a_flood_of_repeats():
    flood = FAILURES["shortest path"][0] * 1500
    log = flood + FAILURES["exabytes on a card"][0] + flood
    assert causes(log) == [("not-size", None), ("overflow", None)]


def test_a_kill_is_found_within_endless_talk_of_kills():
    talk = ("Killed 2 idle workers\n" + FILLER) * 400
    assert causes(talk + "Killed\n" + talk) == [("oom", None)]


def test_the_number_of_findings_is_bounded():
    log = "".join(logs.check(f"a == b ({2**32 + n} vs. {n})") for n in range(3 * MOST_FINDINGS))
    found = findings(log + FAILURES["card refusal"][0])
    assert len(found) == MOST_FINDINGS + 1
    assert found[-1].diagnosis.rule.name == "gpu-out-of-memory"


@pytest.mark.parametrize("unit", [QUIET, "x", k2_failure(logs.BYTE_OFFSET)], ids=len)
def test_memory_does_not_grow_with_the_log(unit):
    stream = io.BytesIO((unit * (2**24 // len(unit))).encode())
    tracemalloc.start()
    read_log(stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


FRAGMENTS = sorted({word for log, _, _ in FAILURES.values() for word in log.split(" ")})


@settings(deadline=None, max_examples=60)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5) | st.integers().map(str)))
def test_any_text_gives_at_least_one_finding(fragments):
    assert findings(" ".join(fragments))


@pytest.mark.parametrize("layout", ["{}\n\n", "10:00:00,000 INFO [run.py:12] {}\n"])
def test_a_check_cut_inside_a_bracket_goes_on_past_a_blank_line_or_a_log_prefix(layout):
    halves = "Check failed: num_elems == row_splits[num_rows", "] (0 vs. 126258177)"
    assert causes("".join(map(layout.format, halves))) == [("overflow", 600_000_000)]


def test_an_error_record_is_no_part_of_the_exception_above_it():
    log = "MemoryError\nstep 2\n[E] line 4: the header is missing.\n"
    assert causes(log) == [("oom", None), ("unknown", None)]


def test_an_overflow_that_was_handled_is_not_the_cause_of_a_lack_of_memory():
    log = FAILURES["numpy int32"][0] + logs.HANDLING + FAILURES["numpy refusal"][0]
    assert causes(log) == [("oom", None)]


@pytest.mark.parametrize(
    ("ending", "rule", "operation"),
    [
        (["Determinizing LG"], "unfinished", "determinize"),
        (["Composing H and LG", "<class 'torch.Tensor'>", ""], "unfinished", "compose"),
        (["Arc sorting LG", "HLG.shape: (5, None)", "Saving HLG.pt"], "no-failure", None),
    ],
)
def test_a_log_that_just_stops_names_its_last_step(ending, rule, operation):
    (finding,) = findings(QUIET * 2000 + "".join(f"10:00:01 INFO {line}\n" for line in ending))
    assert (finding.diagnosis.rule.name, finding.stack.operation) == (rule, operation)
