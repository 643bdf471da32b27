"""Forking, finding and ending a tree of Linux processes, and reading what /proc says."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import resource
import signal
import sys
from pathlib import Path
from typing import Callable, NoReturn

from k2scale.worker.channel import Channel

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_FIRST_FOR_THE_OOM_KILLER = "1000"
_KERNEL_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()


def run_in_fork(channel: Channel, work: Callable[[], None]) -> int:
    """For work that may crash. Returns the wait status, once all that it started has ended."""
    child = os.fork()
    if child == 0:
        _run_and_exit(channel, work)
    status = os.waitpid(child, 0)[1]
    end_own_descendants()
    return status


def _run_and_exit(channel: Channel, work: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        die_with_parent()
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


def adopt_orphans() -> None:
    """Keep every descendant below this process, even one that daemonizes."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def descendants(root: int) -> list[int]:
    """Every process below `root`, parents first."""
    children = _listed_children if _KERNEL_LISTS_CHILDREN else _scan_children().get
    found = [root]
    for pid in found:
        found.extend(children(pid) or ())
    return found[1:]


def activity_of_others() -> object:
    """It changes whenever another process of this probe runs: a child, or the server's child."""
    others = [
        pid for pid in descendants(os.getppid()) if not Path(f"/proc/self/task/{pid}").exists()
    ]
    threads = (thread for pid in others for thread in Path(f"/proc/{pid}/task").glob("*"))
    living = [read_text(thread / "schedstat") or read_text(thread / "stat") for thread in threads]
    return living, resource.getrusage(resource.RUSAGE_CHILDREN)


def kill_descendants(root: int) -> None:
    for pid in descendants(root):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def end_own_descendants() -> None:
    """Kill and reap until no child is left. One that forks meanwhile is met in the next round."""
    with contextlib.suppress(ChildProcessError):
        while True:
            kill_descendants(os.getpid())
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def read_text(path: str | Path) -> str:
    """A kernel file's text; empty when it is absent, or its process has gone."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def kernel_bytes(text: str, entry: str) -> int:
    """An entry such as `VmRSS:  1024 kB`, in bytes; 0 when it is missing."""
    return sum(kernel_numbers(text, f"{entry}:")) * 1024


def kernel_numbers(text: str, entry: str) -> list[int]:
    return [int(number) for number in re.findall(rf"^{entry}\s+(\d+)", text, re.MULTILINE)]


def _listed_children(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                children += map(int, (thread / "children").read_bytes().split())
    return children


def _scan_children() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    return children
