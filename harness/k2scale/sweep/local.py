"""Searches on this machine: in turn, or side by side where their budgets fit together."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Generic

from k2scale.errors import UnavailableError
from k2scale.probe.experiment import Experiment
from k2scale.probe.machine import available_memory, budgets_that_fit
from k2scale.probe.sampling import sample_below
from k2scale.sweep.tasks import (
    Failed,
    Finished,
    Follower,
    Pool,
    R,
    Run,
    Task,
    portable,
    run_journaled,
)
from k2scale.units import MIB, format_bytes
from k2scale.worker.processes import die_with_parent

# The sweep's own import path: `-m` would put the user's folder ahead of the standard library.
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve_child()"

_log = logging.getLogger(__name__)


def local_pool(experiment: Experiment, jobs: int) -> Pool:
    """Room for up to `jobs` searches like `experiment`. It warns where that has to be fewer."""
    if jobs == 1:
        return _InTurn()
    if experiment.device != "cpu":
        _log.warning("searches on %s run one at a time, whatever --jobs says", experiment.device)
        return _InTurn()
    budget, available = experiment.limits.memory_bytes, available_memory()
    fitting = max(1, budgets_that_fit(budget))
    if fitting < jobs:
        _log.warning(
            "running %s at a time: each has a budget of %s, and %s is available. "
            "For %d, give --memory %dMiB or less",
            "one search" if fitting == 1 else f"{fitting} searches",
            format_bytes(budget),
            format_bytes(available),
            jobs,
            max(1, int(available / jobs / MIB * 0.95)),
        )
    return _InTurn() if fitting == 1 else _SideBySide(min(jobs, fitting), budget)


class _InTurn:
    def start(self, task: Task[R]) -> Run[R]:
        try:
            return Finished(task.search(task.build, task.experiment))
        except UnavailableError as error:
            return Failed(task.label, error)

    def has_room(self) -> bool:
        return False

    def close(self) -> None:
        """A search runs inside `start`, so none is left."""


class _SideBySide:
    """A process for each search: a thread could delay another's memory checks."""

    def __init__(self, most: int, budget: int) -> None:
        self._most, self._budget = most, budget
        self._children: list[_Child[Any]] = []

    def start(self, task: Task[R]) -> Run[R]:
        child = _Child(task)
        self._children.append(child)
        child.begin()
        task.experiment.progress.doing("Searching side by side")
        return child

    def has_room(self) -> bool:
        pids = [child.process.pid for child in self._children if child.process.returncode is None]
        if len(pids) >= self._most:
            return False
        # Asked anew, as others may have taken memory since the sweep began.
        ours = sum(sample_below(pid).bytes for pid in pids)
        return len(pids) < budgets_that_fit(self._budget, ours)

    def close(self) -> None:
        for child in self._children:
            child.process.terminate()
        for child in self._children:
            child.reap()


class _Child(Generic[R]):
    def __init__(self, task: Task[R]) -> None:
        self._task = task
        # A file with no name is gone with its processes, however they end.
        self._journal = tempfile.TemporaryFile()  # noqa: SIM115
        fd = self._journal.fileno()
        self._path = Path(f"/proc/self/fd/{fd}")
        self._follower = Follower(task, self._path)
        self.process = subprocess.Popen(
            [sys.executable, "-c", _CHILD, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[fd],
            start_new_session=True,
        )

    def begin(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:
            pickle.dump((os.getpid(), portable(self._task), self._path), pipe)

    def poll(self) -> Finished[R] | Failed | None:
        status = self.process.poll()
        end = self._follower.catch_up()
        if end is None and status is not None:
            how = f"by signal {-status}" if status < 0 else f"with status {status}"
            advice = "Run the command again: it resumes from the stored probes."
            end = Failed(self._task.label, UnavailableError(f"The search ended {how}. {advice}"))
        if end:
            self.reap()
        return end

    def reap(self) -> None:
        self.process.wait()
        self._journal.close()


def serve_child() -> None:
    die_with_parent()
    # Unwinding waits for the worker's end, so that the sweep's exit comes after it.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        parent, task, journal = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        return
    try:
        if os.getppid() == parent:
            run_journaled(task, journal)
    except OSError as error:
        sys.exit(f"error: {task.label}: {error}")
