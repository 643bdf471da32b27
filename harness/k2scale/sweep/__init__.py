"""Runs a search for each build and workload: in turn, side by side, or on Slurm."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from k2scale.builds.candidate import Candidate
from k2scale.errors import UnavailableError
from k2scale.probe.catalog import find_workload, is_shipped
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober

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
    line: list[Run[R]] = []
    with contextlib.closing(pool):
        for candidate in candidates:
            try:
                build = candidate.provision(experiments[0].progress)
                if check_first:
                    _check_by_loading(build, experiments)
                    check_first = False
            except UnavailableError as error:
                line.append(Failed(f"{candidate.package} {candidate.revision.version}", error))
                yield from _follow(line)
                continue
            for experiment in experiments:
                yield from _follow(line, until=pool.has_room)
                line.append(pool.start(Task(build, experiment, search)))
                yield from _follow(line)
        yield from _follow(line, until=lambda: not line)


def _follow(
    line: list[Run[R]], until: Callable[[], bool] = lambda: True
) -> Iterator[Finished[R] | Failed]:
    """Take ended runs off the line, in order: one that has ended waits for those before it."""
    while True:
        line[:] = [run.poll() or run for run in line]
        while line and isinstance(first := line[0], Finished | Failed):
            del line[0]
            yield first
        if not line or until():
            return
        time.sleep(_POLL_SECONDS)


def _check_by_loading(build: Build, experiments: Sequence[Experiment]) -> None:
    """Meet a broken file or a refused option now, and not hours into the sweep."""
    for experiment in experiments:
        if experiment.options or not is_shipped(find_workload(experiment.workload)):
            Prober(build, replace(experiment, device="cpu", store=None)).close()
