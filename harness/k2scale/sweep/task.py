"""One search of a sweep, and the places where it can run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from k2scale.errors import UnavailableError
from k2scale.runner.build import Build
from k2scale.runner.experiment import Experiment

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
