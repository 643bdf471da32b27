"""Running other programs. Installers and builds are logged, and never outlive this process."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from k2scale.errors import UnavailableError

ISOLATED = {"PYTHONPATH": "", "PYTHONHOME": "", "PYTHONNOUSERSITE": "1"}
"""Hides the host's packages from another Python, which takes an empty variable as unset."""
WRITE_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
"""Containers often forbid it, and then torch or pip is compiled again at every start."""

# The subshell waits for our end of stdin to close, as it does even when we are killed, and then
# ends the command's whole process group.
_KILL_WITH_PARENT = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-'
_NO_ROOM_BYTES = 2**20
_TAIL_BYTES = 4096
_EXCERPT_LINES = 6
_LINE_LENGTH = 300
_REPORT_SECONDS, _IMPORT_SECONDS = 2.0, 300
# The tools that compile and link, and failing those a build script's exception.
_ERRORS = (
    re.compile(
        r"\.\w+[:(]\d+[\d:)]* (?:fatal )?error\b|^\s*(?:CMake Error|error\[E\d+\]|Error compiling)"
        r"|: fatal error: |: undefined reference to |\bld: cannot find "
    ),
    re.compile(r"^\s*[\w.]*(?:Error|Exception): "),
)
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


class CommandError(UnavailableError):
    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


def run_quietly(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    seconds: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """With its output as text. One that cannot start, or outlasts `seconds`, has failed too."""
    try:
        return subprocess.run(
            command,
            env={**outside_git(), **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def run_python(
    python: Path, code: str, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """It leaves no bytecode behind. A folder named k2 in the working folder is not imported."""
    opening = "import sys; sys.path[:] = filter(None, sys.path)"
    return run_quietly([python, "-B", "-c", f"{opening}\n{code}"], env, _IMPORT_SECONDS)


def run_logged(
    command: Sequence[str | Path],
    log: Path,
    failure: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    report: Callable[[float, str], None] | None = None,
) -> None:
    """Append the command's output to `log`. If it fails, raise `failure` with what went wrong.

    `report` is called now and then with the seconds so far and the last line of output.
    """
    words = [str(word) for word in command]
    with log.open("a+b", buffering=0) as output:
        output.write(os.fsencode(f"$ {redact(shlex.join(words))}\n"))
        start = output.tell()
        with subprocess.Popen(
            ["/bin/sh", "-c", _KILL_WITH_PARENT, "sh", *words],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**outside_git(), **(env or {})},
            cwd=cwd or log.parent,
            start_new_session=True,
        ) as process:
            status = _wait(process, log, report) if report else process.wait()
        if status == 0:
            return
        output.seek(start)
        text = redact(_plain(output.read()))
    if "No space left on device" in text or shutil.disk_usage(log.parent).free < _NO_ROOM_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    ending = f"exit status {status}" if status > 0 else f"signal {-status}"
    lines = [f"  {line.strip()[:_LINE_LENGTH]}" for line in _excerpt(text)]
    raise CommandError("\n".join([f"{failure} ({ending}). Its log is {log}", *lines]), text)


def _wait(process: subprocess.Popen[bytes], log: Path, report: Callable[[float, str], None]) -> int:
    began = time.monotonic()
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_REPORT_SECONDS)
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            last = _plain(file.read()).strip().rpartition("\n")[2]
        report(time.monotonic() - began, redact(last).strip()[:_LINE_LENGTH])


def _plain(output: bytes) -> str:
    return _CONTROL.sub("", output.decode(errors="replace").replace("\r", "\n"))


def _excerpt(text: str) -> list[str]:
    """From the first error on or, with none, the end. pip's own last words name no cause."""
    lines = [line for line in text.splitlines() if line.strip()]
    errors = (n for kind in _ERRORS for n, line in enumerate(lines) if kind.search(line))
    return lines[next(errors, -_EXCERPT_LINES) :][:_EXCERPT_LINES]


def outside_git() -> dict[str, str]:
    """The environment without what a git hook sets, which would aim git at the user's repo."""
    git_variables = (
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_COMMON_DIR",
        "GIT_OBJECT_DIRECTORY",
    )
    return {name: value for name, value in os.environ.items() if name not in git_variables}


def redact(text: str) -> str:
    """Drop the user name and password from every URL."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def search_path(variable: str, folders: Sequence[Path | str]) -> str:
    """The value of a variable like PATH, with `folders` in front."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
