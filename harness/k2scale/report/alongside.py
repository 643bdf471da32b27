"""Work on a second core, in a fork, as a large store costs too much to send to a new process."""

from __future__ import annotations

import contextlib
import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def alongside(make: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start `make`, and yield a function that waits for its result.

    Where a fork is unsafe or fails, that function does the work itself, and so raises any error.
    """
    if sys.platform != "linux" or threading.active_count() > 1:
        yield make
        return
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        receiver.close()
        with contextlib.suppress(BaseException):
            sender.send(make())

    def result() -> T:
        try:
            made: T = receiver.recv()
        except (EOFError, OSError):
            return make()
        return made

    child = context.Process(target=work)
    with sender, contextlib.suppress(OSError):
        child.start()
    try:
        yield result
    finally:
        receiver.close()
        if child.pid:
            child.kill()
            child.join()
