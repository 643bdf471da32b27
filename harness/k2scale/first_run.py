"""`first-run`: machine checks, then curves and limits, as far as a time limit allows."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field, replace

from k2scale.errors import BadInputError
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

# For torch, CuPy and k2: a size that any card holds, and one that the small budget does not.
_CHECKED_SIZES = {
    "torch-index": (10**6, 4 * 10**9),
    "cupy-spgemm": (10**5, 10**9),
    "index-ragged": (10**6, 10**9),
}
_SMALL_CARD_BYTES = 3 * GIB
_SMALL_HOST_BYTES = GIB
# Loading a library takes seconds, so a shorter turn would get little done.
_SHORTEST_TURN_SECONDS = 90.0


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

    @property
    def pending(self) -> bool:
        return not (self.obstacle or self.limit)


@dataclass
class FirstRun:
    device: str
    workloads: list[WorkloadRun]
    checks: list[MachineCheck] = field(default_factory=list)


def choose_workloads(references: list[str]) -> dict[str, Declaration]:
    """By default the built-in ones, with those of the checks first."""
    names = references or [*_CHECKED_SIZES, *(workload.name for workload in builtin_workloads())]
    return {name: find_workload(name) for name in names}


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
    end, device = time.monotonic() + 60 * minutes, template.device
    runs = [WorkloadRun(k, obstacle=_obstacle(v, build, device)) for k, v in workloads.items()]
    result = FirstRun(device, runs, [] if device == "cpu" else _check_driver(device))
    for run in runs:
        if run.workload in _CHECKED_SIZES and run.pending:
            experiment = replace(template, workload=run.workload, stop_at=end)
            try:
                _check_library(build, experiment, run, result.checks)
            except OutOfTimeError:
                result.checks.append(MachineCheck(run.workload, None, "The time ran out."))
            except BadInputError as error:
                run.obstacle = str(error)
                result.checks.append(MachineCheck(f"{run.workload} loads", False, run.obstacle))
    # Workloads take turns, so that no slow one uses up the time of all those after it.
    waiting = [run for run in runs if run.pending]
    while waiting and (left := end - time.monotonic()) > 0:
        turn = min(left, max(left / len(waiting), _SHORTEST_TURN_SECONDS))
        run = waiting.pop(0)
        experiment = replace(template, workload=run.workload, stop_at=time.monotonic() + turn)
        try:
            _measure(build, experiment, run, largest)
        except OutOfTimeError as error:
            run.largest_point = run.largest_point if run.scaling else error.largest_pass
            waiting.append(run)
        except BadInputError as error:
            run.obstacle = str(error)
    return result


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


def _check_library(
    build: Build, experiment: Experiment, run: WorkloadRun, checks: list[MachineCheck]
) -> None:
    fitting, too_large = _CHECKED_SIZES[run.workload]
    probe = probe_once(build, experiment, fitting)
    name = f"{run.workload} is measured"
    if probe.outcome is not Outcome.OK:
        run.obstacle = _cause(probe)
        missing = probe.outcome is Outcome.UNSUPPORTED
        checks.append(MachineCheck(name, None if missing else False, run.obstacle))
        return
    peak, on_cpu = probe.device_peak_bytes or 0, experiment.device == "cpu"
    detail = f"Size {fitting:,} added {format_bytes(peak)} on {experiment.device}."
    if probe.peak_sampled:
        detail += " The host's memory is sampled."
    if probe.unchecked:
        detail += f" {probe.evidence.summary}"
    # On the CPU a brief peak may fall between two samples. A card's pools count every byte.
    checks.append(MachineCheck(name, probe.checked and (on_cpu or peak > 0), detail))

    if on_cpu:
        small = replace(experiment.limits, memory_bytes=_SMALL_HOST_BYTES)
    else:
        small = replace(experiment.limits, gpu_memory_bytes=_SMALL_CARD_BYTES)
    probe = probe_once(build, replace(experiment, limits=small), too_large)
    detail = f"Under {format_bytes(probe.device_budget_bytes or 0)}: {_cause(probe)}"
    checks.append(
        MachineCheck(f"{run.workload} keeps a budget", probe.outcome is Outcome.OOM, detail)
    )


def _measure(build: Build, experiment: Experiment, run: WorkloadRun, largest: int | None) -> None:
    run.scaling = run.scaling or measure_scaling(build, experiment, None, largest)
    if run.scaling.stopped_by and not run.scaling.points:
        run.obstacle = _cause(run.scaling.stopped_by)
    else:
        run.largest_point = run.scaling.points[-1]
        # The tracer runs on the CPU, so it need not use the time with a card.
        run.limit = find_limit(build, experiment, None, largest)


def _cause(probe: Probe) -> str:
    return f"{probe.outcome} at {probe.size:,}. {probe.evidence.summary}".strip()
