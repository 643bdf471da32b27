"""From messages to failures: each message with its diagnosis and the stack that belongs to it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Iterable, Iterator

from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.checks import read_check
from k2scale.probe.diagnose.libraries import read_library_message
from k2scale.probe.diagnose.lines import Line
from k2scale.probe.diagnose.messages import Form, Message, split_messages
from k2scale.probe.diagnose.mistakes import read_other_cause
from k2scale.probe.diagnose.rules import CHECK_FAILED, Diagnosis, phrases
from k2scale.probe.diagnose.stack import Stack, read_frame, read_progress
from k2scale.probe.diagnose.system import read_system_line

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
# It has no text: Kaldi has logged the error before it throws.
_KALDI_EXCEPTION = phrases(r"^(?:terminat.{0,60}| (?:what\(\): )?)kaldi::KaldiFatalError(?!ERROR)")
_CANNOT_LOAD = phrases(r"undefined symbol|cannot open shared object")
_WRONG_NUMPY = phrases(
    r"module 'numpy' has no attribute '(?:typeDict|int|float|bool|object|complex|str|long)'",
    r"numpy\.\w+ size changed|multiarray failed to import|compiled using NumPy 1",
    r"cannot import name '\w+' from 'numpy|was removed in the NumPy 2",
)
_CONDITION = phrases(r"Check failed:? (.{1,200}?)\( -?[\d.]+ vs")
_CLASS_FIRST = re.compile(r"\s*[\w.]+(?::|\s*$)")
# A launcher or another rank may print these between a check and its traceback.
_SIDE_REPORTS = (rules.DIED, rules.BEAM_REDUCED)
_MOST_RANKS = 1024
_LONGEST_QUOTE = 1000


@dataclass(frozen=True)
class LoggedFailure:
    diagnosis: Diagnosis
    form: Form
    number: int
    line: str
    """The lines that decide the diagnosis, joined."""
    stack: Stack
    link: str = ""
    """The line that chains it to the failure before it, which was being handled."""

    @property
    def check(self) -> str | None:
        """The condition of a failed check, without its white space and its numbers."""
        found = _CONDITION.search(self.line)
        return "".join(found[1].split()) if found else None


def find_failures(lines: Iterable[Line]) -> Iterator[LoggedFailure]:
    """Yield the failures. A check and the exception that it raises are one."""
    grouper = _Grouper()
    for message in split_messages(lines):
        yield from grouper.add(message)
    yield from grouper.finish()


def drop_handled(failures: Iterable[LoggedFailure]) -> Iterator[LoggedFailure]:
    """Of a chain of exceptions keep the last, unless it only passes an earlier one on."""
    held: LoggedFailure | None = None
    for failure in failures:
        if held and failure.link and _passes_on(failure, held):
            continue
        # A failed check has done its harm, whatever the program went on to do.
        if held and (not failure.link or held.form is Form.CHECK):
            yield held
        held = failure
    if held:
        yield held


def _passes_on(later: LoggedFailure, earlier: LoggedFailure) -> bool:
    if later.diagnosis.rule not in (rules.EXCEPTION, rules.DIED):
        return False
    # Without memory, whatever handles the error may fail too, and in any way.
    if earlier.diagnosis.cause is rules.Cause.OOM:
        return True
    if later.diagnosis.other_cause:
        return False
    if earlier.diagnosis.cause is rules.Cause.OVERFLOW:
        return True
    is_named = "direct" in later.link or later.diagnosis.rule is rules.DIED
    return is_named and earlier.diagnosis != Diagnosis(rules.EXCEPTION)


class _Grouper:
    """Holds a check, an abort or a signal until the stack that is printed after it has come."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Message, Stack]] = []
        self._traceback: Stack | None = None
        self._early = Stack()  # of k2's exception, when stderr came before stdout
        self._link = ""

    def add(self, message: Message) -> Iterator[LoggedFailure]:
        if self._waiting and message.number - self._waiting[-1][0].number > REACH:
            yield from self._release(self._early)
        if message.form is Form.TRACEBACK:
            self._traceback = Stack()
        elif message.form is Form.CHAIN:
            self._link = message.text(1)
        elif message.form is Form.FRAME:
            self._traceback = (self._traceback or Stack()) | _read_python_frame(message)
        elif message.form is Form.NATIVE_FRAME or self._ends_a_kernel(message):
            if self._waiting:
                last, stack = self._waiting.pop()
                self._waiting.append((last, stack | read_frame(message.text())))
        elif message.form is Form.EXCEPTION:
            yield from self._end_traceback(message)
        elif _rule(message) in _SIDE_REPORTS:
            yield _failure(message, Stack())
        else:
            if self._waiting and not self._from_another_rank(message):
                yield from self.finish()
            own = read_frame(message.text()) if message.form is Form.CHECK else Stack()
            self._waiting.append((message, own))

    def finish(self) -> Iterator[LoggedFailure]:
        yield from self._release(self._early | (self._traceback or Stack()))
        self._traceback, self._early = None, Stack()

    def _release(self, stack: Stack) -> Iterator[LoggedFailure]:
        for message, own in self._waiting:
            yield _failure(message, own | stack)
        self._waiting = []

    def _end_traceback(self, message: Message) -> Iterator[LoggedFailure]:
        stack = self._traceback or Stack()
        failure = _failure(message, stack, self._link)
        rule = failure.diagnosis.rule
        from_k2 = rule is rules.UNREAD_CHECK or (
            rule is rules.EXCEPTION and "RuntimeError" in failure.line
        )
        if from_k2 and self._waiting and self._waiting[-1][0].form is Form.CHECK:
            yield from self._release(stack)
        elif rule in _SIDE_REPORTS:
            yield failure
        elif self._traceback or _stands_alone(failure):
            yield from self._release(self._early)
            yield failure
            self._early = stack if rule is rules.UNREAD_CHECK else Stack()
        self._traceback, self._link = None, ""

    def _ends_a_kernel(self, message: Message) -> bool:
        """On a GPU, a failed check ends in an assertion that names its file."""
        after_check = bool(self._waiting) and self._waiting[-1][0].form is Form.CHECK
        is_assertion = message.form is Form.ABORT and _rule(message) is rules.UNREAD_CHECK
        return after_check and is_assertion

    def _from_another_rank(self, message: Message) -> bool:
        """Ranks fail the same check at once, and their tracebacks come after them all."""
        last = self._waiting[-1][0]
        return (
            last.form is message.form is Form.CHECK
            and len(self._waiting) < _MOST_RANKS
            and _rule(last) is _rule(message)
        )


def _read_python_frame(message: Message) -> Stack:
    # Joining mends a wrapped name, but also runs the frame's function into its line of code.
    stack = read_frame(message.text()) | read_frame(" ".join(message.lines))
    return replace(stack, source=" ".join(message.lines[1:]))


def _stands_alone(failure: LoggedFailure) -> bool:
    """Tell an exception with no traceback from a class name in an ordinary line."""
    has_text = "Error:" in failure.line or "Exception:" in failure.line
    is_known = has_text and failure.diagnosis.rule is not rules.EXCEPTION
    return is_known or _CLASS_FIRST.match(failure.line) is not None


def _rule(message: Message) -> rules.Rule:
    return _read(message.form, message.text(), Stack()).rule


def _failure(message: Message, stack: Stack, link: str = "") -> LoggedFailure:
    diagnosis = _read(message.form, message.text(), stack)
    # Lines that follow a message look like its wrapped end: quote only those that matter.
    starts = (message.text(count) for count in range(1, len(message.lines) + 1))
    line = next(text for text in starts if _read(message.form, text, stack) == diagnosis)
    if message.form is Form.CHECK and not CHECK_FAILED.search(line):
        line = message.text()
    # The commands of a pipe announce themselves in any order.
    if not stack.operations and not stack.hints and diagnosis.rule is not rules.EMPTY_PIPE:
        stack |= read_progress(message.before)
    return LoggedFailure(
        diagnosis, message.form, message.number, _shorten(line.strip()), stack, link
    )


def _shorten(line: str) -> str:
    if len(line) <= _LONGEST_QUOTE:
        return line
    start = max(line.find("Check failed"), 0)
    return line[start : start + _LONGEST_QUOTE]


@lru_cache(maxsize=512)
def _read(form: Form, text: str, stack: Stack) -> Diagnosis:
    if form is Form.CHECK:
        return read_check(text, stack)
    if form is Form.SYSTEM:
        return read_system_line(text) or Diagnosis(rules.DIED)
    if _K2_EXCEPTION.search(text):
        return Diagnosis(rules.UNREAD_CHECK)
    if _WRONG_NUMPY.search(text):
        return Diagnosis(rules.WRONG_NUMPY)
    named = _CLASS.search(text) if form is Form.EXCEPTION else None
    name = named[0] if named else ""
    if _QUOTING_CLASS.fullmatch(name):
        return read_other_cause(rules.EXCEPTION, text)
    diagnosis = read_library_message(text, stack)
    by_class = _RULE_OF_CLASS.get(name)
    if by_class and not (diagnosis and diagnosis.cause is rules.Cause.OOM):
        return Diagnosis(by_class)
    if not diagnosis and _KALDI_EXCEPTION.search(text):
        return Diagnosis(rules.DIED)
    if _CANNOT_LOAD.search(text):
        return Diagnosis(rules.IMPORT_FAILED)
    return diagnosis or read_system_line(text) or read_other_cause(rules.EXCEPTION, text)
