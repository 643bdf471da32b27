"""What `watch` remembers between runs: one small file in the store for each thing watched."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Optional

from filelock import FileLock, Timeout

from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError
from k2scale.records import Outcome, Revision
from k2scale.runner.experiment import Experiment, Progress
from k2scale.store import Store
from k2scale.store.codec import decode

# The store's decoder reads Optional[X], and not X | None.
# ruff: noqa: UP045


@dataclass(frozen=True)
class Regression:
    workload: str
    unit: str
    good: Revision
    bad: Revision
    outcome: Outcome
    size: int
    """Where `bad` begins to fail."""
    largest_ok_before: Optional[int]
    largest_ok: Optional[int]


@dataclass(frozen=True)
class Baseline:
    """The newest build that was measured."""

    revision: Revision
    limit_id: str
    environment: str
    """A digest of the flags that decide what a build is installed with."""


@dataclass(frozen=True)
class State:
    baseline: Optional[Baseline] = None
    failed: list[str] = field(default_factory=list)
    """One entry for each time that a build after the baseline could not be tested."""
    unreported: list[Regression] = field(default_factory=list)
    reported: list[Regression] = field(default_factory=list)


class StateFile:
    """Its name holds neither the machine nor the limits: changing those must not lose the place."""

    def __init__(self, store: Store, sources: Sources, experiment: Experiment) -> None:
        subject = [
            _portable(sources.repo, store) if sources.repo else sources.package,
            sources.branch,
            _portable(experiment.workload, store),
            sorted(experiment.options.items()),
            experiment.device,
        ]
        self.path = watch_folder(store) / f"{_digest(subject)}.json"

    @contextmanager
    def locked(self, progress: Progress) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress.note("Waiting for another `k2scale watch` of the same workload.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def load(self) -> State:
        if not self.path.exists():
            return State()
        try:
            return decode(State, json.loads(self.path.read_bytes()))
        except (KeyError, TypeError, ValueError) as error:
            raise BadInputError(
                f"The state of watch in {self.path} is damaged. "
                "Delete that file to start from a new baseline; no measurement is lost."
            ) from error

    def save(self, state: State) -> None:
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(state), indent=1))
        partial.replace(self.path)


def watch_folder(store: Store) -> Path:
    return store.root / store.subfolder / "watch"


def environment_of(sources: Sources) -> str:
    return _digest([sorted(sources.needs), sources.python_version, sources.build_command])


def _portable(reference: str, store: Store) -> str:
    """A path as seen from the store, so that the two can be moved together."""
    path = Path(reference)
    return os.path.relpath(path.resolve(), store.root.resolve()) if path.exists() else reference


def _digest(subject: object) -> str:
    return hashlib.sha256(json.dumps(subject).encode()).hexdigest()[:16]
