"""`first-run`: as much as a time limit allows, breadth first (docs/gpu.md).

harness/atlas/expect.py writes the predictions. They choose sizes, and never stand for a result.
"""

from __future__ import annotations

import contextlib
import json
import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable, Sequence

from k2scale.errors import BadInputError
from k2scale.findings.answer import Answer
from k2scale.findings.expectations import (
    Expectation,
    ExpectedLimit,
    ExpectedMemory,
    describe_probe,
)
from k2scale.first_run.sharing import Job, Room, run_side_by_side
from k2scale.probe.catalog import builtin_workloads, find_workload
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build, Experiment, OutOfTimeError
from k2scale.probe.machine import find_gpu
from k2scale.probe.prober import probe_once
from k2scale.records import Limit, Outcome, Probe
from k2scale.search.find import find_limit
from k2scale.search.scale import Scaling, measure_scaling
from k2scale.units import GIB, format_bytes
from k2scale.worker import nvidia

PREDICTIONS = Path(__file__).with_name("predictions.json")

# For k2, torch and CuPy: a size that any card holds, and one that the small budget does not.
_CHECKED_SIZES = {
    "index-ragged": (10**6, 10**9),
    "torch-index": (10**6, 4 * 10**9),
    "cupy-spgemm": (10**5, 10**9),
}
_SMALL_CARD_BYTES = 3 * GIB
_SMALL_HOST_BYTES = GIB
_OUT_OF_TIME = "The time ran out."
# Loading a library takes seconds, so a shorter turn would get little done.
_SHORTEST_TURN_SECONDS = 30.0


@dataclass(frozen=True)
class MachineCheck:
    name: str
    passed: bool | None
    """None where it could not be tried."""
    detail: str


@dataclass
class WorkloadRun:
    workload: str
    scaling: Scaling | None = None
    largest_point: Probe | None = None
    """Of the scaling, also while that is unfinished."""
    limit: Limit | None = None
    obstacle: str = ""
    """Why it cannot run here."""
    first_probe: Probe | None = None
    """It may have shared the device."""

    @property
    def pending(self) -> bool:
        return not (self.obstacle or self.limit)


@dataclass(frozen=True)
class PredictionTest:
    expected: Expectation
    verdict: Answer
    """`fail` where a probe contradicts the prediction."""
    detail: str


@dataclass
class FirstRun:
    device: str
    workloads: list[WorkloadRun]
    checks: list[MachineCheck] = field(default_factory=list)
    predictions: list[PredictionTest] = field(default_factory=list)


def choose_workloads(references: list[str]) -> dict[str, Declaration]:
    """By default the built-in ones: k2's first, and among those index and compose."""
    if references:
        return {name: find_workload(name) for name in references}
    workloads = sorted(
        builtin_workloads(),
        key=lambda own: ("k2" not in own.preload, own.name not in ("index-ragged", "compose-hlg")),
    )
    return {workload.name: workload for workload in workloads}


def load_predictions() -> tuple[list[ExpectedLimit], list[ExpectedMemory]]:
    fields = json.loads(PREDICTIONS.read_text(encoding="utf-8"))
    limits = [ExpectedLimit(**entry) for entry in fields["limits"]]
    return limits, [ExpectedMemory(**entry) for entry in fields["memory"]]


def measure_all(
    build: Build,
    template: Experiment,
    workloads: dict[str, Declaration],
    minutes: float,
    largest: int | None = None,
) -> FirstRun:
    """Run again, it finds its probes stored and goes on from there."""
    if not 0 < minutes < math.inf:
        raise BadInputError(f"--minutes {minutes:g} is out of range. Give a number above 0.")
    device = template.device
    runs = [WorkloadRun(k, obstacle=_obstacle(v, build, device)) for k, v in workloads.items()]
    result = FirstRun(device, runs, [] if device == "cpu" else _check_driver(device))
    template = replace(template, stop_at=time.monotonic() + 60 * minutes)
    session = _Session(build, template, largest, Room.of(device), result)
    session.run_each_once()
    for expectations in load_predictions():
        session.test(expectations)
    session.check_budgets()
    session.take_turns(session.measure_curve)
    session.take_turns(session.search)
    return result


@dataclass(frozen=True)
class _Session:
    build: Build
    template: Experiment
    largest: int | None
    room: Room
    result: FirstRun

    @property
    def pending(self) -> list[WorkloadRun]:
        return [run for run in self.result.workloads if run.pending]

    def run_each_once(self) -> None:
        runs = self.pending
        jobs = [
            Job(
                replace(self.template, workload=run.workload),
                _CHECKED_SIZES.get(run.workload, ())[:1],
                largest=self.largest,
            )
            for run in runs
        ]
        run_side_by_side(self.build, jobs, self.room)
        for run, job in zip(runs, jobs):
            run.first_probe = probe = next(iter(job.probes.values()), None)
            run.obstacle = (
                describe_probe(probe) if probe and not probe.workload_loaded else job.error
            )
            if run.workload in _CHECKED_SIZES:
                self.result.checks.append(_check_measurement(run))

    def test(self, expectations: Sequence[Expectation]) -> None:
        kind, names = self.template.device.partition(":")[0], {run.workload for run in self.pending}
        own = [one for one in expectations if one.device == kind and one.workload in names]
        jobs = [
            Job(
                replace(self.template, workload=expected.workload, options=expected.options),
                expected.sizes,
                expected.needs_bytes,
                error=self._excess(expected),
            )
            for expected in own
        ]
        run_side_by_side(self.build, [job for job in jobs if not job.error], self.room)
        for expected, job in zip(own, jobs):
            verdict, seen = expected.judge(job.probes)
            reason = job.error or ("" if job.is_done else _OUT_OF_TIME)
            test = PredictionTest(expected, verdict, f"{seen} {reason}".strip())
            self.result.predictions.append(test)

    def _excess(self, expected: Expectation) -> str:
        """Why it cannot be tested here."""
        limits, card = self.template.limits, self.room.card_bytes
        budget = limits.memory_bytes if card is None else min(card, limits.gpu_memory_bytes or card)
        if max(expected.sizes) > (self.largest or math.inf):
            return "It lies above --to."
        if expected.needs_bytes > budget:
            return f"It needs about {format_bytes(expected.needs_bytes)}."
        return ""

    def check_budgets(self) -> None:
        """These probes run out of memory on purpose, so they run alone."""
        if self.template.device == "cpu":
            small = replace(self.template.limits, memory_bytes=_SMALL_HOST_BYTES)
        else:
            small = replace(self.template.limits, gpu_memory_bytes=_SMALL_CARD_BYTES)
        for workload in (run.workload for run in self.pending if run.workload in _CHECKED_SIZES):
            experiment = replace(self.template, workload=workload, limits=small)
            passed, detail = None, _OUT_OF_TIME
            if time.monotonic() < experiment.stop_at:
                with contextlib.suppress(OutOfTimeError):
                    probe = probe_once(self.build, experiment, _CHECKED_SIZES[workload][1])
                    budget = format_bytes(probe.device_budget_bytes or 0)
                    passed = probe.outcome is Outcome.OOM
                    detail = f"Under {budget}: {describe_probe(probe)}"
            self.result.checks.append(MachineCheck(f"{workload} keeps a budget", passed, detail))

    def take_turns(self, measure: Callable[[Experiment, WorkloadRun], None]) -> None:
        """So no slow workload uses up the time of all those after it."""
        waiting = self.pending
        while waiting and (left := self.template.stop_at - time.monotonic()) > 0:
            turn = min(left, max(left / len(waiting), _SHORTEST_TURN_SECONDS))
            run, end = waiting.pop(0), time.monotonic() + turn
            try:
                measure(replace(self.template, workload=run.workload, stop_at=end), run)
            except OutOfTimeError as error:
                run.largest_point = run.largest_point if run.scaling else error.largest_pass
                waiting.append(run)
            except BadInputError as error:
                run.obstacle = str(error)

    def measure_curve(self, experiment: Experiment, run: WorkloadRun) -> None:
        run.scaling = measure_scaling(self.build, experiment, None, self.largest)
        if run.scaling.stopped_by and not run.scaling.points:
            run.obstacle = describe_probe(run.scaling.stopped_by)
        else:
            run.largest_point = run.scaling.points[-1]

    def search(self, experiment: Experiment, run: WorkloadRun) -> None:
        # The tracer runs on the CPU, so it need not use the time with a card.
        run.limit = find_limit(self.build, experiment, None, self.largest)


def _obstacle(workload: Declaration, build: Build, device: str) -> str:
    """What is known without loading it."""
    if device.partition(":")[0] not in workload.devices:
        return f"It runs only on: {' and '.join(workload.devices)}."
    return "It needs k2." if "k2" in workload.preload and build.info.package != "k2" else ""


def _check_driver(device: str) -> list[MachineCheck]:
    gpu = find_gpu(device)
    card = (
        f"{gpu.name}, {format_bytes(gpu.total_bytes)}, compute capability {gpu.capability}. "
        f"The driver runs CUDA up to {nvidia.newest_cuda()}."
    )
    usage = nvidia.usage(gpu)
    if usage:
        shares = f"Other processes hold {format_bytes(usage.used_bytes)}."
    else:
        cause = "NVML does not answer" if nvidia.pynvml_file() else "nvidia-ml-py is not installed"
        shares = f"{cause}, so the CUDA context and other processes' memory count as 0."
    return [MachineCheck("card", True, card), MachineCheck("NVML", bool(usage) or None, shares)]


def _check_measurement(run: WorkloadRun) -> MachineCheck:
    """A library that fails this check runs no further."""
    name, probe = f"{run.workload} is measured", run.first_probe
    if not probe:
        if run.obstacle:
            return MachineCheck(f"{run.workload} loads", False, run.obstacle)
        return MachineCheck(name, None, _OUT_OF_TIME)
    if probe.outcome is not Outcome.OK:
        run.obstacle = describe_probe(probe)
        missing = probe.outcome is Outcome.UNSUPPORTED
        return MachineCheck(name, None if missing else False, run.obstacle)
    peak, device = probe.device_peak_bytes or 0, probe.conditions.device
    detail = f"Size {probe.size:,} added {format_bytes(peak)} on {device}."
    if probe.peak_sampled:
        detail += " The host's memory is sampled."
    if probe.unchecked:
        detail += f" {probe.evidence.summary}"
    # On the CPU a brief peak may fall between two samples. A card's pools count every byte.
    return MachineCheck(name, probe.checked and (device == "cpu" or peak > 0), detail)
