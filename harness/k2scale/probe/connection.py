"""The runner's hold on a worker: its pipes, its tasks, and the watch over memory and time."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import selectors
import subprocess
import time
from dataclasses import replace
from functools import cached_property
from typing import Any, Sequence

from k2scale.errors import BadInputError, UnavailableError
from k2scale.probe.catalog import PACKAGE_FOLDER, describe_to_worker, is_shipped
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build
from k2scale.probe.machine import available_memory
from k2scale.probe.sampling import sample_below, wakings_below
from k2scale.probe.transcript import Transcript
from k2scale.records import Budget, KillReason
from k2scale.units import GIB
from k2scale.worker.nvidia import pynvml_file
from k2scale.worker.processes import kill_descendants

_FASTEST_GROWTH = 16 * GIB  # bytes a second; it sets how soon to look again
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.05
_PIPE_BYTES = 2**20
# PYTHONOPTIMIZE would remove the asserts of a check.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONOPTIMIZE")
_HUGE_PAGES = re.compile(r"glibc\.malloc\.hugetlb=[1-9]")
# Loading a library is not what the user's limits are meant for, so these are its least.
_IMPORT_SECONDS = 300.0
_QUESTION_SECONDS = 30.0
_QUESTION_BYTES = 2 * GIB


class CannotRunError(Exception):
    """The build lacks something that the workload needs in order to load at all."""


class Connection:
    def __init__(self, build: Build, launcher: Sequence[str] = ()) -> None:
        """`launcher` is a command that the interpreter runs under."""
        child_commands, commands = os.pipe()
        self._reports, child_reports = os.pipe()
        child_fds = (child_commands, child_reports)
        boot = PACKAGE_FOLDER / "worker" / "boot.py"
        try:
            # -u also unbuffers C's stdout, where k2 prints a failed check just before it dies.
            self._process = subprocess.Popen(
                [*launcher, str(build.python), "-u", str(boot), *map(str, child_fds)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=child_fds,
                env=probe_environment(build),
                start_new_session=True,
            )
        except OSError as error:
            os.close(commands)
            os.close(self._reports)
            raise UnavailableError(f"Cannot start {build.python}: {error.strerror}.") from error
        finally:
            for fd in child_fds:
                os.close(fd)
        assert self._process.stdout and self._process.stderr
        self._commands = os.fdopen(commands, "wb")
        self._stdout, self._stderr = self._process.stdout.fileno(), self._process.stderr.fileno()
        self._selector = selectors.DefaultSelector()
        for fd in (self._reports, self._stdout, self._stderr):
            self._selector.register(fd, selectors.EVENT_READ)
        self._unread = b""
        self._root = self._process.pid
        self.alive = True

    def exchange(
        self,
        command: dict[str, Any],
        until: str,
        memory_bytes: int,
        timeout_seconds: float,
        sleep_seconds: float = 0,
    ) -> Transcript:
        """Send a command, and watch until the event `until`, or the end of the child.

        A child that announces itself as a `parent` does the work in a fork, and only that is held
        to the limits. With `sleep_seconds`, a child that sleeps so long is taken to be deadlocked.
        """
        transcript = Transcript()
        start = time.monotonic()
        with contextlib.suppress(BrokenPipeError):
            self._commands.write(json.dumps(command).encode() + b"\n")
            self._commands.flush()
        next_look, awake, wakings = start + _SHORTEST_PAUSE, start, None
        while self.alive and "exited" not in transcript.last:
            if until in transcript.last and not transcript.kill_reason:
                break
            self._read(transcript, next_look - time.monotonic())
            if time.monotonic() >= next_look and "exited" not in transcript.last:
                before, wakings = wakings, wakings_below(self._root) if sleep_seconds else None
                if wakings is None or wakings != before:
                    awake = time.monotonic()
                overdue = time.monotonic() > min(
                    start + timeout_seconds, awake + (sleep_seconds or math.inf)
                )
                next_look = self._enforce(transcript, memory_bytes, overdue) + time.monotonic()
        self._read(transcript, 0)
        transcript.wall_seconds = time.monotonic() - start
        if "ready" in transcript.last:
            self._root = transcript.last["ready"]["pid"]
        return transcript

    def close(self) -> None:
        """Hang up. The worker then ends every process of its own."""
        self.alive = False
        with contextlib.suppress(BrokenPipeError):
            self._commands.close()
        with self._process:
            self._selector.close()
            os.close(self._reports)

    def _enforce(self, transcript: Transcript, memory_bytes: int, overdue: bool) -> float:
        """Kill a child that is past a limit. Returns the seconds until the next look."""
        began, position = time.monotonic(), transcript.position
        root = transcript.last.get("parent", {}).get("pid", self._root)
        sample = sample_below(root, transcript.memory_files, transcript.has_high_water)
        cost = time.monotonic() - began
        self._read(transcript, 0)
        if transcript.position != position:
            return 0  # The sample may belong to either phase.
        transcript.add_sample(sample)
        if not transcript.kill_reason and (overdue or sample.bytes > memory_bytes):
            transcript.kill_reason = (
                KillReason.MEMORY if sample.bytes > memory_bytes else KillReason.DEADLINE
            )
        if transcript.kill_reason:
            kill_descendants(root)
            return _LONGEST_PAUSE
        # Where samples are all that is known of the peak, they come as often as they can.
        unmarked = sample.file_bytes or not transcript.has_high_water
        safe = 0 if unmarked else (memory_bytes - sample.bytes) / _FASTEST_GROWTH
        return max(_SHORTEST_PAUSE, cost, min(safe, _LONGEST_PAUSE))

    def _read(self, transcript: Transcript, wait: float) -> None:
        for key, _ in self._selector.select(max(wait, 0)):
            data = os.read(key.fd, _PIPE_BYTES)
            if not data:
                self._selector.unregister(key.fd)
                self.alive = self.alive and key.fd != self._reports
            elif key.fd == self._reports:
                *lines, self._unread = (self._unread + data).split(b"\n")
                for line in filter(None, lines):
                    # A child that is killed in mid-sentence leaves a torn line.
                    with contextlib.suppress(KeyError, TypeError, ValueError):
                        transcript.add_event(json.loads(line))
            else:
                (transcript.stdout if key.fd == self._stdout else transcript.stderr).add(data)


def probe_environment(build: Build) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED}
    defaults = {"PYTHONDONTWRITEBYTECODE": "1"} if build.info.source == "python" else {}
    return {**defaults, **inherited, **build.env}


def asks_for_huge_pages(build: Build) -> bool:
    return bool(_HUGE_PAGES.search(probe_environment(build).get("GLIBC_TUNABLES", "")))


def with_huge_pages(build: Build) -> Build:
    """Large probes run sooner in this build, but its times and walls are not a user's."""
    tunables = filter(
        None, [probe_environment(build).get("GLIBC_TUNABLES"), "glibc.malloc.hugetlb=1"]
    )
    return replace(build, env={**build.env, "GLIBC_TUNABLES": ":".join(tunables)})


class WorkerHost:
    def __init__(self, build: Build, workload: Declaration, device: str, limits: Budget) -> None:
        self._build, self._workload, self._limits = build, workload, limits
        self._device = device
        on_a_card = () if device == "cpu" else workload.constants.get("GPU_PRELOAD", ())
        self._preload = [*workload.preload, *on_a_card]
        if workload.command:
            # A fork has less of its libraries resident than the script's real process.
            self._preload = []
            self._build = replace(build, env={"PYTHONHASHSEED": "0", **build.env})
        self._connection: Connection | None = None
        self._answering = False
        self.opening = Transcript()
        """What was seen while the server imported the libraries."""

    def ask(self, subject: str, **fields: Any) -> Any:
        """Ask about the workload. One child answers a whole run of questions."""
        # A built-in workload may read a user's graph that is too large for the probes.
        is_trusted = is_shipped(self._workload)
        seen = self._exchange(
            {**self._task("questions"), "ask": subject, **fields},
            "answer",
            max(self._limits.memory_bytes, self._free_bytes if is_trusted else _QUESTION_BYTES),
            max(self._limits.timeout_seconds, _IMPORT_SECONDS if is_trusted else _QUESTION_SECONDS),
        )
        self._answering = "exited" not in seen.last
        if "answer" in seen.last:
            return seen.last["answer"]["value"]
        if {"ImportError", "NotImplementedError"} & set(
            seen.last.get("failed", {}).get("types", ())
        ):
            raise CannotRunError(why_it_ended(seen))
        action = "loaded" if subject == "describe" else f"asked for its `{subject}`"
        at_size = f" at size {fields['size']:,}" if "size" in fields else ""
        line = seen.last.get("failed", {}).get("line")
        raise BadInputError(
            f"The workload {self._workload.name} failed when it was {action}{at_size}"
            f"{f', on line {line}' if line else ''}: {why_it_ended(seen)}. Correct the file."
        )

    @cached_property
    def _free_bytes(self) -> int:
        """A trace asks hundreds of questions, and reading this takes longer than each."""
        return available_memory()

    def probe(self, seconds: float, **fields: Any) -> Transcript:
        connection, limits = self._without_questions(), self._limits
        command = {
            **self._task("probe"),
            "memory_bytes": limits.memory_bytes,
            "gpu_memory_bytes": limits.gpu_memory_bytes,
            "pynvml": None if self._device == "cpu" else pynvml_file(),
            **fields,
        }
        return connection.exchange(command, "exited", limits.memory_bytes, seconds)

    def close(self) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        connection, self._connection, self._answering = self._connection, None, False
        if connection:
            connection.close()

    def _task(self, name: str) -> dict[str, Any]:
        return {"task": name}

    def _without_questions(self) -> Connection:
        """The connection, ready for a new child."""
        connection = self._connect()
        if self._answering:
            self._answering = False
            connection.exchange({}, "exited", self._limits.memory_bytes, _QUESTION_SECONDS)
        return connection

    def _exchange(
        self, command: dict[str, Any], until: str, memory_bytes: int, seconds: float
    ) -> Transcript:
        return self._connect().exchange(command, until, memory_bytes, seconds)

    def _connect(self) -> Connection:
        if self._connection and self._connection.alive:
            return self._connection
        self.hang_up()
        self._connection = Connection(self._build)
        opening = {
            "workload": describe_to_worker(self._workload),
            "device": self._device,
            "preload": self._preload,
        }
        budget = max(available_memory(), _QUESTION_BYTES)
        self.opening = seen = self._connection.exchange(opening, "ready", budget, _IMPORT_SECONDS)
        if "ready" in seen.last and self._connection.alive:
            return self._connection
        self.hang_up()
        if self._device == "cpu" or not self._preload:
            raise CannotRunError(why_it_ended(seen))
        # An import has failed or started CUDA, so each probe must import for itself.
        self._preload = []
        return self._connect()


class SharedHost(WorkerHost):
    """Serves one workload after another, if they import the same modules. `hang_up` ends it."""

    def turned_to(self, workload: Declaration) -> SharedHost:
        self._workload = workload
        return self

    def close(self) -> None:
        if self._connection and self._connection.alive:
            self._without_questions()

    def _task(self, name: str) -> dict[str, Any]:
        return {"task": name, "instead": describe_to_worker(self._workload)}


def why_it_ended(seen: Transcript) -> str:
    failure, printed = seen.last.get("failed"), seen.stderr.text().strip().splitlines()
    if failure and not (printed and "SystemExit" in failure["types"]):
        return " ".join(f"{failure['types'][0]}: {failure['message']}".split()).rstrip(".")
    if seen.kill_reason:
        return f"it was stopped at its {seen.kill_reason} limit"
    # A crash begins with its cause. An exit, such as argparse's, ends with it.
    has_exited = failure or ("exited" in seen.last and os.WIFEXITED(seen.last["exited"]["status"]))
    last_words = printed[-1:] if has_exited else printed[:1]
    return ": ".join(["its process ended", *last_words])[:300].rstrip(".")
