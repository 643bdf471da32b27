"""The scripts of `--reproducer`: one for each search that found an onset."""

from __future__ import annotations

import itertools
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from k2scale.errors import BadInputError
from k2scale.records import Conditions, Limit, Onset
from k2scale.runner.catalog import find_workload
from k2scale.runner.experiment import Build, Experiment


@dataclass(frozen=True)
class Reproduced:
    limit: Limit
    onset: Onset | None
    script: bytes


def search_and_reproduce(
    search: Callable[[Build, Experiment], Limit],
    write_reproducer: Callable[[Build, Experiment, Limit, Path], Onset | None],
    build: Build,
    experiment: Experiment,
) -> Reproduced:
    """Making a script takes a probe, so it is done where the search has its memory and card."""
    limit = search(build, experiment)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "reproducer.py"
        onset = write_reproducer(build, experiment, limit, path)
        return Reproduced(limit, onset, path.read_bytes() if onset else b"")


class ScriptFiles:
    """Refuses, as it is made, a path that cannot be written or would destroy a workload."""

    def __init__(self, path: Path, workloads: Sequence[str]) -> None:
        self._path = path
        self._taken = [find_workload(reference).path for reference in workloads]
        try:
            if self._is_taken(path):
                raise BadInputError(
                    f"--reproducer {path} is the workload file itself. Give another path."
                )
            with path.open("a") if path.exists() else tempfile.TemporaryFile(dir=path.parent):
                pass
        except OSError as error:
            raise BadInputError(
                f"Cannot write --reproducer {path}: {error.strerror}. "
                "Give a file in a folder that exists and is writable."
            ) from error

    def save(self, found: Reproduced, one_of_several: bool) -> str:
        """Returns a sentence on what was done."""
        conditions, onset = found.limit.conditions, found.onset
        if onset is None:
            subject = f"{conditions.workload.label} on {conditions.build.label}"
            return f"No reproducer was written: {subject} has no onset to reproduce."
        path = self._named_for(conditions) if one_of_several else self._path
        path.write_bytes(found.script)
        self._taken.append(path)
        return f"Wrote {path}, which reproduces the onset of {onset.outcome} at {onset.size:,}."

    def _named_for(self, conditions: Conditions) -> Path:
        """The path with the build and the workload in its name, and a number where they recur."""
        words = f"{conditions.build.label} {conditions.workload.name.removesuffix('.py')}"
        stem = "-".join([self._path.stem, *re.findall(r"[\w.+]+", words)])
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        paths = (self._path.with_name(f"{stem}{end}{self._path.suffix}") for end in endings)
        return next(path for path in paths if not self._is_taken(path))

    def _is_taken(self, path: Path) -> bool:
        return path.exists() and any(each.exists() and path.samefile(each) for each in self._taken)
