"""asv benchmarks over the workloads. Every figure comes from a probe, under its budget."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable, TypeVar

from asv_runner.benchmarks.mark import SkipNotImplemented

from k2scale.asv_plugin.plan import Case, SuitePlan
from k2scale.errors import UnavailableError
from k2scale.limits.find import find_limit
from k2scale.records import Budget, Outcome, Probe
from k2scale.runner.catalog import find_workload
from k2scale.runner.experiment import Build, Experiment, default_memory
from k2scale.runner.machine import require_device
from k2scale.runner.prober import Prober
from k2scale.store import Store
from k2scale.worker.capture import heap_peak

# Raise it when a benchmark comes to mean something else: asv then drops the older results.
_METHOD_VERSION = 1
# Each probe has a deadline of its own, and asv's would cut a search short.
_ASV_TIMEOUT_SECONDS = 86400

F = TypeVar("F", bound=Callable[..., Any])


def benchmark_classes(device: str) -> dict[str, type]:
    """A class for each configured workload that runs on `device` (`cpu` or `cuda`), by name."""
    plan = SuitePlan.from_environment()
    return {
        case.name: _benchmark_class(_Bench(plan, case, device))
        for case in plan.suite.cases
        if device in find_workload(case.workload).devices
    }


class _Bench:
    """One case on one device. Nothing is started until a benchmark asks."""

    def __init__(self, plan: SuitePlan, case: Case, device: str) -> None:
        self.case, self.workload = case, find_workload(case.workload)
        self.on_gpu = device != "cpu"
        self.budget = plan.suite.gpu_memory_bytes if self.on_gpu else plan.suite.memory_bytes
        self.suite, self._device = plan.suite, device
        self._build = Build(plan.build, Path(sys.executable), plan.build_env)

    @functools.cached_property
    def _experiment(self) -> Experiment:
        try:
            device = require_device(self._device)
        except UnavailableError as error:
            raise SkipNotImplemented(str(error)) from error
        timeout = self.suite.timeout_seconds
        # A CUDA context takes gigabytes of the host's memory, which is not what is measured.
        on_card = Budget(default_memory(), timeout, self.budget)
        limits = on_card if self.on_gpu else Budget(self.budget, timeout)
        store = Store(self.suite.store)
        return Experiment(self.case.workload, limits, self.case.options, device, store, fresh=True)

    @functools.cached_property
    def _prober(self) -> Prober:
        # It outlives asv's teardown, which comes between any two samples.
        prober = Prober(self._build, self._experiment)
        atexit.register(prober.close)
        return prober

    def probe(self, size: int, capture: Path | None = None) -> Probe:
        probe = self._prober.probe(size, capture=capture)
        _require_ok(probe.outcome, probe.evidence.summary)
        return probe

    def largest_ok(self) -> int:
        sizes = self.case.smallest, self.case.largest
        limit = find_limit(self._build, self._experiment, *sizes, stop_at_first=True)
        _require_ok(limit.outcome, limit.summary)
        assert limit.largest_ok is not None
        return limit.largest_ok


def _require_ok(outcome: Outcome, why: str) -> None:
    if outcome is Outcome.UNSUPPORTED:
        raise SkipNotImplemented(why)
    if outcome is not Outcome.OK:
        sys.exit(f"{outcome}: {why}")


def _attributes(**attributes: Any) -> Callable[[F], F]:
    def attach(benchmark: F) -> F:
        vars(benchmark).update(attributes)
        return benchmark

    return attach


def _benchmark_class(bench: _Bench) -> type:
    case = bench.case
    settings = "".join(f" {key}={value}" for key, value in sorted(case.options.items()))
    identity = f"{_METHOD_VERSION} workload={bench.workload.version}{settings}"
    search = (
        f"from={case.smallest} to={case.largest} budget={bench.budget} "
        f"timeout={bench.suite.timeout_seconds:g}"
    )

    class Benchmarks:
        params, param_names = (case.sizes,), ("size",)
        version = identity
        timeout = _ASV_TIMEOUT_SECONDS
        _clock = 0.0

        def _operation_clock(self) -> float:
            return self._clock

        # asv's repeats and statistics, on a clock that runs only during the operation itself.
        timer = _operation_clock

        @_attributes(number=1, warmup_time=0, repeat=(2, 5, 10.0))
        def time_operation(self, size: int) -> None:
            self._clock += bench.probe(size).seconds or 0

        @_attributes(unit="bytes")
        def track_peak_memory(self, size: int) -> int | None:
            return bench.probe(size).device_peak_bytes

        @_attributes(unit="bytes")
        def track_heap_peak(self, size: int) -> int:
            if not importlib.util.find_spec("memray"):
                raise SkipNotImplemented("memray is not in this build; `needs` adds it")
            with tempfile.TemporaryDirectory() as folder:
                capture = Path(folder, "capture.bin")
                bench.probe(size, capture)
                return heap_peak(capture)

        # To asv, lower is always better.
        @_attributes(
            unit=f"1/{bench.workload.unit}",
            params=(),
            param_names=(),
            version=f"{identity} {search}",
        )
        def track_limit(self) -> float:
            return 1 / bench.largest_ok()

    Benchmarks.__name__ = case.name
    return Benchmarks
