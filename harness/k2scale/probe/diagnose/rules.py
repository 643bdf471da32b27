"""The kinds of failure that k2scale tells apart, and the arithmetic of integers that wrapped.

To add a rule for logs:
1. Define it below.
2. Give its words to the reader of that kind of message: `_PLAIN_RULES` in libraries.py for a
   library's error, the tables in cuda.py for CUDA's, `_PATTERNS` in system.py for a line from the
   shell, the kernel or a scheduler, or `read_check` in checks.py for a `Check failed`.
3. Give its advice in `_BY_RULE` of explain/advice.py, and a log in tests/diagnose/crash_logs.py.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from k2scale.records import Outcome


class Cause(str, Enum):
    """Whether size was behind a failure in a log."""

    OVERFLOW = "overflow"
    OOM = "oom"
    NOT_SIZE = "not-size"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Rule:
    name: str
    """Stored in records, so it never changes."""
    summary: str
    cause: Cause
    outcome: Outcome
    """For a probe. Its inputs are known to be sound, so it can conclude more than a log."""
    probable: bool = False


def _overflow(name: str, summary: str, probable: bool = False) -> Rule:
    return Rule(name, summary, Cause.OVERFLOW, Outcome.OVERFLOW, probable)


def _oom(name: str, summary: str, probable: bool = False) -> Rule:
    return Rule(name, summary, Cause.OOM, Outcome.OOM, probable)


def _not_size(name: str, summary: str, outcome: Outcome = Outcome.ERROR) -> Rule:
    return Rule(name, summary, Cause.NOT_SIZE, outcome)


def _unknown(name: str, summary: str, outcome: Outcome = Outcome.CRASH) -> Rule:
    return Rule(name, summary, Cause.UNKNOWN, outcome)


BYTE_OFFSET = _overflow("byte-offset", "A byte offset into an array of indexes wrapped past 2^31.")
ROW_SPLITS = _overflow(
    "row-splits", "Indexing a ragged tensor gave corrupt row splits, as a 32-bit offset wrapped."
)
WRAPPED_COUNT = _overflow("wrapped-count", "A count lost its high bits in a 32-bit integer.")
HASH_BUCKETS = _overflow("hash-buckets", "A hash table's number of buckets wrapped past 2^31.")
UINT16_CAST = _overflow("uint16-cast", "A count did not fit the 16 bits that hold it.")
NEGATIVE_SIZE = _overflow(
    "negative-size", "A size or offset turned negative, as one that passes 2^31 does.", True
)
NEGATIVE_ALLOCATION = _overflow(
    "negative-allocation", "A negative size reached the allocator, so more memory would not help."
)
INTEGER_RANGE = _overflow("integer-range", "A size does not fit the integer type that holds it.")
MERGE_MAP = _overflow(
    "merge-map", "The arcs of one frame times the frames wrapped in a 32-bit index.", True
)
ARITHMETIC = _overflow("arithmetic", "Arithmetic on integers left their type's range.", True)
SPARSE_RESOURCES = _overflow(
    "sparse-resources", "cuSPARSE refused the product, as it does past 32-bit counts.", True
)
FIXED_CAPACITY = _overflow("fixed-capacity", "The problem is larger than the algorithm can index.")

HOST_MEMORY = _oom("host-out-of-memory", "A request for main memory was refused.")
GPU_MEMORY = _oom("gpu-out-of-memory", "A request for GPU memory was refused.")
UNNAMED_MEMORY = _oom("out-of-memory", "A request for main or GPU memory was refused.")
ALLOCATION_CAP = _oom("allocation-cap", "One request was larger than K2_MAX_CPU_MEM_ALLOCATE.")
KERNEL_OOM = _oom("kernel-oom", "The kernel killed the process for lack of memory.")
JOB_OOM = _oom("job-oom", "The job or container passed its memory limit and was killed.")
KILLED = _oom("killed", "The process was killed, probably by the kernel for lack of memory.", True)

UNINITIALISED_SIZE = _not_size(
    "uninitialised-size", "shortest_path took uninitialised memory for a size; nothing wrapped."
)
COMPILER = _not_size("compiler-failure", "A compiler failed; no graph was involved.")
TIME_LIMIT = _not_size("time-limit", "The job was stopped at its time limit.", Outcome.TIMEOUT)
STOPPED = _not_size("stopped", "The job was cancelled or interrupted.", Outcome.CRASH)
BEAM_REDUCED = _not_size("beam-reduced", "k2 narrowed its beam and went on; that is no failure.")
NO_CUDA = _not_size("no-cuda-support", "This build or machine lacks CUDA.", Outcome.UNSUPPORTED)
NO_KERNELS = _not_size(
    "no-kernel-image", "This build has no kernels for the card.", Outcome.UNSUPPORTED
)
CARD_TAKEN = _not_size("card-taken", "Another process has taken the card.", Outcome.UNSUPPORTED)
CARD_FAULT = _not_size("card-fault", "The card or its driver failed.", Outcome.UNSUPPORTED)
IMPORT_FAILED = _not_size("import-failed", "A library could not be loaded.", Outcome.UNSUPPORTED)
WRONG_NUMPY = _not_size(
    "wrong-numpy",
    "A library does not fit this numpy. Choose one of its time, as in --needs 'numpy<1.20'.",
    Outcome.UNSUPPORTED,
)
NOT_IMPLEMENTED = _not_size(
    "not-implemented", "This build or device cannot run the operation.", Outcome.UNSUPPORTED
)

FAILED_CHECK = _unknown("failed-check", "A check failed.", Outcome.ERROR)
EXCEPTION = _unknown("exception", "An error was raised.", Outcome.ERROR)
SUSPECT_SIZE = _unknown(
    "suspect-size", "A size or index was invalid, as after a wrap or a mistake.", Outcome.OVERFLOW
)
UNNAMED_RANGE = _unknown(
    INTEGER_RANGE.name, "A number does not fit its integer type, but it may be no size."
)
UNREAD_CHECK = _unknown(
    "unread-check", "A k2 check failed, but the line that says which is missing.", Outcome.ERROR
)
ILLEGAL_ACCESS = _unknown("illegal-access", "A GPU kernel touched memory outside its arrays.")
ILLEGAL_INSTRUCTION = _unknown(
    "illegal-instruction",
    "A GPU kernel ran an illegal instruction, as after a wrong index or a corrupt stack.",
)
DEVICE_ASSERT = _unknown("device-assert", "An assertion failed inside a GPU kernel.")
LAUNCH_REFUSED = _unknown(
    "launch-refused",
    "CUDA refused to launch a kernel, perhaps at a grid's limit of 65,535 blocks.",
    Outcome.OVERFLOW,
)
GPU_FAILURE = _unknown("gpu-failure", "A CUDA call failed.")
UNCLEAR_GPU_FAILURE = _unknown(GPU_FAILURE.name, GPU_FAILURE.summary, Outcome.ERROR)
"""The machine is as likely to be behind it as the program."""
CUDA_ERRORS = (ILLEGAL_ACCESS, ILLEGAL_INSTRUCTION, DEVICE_ASSERT, LAUNCH_REFUSED, GPU_FAILURE)
"""Those that are the program's own doing."""
EMPTY_PIPE = _unknown(
    "empty-pipe", "An earlier command of the pipe died, perhaps for lack of memory.", Outcome.ERROR
)
MEMORY_FAULT = _unknown("memory-fault", "The process touched memory that it does not own.")
DIED = _unknown("died", "A process failed, and the log does not say why.")
UNKNOWN_FAILURE = _unknown("unknown-failure", "This line reports a failure that no rule knows.")
UNFINISHED = _unknown(
    "unfinished", "The log stops in this step with no error: it was still running, or was killed."
)
NO_FAILURE = _unknown("no-failure", "No failure was recognised in the log.")


INT32_LIMIT = 2**31
SMALL = 2**16
"""A negative number nearer to zero than this is a sentinel or a slip, and no sign of a wrap."""


@dataclass(frozen=True)
class Diagnosis:
    rule: Rule
    detail: str = ""
    """What the message's numbers add to the rule's summary: one clause."""
    size: int | None = None
    """The true count, where the numbers determine it."""
    limit: int | None = None
    """The count at which this kind of failure begins."""
    overshoot: float | None = None
    """The failing quantity over its limit, if it wrapped only once."""
    requested_bytes: int | None = None
    free_of_cap_bytes: int | None = None
    """What the process had left of its cap, where that and not the card refused the request."""
    held_by_others: bool = False
    """Most of the card was held by other processes."""
    fragmented: bool = False
    """The request would have fitted in what this process had reserved but was not using."""
    had_room: bool = False
    """More of the card was free than the request that it refused."""
    is_at_limit: bool = False
    """The message shows no cause, but its function is known to fail in this way from `limit`."""
    other_cause: str | None = None
    """What an error is about, where its words show that it is not about size."""

    @property
    def cause(self) -> Cause:
        if self.is_at_limit:
            return Cause.OVERFLOW
        return Cause.NOT_SIZE if self.other_cause else self.rule.cause

    @property
    def summary(self) -> str:
        if self.other_cause:
            return f"{self.rule.summary[:-1]}, about {self.other_cause}."
        return f"{self.rule.summary[:-1]}: {self.detail}." if self.detail else self.rule.summary


def counted(rule: Rule, size: int, limit: int, unit: str = "elements") -> Diagnosis:
    """The diagnosis of a message that determines the true count."""
    detail = f"{size:,} {unit}, against a limit of {limit:,}"
    return Diagnosis(rule, detail, size, limit, size / limit)


def went_negative(rule: Rule, value: int) -> Diagnosis:
    """The diagnosis of a negative int32, which gives the count only modulo 2^32."""
    least = value + 2**32
    detail = f"{value:,} stands for {least:,} or more, against a limit of {INT32_LIMIT:,}"
    return Diagnosis(rule, detail, limit=INT32_LIMIT, overshoot=least / INT32_LIMIT)


def signed(value: int) -> int:
    """Undo the cast of a negative number to size_t."""
    return value - 2**64 if 2**63 <= value < 2**64 else value


def looks_wrapped(value: int) -> bool:
    return -INT32_LIMIT <= value <= -SMALL


def integers(text: str) -> list[int]:
    """The whole numbers in a text, signed; parts of floats, names and addresses are left out."""
    found = re.findall(
        r"(?<![\w.,/-])-?(?:\d{1,3}(?:,\d{3}){2,6}|\d{1,20})(?!\d|\.\d|e[+-]?\d)", text
    )
    return [signed(int(number.replace(",", ""))) for number in found]


def phrases(*patterns: str) -> re.Pattern[str]:
    """Match any pattern, in any case. Spaces are optional: joining wrapped lines loses some."""
    return re.compile("|".join(patterns).replace(" ", r"\s*"), re.IGNORECASE)


CHECK_FAILED = phrases(r"Check failed:? ")
INTERLEAVED = phrases(r"Check failed: Check")
