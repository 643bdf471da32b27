"""The one traced process of a build. Each workload runs in a fork of it, which may die alone."""

from __future__ import annotations

import shutil
import tempfile
import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from k2scale.errors import UnavailableError, own_errors
from k2scale.predict.coverage import Coverage
from k2scale.predict.exchange import Exchange, RehearsalLog, RehearsalPlan, Report, TracePoint
from k2scale.predict.libraries import Selection
from k2scale.predict.outputs import Output, read_output
from k2scale.predict.toolchain import tracer_command
from k2scale.probe.catalog import describe_to_worker, is_shipped
from k2scale.probe.connection import Connection, WorkerHost, why_it_ended
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build
from k2scale.probe.machine import available_memory
from k2scale.probe.transcript import Transcript
from k2scale.progress import Progress
from k2scale.records import Budget, Conditions, Counts, KillReason, Outcome, Probe, PythonLine
from k2scale.worker.own_code import LINE_BITS

# Valgrind runs one thread at a time, and a loop that is not split up has plainer laws.
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "passive",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    # Or a progress bar would print more in a slower run, and outputs could not be compared.
    "TQDM_MININTERVAL": "1e9",
    # Or memset would use one instruction that valgrind repeats, and counts, for each byte.
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-ERMS",
}
_IMPORT_SECONDS = 1800.0
# A run has hung once it has taken this long, and this many times the slowest one before it.
_HANG_SECONDS, _HANG_FACTOR = 60, 50
_SLEEP_SECONDS = 1
_WARM_UP_SECONDS = 600.0
_PLACEHOLDER_OF_ROOT = "/././."  # of tool/shadow.c


class Runs(Protocol):
    """Whatever turns a size into a run: a prober, or a line through several axes."""

    conditions: Conditions

    def probe(self, size: int, *, fresh: bool = False) -> Probe: ...

    def counts(self, size: int) -> Counts: ...

    def axes_at(self, size: int) -> Collection[object]: ...


class TracedProcess:
    """Started on first use, with the imports of all its workloads: they are most of its cost."""

    def __init__(
        self,
        build: Build,
        selection: Selection,
        workloads: Sequence[Declaration],
        progress: Progress,
    ) -> None:
        self.build, self.selection = build, selection
        self.opening = Transcript()
        self.turn = threading.RLock()
        """Where threads share it, each holds this for as long as its workload's fork lives."""
        self._workloads, self._progress = workloads, progress
        self._connection: Connection | None = None
        self._obstacle: UnavailableError | None = None

    def __enter__(self) -> TracedProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Raises UnavailableError, and from then on at once."""
        if not (self._obstacle or (self._connection and self._connection.alive)):
            self.close()
            try:
                self._launch()
            except UnavailableError as error:
                self._obstacle = error
        if self._obstacle:
            raise self._obstacle

    def give_up(self) -> None:
        """From any thread. No further run begins."""
        self._obstacle = UnavailableError("Tracing was given up.")

    def _launch(self) -> None:
        build = replace(self.build, env={**self.build.env, **_ENVIRONMENT})
        with own_errors():
            command = tracer_command(self.selection, self._progress)
        self.file = Exchange()
        self._copies = tempfile.TemporaryDirectory(prefix="k2scale-", ignore_cleanup_errors=True)
        copies = Path(self._copies.name).resolve()
        self.set_up_layer, self.layer = copies / "set-up", copies / "rehearsal"
        """The folders of tool/shadow.c: for a workload's fork, and for each rehearsal in that."""
        self._connection = Connection(build, [*command, f"--exchange={self.file.path}"])
        workloads = self._workloads
        folders = [name for own in workloads for name in describe_to_worker(own)["search_path"]]
        opening = {
            "workload": {"path": "", "source": "", "search_path": folders, "command": None},
            "device": "cpu",
            "preload": [entry for workload in workloads for entry in workload.preload],
            "shared": True,
        }
        self.opening = self.exchange(opening, "ready", available_memory(), _IMPORT_SECONDS)
        if "ready" not in self.opening.last:
            raise UnavailableError(
                f"The tracer cannot run {build.info.label}: {why_it_ended(self.opening)}."
            )

    def exchange(
        self,
        command: dict[str, Any],
        until: str,
        memory_bytes: int,
        seconds: float,
        sleep_seconds: float = 0,
    ) -> Transcript:
        assert self._connection
        return self._connection.exchange(command, until, memory_bytes, seconds, sleep_seconds)

    def close(self) -> None:
        """It starts again if it is needed again."""
        connection, self._connection = self._connection, None
        if connection:
            connection.close()
            self.file.close()
            self._copies.cleanup()


class TracedHost(WorkerHost):
    """Makes a Prober's probes traced runs or rehearsals. They share a fork, until a run fails."""

    def __init__(
        self,
        process: TracedProcess,
        workload: Declaration,
        limits: Budget,
        counting: bool = False,
    ) -> None:
        """With `counting` it keeps no ranges, and counts instructions instead."""
        super().__init__(process.build, workload, "cpu", limits)
        self.transcripts: list[Transcript] = []
        """Those that tell what the workload has read."""
        self.points: dict[int, TracePoint] = {}
        """By key, in the order in which they first ran."""
        self.coverage = Coverage(process.selection)
        self.is_deterministic = is_shipped(workload)
        """The built-in workloads are seeded."""
        self.has_own_code = not is_shipped(workload)
        self._process, self._counting = process, counting
        self._plan: RehearsalPlan | None = None
        self._checking, self._is_cheap, self._slowest = False, False, 0.0
        self._traced_sizes: set[int] = set()
        self._latest, self._skews_clocks = Transcript(), False
        self._first_pass: dict[str, Any] = {}
        self._untraced_points: list[TracePoint] = []

    def trace(self, prober: Runs, size: int) -> tuple[Probe, Report | None]:
        """One run. There is a report if the operation finished."""
        self._plan = None
        probe, report = prober.probe(size, fresh=True), self._process.file.read_report()
        if probe.outcome is Outcome.OK:
            self._traced_sizes.add(size)
            self._slowest = max(self._slowest, probe.wall_seconds)
            if report is None:
                raise UnavailableError(
                    f"{self._process.build.python} starts another program, which is not traced. "
                    "Give --python the interpreter itself, as `sys.executable` names it."
                )
        self.coverage.add_run(probe, report, self._latest)
        # The tool describes a point once, and a library may count as traced only in a later run.
        points = [*self._untraced_points, *(report.new_points if report else ())]
        untraced = self.coverage.untraced_paths
        self._untraced_points = [point for point in points if point.code.path in untraced]
        self.points |= {point.key: point for point in points if point.code.path not in untraced}
        return probe, report

    def rehearse(
        self, prober: Runs, size: int, plan: RehearsalPlan, check: bool, skews_clocks: bool
    ) -> tuple[Probe, RehearsalLog, Output | None]:
        self._skews_clocks = skews_clocks
        self._plan, self._checking, self._is_cheap = plan, check, size in self._traced_sizes
        probe, log = prober.probe(size, fresh=True), self._process.file.read_log()
        output = read_output(self._latest, self._process.layer)
        shutil.rmtree(self._process.layer, ignore_errors=True)
        if log.obstacle:
            self.coverage.obstacles.add(log.obstacle)
        return probe, log, output

    def probe(self, seconds: float, **fields: Any) -> Transcript:
        if self._slowest:
            seconds = min(seconds, max(_HANG_SECONDS, _HANG_FACTOR * self._slowest))
        self._process.start()
        if self._workload.command:
            self._prepare_script(self._first_pass or fields)
        self._process.file.begin(self._plan)
        arms_set_up = self._plan and any(injection.of_set_up for injection in self._plan.injections)
        command = {
            **fields,
            "check": self._checking,
            "locate": bool(self._plan and self._plan.locates),
            "count": self._counting,
            "rehearse": bool(self._plan),
            "skews_clocks": self._skews_clocks,
            "set_up_layer": str(self._process.set_up_layer),
            "layer": str(self._process.layer),
            # A size that was traced is cheap, so its inputs can be made before the fork.
            "keep_inputs": self._is_cheap and not arms_set_up,
        }
        self._latest = seen = self._exchange(command, "traced", self._limits.memory_bytes, seconds)
        if self._plan and self._process.file.read_log().overdue:
            seen.kill_reason = KillReason.DEADLINE
        if "traced" in seen.last:
            self._first_pass = self._first_pass or fields
        return seen

    def _prepare_script(self, fields: dict[str, Any]) -> None:
        """No traced run is to import its modules, or to find the files of an earlier one."""
        layer = self._process.set_up_layer
        if not self._answering:
            command = {**fields, "warm_up": True, "set_up_layer": str(layer)}
            self._exchange(command, "traced", self._limits.memory_bytes, _WARM_UP_SECONDS)
        if self._answering and not (layer / "root").is_symlink():
            shutil.rmtree(layer / "root")
            (layer / "root").symlink_to(_PLACEHOLDER_OF_ROOT)

    def locate(self, prober: Runs, size: int, plan: RehearsalPlan) -> dict[int, PythonLine]:
        """By key, the user's line at which each of the plan's points was largest."""
        log = self.rehearse(prober, size, plan, check=False, skews_clocks=False)[1]
        seen = self._latest
        self.transcripts.append(seen)

        def line_of(number: int) -> PythonLine:
            place, line = divmod(number, 1 << LINE_BITS)
            file = seen.last["own_files"]["files"][place - 1]
            return seen.python_line([(file, line)], [self._workload.path.parent])

        return {key: line_of(number) for key, number in log.lines.items() if number}

    def close(self) -> None:
        if self._answering:
            self._answering = False
            self._process.exchange({}, "exited", self._limits.memory_bytes, _IMPORT_SECONDS)

    def _exchange(
        self, command: dict[str, Any], until: str, memory_bytes: int, seconds: float
    ) -> Transcript:
        self._process.start()
        if not self._answering:  # A new fork begins.
            shutil.rmtree(self._process.set_up_layer, ignore_errors=True)
        self._answering = False
        self.opening, workload = self._process.opening, self._workload
        command = {**command, "task": "trace", "workload": describe_to_worker(workload)}
        # A rehearsal that ends one thread of a pool leaves the others waiting for ever.
        sleep = _SLEEP_SECONDS + 2 * self._slowest if command.get("rehearse") else 0
        seen = self._process.exchange(command, until, memory_bytes, seconds, sleep)
        ending = seen.last.get("exited")
        self._answering = ending.get("parent_lives", False) if ending else until in seen.last
        if seen.reads or not self.transcripts:
            self.transcripts.append(seen)
        return seen
