"""The worker's end of its two pipes, which carry JSON lines apart from stdout and stderr."""

from __future__ import annotations

import json
import os
import traceback
from pathlib import Path
from typing import Any

_TRACEBACK_LIMIT = 32_000
_WORKER_FOLDER = Path(__file__).parent


class Channel:
    def __init__(self, command_fd: int, report_fd: int) -> None:
        for fd in (command_fd, report_fd):
            os.set_inheritable(fd, False)
        # The runner sends one command and waits, so a fork never copies a half-read buffer.
        self._commands = os.fdopen(command_fd, "rb")
        self._report_fd = report_fd
        self._speaker: int | None = None

    def claim(self) -> None:
        """Silence this process's forks. One that returns from the workload would report too."""
        self._speaker = os.getpid()

    def receive(self) -> dict[str, Any]:
        """The next command; empty when the harness has gone."""
        command: dict[str, Any] = json.loads(self._commands.readline() or b"{}")
        return command

    def send(self, event: str, **fields: Any) -> None:
        if self._speaker in (None, os.getpid()):
            self._write(event, fields)

    def send_read(self, kind: str, name: str) -> None:
        """Forks are heard too: the probe depends on what they read."""
        self._write("read", {"kind": kind, "name": name})

    def _write(self, event: str, fields: dict[str, Any]) -> None:
        # The leading newline ends whatever a killed child left half written.
        data = f"\n{json.dumps({'event': event, **fields}, default=repr)}\n".encode()
        while data:
            data = data[os.write(self._report_fd, data) :]

    def send_failure(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and Path(frames.tb_frame.f_code.co_filename).parent == _WORKER_FOLDER:
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        if len(text) > _TRACEBACK_LIMIT:
            text = f"{text[: _TRACEBACK_LIMIT // 2]}\n[...]\n{text[-_TRACEBACK_LIMIT // 2 :]}"
        lines = [frame.lineno for frame in traceback.extract_tb(frames)]
        self.send(
            "failed",
            exception=text,
            types=[kind.__name__ for kind in type(error).__mro__],
            message=str(error)[:1000],
            line=lines[0] if lines else None,
        )
