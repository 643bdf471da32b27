"""The one traced process of a build. Each workload runs in a fork of it, which may die alone."""

from __future__ import annotations

import fnmatch
import threading
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Mapping, Sequence

from k2scale.errors import UnavailableError
from k2scale.records import Budget
from k2scale.runner.catalog import is_shipped
from k2scale.runner.connection import Connection, WorkerHost, why_it_ended
from k2scale.runner.declaration import Declaration
from k2scale.runner.experiment import Build
from k2scale.runner.machine import available_memory
from k2scale.runner.reuse import content_hash
from k2scale.runner.transcript import Transcript
from k2scale.symbols import short_name
from k2scale.tracing.sites import Instruction

# Valgrind runs one thread at a time, and a loop that is not split up has plainer laws.
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "passive",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}
_IMPORT_SECONDS = 1800.0


class CancelledError(Exception):
    """The caller no longer wants the traces."""


class TracedProcess:
    """Started on first use, with the imports of all its workloads: they are most of its cost."""

    def __init__(
        self,
        build: Build,
        launcher: Sequence[str],
        workloads: Sequence[Declaration],
        cancel: threading.Event,
    ) -> None:
        self.build = build
        self.opening = Transcript()
        self._launcher, self._workloads, self._cancel = launcher, workloads, cancel
        self._connection: Connection | None = None

    def start(self) -> None:
        if self._connection and self._connection.alive:
            return
        self.close()
        build = replace(self.build, env={**self.build.env, **_ENVIRONMENT})
        self._connection = Connection(build, self._launcher)
        opening = {
            "path": "",
            "source": "",
            "device": "cpu",
            "preload": [entry for each in self._workloads for entry in each.preload],
            "search_path": [folder for each in self._workloads for folder in _search_path(each)],
            "shared": True,
        }
        self.opening = self.exchange(opening, "ready", available_memory(), _IMPORT_SECONDS)
        if "ready" not in self.opening.last:
            raise UnavailableError(
                f"The tracer cannot run {build.info.label}: {why_it_ended(self.opening)}."
            )

    def exchange(
        self, command: dict[str, Any], until: str, memory_bytes: int, seconds: float
    ) -> Transcript:
        assert self._connection
        seen = self._connection.exchange(command, until, memory_bytes, seconds, self._cancel)
        if self._cancel.is_set():
            raise CancelledError
        return seen

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


class TracedHost(WorkerHost):
    """Makes a Prober's probes traced runs. All of them share a fork, until one fails."""

    def __init__(
        self, process: TracedProcess, workload: Declaration, limits: Budget, patterns: Sequence[str]
    ) -> None:
        super().__init__(process.build, workload, "cpu", limits)
        self.checking = False
        """Whether a run ends with the workload's check."""
        self.transcripts: list[Transcript] = []
        """Those that tell what the workload has read."""
        self.maxima: Mapping[Instruction, int] = {}
        self.blocks = 0
        """With `maxima`, what the latest run that passed gave."""
        self._process, self._patterns = process, patterns
        self._instructions: dict[str, Instruction] = {}

    def probe(self, seconds: float, **fields: Any) -> Transcript:
        command = {**fields, "check": self.checking}
        seen = self._exchange(command, "maxima", self._limits.memory_bytes, seconds)
        if "maxima" in seen.last:
            self._read_report(seen.last.pop("maxima")["report"])
        return seen

    def close(self) -> None:
        if self._answering:
            self._answering = False
            self._process.exchange({}, "exited", self._limits.memory_bytes, _IMPORT_SECONDS)

    def _exchange(
        self, command: dict[str, Any], until: str, memory_bytes: int, seconds: float
    ) -> Transcript:
        self._answering = False
        self._process.start()
        self.opening, workload = self._process.opening, self._workload
        source = str(workload.path), workload.source, _search_path(workload)
        command = {**command, "task": "trace", "workload": source}
        seen = self._process.exchange(command, until, memory_bytes, seconds)
        self._answering = until in seen.last and "exited" not in seen.last
        if seen.reads or not self.transcripts:
            self.transcripts.append(seen)
        return seen

    def _read_report(self, report: str) -> None:
        if not report:
            raise UnavailableError(
                f"{self._process.build.python} starts another program, which is not traced. "
                "Give --python the interpreter itself, as `sys.executable` names it."
            )
        maxima = {}
        for kind, number, *fields in (line.split("\t") for line in report.splitlines()):
            if kind == "blocks":
                self.blocks = int(number)
            elif kind == "site":
                self._describe(number, *fields)
            elif number in self._instructions:
                maxima[self._instructions[number]] = int(fields[0])
        self.maxima = maxima

    def _describe(
        self, address: str, bits: str, path: str, offset: str, symbol: str, file: str, line: str
    ) -> None:
        self._instructions.pop(address, None)
        # The process also watches the libraries of the other workloads.
        if any(fnmatch.fnmatchcase(path, pattern) for pattern in self._patterns):
            function = short_name(symbol, templates=True)
            location = f"{PurePath(file).name}:{line}" if file else None
            self._instructions[address] = Instruction(
                PurePath(path).name, int(offset), int(bits), function, location, _digest(path)
            )


def _digest(path: str) -> str | None:
    try:
        return content_hash(path, Path(path).stat())[:12]
    except OSError:  # A workload may load a library from a file that it then removes.
        return None


def _search_path(workload: Declaration) -> list[str]:
    return [] if is_shipped(workload) else [str(workload.path.parent)]
