"""Running installers and build commands: logged, and never outliving this process."""

from __future__ import annotations

import errno
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from k2scale.errors import UnavailableError

ISOLATED = {"PYTHONPATH": "", "PYTHONHOME": "", "PYTHONNOUSERSITE": "1"}
"""Hides the host's packages from another Python, which takes an empty variable as unset."""
WRITE_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
"""Containers often forbid it, and then torch or pip is compiled again at every start."""

# The subshell waits for our end of stdin to close, as it does even when we are killed, and then
# ends the command's whole process group.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-'
_NO_ROOM_BYTES = 2**20
_TAIL_BYTES = 4096
_TAIL_LINES = 6
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


class CommandError(UnavailableError):
    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


def run_logged(
    command: Sequence[str | Path],
    log: Path,
    failure: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> None:
    """Append the command's output to `log`. If it fails, raise `failure` with its last lines."""
    words = [str(word) for word in command]
    with log.open("a+b", buffering=0) as output:
        output.write(os.fsencode(f"$ {redact(shlex.join(words))}\n"))
        start = output.tell()
        with subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "sh", *words],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**outside_git(), **(env or {})},
            cwd=cwd or log.parent,
            start_new_session=True,
        ) as process:
            status = process.wait()
        if status == 0:
            return
        output.seek(max(start, log.stat().st_size - _TAIL_BYTES))
        text = redact(_CONTROL.sub("", output.read().decode(errors="replace")))
    if "No space left on device" in text or shutil.disk_usage(log.parent).free < _NO_ROOM_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    ending = f"exit status {status}" if status > 0 else f"signal {-status}"
    lines = [f"  {line}" for line in text.splitlines() if line.strip()][-_TAIL_LINES:]
    raise CommandError("\n".join([f"{failure} ({ending}). Its log is {log}", *lines]), text)


def outside_git() -> dict[str, str]:
    """The environment without what a git hook sets, which would aim git at the user's repo."""
    aiming = (
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_COMMON_DIR",
        "GIT_OBJECT_DIRECTORY",
    )
    return {name: value for name, value in os.environ.items() if name not in aiming}


def redact(text: str) -> str:
    """Drop the user name and password from every URL."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def search_path(variable: str, folders: Sequence[Path | str]) -> str:
    """The value of a variable like PATH, with `folders` in front."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
