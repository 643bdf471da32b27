"""The top of the worker's process tree. It runs no workload code, so it can always clean up.

warden -> server (holds the imports) -> one child for each probe -> whatever that starts
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
from pathlib import Path
from typing import NoReturn

from k2scale.worker import processes
from k2scale.worker.channel import Channel
from k2scale.worker.server import serve

_ENDING_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP}


def guard(command_fd: int, report_fd: int) -> NoReturn:
    """Start the server, and end the whole tree once it or the harness is gone."""
    _forbid_core_dumps()
    processes.adopt_orphans()
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    if os.fork() == 0:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING_SIGNALS)
        serve(Channel(command_fd, report_fd))
    os.close(report_fd)
    for number in _ENDING_SIGNALS:
        signal.signal(number, _clean_up)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING_SIGNALS)
    # The pipe hangs up however the harness ends, SIGKILL included.
    hang_up = select.poll()
    hang_up.register(command_fd, select.POLLHUP)
    hang_up.poll()
    _clean_up()


def _clean_up(*_: object) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    processes.end_own_descendants()
    os._exit(0)


def _forbid_core_dumps() -> None:
    # A core handler behind a pipe is started despite a limit of 0; a limit of 1 stops it.
    limit = 0
    with contextlib.suppress(OSError):
        piped = Path("/proc/sys/kernel/core_pattern").read_text().startswith("|")
        limit = int(piped and resource.getrlimit(resource.RLIMIT_CORE)[1] != 0)
    resource.setrlimit(resource.RLIMIT_CORE, (limit, limit))
