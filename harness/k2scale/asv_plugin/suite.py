"""asv benchmarks over the workloads. Each figure comes from a probe or a trace, under a budget."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import inspect
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable, ClassVar, Mapping, Sequence

from asv_runner.benchmarks.mark import SkipNotImplemented

from k2scale import api
from k2scale.asv_plugin.plan import BenchmarkCase, SuitePlan, TracedValue
from k2scale.errors import UnavailableError
from k2scale.findings.missing import largest_shown_to_pass
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Build
from k2scale.probe.machine import require_device
from k2scale.probe.prober import Prober
from k2scale.records import Outcome, Probe
from k2scale.search.find import Effort
from k2scale.worker.capture import heap_peak

# Raise it when a benchmark comes to mean something else: asv then drops the older results.
_METHOD_VERSION = 1
# Each probe has a deadline of its own, and asv's would cut a search short.
_ASV_TIMEOUT_SECONDS = 86400

Benchmark = Callable[..., Any]


class Operation:
    """A subclass gets the benchmarks `DEVICE.ITS_NAME.MEASURE`. asv's website shows it."""

    workload: ClassVar[str | os.PathLike[str]]
    """A built-in workload's name, or the path of a workload file."""
    options: ClassVar[Mapping[str, Any]] = {}
    sizes: ClassVar[Sequence[int]]
    """For time and memory. The first must pass in every build, as asv cannot compare a failure."""
    smallest: ClassVar[int | None] = None
    largest: ClassVar[int | None] = None
    """The range of the search for `track_limit`."""
    real_size: ClassVar[int | None] = None
    """A size that users reach, at which `track_overflow` is predicted. It is never run."""

    def __init_subclass__(cls) -> None:
        plan = SuitePlan.from_environment()
        options = {key: str(value) for key, value in cls.options.items()}
        bounds = cls.smallest, cls.largest, cls.real_size
        case = BenchmarkCase(
            cls.__name__, os.fspath(cls.workload), options, list(cls.sizes), *bounds
        )
        replaced = any(other.name == case.name for other in plan.suite.cases)
        is_active = plan.suite.usual_cases and not replaced
        # Also when there are none, those of a parent class must not show through.
        for name, benchmark in _on_every_device(plan, case, inspect.getsource(cls)).items():
            setattr(cls, name, benchmark if is_active else None)


def configured_benchmarks() -> type:
    """One class with the benchmarks of every workload that asv.conf.json spells out."""
    plan = SuitePlan.from_environment()
    methods = {
        f"{case.name}_{name}": benchmark
        for case in plan.suite.cases
        for name, benchmark in _on_every_device(plan, case).items()
    }
    return type("Configured", (), methods)


def benchmark_classes(device: str) -> dict[str, type]:
    """A class for each configured workload that runs on `device` (`cpu` or `cuda`), by name."""
    plan = SuitePlan.from_environment()
    cases = {case.name: case for case in (*plan.suite.usual_cases, *plan.suite.cases)}
    return {
        name: type(name, (), _Measures(plan, case, device).benchmarks())
        for name, case in cases.items()
        if device in find_workload(case.workload).devices
    }


def _on_every_device(
    plan: SuitePlan, case: BenchmarkCase, source: str = ""
) -> dict[str, Benchmark]:
    methods = {}
    for device in find_workload(case.workload).devices:
        for name, benchmark in _Measures(plan, case, device).benchmarks(source).items():
            vars(benchmark)["benchmark_name"] = f"{device}.{case.name}.{name}"
            methods[f"{name}_on_{device}"] = benchmark
    return methods


class _Measures:
    """One case on one device. Nothing is started until a benchmark asks."""

    def __init__(self, plan: SuitePlan, case: BenchmarkCase, device: str) -> None:
        self._plan, self._case, self._device = plan, case, device
        self._build = Build(plan.build, Path(sys.executable), plan.build_env)
        self._clock = 0.0

    def time_operation(self, size: int) -> None:
        self._clock += self._probe(size).seconds or 0

    def track_peak_memory(self, size: int) -> int | None:
        return self._probe(size).device_peak_bytes

    def track_heap_peak(self, size: int) -> int:
        if not importlib.util.find_spec("memray"):
            raise SkipNotImplemented(
                "memray is not in this build; add it to `needs`, or install it"
            )
        with tempfile.TemporaryDirectory() as folder:
            capture = Path(folder, "capture.bin")
            self._probe(size, capture)
            return heap_peak(capture)

    def track_limit(self) -> float:
        limit = api.find_limit(
            self._case.workload,
            build=self._build,
            smallest=self._case.smallest,
            largest=self._case.largest,
            effort=Effort(trace=False),
            stop_at_first=True,
            **self._settings,
        )
        _require_ok(limit.outcome, limit.summary)
        shown = largest_shown_to_pass(limit)
        if shown is None:
            sys.exit(f"No size was shown to pass. {limit.summary}")
        return 1 / shown  # To asv, lower is always better.

    def track_overflow(self) -> float:
        return self._traced(None).percent

    def track_instructions(self, size: int) -> int:
        return self._traced(size).instructions

    def benchmarks(self, source: str = "") -> dict[str, Benchmark]:
        """The measures as methods for a class of asv's, with the attributes that it reads."""
        case, suite, workload = self._case, self._plan.suite, find_workload(self._case.workload)
        unit = workload.unit_with(case.options)
        budget = suite.memory_bytes if self._device == "cpu" else suite.gpu_memory_bytes
        settings = "".join(f" {key}={value}" for key, value in sorted(case.options.items()))
        version = f"{_METHOD_VERSION} workload={workload.version}{settings}"
        search = f"from={case.smallest} to={case.largest} budget={budget}"
        common = {
            "version": version,
            "timeout": _ASV_TIMEOUT_SECONDS,
            "pretty_source": source or workload.source,
        }
        sized = {**common, "params": [case.sizes], "param_names": ["size"]}
        attributes: dict[str, dict[str, Any]] = {
            # asv's repeats and statistics, on a clock that runs only during the operation itself.
            "time_operation": {
                **sized,
                "timer": lambda: self._clock,
                "number": 1,
                "warmup_time": 0,
                "repeat": (2, 5, 10.0),
            },
            "track_peak_memory": {**sized, "unit": "bytes", "is_noisy": True},
            "track_heap_peak": {**sized, "unit": "bytes"},
            "track_limit": {
                **common,
                "unit": f"1/{unit}",
                "version": f"{version} {search} timeout={suite.timeout_seconds:g}",
            },
        }
        if self._device == "cpu":
            attributes["track_instructions"] = {
                **sized,
                "unit": "instructions",
                "counted_case": asdict(case),
            }
        if case.real_size and self._device == "cpu":
            attributes["track_overflow"] = {
                **common,
                "unit": f"% of range at {case.real_size:.3g}",
                "version": f"{version} size={case.real_size}",
                "traced_case": asdict(case),
            }
        return {name: _method(getattr(self, name), own) for name, own in attributes.items()}

    @functools.cached_property
    def _settings(self) -> api.RunSettings:
        try:
            device = require_device(self._device)
        except UnavailableError as error:
            raise SkipNotImplemented(str(error)) from error
        return {**self._plan.suite.settings(self._case, device), "fresh": True}

    @functools.cached_property
    def _prober(self) -> Prober:
        # It outlives asv's teardown, which comes between any two samples.
        prober = Prober(self._build, api.make_experiment(self._case.workload, **self._settings))
        atexit.register(prober.close)
        return prober

    def _traced(self, size: int | None) -> TracedValue:
        (value,) = (v for v in self._plan.traced if (v.case, v.size) == (self._case.name, size))
        if value.is_unknown:
            raise SkipNotImplemented(value.summary)
        _require_ok(value.outcome, value.summary)
        return value

    def _probe(self, size: int, capture: Path | None = None) -> Probe:
        probe = self._prober.probe(size, capture=capture)
        _require_ok(probe.outcome, probe.evidence.summary)
        return probe


def _method(measure: Benchmark, attributes: Mapping[str, Any]) -> Benchmark:
    def benchmark(_instance: object, *size: int) -> Any:
        return measure(*size)

    vars(benchmark).update(attributes)
    benchmark.__qualname__ = measure.__name__  # Or asv puts "class <locals>" over its source.
    return benchmark


def _require_ok(outcome: Outcome, why: str) -> None:
    if outcome is Outcome.UNSUPPORTED:
        raise SkipNotImplemented(why)
    if outcome is not Outcome.OK:
        sys.exit(f"{outcome}: {why}")
