"""Many small runs of a workload under one memray tracker, cut into the blocks of each run.

Within one capture a stack has one number, so the runs can be matched without any symbols.
"""

from __future__ import annotations

import ctypes
import gc
import json
import mmap
import platform
import resource
import time
from array import array
from pathlib import Path
from typing import Any

from k2scale.worker import meter
from k2scale.worker.capture import capture, frames_of, python_frames
from k2scale.worker.channel import Channel
from k2scale.worker.workload import Workload, answer

LARGE_BLOCK_BYTES = 2**17
"""The runs tell malloc to map a block of this size on its own, as it does any very large one."""
BLOCK_FIELDS = ("stack", "bytes", "touched", "start", "end")
"""A file of blocks has these int64 for each. `start` and `end` count the events of the capture."""

_START = BLOCK_FIELDS.index("start")
# A mapping of one of these lengths marks the place in the capture where a phase begins.
_SET_UP, _RUN, _END = 3001, 3003, 3005
_QUICK_LOAD_SECONDS = 0.2
_libc = ctypes.CDLL(None)
_HAS_MALLINFO2, _HBLKHD = hasattr(_libc, "mallinfo2"), 4
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _PR_SET_THP_DISABLE, _SECCOMP_MODE_FILTER = 22, 38, 41, 2
_MUNMAP = {"x86_64": 11, "aarch64": 215}


def record_allocations(channel: Channel, workload: Workload, command: dict[str, Any]) -> None:
    """Run at each point that is asked for, then write the blocks, and then name their stacks."""
    folder = workload.protect_files(command["options"], Path(command["folder"]))
    assert folder
    _libc.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)  # A huge page would count as touched as a whole.
    workload.load()
    workload.warm_up(command.get("size", 1), command["options"])
    reloads = True
    with capture(folder / "capture.bin"):
        while "options" in command:
            if "ask" in command:
                channel.send("answer", value=answer(workload, command))
            else:
                reloads = reloads and _load_again(workload)
                channel.send("ran", **_run(workload, command))
            command = channel.receive()
    stacks = _write_blocks(folder)
    channel.send("blocks")
    frames_of(stacks[-1][0])  # Symbols take seconds to load, and the harness is busy meanwhile.
    wanted = (stacks[number] for number in channel.receive()["stacks"])
    frames = [{**frames_of(own), "caller": python_frames(caller)} for own, caller in wanted]
    (folder / "stacks.json").write_text(json.dumps(frames))
    channel.send("named")


def _load_again(workload: Workload) -> bool:
    """Empty any cache that the file keeps. Returns whether that worked, and was quick."""
    began = time.thread_time()
    try:
        workload.load()
    except Exception:
        return False  # Some calls work only once in a process, such as `set_start_method`.
    return time.thread_time() - began < _QUICK_LOAD_SECONDS


def _run(workload: Workload, command: dict[str, Any]) -> dict[str, Any]:
    gc.collect()
    preloaded = _large_blocks_bytes()
    if command["keep_pages"]:
        _keep_freed_pages()
    error, faults = None, _page_faults()
    with meter.measure() as reading:
        try:
            _mark(_SET_UP)
            inputs = workload.call("setup", command["options"], command["size"], "cpu")
            _mark(_RUN)
            result = workload.module.run(inputs)
            _mark(_END)
            del inputs, result
        except Exception as raised:
            error = f"{type(raised).__name__}: {raised}"[:300]
    return {
        "error": error,
        "seconds": reading.seconds - reading.waited_seconds,
        "peak_bytes": reading.peak_bytes,
        "resident_bytes": reading.resident_bytes,
        "preloaded_bytes": preloaded,
        "touched_bytes": (_page_faults() - faults) * mmap.PAGESIZE,
    }


class _Mallinfo(ctypes.Structure):
    _fields_ = (("counts", (ctypes.c_size_t if _HAS_MALLINFO2 else ctypes.c_uint) * 10),)


def _large_blocks_bytes() -> int:
    """Of all that glibc's malloc has mapped on their own."""
    mallinfo = getattr(_libc, "mallinfo2" if _HAS_MALLINFO2 else "mallinfo", None)
    if mallinfo is None:
        return 0
    mallinfo.restype = _Mallinfo
    return int(mallinfo().counts[_HBLKHD])


def _mark(phase: int) -> None:
    mmap.mmap(-1, phase).close()


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _keep_freed_pages() -> None:
    """Make munmap do nothing from now on, so that a freed block still shows what was touched.

    Where the kernel refuses, the pages are gone, and each such block counts in full.
    """
    instructions = (
        0x20,  # load the number of the system call
        0x01000015 | _MUNMAP.get(platform.machine(), 2**31) << 32,  # skip one unless it is munmap
        0x06 | 0x00050000 << 32,  # return 0 to the caller
        0x06 | 0x7FFF0000 << 32,  # allow the call
    )
    code = array("Q", instructions)
    program = (ctypes.c_uint64 * 2)(len(code), code.buffer_info()[0])
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _libc.prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0)


def _touched(address: int, size: int) -> int:
    """A block's bytes up to its last resident page. That leaves out a vector's spare capacity."""
    offset = address % mmap.PAGESIZE
    pages = ctypes.create_string_buffer(-(-(offset + size) // mmap.PAGESIZE))
    if _libc.mincore(ctypes.c_void_p(address - offset), ctypes.c_size_t(offset + size), pages):
        return size
    return max(0, min(size, len(pages.raw.rstrip(b"\0")) * mmap.PAGESIZE - offset))


def _write_blocks(folder: Path) -> list[tuple[Any, Any]]:
    """One file for each run that ended. Returns a record of each stack, and one of its caller.

    The first block of a file is the operation. `touched` means something only in the last run.
    """
    import memray

    kinds = memray.AllocatorType
    frees = {int(kinds.FREE), int(kinds.MUNMAP)}
    numbers: dict[tuple[int, ...], int] = {}
    stacks: list[tuple[Any, Any]] = []
    caller: Any = None
    live: dict[int, int] = {}  # By a block's address, where its end is to be written.
    blocks, runs = array("q"), 0
    reader = memray.FileReader(str(folder / "capture.bin"))
    for event, record in enumerate(reader.get_allocation_records()):
        allocator, address = record.allocator, record.address
        if allocator in frees:
            if address in live:
                blocks[live.pop(address)] = event
            continue
        size = record.size
        if size in (_SET_UP, _RUN, _END) and allocator == kinds.MMAP:
            if size == _SET_UP:
                blocks, live = array("q", [-1, 0, 0, 0, 0]), {}
            elif size == _RUN:
                blocks[_START] = event
            else:
                for place in (_START + 1, *live.values()):
                    blocks[place] = event
                (folder / f"{runs}.blocks").write_bytes(blocks.tobytes())
                runs += 1
            continue
        # A library's own thread has no Python stack. It works for the line that last allocated.
        caller = record if record.stack_id else caller or record
        key = record.stack_id, caller.stack_id, record.native_stack_id
        number = numbers.setdefault(key, len(stacks))
        if number == len(stacks):
            stacks.append((record, caller))
        touched = _touched(address, size) if size >= LARGE_BLOCK_BYTES else size
        blocks.extend((number, size, touched, event, 0))
        live[address] = len(blocks) - 1
    return stacks
