"""Work that will be needed later, which a second thread may do ahead."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from k2scale.progress import Progress

T = TypeVar("T")
_LOOK_AGAIN_SECONDS = 0.05


@dataclass(eq=False)
class Task(Generic[T]):
    work: Callable[[Progress], T]
    needs: threading.RLock = field(default_factory=threading.RLock)
    """Tasks that share this lock run one at a time."""
    future: Future[T] = field(default_factory=Future)


class Backlog:
    """Tasks in the order in which they will be needed. With no second thread, none runs unasked."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._waiting: list[Task[Any]] = []
        self._choosing = threading.Lock()

    def add(self, task: Task[T]) -> Task[T]:
        with self._choosing:
            self._waiting.append(task)
        return task

    def result(self, task: Task[T]) -> T:
        """While the second thread holds it up, the caller does other tasks."""
        while not task.future.done():
            if not self._do_one(self._progress, task):
                time.sleep(_LOOK_AGAIN_SECONDS)
        return task.future.result()

    @contextlib.contextmanager
    def second_thread(self, at_its_end: Callable[[], None]) -> Iterator[None]:
        ended = threading.Event()

        def work() -> None:
            while not ended.is_set():
                if not self._do_one(Progress()):  # Only the caller's thread may show progress.
                    ended.wait(_LOOK_AGAIN_SECONDS)
            at_its_end()

        # Unlike an executor's, this thread does not hold up an interrupted command.
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
        thread.join()

    def _do_one(self, progress: Progress, first: Task[Any] | None = None) -> bool:
        with self._choosing:
            ranked = sorted(self._waiting, key=lambda task: task is not first)
            task = next((task for task in ranked if task.needs.acquire(blocking=False)), None)
            if task is None:
                return False
            self._waiting.remove(task)
        try:
            task.future.set_result(task.work(progress))
        except Exception as error:
            task.future.set_exception(error)
        finally:
            task.needs.release()
        return True
