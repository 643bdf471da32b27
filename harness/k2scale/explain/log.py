"""From a log of any size to its findings: one for each failure, without repeats and effects."""

from __future__ import annotations

import itertools
import logging
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from k2scale.errors import BadInputError
from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.failures import REACH, LoggedFailure, drop_handled, find_failures
from k2scale.probe.diagnose.lines import Line, keywords_in, lines_near, plain_lines
from k2scale.probe.diagnose.messages import split_messages
from k2scale.probe.diagnose.rules import Cause, Diagnosis, Rule
from k2scale.probe.diagnose.stack import PROGRESS_LINES, Stack, read_frame, read_progress
from k2scale.probe.diagnose.system import suggests_failure
from k2scale.text import open_text, to_bytes

_SEEN_OFTEN = 8
"""A block is skipped once each of its words was seen in this many blocks."""

_BLOCK_BYTES = 2**15
_MOST_WORDS = 100_000
# Times, ranks and addresses differ between the repeats of one failure.
_HIDE_NUMBERS = bytes.maketrans(b"123456789abcdef", b"0" * 15)

MOST_FINDINGS = 100
"""Past this many, a failure counts as a repeat of the first finding with its rule."""

# A message may begin this many lines before the block that shows it to be new.
_MARGIN = 20
_KILLERS = (rules.KERNEL_OOM, rules.JOB_OOM, rules.TIME_LIMIT, rules.STOPPED, rules.COMPILER)
_GPU_FAULTS = (
    rules.ILLEGAL_ACCESS,
    rules.ILLEGAL_INSTRUCTION,
    rules.DEVICE_ASSERT,
    rules.GPU_FAILURE,
    rules.UNCLEAR_GPU_FAILURE,
)
_REASONS_FOR_GPU_FAILURE = (
    *_GPU_FAULTS,
    rules.GPU_MEMORY,
    rules.HOST_MEMORY,
    rules.UNNAMED_MEMORY,
    rules.LAUNCH_REFUSED,
    rules.NO_KERNELS,
    rules.CARD_FAULT,
)
_TOLD_APART_BY_TEXT = (rules.EXCEPTION, rules.FAILED_CHECK, rules.IMPORT_FAILED)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Block:
    data: bytes
    """Whole lines, unless one is longer than a block."""
    first_line: int
    last_line: int
    new: bool
    """It may hold a failure that has not been seen."""


def _parts_worth_reading(log: Path | BinaryIO) -> Iterator[Iterator[Block]]:
    """Each run of blocks that are new or beside a new one. The first and the last count as new."""
    runs = itertools.groupby(_blocks(log), lambda pair: pair[1])
    return ((block for block, _ in run) for is_wanted, run in runs if is_wanted)


def _blocks(log: Path | BinaryIO) -> Iterator[tuple[Block, bool]]:
    """Yield each block, and whether it or a neighbour is new."""
    seen: Counter[int] = Counter()
    held, line, after_new = None, 1, False
    for data, following in itertools.pairwise(itertools.chain(_read_blocks(log), [b""])):
        is_new = _may_hold_new_failure(data, seen) or not held or not following
        block = Block(data, line, line + data.count(b"\n"), is_new)
        if held:
            yield held, after_new or held.new or block.new
            after_new = held.new
        held, line = block, block.last_line
    if held:
        yield held, True


def _may_hold_new_failure(data: bytes, seen: Counter[int]) -> bool:
    """Cheapest test first: a keyword, a rarely seen word, a line that reports a failure."""
    keywords = keywords_in(data)
    if not keywords:
        return False
    lines = set(data.translate(_HIDE_NUMBERS).splitlines(keepends=True))
    # Marking the ends of lines keeps a bare "Killed" apart from the word in a sentence.
    words = set(map(hash, b" ".join(lines).replace(b"\n", b"$").split()))
    if all(seen[word] >= _SEEN_OFTEN for word in words):
        return False
    if len(seen) > _MOST_WORDS:
        seen.clear()
    seen.update(words)
    near = list(plain_lines(lines_near(keywords, data).decode(errors="replace")))
    return any(split_messages(near)) or any(suggests_failure(line.text) for line in near)


def _read_blocks(log: Path | BinaryIO) -> Iterator[bytes]:
    """A log that is cut off or damaged gives what it holds up to there."""
    rest, started = "", False
    try:
        # A progress bar's carriage returns begin no new line.
        with open_text(log, newline="\n") as file:
            while line := file.readline(_BLOCK_BYTES):
                # Without its NULs, the ASCII in UTF-16 that has no mark reads as it should.
                rest += line.replace("\0", "")
                started = True
                if len(rest) >= _BLOCK_BYTES:
                    half = len(rest) // 2
                    end = rest.rfind("\n", half) + 1 or rest.rfind(" ", half) + 1 or len(rest)
                    yield to_bytes(rest[:end])
                    rest = rest[end:]
    except BadInputError as error:
        if not started:
            raise
        _log.warning("%s Only its start was read.", error)
    if rest:
        yield to_bytes(rest)


@dataclass(frozen=True)
class LogFinding:
    diagnosis: Diagnosis
    stack: Stack = field(default_factory=Stack)
    line: str | None = None
    first_line: int = 0
    last_line: int = 0
    messages: int = 0
    """How many reported it. In a flood of repeats, only some are counted."""
    check: str | None = None

    @classmethod
    def of_line(cls, rule: Rule, stack: Stack, line: Line) -> LogFinding:
        return cls(Diagnosis(rule), stack, line.text.strip(), line.number, line.number, 1)


def read_log(log: Path | BinaryIO) -> list[LogFinding]:
    """Find the failures in a log, in order. There is always at least one finding."""
    merger, fallback = _RepeatMerger(), _Fallback()
    for part in _parts_worth_reading(log):
        for failure in drop_handled(_new_failures(part, fallback)):
            merger.add(failure)
    findings = _without_consequences(merger.findings())
    if fallback.report and all(
        finding.diagnosis.rule is rules.BEAM_REDUCED for finding in findings
    ):
        return [fallback.finding()]
    return findings or [fallback.finding()]


class _Fallback:
    """What to say if no rule finds a failure: the last report of one, or the last step."""

    def __init__(self) -> None:
        self.lines: deque[Line] = deque(maxlen=PROGRESS_LINES)
        self.report: LogFinding | None = None

    def add(self, line: Line) -> None:
        self.lines.append(line)
        if not suggests_failure(line.text):
            return
        report = self.report
        # Lines that stand close together are one report, which its first line says most about.
        if not report or line.number - report.last_line > _MARGIN:
            report = LogFinding.of_line(rules.UNKNOWN_FAILURE, Stack(), line)
        stack = report.stack | read_frame(line.text)
        self.report = replace(report, stack=stack, last_line=line.number)

    def finding(self) -> LogFinding:
        reported = self.report.last_line if self.report else 0
        since = [line for line in self.lines if line.number > reported]
        if (stack := read_progress([line.text for line in since])).operation:
            step = next(line for line in reversed(since) if read_progress([line.text]).operation)
            return LogFinding.of_line(rules.UNFINISHED, stack, step)
        detail = "" if self.lines else "it is empty"
        return self.report or LogFinding(Diagnosis(rules.NO_FAILURE, detail))


def _new_failures(part: Iterable[Block], fallback: _Fallback) -> Iterator[LoggedFailure]:
    """Leave out the failures at a part's ends: they are repeats, perhaps cut in two."""
    new: deque[range] = deque(maxlen=2 * REACH)

    def lines() -> Iterator[Line]:
        for block in part:
            if block.new:
                new.append(range(block.first_line - _MARGIN, block.last_line + _MARGIN))
            for line in plain_lines(block.data.decode(errors="replace"), block.first_line):
                if line.text.strip():
                    fallback.add(line)
                yield line

    for failure in find_failures(lines()):
        if any(failure.number in numbers for numbers in reversed(new)):
            yield failure


class _RepeatMerger:
    """Merges the repeats of a failure, such as those from several ranks."""

    def __init__(self) -> None:
        self._groups: dict[tuple[Rule, int | None, str], list[LogFinding]] = {}

    def add(self, failure: LoggedFailure) -> None:
        diagnosis, operation = failure.diagnosis, failure.stack.operation
        key = (diagnosis.rule, diagnosis.size, _wording(failure))
        if key not in self._groups and len(self._groups) >= MOST_FINDINGS:
            key = next((known for known in self._groups if known[0] is diagnosis.rule), key)
        group = self._groups.setdefault(key, [])
        for index, known in enumerate(group):
            # A rank whose traceback was lost in the others' has no operation.
            if not operation or known.stack.operation in (None, operation):
                if diagnosis.detail and not known.diagnosis.detail:
                    known = replace(known, diagnosis=diagnosis, line=failure.line)
                group[index] = replace(
                    known,
                    stack=known.stack | failure.stack,
                    last_line=failure.number,
                    messages=known.messages + 1,
                )
                return
        first = LogFinding(
            diagnosis, failure.stack, failure.line, failure.number, failure.number, 1
        )
        group.append(replace(first, check=failure.check))

    def findings(self) -> list[LogFinding]:
        found = itertools.chain.from_iterable(self._groups.values())
        return sorted(found, key=lambda finding: finding.first_line)


def _wording(failure: LoggedFailure) -> str:
    if failure.diagnosis.rule not in _TOLD_APART_BY_TEXT:
        return ""
    header = re.search(r"Check failed|Assertion |[A-Z][A-Za-z]{0,40}Error", failure.line)
    text = failure.line[header.start() if header else 0 :]
    return re.sub(r"0x[0-9a-f]+|[\d\s]", "", text)[:80]


def _without_consequences(findings: list[LogFinding]) -> list[LogFinding]:
    kept = list(findings)
    for index in reversed(range(len(kept))):
        effect, others = kept[index], kept[:index] + kept[index + 1 :]
        cause = next((other for other in others if _explains(other, effect)), None)
        if cause:
            # A kill has no stack, but the line before the shell's report may name the operation.
            stack = cause.stack if cause.stack.operation else cause.stack | effect.stack
            kept = [
                replace(finding, stack=stack) if finding is cause else finding for finding in others
            ]
    return kept


def _explains(cause: LogFinding, effect: LogFinding) -> bool:
    first, then = cause.diagnosis.rule, effect.diagnosis.rule
    if then is rules.BEAM_REDUCED:
        return True
    if then is rules.DIED:
        return first is not rules.BEAM_REDUCED
    if not cause.first_line - REACH <= effect.first_line <= cause.last_line + REACH:
        return False
    overflowed = first.cause is Cause.OVERFLOW and cause.first_line < effect.first_line
    from_check = "Check failed" in (cause.line or "") or "[F]" in (cause.line or "")
    if then is rules.KILLED:
        return first in _KILLERS
    if then is rules.JOB_OOM:
        return first is rules.KERNEL_OOM
    if then is rules.STOPPED:
        return first is not rules.BEAM_REDUCED
    if then is rules.MEMORY_FAULT:
        return overflowed or first is rules.COMPILER
    if then is rules.UNREAD_CHECK:
        return from_check or first in (*_GPU_FAULTS, rules.LAUNCH_REFUSED)
    if then in _GPU_FAULTS:
        on_device = "block:" in (cause.line or "") and first is not rules.UNREAD_CHECK
        gives_reason = then.name == rules.GPU_FAILURE.name and first in _REASONS_FOR_GPU_FAILURE
        return overflowed or on_device or gives_reason
    # The shell reports how a command died only when the whole pipe has ended.
    if then is rules.EMPTY_PIPE:
        died = first.cause in (Cause.OOM, Cause.OVERFLOW) or first is rules.MEMORY_FAULT
        is_earlier = cause.first_line < effect.first_line
        return died or (is_earlier and first not in (rules.BEAM_REDUCED, rules.DIED))
    # Later steps stumble over what the pipe did not write.
    if first is rules.EMPTY_PIPE and cause.first_line < effect.first_line:
        return then is rules.EXCEPTION and "ERROR" in (effect.line or "")
    # Each layer of a C++ tool reports the error of the one below it, on the next line.
    passed_up = 0 < effect.first_line - cause.last_line <= 2 and "ERROR" in (effect.line or "")
    adds_nothing = effect.diagnosis in (Diagnosis(rules.EXCEPTION), cause.diagnosis)
    if then is rules.EXCEPTION and adds_nothing and passed_up:
        return first is not rules.BEAM_REDUCED
    return then is rules.EXCEPTION and first is rules.COMPILER
