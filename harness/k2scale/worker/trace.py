"""Runs of a workload under the tool of tracing/maxima.c, as their own process sees them."""

from __future__ import annotations

import os
import sys
import tempfile
from typing import Any

from k2scale.worker import reads
from k2scale.worker.channel import Channel
from k2scale.worker.workload import Workload, answer

_CLEAR, _REPORT = 0x6B320001, 0x6B320002


def run_traces(channel: Channel, _opened: Workload, command: dict[str, Any]) -> None:
    """Serve the workload that the command brings. A process for each run would translate anew."""
    path, source, search_path = command["workload"]
    sys.argv[:], sys.path[:0] = [path], search_path
    workload = Workload(compile(source, path, "exec", dont_inherit=True, optimize=0), "cpu")
    workload.load()
    reads.note_shared_libraries()
    while command:
        if "ask" in command:
            channel.send("answer", value=answer(workload, command))
        else:
            channel.send("maxima", report=_trace(channel, workload, command))
        command = channel.receive()


def _trace(channel: Channel, workload: Workload, command: dict[str, Any]) -> str:
    channel.send("phase", name="setup")
    _order(_CLEAR, _REPORT)  # The cost of a run counts from here.
    inputs = workload.call("setup", command["options"], command["size"], "cpu")
    channel.send("phase", name="run")
    _order(_CLEAR)
    result = workload.module.run(inputs)
    report = _order(_REPORT)
    reads.note_shared_libraries()
    if command["check"]:
        channel.send("phase", name="check")
        workload.module.check(inputs, result)
    channel.send("phase", name="done", checked=command["check"])
    return report


def _order(*orders: int) -> str:
    """Give the tool orders, and return what it wrote. With no tool, that is nothing."""
    with tempfile.TemporaryFile(buffering=0) as file:
        for order in orders:
            file.seek(0)
            file.seek(order)
        file.seek(0)
        return os.fsdecode(file.read())
