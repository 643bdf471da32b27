"""From messages to failures: each message with its reading and the stack that belongs to it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Iterable, Iterator

from k2scale.diagnose import rules
from k2scale.diagnose.checks import read_check
from k2scale.diagnose.libraries import read_library_message
from k2scale.diagnose.lines import Line
from k2scale.diagnose.messages import Form, Message, split_messages
from k2scale.diagnose.reading import FAILED_CHECK, Reading, phrases
from k2scale.diagnose.stack import Stack, read_frame, read_progress
from k2scale.diagnose.system import read_system_line

REACH = 200
"""Messages more lines apart than this belong to different failures."""

_CLASS = re.compile(r"[A-Z][A-Za-z]{0,40}(?:Error|Exception|Interrupt)")
_RULE_OF_CLASS = {
    **dict.fromkeys(["ImportError", "ModuleNotFoundError"], rules.IMPORT_FAILED),
    "NotImplementedError": rules.NOT_IMPLEMENTED,
    "KeyboardInterrupt": rules.STOPPED,
    "SignalException": rules.STOPPED,
    "ChildFailedError": rules.DIED,
    "ProcessRaisedException": rules.DIED,
}
# Their text quotes the user's own names and values, which may say anything.
_QUOTING_CLASS = re.compile(
    r"(?:Key|Type|Attribute|Name|Syntax|FileNotFound|Permission|Unicode\w+|Recursion)Error"
)
# Its text starts on the next line, which another rank's output can push away.
_K2_EXCEPTION = phrases(r"Some bad things happe", r"RuntimeError: $")
_CANNOT_LOAD = phrases(r"undefined symbol|cannot open shared object")
_CLASS_FIRST = re.compile(r"\s*[\w.]+(?::|\s*$)")
_MOST_RANKS = 1024
_LONGEST_QUOTE = 1000


@dataclass(frozen=True)
class Failure:
    reading: Reading
    form: Form
    number: int
    line: str
    """The lines that decide the reading, joined."""
    stack: Stack
    chained: bool = False
    """It was raised while the failure before it was being handled."""


def find_failures(lines: Iterable[Line]) -> Iterator[Failure]:
    """Yield the failures in order. A check and the exception that it raises are one."""
    # A check, an abort or a signal waits here for the stack that is printed after it.
    waiting: list[tuple[Message, Stack]] = []
    traceback = Stack()
    early = Stack()  # of k2's exception, when stderr came before stdout
    traced = chained = False

    def release(stack: Stack) -> Iterator[Failure]:
        for message, own in waiting:
            yield _failure(message, own | stack)
        waiting.clear()

    for message in split_messages(lines):
        form = message.form
        if waiting and message.number - waiting[-1][0].number > REACH:
            yield from release(early)
        if form is Form.TRACEBACK:
            traceback, traced = Stack(), True
        elif form is Form.CHAIN:
            chained = True
        elif form is Form.FRAME:
            traceback, traced = traceback | read_frame(message.text()), True
        elif form is Form.NATIVE_FRAME:
            if waiting:
                waiting[-1] = waiting[-1][0], waiting[-1][1] | read_frame(message.text())
        elif form is Form.EXCEPTION:
            failure = _failure(message, traceback, chained)
            rule = failure.reading.rule
            raised_by_check = any(earlier.form is Form.CHECK for earlier, _ in waiting) and (
                rule is rules.UNREAD_CHECK
                or (rule is rules.EXCEPTION and "Runtime" in failure.line)
            )
            if raised_by_check:
                yield from release(traceback)
            # A name such as WordError inside an ordinary line is no exception.
            elif traced or rule is not rules.EXCEPTION or _CLASS_FIRST.match(message.lines[0]):
                yield from release(early)
                yield failure
                early = traceback if rule is rules.UNREAD_CHECK else Stack()
            traceback, traced, chained = Stack(), False, False
        else:
            if waiting and not _from_another_rank(waiting, message):
                yield from release(early | traceback)
                traceback = early = Stack()
            waiting.append((message, Stack()))
    yield from release(early | traceback)


def _from_another_rank(waiting: list[tuple[Message, Stack]], message: Message) -> bool:
    """Ranks fail the same check at once, and their tracebacks come after them all."""
    last = waiting[-1][0]
    return (
        last.form is message.form is Form.CHECK
        and len(waiting) < _MOST_RANKS
        and _read(Form.CHECK, last.text(), Stack()).rule
        is _read(Form.CHECK, message.text(), Stack()).rule
    )


def _failure(message: Message, stack: Stack, chained: bool = False) -> Failure:
    reading = _read(message.form, message.text(), stack)
    # Lines that follow a message look like its wrapped end: quote only those that matter.
    starts = (message.text(count) for count in range(1, len(message.lines) + 1))
    line = next(text for text in starts if _read(message.form, text, stack) == reading)
    if message.form is Form.CHECK and not FAILED_CHECK.search(line):
        line = message.text()
    if stack == Stack():
        stack = read_progress(message.before)
    return Failure(reading, message.form, message.number, _shorten(line.strip()), stack, chained)


def _shorten(line: str) -> str:
    if len(line) <= _LONGEST_QUOTE:
        return line
    start = max(line.find("Check failed"), 0)
    return line[start : start + _LONGEST_QUOTE]


@lru_cache(maxsize=512)
def _read(form: Form, text: str, stack: Stack) -> Reading:
    if form is Form.CHECK:
        return read_check(text, stack)
    if form is Form.SYSTEM:
        return read_system_line(text) or Reading(rules.DIED)
    if _K2_EXCEPTION.search(text):
        return Reading(rules.UNREAD_CHECK)
    named = _CLASS.search(text) if form is Form.EXCEPTION else None
    name = named[0] if named else ""
    if _QUOTING_CLASS.fullmatch(name):
        return Reading(rules.EXCEPTION)
    reading = read_library_message(text, stack)
    by_class = _RULE_OF_CLASS.get(name)
    if by_class and not (reading and reading.rule is rules.HOST_MEMORY):
        return Reading(by_class)
    if _CANNOT_LOAD.search(text):
        return Reading(rules.IMPORT_FAILED)
    return reading or read_system_line(text) or Reading(rules.EXCEPTION)
