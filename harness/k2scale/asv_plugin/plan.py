"""What the plugin tells the suite, which runs in another process and another Python."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from typing import Dict, List, Optional

from k2scale.records import BuildInfo, Options
from k2scale.store.codec import decode

# The annotations here are evaluated when a plan is read, also on Python 3.8.
# ruff: noqa: UP006, UP045

_VARIABLE = "K2SCALE_ASV_PLAN"


@dataclass(frozen=True)
class Case:
    """One workload with its options: one class of benchmarks."""

    name: str
    workload: str
    options: Options
    sizes: List[int]
    smallest: Optional[int]
    largest: Optional[int]
    """The range in which its limit is looked for."""


@dataclass(frozen=True)
class Suite:
    cases: List[Case]
    memory_bytes: int
    gpu_memory_bytes: int
    timeout_seconds: float
    store: str


@dataclass(frozen=True)
class SuitePlan:
    suite: Suite
    build: BuildInfo
    build_env: Dict[str, str]

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @staticmethod
    def from_environment() -> SuitePlan:
        if _VARIABLE not in os.environ:
            raise RuntimeError(
                "These benchmarks run in k2scale's environments only. Keep the plugin in "
                "asv.conf.json, and give asv no --python or --environment."
            )
        return decode(SuitePlan, json.loads(os.environ[_VARIABLE]))
