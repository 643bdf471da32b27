"""Keeps a worker alive for one workload, and puts tasks to it."""

from __future__ import annotations

from typing import Any

from k2scale.errors import BadInputError
from k2scale.records import Limits
from k2scale.runner.build import Build
from k2scale.runner.catalog import is_shipped
from k2scale.runner.connection import Connection
from k2scale.runner.declaration import Declaration
from k2scale.runner.machine import available_memory
from k2scale.runner.transcript import Transcript
from k2scale.units import GIB

# Loading a library is not what the user's limits are meant for, so these are its least.
_IMPORT_SECONDS = 300.0
_QUESTION_SECONDS = 30.0
_QUESTION_BYTES = 2 * GIB


class CannotRunError(Exception):
    """The build lacks something that the workload needs in order to load at all."""


class WorkerHost:
    def __init__(self, build: Build, workload: Declaration, device: str, limits: Limits) -> None:
        self._build, self._workload, self._limits = build, workload, limits
        self._device = device
        self._connection: Connection | None = None
        self._answering = False

    def ask(self, subject: str, **fields: Any) -> Any:
        """Ask about the workload. One child answers a whole run of questions."""
        seen = self._connect().exchange(
            {"task": "questions", "ask": subject, **fields},
            "answer",
            max(self._limits.memory_bytes, _QUESTION_BYTES),
            max(self._limits.timeout_seconds, _QUESTION_SECONDS),
        )
        self._answering = "exited" not in seen.last
        if "answer" in seen.last:
            return seen.last["answer"]["value"]
        if {"ImportError", "NotImplementedError"} & set(
            seen.last.get("failed", {}).get("types", ())
        ):
            raise CannotRunError(_reason(seen))
        action = "loaded" if subject == "describe" else f"asked for its `{subject}`"
        at_size = f" at size {fields['size']:,}" if "size" in fields else ""
        line = seen.last.get("failed", {}).get("line")
        raise BadInputError(
            f"The workload {self._workload.name} failed when it was {action}{at_size}"
            f"{f', on line {line}' if line else ''}: {_reason(seen)}. Correct the file."
        )

    def probe(self, seconds: float, **fields: Any) -> Transcript:
        connection, limits = self._connect(), self._limits
        if self._answering:
            self._answering = False
            connection.exchange({}, "exited", limits.memory_bytes, _QUESTION_SECONDS)
        command = {
            "task": "probe",
            "memory_bytes": limits.memory_bytes,
            "gpu_memory_bytes": limits.gpu_memory_bytes,
            **fields,
        }
        return connection.exchange(command, "exited", limits.memory_bytes, seconds)

    def close(self) -> None:
        connection, self._connection, self._answering = self._connection, None, False
        if connection:
            connection.close()

    def _connect(self) -> Connection:
        if self._connection and self._connection.alive:
            return self._connection
        self.close()
        self._connection = Connection(self._build)
        workload = self._workload
        opening = {
            "path": str(workload.path),
            "source": workload.source,
            "device": self._device,
            # An import may create a CUDA context, which no fork could use.
            "preload": workload.preload if self._device == "cpu" else [],
            "search_path": [] if is_shipped(workload) else [str(workload.path.parent)],
        }
        budget = max(available_memory(), _QUESTION_BYTES)
        seen = self._connection.exchange(opening, "ready", budget, _IMPORT_SECONDS)
        if "ready" not in seen.last or not self._connection.alive:
            self.close()
            raise CannotRunError(_reason(seen))
        return self._connection


def _reason(seen: Transcript) -> str:
    if "failed" in seen.last:
        failure = seen.last["failed"]
        return " ".join(f"{failure['types'][0]}: {failure['message']}".split()).rstrip(".")
    if seen.kill_reason:
        return f"it was stopped at its {seen.kill_reason} limit"
    last_words = seen.stderr.text().strip().splitlines()[:1]
    return ": ".join(["its process ended", *last_words])[:300]
