"""What to probe, in which build and within which budget, and the command that repeats it."""

from __future__ import annotations

import logging
import math
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Iterable, Mapping

from k2scale.errors import BadInputError
from k2scale.probe.machine import available_memory, this_machine
from k2scale.progress import Progress
from k2scale.records import Bisection, Budget, BuildInfo, Conditions, Probe
from k2scale.records.store import Store
from k2scale.units import GIB, MIB, format_bytes, parse_bytes

MAX_TIMEOUT_SECONDS = 30 * 86400
_DEFAULT_SHARE = 0.8
_DRIFT = 0.125

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Build:
    info: BuildInfo
    python: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that `python` needs on top of the caller's, such as LD_LIBRARY_PATH."""

    @property
    def flags(self) -> list[str]:
        """Those that choose it on this machine."""
        return self.info.flags or ["--python", str(self.python)]


@dataclass(frozen=True)
class Experiment:
    workload: str
    """A built-in workload's name, or the path of a workload file."""
    limits: Budget
    options: Mapping[str, Any] = field(default_factory=dict)
    """Text is converted to the type of the option's default."""
    device: str = "cpu"
    store: Store | None = None
    """Without one, nothing is saved or reused."""
    fresh: bool = False
    progress: Progress = field(default_factory=Progress)
    stop_at: float = math.inf
    """A reading of `time.monotonic` at which probing ends with OutOfTimeError."""
    beside_others: bool = False
    """Other probes run meanwhile, so its probes have no time, and no wall of their own."""
    noted: set[str] = field(default_factory=set, repr=False, compare=False)
    """Copies made by `replace` share it, and so do all the experiments of one command."""

    def command(self, verb: str, *words: str) -> str:
        """A command line with these words, and with this experiment's options and budget."""
        settings = [f"{key}={value}" for key, value in self.options.items()]
        flags = [word for setting in settings for word in ("--set", setting)]
        flags += [] if self.device == "cpu" else ["--device", self.device]
        return shlex.join(["k2scale", verb, *words, *flags, *_budget_flags(self.limits)])

    def note_once(self, text: str) -> None:
        if text not in self.noted:
            self.noted.add(text)
            self.progress.note(text)


class OutOfTimeError(Exception):
    """The experiment's `stop_at` has come. Every probe that ended before it is saved."""

    def __init__(self, largest_pass: Probe | None) -> None:
        self.largest_pass = largest_pass


def default_memory(available: int | None = None) -> int:
    """80% of the available memory, rounded down so that the next run can reuse these probes."""
    share = int((available_memory() if available is None else available) * _DEFAULT_SHARE)
    grain = GIB if share >= 8 * GIB else 256 * MIB if share >= GIB else 32 * MIB
    return max(grain, share // grain * grain)


def make_budget(
    memory: int | str | None, gpu_memory: int | str | None, timeout: float, device: str
) -> Budget:
    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise BadInputError(
            f"--timeout {timeout:g} is out of range. Give seconds, above 0 and up to 30 days."
        )
    if gpu_memory is not None and device == "cpu":
        raise BadInputError("--gpu-memory has no effect on the CPU. Add --device cuda, or drop it.")
    return Budget(
        memory_bytes=default_memory() if memory is None else parse_bytes(memory),
        timeout_seconds=float(timeout),
        gpu_memory_bytes=None if gpu_memory is None else parse_bytes(gpu_memory),
    )


def with_last_budget(limits: Budget, store: Store, device: str) -> Budget:
    """Prefer the last budget used here if it is close to the default one in `limits`.

    Free memory drifts, and a search resumes only under the very same budget.
    """
    machine = this_machine(device).id
    for record in reversed(store.latest()):
        used = record if isinstance(record, Bisection) else record.conditions
        budget = used.limits.memory_bytes
        close = abs(budget - limits.memory_bytes) <= _DRIFT * limits.memory_bytes
        if close and used.machine.id == machine:
            return replace(limits, memory_bytes=budget)
    return limits


def warn_if_unavailable(limits: Budget) -> None:
    available = available_memory()
    if limits.memory_bytes > available:
        _log.warning(
            "the budget of %s is above the %s available, so the kernel may end a probe first",
            format_bytes(limits.memory_bytes),
            format_bytes(available),
        )


def parse_settings(settings: Iterable[str]) -> dict[str, str]:
    options = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (key and equals):
            raise BadInputError(f"--set {setting!r} needs the form KEY=VALUE, as in tokens=500.")
        options[key.strip()] = value
    return options


def command_line(verb: str, conditions: Conditions, *extra: str) -> str:
    """Empty where the build or an option takes a path of the user's, as records hold none."""
    build, workload = _build_flags(conditions.build), conditions.workload
    if not build or workload.files:
        return ""
    options = workload.changed_options
    experiment = Experiment(workload.name, conditions.limits, options, conditions.device)
    return experiment.command(verb, workload.name, *extra, *build)


def _budget_flags(limits: Budget) -> list[str]:
    flags = ["--memory", _exact_bytes(limits.memory_bytes)]
    if limits.gpu_memory_bytes:
        flags += ["--gpu-memory", _exact_bytes(limits.gpu_memory_bytes)]
    if limits.timeout_seconds != Budget.timeout_seconds:
        flags += ["--timeout", f"{limits.timeout_seconds:g}"]
    return flags


def release_flags(package: str, version: str, python: str | None) -> list[str]:
    if package == "k2":
        return ["--k2", version]
    minor = ["--python-version", ".".join(python.split(".")[:2])] if python else []
    return ["--with", f"{package}=={version}", *minor]


def _build_flags(build: BuildInfo) -> list[str]:
    if build.flags is not None:
        return build.flags
    # Older records have no flags. No package index has a version with a local part.
    is_published = build.source == "release" and "+" not in build.version
    return release_flags(build.package, build.version, build.python) if is_published else []


def _exact_bytes(amount: int) -> str:
    for unit, scale in (("GiB", GIB), ("MiB", MIB)):
        if amount % scale == 0:
            return f"{amount // scale}{unit}"
    return str(amount)
