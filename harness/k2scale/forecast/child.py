"""Calls a function in a process of its own, which is where pickles are opened."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar, cast

from k2scale.errors import K2ScaleError, UnavailableError

T = TypeVar("T")


def read_in_child(read: Callable[[Path], T], path: Path) -> T:
    """Return `read(path)`, or raise its K2ScaleError. `read` must be importable."""
    context = multiprocessing.get_context("spawn")
    answers, sender = context.Pipe(duplex=False)
    child = context.Process(target=_answer, args=(sender, read, path))
    child.start()
    sender.close()
    try:
        answer = answers.recv()
    except EOFError as error:
        raise UnavailableError(
            f"The process that was reading {path} died. If the file is large, free some memory; "
            "otherwise it is damaged, so make it again."
        ) from error
    finally:
        answers.close()
        child.kill()
        child.join()
    if isinstance(answer, K2ScaleError):
        raise answer
    return cast(T, answer)


def _answer(sender: Connection, read: Callable[[Path], object], path: Path) -> None:
    # On Ctrl-C the parent ends this process, without a second traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        sender.send(read(path))
    except K2ScaleError as error:
        sender.send(error)
