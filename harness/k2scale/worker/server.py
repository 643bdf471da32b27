"""The worker's process tree. Its top runs no workload code, so it can always clean up.

guard -> server (holds the imports) -> one child for each probe -> whatever that starts
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib.util
import os
import resource
import select
import signal
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from k2scale.worker import meter, processes, reads
from k2scale.worker.allocations import record_allocations
from k2scale.worker.channel import Channel
from k2scale.worker.own_code import is_own
from k2scale.worker.probe import run_probe
from k2scale.worker.trace import run_traces
from k2scale.worker.workload import answer_questions, open_workload

_ENDING_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP}
_TASKS = {
    "probe": run_probe,
    "questions": answer_questions,
    "trace": run_traces,
    "allocations": record_allocations,
}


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


def serve(channel: Channel) -> NoReturn:
    try:
        processes.die_with_parent()
        processes.adopt_orphans()
        faulthandler.enable()
        opening = channel.receive()
        workload = open_workload(opening["workload"], opening["device"])
        reads.follow(channel.send_read)
        _preload(channel, opening["preload"], opening.get("shared", False))
        if opening["device"] != "cpu" and opening["preload"]:
            from k2scale.worker.nvidia import has_started

            if has_started():
                raise RuntimeError("an import has started CUDA, which no fork could then use")
        reads.note_shared_libraries()
        # Cached bytecode would hide an edit that keeps a file's size, within the same second.
        sys.dont_write_bytecode |= bool(opening["workload"]["search_path"])
        # A collection in a child would otherwise touch, and so copy, every imported object.
        gc.freeze()
        channel.send("ready", pid=os.getpid(), resident_bytes=meter.resident_bytes())
        for command in iter(channel.receive, {}):
            if "instead" in command:
                workload = open_workload(command["instead"], opening["device"])
            task = partial(_TASKS[command["task"]], channel, workload)
            channel.send("exited", status=processes.run_in_fork(channel, partial(task, command)))
    except BaseException as error:
        channel.send_failure(error)
    finally:
        os._exit(0)


def _is_own_package(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    places = spec and ([spec.origin] if spec.has_location else spec.submodule_search_locations)
    return any(is_own(str(place)) for place in places or ())


def _preload(channel: Channel, entries: list[str], shared: bool) -> None:
    """In a server that workloads share, one that lacks a module meets that in its own child."""
    for entry in entries:
        module, _, name = entry.partition(":")
        try:
            # The user's own module may write files, and only a child has private copies.
            if not (shared and _is_own_package(module.partition(".")[0])):
                __import__(module, fromlist=[name] if name else [])
        except Exception as error:
            if not shared:
                raise
            # A second import of a half-loaded module may fail in words that hide this cause.
            cause = error.__context__ or error
            channel.send(f"skipped {entry}", cause=f"{type(cause).__name__}: {cause}")
