"""Runs of a workload under the tool of predict/tool, as their own process sees them."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import os
import sys
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from k2scale.worker import isolation, own_code, processes, reads
from k2scale.worker.channel import Channel
from k2scale.worker.counted import watch_counts
from k2scale.worker.outputs import Clocks, describe_result, flush_files
from k2scale.worker.probe import check_result
from k2scale.worker.workload import Workload, answer, open_workload

_SET_UP, _RUN, _REPORT, _LIMIT, _ARM, _DISARM = range(0x6B320001, 0x6B320007)
_INTEGER_TYPE, _CONSTRUCTOR, _SIGN_BITS, _FREE, _COUNT, _UNLOADER = range(0x6B320007, 0x6B32000D)
_LAYER, _BLOCK, _LINE_CELL, _NOTE_COUNT = range(0x6B32000D, 0x6B320011)
_OTHER_PROCESS, _UNCOPIED_FILE = 1, 3  # the obstacles of tool.h
_EXITED_WITH_1 = 256
_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES = -3, 2**17
_C_TYPES = ("Long", "UnsignedLong", "LongLong", "UnsignedLongLong", "Ssize_t", "Size_t")
_RICHCOMPARE_OFFSET = 25 * 8  # in a PyTypeObject

_kept: list[mmap.mmap] = []


def run_traces(channel: Channel, _opened: Workload, command: dict[str, Any]) -> None:
    """Serve the workload that the command brings. A process for each run would translate anew."""
    workload = open_workload(command["workload"], "cpu")
    clocks = Clocks() if command["workload"]["search_path"] else None
    # The import and the set-up count too: they might empty a file that the operation would fill.
    add_layer_once = lru_cache(maxsize=None)(_add_layer)
    if command.get("rehearse") or command["workload"]["command"]:
        add_layer_once(command["set_up_layer"])
    processes.adopt_orphans()
    if not command.get("count"):
        watch_counts(_note_count)  # The file may import a function by its name.
    workload.load()
    reads.note_shared_libraries()
    _kept.append(_name_integer_functions())
    _order(_FREE, _address(ctypes.CDLL(None)["__libc_free"]))
    _order(_UNLOADER, _address(ctypes.CDLL(None).dlclose))
    kept_inputs: dict[str, Any] = {}
    while command:
        if "ask" in command:
            channel.send("answer", value=answer(workload, command))
        elif "warm_up" in command:
            workload.warm_up(command["size"], command["options"])
            channel.send("traced")
        elif not command["rehearse"]:
            kept_inputs.clear()
            try:
                _trace(channel, workload, command)
            except workload.refusals as error:
                channel.send_failure(error)
                channel.send("exited", status=_EXITED_WITH_1, parent_lives=True)
        else:
            add_layer_once(command["set_up_layer"])
            # Only forks run on these inputs, so they serve every rehearsal of their size.
            point = repr((command["size"], command["options"]))
            if command["keep_inputs"] and point not in kept_inputs:
                kept_inputs = {point: _set_up(channel, workload, command)}
            if clocks:
                clocks.are_skewed = command["skews_clocks"]
            rehearse = partial(_rehearse, channel, workload, command, kept_inputs.get(point))
            if not _can_fork():
                rehearse()
                return
            channel.send("parent", pid=os.getpid())
            channel.send(
                "exited", status=processes.run_in_fork(channel, rehearse), parent_lives=True
            )
        command = channel.receive()


def _set_up(channel: Channel, workload: Workload, command: dict[str, Any]) -> Any:
    channel.send("phase", name="setup")
    return workload.call("setup", command["options"], command["size"], "cpu")


def _trace(channel: Channel, workload: Workload, command: dict[str, Any]) -> None:
    if command["count"]:
        _order(_COUNT)
        # Left to itself, malloc moves this threshold, so that a count would depend on earlier runs.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
    _order(_SET_UP)
    inputs = _set_up(channel, workload, command)
    channel.send("phase", name="run")
    if command["count"]:
        gc.collect()  # Or the operation might pay for the set-up's garbage.
    else:
        watch_counts(_note_count)
    activity = processes.activity_of_others()
    _order(_RUN)
    result = workload.module.run(inputs)
    _order(_REPORT)
    if processes.activity_of_others() != activity:
        channel.send("subprocess")
    if not command["count"]:
        channel.send("observed", counts=workload.observed(result))
    del result  # Only now, as freeing it is no part of the operation.
    reads.note_shared_libraries()
    channel.send("phase", name="done")
    channel.send("traced")


def _rehearse(channel: Channel, workload: Workload, command: dict[str, Any], kept: Any) -> None:
    _add_layer(command["layer"])
    gc.freeze()  # So that `flush_files` has only this run's objects to go through.
    _order(_LIMIT)
    size = command["size"]
    _order(_ARM, True)
    inputs = kept if command["keep_inputs"] else _set_up(channel, workload, command)
    if processes.descendants(os.getpid()):
        _order(_BLOCK, _OTHER_PROCESS)
    isolation.disconnect()
    channel.send("phase", name="run")
    if command["locate"]:
        own_code.follow_lines(
            partial(_order, _LINE_CELL), lambda files: channel.send("own_files", files=files)
        )
    _order(_ARM)
    result = workload.module.run(inputs)
    _order(_DISARM)
    reads.note_shared_libraries()
    channel.send("finished")
    if command["check"]:
        if not workload.has("check"):
            flush_files()
            channel.send("result", parts=describe_result(result, inputs))
        check_result(channel, workload, inputs, result, workload.counts(size, command["options"]))
    else:
        channel.send("phase", name="done")


def _note_count(name: str, count: int) -> None:
    message = ctypes.create_string_buffer(bytes(ctypes.c_int64(count)) + name.encode())
    _order(_NOTE_COUNT, ctypes.addressof(message))


def _add_layer(folder: str) -> None:
    """From now on, this process and its forks change only copies of files, in a new folder."""
    sys.dont_write_bytecode = True
    path = ctypes.create_string_buffer(os.fsencode(folder))
    _order(_LAYER, ctypes.addressof(path))
    try:
        isolation.move_to_copies()
    except OSError:
        _order(_BLOCK, _UNCOPIED_FILE)


def _can_fork() -> bool:
    """A fork would wait for ever for a pool of threads or processes that earlier runs started."""
    threads = list(Path("/proc/self/task").iterdir())
    return len(threads) == 1 and not processes.descendants(os.getpid())


def _name_integer_functions() -> mmap.mmap:
    """Returns memory that the interpreter needs from now on."""
    _order(_SIGN_BITS, 3 if sys.version_info >= (3, 12) else 0)
    _order(_INTEGER_TYPE, id(int))
    # An optimized interpreter runs a copy of the comparison, unless the type names another.
    comparison = ctypes.c_uint64.from_address(id(int) + _RICHCOMPARE_OFFSET)
    detour = mmap.mmap(-1, 12, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    detour.write(b"\x48\xb8" + bytes(comparison) + b"\xff\xe0")  # mov rax, ADDRESS; jmp rax
    comparison.value = ctypes.addressof(ctypes.c_char.from_buffer(detour))
    for name in _C_TYPES:
        _order(_CONSTRUCTOR, _address(ctypes.pythonapi[f"PyLong_From{name}"]))
    return detour


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _order(order: int, argument: int | None = None) -> None:
    """The tool sees the call, which then fails, as there is no such file."""
    with contextlib.suppress(OSError):
        os.lseek(order, argument or 0, os.SEEK_SET)
