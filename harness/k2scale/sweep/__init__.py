"""Runs a search for each build and workload: in turn, side by side, or on Slurm."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from k2scale.builds.candidate import Candidate
from k2scale.errors import UnavailableError
from k2scale.runner.catalog import find_workload, is_shipped
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober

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
        """Whether one more search may start beside those that run, of which there is some."""

    def close(self) -> None:
        """End whatever still runs."""


_POLL_SECONDS = 0.1


def run_sweep(
    candidates: Sequence[Candidate],
    experiments: Sequence[Experiment],
    search: Callable[[Build, Experiment], R],
    pool: Pool,
    check_first: bool = False,
) -> Generator[Finished[R] | Failed]:
    """Build by build, and in each the workloads as given. Closing it ends what still runs.

    With `check_first`, the workloads are loaded here before any search starts.
    """
    line: _Line[R] = _Line()
    with contextlib.closing(pool):
        for candidate in candidates:
            try:
                build = candidate.provision(experiments[0].progress)
                if check_first:
                    _check_by_loading(build, experiments)
                    check_first = False
            except UnavailableError as error:
                line.add(Failed(f"{candidate.package} {candidate.revision.version}", error))
                yield from line.take_ended()
                continue
            for experiment in experiments:
                yield from line.take_ended()
                while line.running and not pool.has_room():
                    yield from line.wait_for_one()
                line.add(pool.start(Task(build, experiment, search)))
                yield from line.take_ended()
        while line.running:
            yield from line.wait_for_one()


def _check_by_loading(build: Build, experiments: Sequence[Experiment]) -> None:
    """Meet a broken file or a refused option now, and not hours into the sweep."""
    for experiment in experiments:
        if experiment.options or not is_shipped(find_workload(experiment.workload)):
            Prober(build, replace(experiment, device="cpu", store=None)).close()


class _Line(Generic[R]):
    """Runs in the order of their start. One that has ended waits for those before it."""

    def __init__(self) -> None:
        self._runs: list[Run[R]] = []

    @property
    def running(self) -> int:
        return sum(not isinstance(run, Finished | Failed) for run in self._runs)

    def add(self, run: Run[R]) -> None:
        self._runs.append(run)

    def take_ended(self) -> Iterator[Finished[R] | Failed]:
        self._runs = [run.poll() or run for run in self._runs]
        while self._runs and isinstance(first := self._runs[0], Finished | Failed):
            del self._runs[0]
            yield first

    def wait_for_one(self) -> Iterator[Finished[R] | Failed]:
        before = self.running
        while self.running == before:
            time.sleep(_POLL_SECONDS)
            yield from self.take_ended()
