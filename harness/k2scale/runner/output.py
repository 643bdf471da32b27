"""A child's output as evidence: bounded while it is read, and anonymous when it is stored."""

from __future__ import annotations

import platform
import re
from pathlib import Path

_KEPT_BYTES = 32 * 1024
_STORED_CHARACTERS = 1200
_LIBRARY_FOLDER = re.compile(
    r"(?<![\w.])/[^\s\"'():]*(?:/site-packages/|/lib/python3\.\d+/|/(?=k2/(?:csrc|python)/))"
)


class HeadAndTail:
    """The two ends of a stream of any length."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._length = 0

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_KEPT_BYTES:]
        self._length += len(data)

    def text(self) -> str:
        dropped = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


def for_the_record(text: str, folders: list[Path]) -> str:
    """Shorten `text`, and drop what names this machine or its user, as records get shared."""
    text = _LIBRARY_FOLDER.sub("", text)
    for folder in sorted({*folders, Path.cwd(), Path.home()}, key=lambda each: -len(each.parts)):
        if len(folder.parts) > 1:
            text = re.sub(rf"(?<![\w.]){re.escape(str(folder))}/", "", text)
    # A short name such as "gpu" is more often an ordinary word.
    if len(platform.node()) > 4:
        text = re.sub(rf"\b{re.escape(platform.node())}\b", "HOST", text)
    if len(text) <= 2 * _STORED_CHARACTERS:
        return text
    return f"{text[:_STORED_CHARACTERS]}\n[...]\n{text[-_STORED_CHARACTERS:]}"
