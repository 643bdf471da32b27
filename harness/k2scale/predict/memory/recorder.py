"""Runs a workload under memray at any points, and survives a run that kills its process."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from k2scale.errors import UnavailableError
from k2scale.formulas import Point, describe_point
from k2scale.predict.axes import fits
from k2scale.predict.axes.space import Space
from k2scale.probe.connection import WorkerHost, why_it_ended
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build
from k2scale.probe.prober import Prober
from k2scale.probe.transcript import Transcript
from k2scale.progress import Progress
from k2scale.records import Budget
from k2scale.units import GIB

_MOST_DEATHS = 3
# A run that was aimed too high is ended: past the memory of the first, or the time of the slowest.
_SPARE_BYTES, _PATIENCE, _LEAST_SECONDS = GIB, 10, 8
_READING = Budget(4 * GIB)


@dataclass(frozen=True)
class Run:
    point: Point
    number: int
    """Of its file of blocks."""
    seconds: float
    peak_bytes: int
    touched_bytes: int
    """All the pages that it wrote, freed or not."""
    preloaded_bytes: int


class RecordingHost(WorkerHost):
    """One child makes all the runs, and then reads their capture."""

    def __init__(self, build: Build, workload: Declaration, limits: Budget) -> None:
        super().__init__(build, workload, "cpu", limits)
        self.probes: list[Transcript] = []

    def probe(self, seconds: float, **fields: Any) -> Transcript:
        self.probes.append(super().probe(seconds, **fields))
        return self.probes[-1]

    def tell(self, until: str, limits: Budget, **fields: Any) -> Transcript:
        command, connection = {"task": "allocations", **fields}, self._without_questions()
        return connection.exchange(command, until, limits.memory_bytes, limits.timeout_seconds)


class Recorder:
    def __init__(
        self, prober: Prober, host: RecordingHost, space: Space, folder: Path, progress: Progress
    ) -> None:
        self._progress = progress
        self._prober, self._host, self._space, self._folder = prober, host, space, folder
        self._done: list[Run] = []
        self.deaths, self._limits = 0, prober.experiment.limits
        self.failures: list[tuple[Point, str]] = []

    def accepts(self, point: Point) -> bool:
        if point[self._space.size_name] < self._prober.smallest:
            return False
        if "check_options" not in self._prober.workload.functions:
            return True
        seen = self._tell("answer", self._limits, ask="check_options", options=self._options(point))
        if "answer" not in seen.last:
            self._start_again(seen)
        return "answer" in seen.last and not seen.last["answer"]["value"]

    def explore(self, point: Point) -> Run | None:
        """None also where it is refused, or where another death would end all the runs."""
        return self.run(point) if self.deaths < _MOST_DEATHS and self.accepts(point) else None

    def run(self, point: Point, keep_pages: bool = False) -> Run | None:
        self._progress.doing(f"Recording allocations at {describe_point(point)}")
        seen = self._run(point, keep_pages)
        ran = seen.last.get("ran")
        if not ran:
            self.failures += [] if seen.kill_reason else [(point, why_it_ended(seen))]
            self._start_again(seen)
        elif ran["error"]:
            self.failures.append((point, ran["error"]))
        else:
            costs = ran["seconds"], ran["peak_bytes"], ran["touched_bytes"], ran["preloaded_bytes"]
            self._done.append(Run(point, len(self._done), *costs))
            memory_bytes = min(self._limits.memory_bytes, ran["resident_bytes"] + _SPARE_BYTES)
            slowest = max(run.seconds for run in self._done)
            self._limits = Budget(memory_bytes, max(_LEAST_SECONDS, _PATIENCE * slowest))
            return self._done[-1]
        return None

    def read_blocks(self) -> list[fits.Integers]:
        """Each run's, by its number. No run may follow."""
        self._progress.doing("Reading the allocations")
        self._read("blocks")
        files = (self._folder / f"{run.number}.blocks" for run in self._done)
        return [np.fromfile(file, np.int64) for file in files]

    def read_stacks(self, numbers: Sequence[int]) -> dict[int, dict[str, Any]]:
        """It ends the child."""
        self._read("exited", stacks=numbers)
        stacks = json.loads((self._folder / "stacks.json").read_bytes())
        return dict(zip(numbers, stacks, strict=True))

    def _read(self, until: str, **fields: Any) -> None:
        seen = self._tell(until, _READING, **fields)
        if not {"blocks", "named"} & set(seen.last):
            raise UnavailableError(f"memray could not read its capture: {why_it_ended(seen)}.")

    def _options(self, point: Point) -> dict[str, Any]:
        return {**self._prober.options, **self._space.options_at(point)}

    def _run(self, point: Point, keep_pages: bool) -> Transcript:
        size, options = point[self._space.size_name], self._options(point)
        return self._tell("ran", self._limits, size=size, options=options, keep_pages=keep_pages)

    def _tell(self, until: str, limits: Budget, **fields: Any) -> Transcript:
        return self._host.tell(until, limits, folder=str(self._folder), **fields)

    def _start_again(self, death: Transcript) -> None:
        """A new capture numbers its stacks anew, so it must hold the earlier runs too."""
        self.deaths += 1
        repeats = (self._run(run.point, False).last.get("ran") for run in self._done)
        if self.deaths > _MOST_DEATHS or not all(ran and not ran["error"] for ran in repeats):
            raise UnavailableError(f"Its small runs keep failing: {why_it_ended(death)}.")
