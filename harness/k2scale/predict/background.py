"""Work that keeps a second core busy. Load changes no trace, no count and no allocation."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TypeVar

from k2scale.predict.process import TracedProcess
from k2scale.probe.catalog import find_workload, is_shipped
from k2scale.probe.experiment import Experiment
from k2scale.probe.machine import budgets_that_fit
from k2scale.progress import Progress

T = TypeVar("T")


def has_room_for_two(experiments: Sequence[Experiment]) -> bool:
    """Never for a user's workload, which may not expect another to run beside it."""
    return (
        all(is_shipped(find_workload(experiment.workload)) for experiment in experiments)
        and len(os.sched_getaffinity(0)) > 1
        and budgets_that_fit(experiments[0].limits.memory_bytes) >= 2
    )


def without_progress(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Only the caller's thread may show progress."""
    return [replace(experiment, progress=Progress()) for experiment in experiments]


@contextlib.contextmanager
def in_background(
    process: TracedProcess, tasks: Sequence[Callable[[], T]]
) -> Iterator[list[Future[T]]]:
    """Run the tasks that use `process`, the last first. Cancel a future to take its task over."""
    futures: list[Future[T]] = [Future() for _ in tasks]

    def work() -> None:
        with process:
            for task, future in reversed(list(zip(tasks, futures, strict=True))):
                if future.set_running_or_notify_cancel():
                    _settle(future, task)

    # Unlike an executor's, this thread does not hold up an interrupted command.
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield futures
    except BaseException:
        process.give_up()
        raise
    finally:
        if all(future.done() for future in futures):
            thread.join()


def beside(task: Callable[[Experiment], T], experiment: Experiment) -> Callable[[], T]:
    """Start a task now if there is room, and else when its result is asked for."""
    if not has_room_for_two([experiment]):
        return partial(task, experiment)
    future: Future[T] = Future()
    work = partial(_settle, future, partial(task, *without_progress([experiment])))
    threading.Thread(target=work, daemon=True).start()
    return future.result


def _settle(future: Future[T], task: Callable[[], T]) -> None:
    try:
        future.set_result(task())
    except BaseException as error:
        future.set_exception(error)
