"""What `watch` remembers between its runs: for each workload, the build to compare with."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Optional

from k2scale.atomic import write_atomically
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError
from k2scale.findings.change import Change
from k2scale.findings.missing import Missing
from k2scale.probe.experiment import Experiment
from k2scale.records import Revision
from k2scale.records.codec import decode, digest
from k2scale.records.store import Store

# The store's decoder reads Optional[X], and not X | None.
# ruff: noqa: UP045


@dataclass(frozen=True)
class Baseline:
    """A build that was measured, and that later ones are compared with."""

    revision: Revision
    limit_id: str
    environment: str
    """A digest of the flags that decide what a build is installed with."""


@dataclass(frozen=True)
class State:
    baseline: Optional[Baseline] = None
    """The newest."""
    anchor: Optional[Baseline] = None
    """The one at which a limit last changed. Against it, steps too small to count add up."""
    failed: list[str] = field(default_factory=list)
    """One entry for each time that a build after the baseline was skipped."""
    unreported: list[Change] = field(default_factory=list)
    reported: list[Change] = field(default_factory=list)
    uncompared: list[Missing] = field(default_factory=list)
    """Comparisons that could not be made, until they are reported."""


class StateFile:
    """Its name holds neither the machine nor the limits: changing those must not lose the place."""

    def __init__(self, store: Store, sources: Sources, experiment: Experiment) -> None:
        subject = [
            _portable(sources.repo, store) if sources.repo else sources.package,
            sources.branch,
            _portable(experiment.workload, store),
            sorted(experiment.options.items()),
            experiment.device,
            *sorted(sources.paths),
        ]
        self.path = watch_folder(store) / f"{digest(*subject)}.json"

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
        write_atomically(self.path, json.dumps(asdict(state), indent=1))


def watch_folder(store: Store) -> Path:
    return store.root / store.subfolder / "watch"


def environment_of(sources: Sources) -> str:
    return digest(sorted(sources.needs), sources.python_version, sources.build_command)


def _portable(reference: str, store: Store) -> str:
    """A path as seen from the store, so that the two can be moved together."""
    path = Path(reference)
    return os.path.relpath(path.resolve(), store.root.resolve()) if path.exists() else reference
