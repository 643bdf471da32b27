"""What the plugin tells the suite, which runs in another process and another Python."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from typing import Dict, List, Optional

from k2scale import api
from k2scale.records import BuildInfo, Options, Outcome
from k2scale.records.codec import decode

# The annotations here are evaluated when a plan is read, also on Python 3.8.
# ruff: noqa: UP006, UP045

_VARIABLE = "K2SCALE_ASV_PLAN"


@dataclass(frozen=True)
class BenchmarkCase:
    """One workload with its options: one class of benchmarks."""

    name: str
    workload: str
    options: Options
    sizes: List[int]
    smallest: Optional[int]
    largest: Optional[int]
    """The range in which its limit is looked for."""
    real_size: Optional[int]
    """Where `track_overflow` is taken. Without one there is no such benchmark."""


@dataclass(frozen=True)
class Suite:
    cases: List[BenchmarkCase]
    """Those that asv.conf.json spells out."""
    usual_cases: List[BenchmarkCase]
    """What `*` stands for in `benchmark_classes`. Empty where the configuration has no `*`."""
    memory_bytes: int
    gpu_memory_bytes: int
    timeout_seconds: float
    store: str

    def settings(self, case: BenchmarkCase, device: str) -> api.RunSettings:
        # A CUDA context takes gigabytes of the host's memory, which is not what is measured.
        return api.RunSettings(
            options=case.options,
            device=device,
            memory=self.memory_bytes if device == "cpu" else None,
            gpu_memory=None if device == "cpu" else self.gpu_memory_bytes,
            timeout=self.timeout_seconds,
            results=self.store,
        )


@dataclass(frozen=True)
class TracedValue:
    """Of `track_overflow` or `track_instructions`, found outside the build, where the tracer is."""

    case: str
    size: Optional[int]
    """None for `track_overflow`."""
    outcome: Outcome
    summary: str
    percent: float = 0.0
    instructions: int = 0
    is_unknown: bool = False
    """The build runs the workload, but the tracer could not follow it."""


@dataclass(frozen=True)
class SuitePlan:
    suite: Suite
    build: BuildInfo
    build_env: Dict[str, str]
    traced: List[TracedValue]

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @staticmethod
    def from_environment() -> SuitePlan:
        if _VARIABLE not in os.environ:
            raise RuntimeError(
                "These benchmarks run in k2scale's environments only. Keep the plugin in "
                "asv.conf.json, and give --environment nothing but existing:PATH."
            )
        return decode(SuitePlan, json.loads(os.environ[_VARIABLE]))
