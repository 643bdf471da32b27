"""Work that may crash, hang or corrupt its memory, in a process of its own."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Callable, NoReturn

from k2scale.worker import processes
from k2scale.worker.channel import Channel

_FIRST_FOR_THE_OOM_KILLER = "1000"


def run_in_fork(channel: Channel, work: Callable[[], None]) -> int:
    """The fork's wait status. Whatever it started has ended too."""
    child = os.fork()
    if child == 0:
        _run_and_exit(channel, work)
    status = os.waitpid(child, 0)[1]
    processes.end_own_descendants()
    return status


def _run_and_exit(channel: Channel, work: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        processes.die_with_parent()
        os.setpgid(0, 0)
        channel.claim()
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(_FIRST_FOR_THE_OOM_KILLER)
        work()
        status = 0
    except SystemExit as stop:
        if isinstance(stop.code, (int, type(None))):
            status = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)  # as the interpreter would
    except BaseException as error:
        channel.send_failure(error)
    finally:
        # No destructors: freeing gigabytes one object at a time is slow, and proves nothing.
        os._exit(status)
