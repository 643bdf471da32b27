"""What was run: the build, the workload, the budget and the machine."""

from __future__ import annotations

import math
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Dict, Hashable, List, Optional

from k2scale.records.outcomes import Outcome

Options = Dict[str, Any]
Counts = Dict[str, int]


def new_id() -> str:
    return uuid.uuid4().hex[:16]


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class BuildInfo:
    """One version of the library under test, with the environment that it ran in."""

    package: str
    version: str
    key: str
    """Equal only for the same wheel, Python, torch and further packages."""
    source: str = "release"
    """`release` (an index or --find-links), `commit` (--repo) or `python` (--python)."""
    commit: Optional[str] = None
    date: Optional[str] = None
    """ISO date or time of the release or commit. It orders builds."""
    python: Optional[str] = None
    torch: Optional[str] = None
    wheel_sha256: Optional[str] = None
    notes: List[str] = field(default_factory=list)
    """Whatever was done to make it run."""
    flags: Optional[List[str]] = None
    """Those that choose it on any machine. Empty if it takes a file of the user's."""

    @property
    def label(self) -> str:
        name = self.commit[:8] if self.source == "commit" and self.commit else self.version
        return f"{self.package} {name}"


@dataclass(frozen=True)
class WorkloadInfo:
    name: str
    """A built-in workload's name, or the name of the user's file."""
    version: str
    unit: str = "elements"
    options: Options = field(default_factory=dict)
    """Every option, defaults included."""
    changed: List[str] = field(default_factory=list)
    """The options that differ from their defaults."""
    files: Dict[str, str] = field(default_factory=dict)
    """A fingerprint for each option that names a file or folder."""

    @property
    def changed_options(self) -> Options:
        return {key: self.options[key] for key in self.changed}

    @property
    def settings(self) -> List[str]:
        return [f"{key}={value}" for key, value in self.changed_options.items()]

    @property
    def label(self) -> str:
        return " ".join([self.name, *self.settings])

    @property
    def key(self) -> Hashable:
        """Equal for the same workload with the same options and files.

        A built-in workload keeps its defaults for a version, but may gain options.
        """
        is_file = self.name.endswith(".py")
        options = sorted((k, v) for k, v in self.options.items() if is_file or k in self.changed)
        files = sorted(self.files.items())
        return self.name, self.version, repr(options), tuple(files)


@dataclass(frozen=True)
class Budget:
    """What one probe may use. Records store it under `limits`."""

    memory_bytes: int
    timeout_seconds: float = 600.0
    gpu_memory_bytes: Optional[int] = None

    def allowance(self, outcome: Outcome) -> tuple[float, ...]:
        """The part of the budget that must be equal for two such outcomes to be compared."""
        if outcome is Outcome.OOM:
            return self.memory_bytes, self.gpu_memory_bytes or math.inf
        return (self.timeout_seconds,) if outcome is Outcome.TIMEOUT else ()


@dataclass(frozen=True)
class Machine:
    id: str
    """A hash that tells machines apart without naming them."""
    cpu: str = ""
    cores: int = 0
    memory_bytes: int = 0
    os: str = ""
    gpu: Optional[str] = None


@dataclass(frozen=True)
class Conditions:
    """All that must match for two probes of one size to be the same experiment."""

    build: BuildInfo
    workload: WorkloadInfo
    device: str
    limits: Budget
    machine: Machine
    huge_pages: bool = True
    """`malloc` asked for huge pages, as a user's process does not. So did every probe that was
    stored without this field. Times, memory and walls with and without are never compared."""

    @property
    def label(self) -> str:
        return f"{self.workload.label} on {self.build.label}"

    @property
    def subject(self) -> Hashable:
        """What an overflow depends on. The machine and the budget are no part of it."""
        return self.build.key, self.workload.key, self.device
