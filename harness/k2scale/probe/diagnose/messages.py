"""From lines to messages: each with its form, and with its wrapped lines joined."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Iterable, Iterator

from k2scale.probe.diagnose.libraries import read_library_message
from k2scale.probe.diagnose.lines import Line, has_keyword
from k2scale.probe.diagnose.rules import CHECK_FAILED, INTERLEAVED
from k2scale.probe.diagnose.stack import PROGRESS_LINES, Stack
from k2scale.probe.diagnose.system import read_system_line, reports_failure


class Form(Enum):
    CHECK = auto()
    """k2's `[F] ...`, or `Check failed: ...`."""
    EXCEPTION = auto()
    ABORT = auto()
    """What native code prints before it aborts."""
    BARE = auto()
    """An error's text with no header, as a program logs one that it caught."""
    SYSTEM = auto()
    TRACEBACK = auto()
    CHAIN = auto()
    """Says that the next traceback follows from the last."""
    FRAME = auto()
    NATIVE_FRAME = auto()


_STARTS = {
    Form.CHECK: r"\[F\] |Check ?failed\b",
    Form.TRACEBACK: r"Traceback \(most recent call last\)",
    Form.CHAIN: r"During handling of the above exception|The above exception was the direct",
    Form.FRAME: r'File "|File \S{1,300}:\d+, in |^\S+\.py(?::\d+)?:? in ',
    Form.NATIVE_FRAME: r"\.so[.\d]{0,12}\(|frame #\d|^#\d+ +0x|\[ Stack-Trace",
    Form.EXCEPTION: r"[A-Z][A-Za-z]{1,40}(?:Error|Exception)(?::(?!:)|\s*$)|\bstruct\.error:",
    Form.ABORT: r"terminate called|terminating (?:with|due to) uncaught|Assertion [`'\"]"
    r"|Fatal Python error: (?!Seg|Abort|Bus)|memory allocation of \d+ bytes failed"
    r"|OpenBLAS.{0,40}(?i:memory)|libgomp: Out of memory|for thread-local data: ABORT"
    r"|runtime error: signed integer overflow|attempt to \w+ with overflow",
    Form.BARE: r"CUDA out of memory(?:\.|\s*$)|CUDA (?:runtime )?error[: ]|DefaultCPUAllocator: "
    r"|\[enforce fail|alloc_cpu\(\) seems|std::bad_alloc|Out of memory allocating \d"
    r"|Unable to allocate \d|: Cannot allocate memory\s*$|\[E\] "
    r"|(?:^\s*|KaldiFatalError)(?:ERROR|FATAL|ASSERTION_FAILED)(?: \(|: )|ERROR \(\S+\(\):"
    r"|(?<!for `)\b(?:cuda|hip)Error(?!NotReady)[A-Z]|illegal memory access was|Memory access fault"
    r"|invalid configuration argument|device-side assert triggered|unspecified launch failure",
}
_START = re.compile("|".join(f"(?P<{form.name}>{start})" for form, start in _STARTS.items()))
# Any class name counts at the end of a traceback.
_RAISED = re.compile(
    r"(?:[A-Za-z_][\w.<>]*\.)?(?:(?:_?[A-Z]\w*|error): |\w*(?:Interrupt|Exit|Iteration|Error)\s*$)"
)
_QUOTED_CODE = re.compile(
    r"^\s*(?:-*>? ?\d+ +)?(?:raise|except|assert|if|print|#) |<< *\"|\([frb]?[\"']"
)
_LOG_RECORD = re.compile(r"\b(?:DEBUG|INFO|WARNING)\b|^\[[EIWD]\] |^\s*```|^\S*\$ ")
# Long enough for a template's signature at 40 columns.
_MOST_LINES = {
    Form.CHECK: 60,
    Form.NATIVE_FRAME: 40,
    Form.EXCEPTION: 16,
    Form.SYSTEM: 1,
    Form.TRACEBACK: 1,
    Form.CHAIN: 1,
}
_USUAL_LINES = 10
_HIDE_DIGITS = str.maketrans("123456789", "0" * 9)
_OVERLAP = 48
_NARROWEST_WRAP = 12


@dataclass
class Message:
    form: Form
    number: int
    column: int
    """Where the message begins in its first line, after a prefix that could not be removed."""
    before: list[str]
    """The last ordinary lines above it."""
    lines: list[str] = field(default_factory=list)

    @property
    def interleaved(self) -> bool:
        return self.form is Form.CHECK and INTERLEAVED.search(self.text()) is not None

    @property
    def cut_off(self) -> bool:
        """A check with a bracket still open goes on, whatever its next line looks like."""
        text = "".join(self.lines) if self.form is Form.CHECK else ""
        unclosed = text.count("(") + text.count("[") > text.count(")") + text.count("]")
        return unclosed or self.interleaved

    def text(self, lines: int | None = None) -> str:
        """The first lines as one. A wrap may fall inside a word, so nothing is put between them."""
        first = self.lines[0]
        prefix = first[: self.column].translate(_HIDE_DIGITS)
        rest = (
            line[self.column :] if line[: self.column].translate(_HIDE_DIGITS) == prefix else line
            for line in self.lines[1:lines]
        )
        return first + "".join(map(str.lstrip, rest))


def split_messages(lines: Iterable[Line]) -> Iterator[Message]:
    message: Message | None = None
    before = [""]
    for number, text in lines:
        double_spaced = message and number < message.number + 2 * len(message.lines)
        if message and double_spaced and not text.strip() and message.cut_off:
            continue
        may_start = bool(text) and has_keyword(before[-1][-_OVERLAP:] + text)
        start = _find_start(text, message) if may_start or message else None
        if message and text.strip() and _continues(message, text, start):
            message.lines.append(text)
            continue
        if message:
            yield message
            message = None
        elif may_start and not start and (joined := _rejoined(before[-1], text)):
            number, text, before = number - 1, joined, [*before[:-1], ""]
            start = _find_start(text, None)
        if start:
            message = Message(start[0], number, start[1], before, [text])
        elif text.strip():
            before = [*before, text][-PROGRESS_LINES:]
    if message:
        yield message


def _find_start(text: str, previous: Message | None) -> tuple[Form, int] | None:
    in_traceback = previous is not None and previous.form is Form.FRAME
    if previous and in_traceback:
        # A frame's source line is indented further than the frame, whatever the prefix.
        if len(text) > previous.column > 0 and text[previous.column - 1 :].startswith("   "):
            return None
        if _RAISED.match(text):
            return Form.EXCEPTION, 0
    found = _START.search(text)
    if _QUOTED_CODE.search(text, 0, found.start() if found else len(text)):
        return None
    form = Form[str(found.lastgroup)] if found else None
    if form in (None, Form.BARE) and read_system_line(text):
        return Form.SYSTEM, 0
    if found and form:
        return form, found.start()
    # A program may put any words of its own around a library's error.
    if not in_traceback and reports_failure(text) and read_library_message(text, Stack()):
        return Form.BARE, 0
    return None


def _continues(message: Message, text: str, start: tuple[Form, int] | None) -> bool:
    if len(message.lines) >= _MOST_LINES.get(message.form, _USUAL_LINES):
        return False
    if start is None:
        return not _LOG_RECORD.search(text) or message.cut_off
    if message.form is Form.CHECK and start[0] is Form.CHECK:
        return "[F]" not in text and (
            message.interleaved or not CHECK_FAILED.search(message.text())
        )
    # The header and the text of one error, on two lines.
    headed = message.form in (Form.CHECK, Form.EXCEPTION, Form.ABORT)
    logged = any(map(_LOG_RECORD.search, (message.lines[0], text)))
    return headed and start[0] is Form.BARE and not logged


def _rejoined(before: str, text: str) -> str | None:
    """Join two ordinary lines, if a wrap between them has hidden the start of a message."""
    if len(before) < _NARROWEST_WRAP or _LOG_RECORD.search(text):
        return None
    tail, head = before[-_OVERLAP:], text[:_OVERLAP]
    for space in ("", " "):
        found = _START.search(tail + space + head)
        if (found and found.start() < len(tail) < found.end()) or read_system_line(
            tail + space + head
        ):
            return before + space + text
    return None
