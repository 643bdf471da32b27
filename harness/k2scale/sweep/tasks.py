"""One search of a sweep. In another process, it reports to a journal that the sweep follows."""

from __future__ import annotations

import contextlib
import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.machine import await_job_end
from k2scale.progress import Progress
from k2scale.records import Probe

R = TypeVar("R")


@dataclass(frozen=True)
class Task(Generic[R]):
    build: Build
    experiment: Experiment
    search: Callable[[Build, Experiment], R]
    """It must pickle, as it may run in another process."""

    @property
    def label(self) -> str:
        return f"{self.experiment.workload} on {self.build.info.label}"


@dataclass(frozen=True)
class Finished(Generic[R]):
    result: R

    def poll(self) -> Finished[R]:
        return self


@dataclass(frozen=True)
class Failed:
    """A build or a search that could not be had. The sweep goes on without it."""

    subject: str
    error: UnavailableError

    def poll(self) -> Failed:
        return self


class Run(Protocol[R]):
    def poll(self) -> Finished[R] | Failed | None:
        """Pass on the search's progress. None while it lasts; not called again after that."""


class Pool(Protocol):
    def start(self, task: Task[R]) -> Run[R]: ...

    def has_room(self) -> bool:
        """Whether another search may start. It is asked only while some are running."""

    def close(self) -> None:
        """End whatever still runs."""


@dataclass(frozen=True)
class _Writer(Progress):
    path: Path

    def note(self, text: str) -> None:
        self.write(text)

    def probed(self, probe: Probe, reused: bool) -> None:
        self.write((probe, reused))

    def write(self, entry: str | tuple[Probe, bool] | Finished[R] | K2ScaleError) -> None:
        with self.path.open("ab") as file:
            file.write(pickle.dumps(entry))


def portable(task: Task[R]) -> Task[R]:
    """The task without its progress display, which cannot be pickled."""
    return replace(task, experiment=replace(task.experiment, progress=Progress()))


def run_journaled(task: Task[R], path: Path) -> None:
    # The sweep has already warned of torn records, and each search would do so again.
    logging.getLogger("k2scale.records.store").setLevel(logging.ERROR)
    writer = _Writer(path)
    try:
        result = task.search(task.build, replace(task.experiment, progress=writer))
    except K2ScaleError as error:
        # The worker may have failed only because its job is being ended.
        await_job_end()
        writer.write(error)
    else:
        writer.write(Finished(result))


class Follower(Generic[R]):
    def __init__(self, task: Task[R], path: Path) -> None:
        self._task, self._path = task, path
        self._offset = 0
        self.probe_ids: set[str] = set()

    def catch_up(self) -> Finished[R] | Failed | None:
        """Pass on what is new, and give the end if it has come. Bad input is raised."""
        experiment = self._task.experiment
        while (entry := self._next()) is not None:
            match entry:
                case str():
                    experiment.note_once(entry)
                case (Probe() as probe, bool(reused)):
                    self.probe_ids.add(probe.id)
                    experiment.progress.probed(probe, reused)
                case Finished():
                    return entry
                case UnavailableError():
                    return Failed(self._task.label, entry)
                case K2ScaleError():
                    raise entry
        return None

    def _next(self) -> object:
        # Opened anew each time: only then does NFS show what another node has written.
        unwritten = (FileNotFoundError, EOFError, pickle.UnpicklingError)
        with contextlib.suppress(*unwritten), self._path.open("rb") as file:
            file.seek(self._offset)
            entry = pickle.load(file)
            self._offset = file.tell()
            return entry
        return None
