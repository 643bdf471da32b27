"""Turns the flags that describe a probe into checked values."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Iterable

from k2scale.errors import BadInputError
from k2scale.records import Limits, Probe
from k2scale.runner.machine import available_memory, this_machine
from k2scale.store import Store
from k2scale.units import GIB, MIB, format_bytes, parse_bytes

MAX_TIMEOUT_SECONDS = 30 * 86400
_DEFAULT_SHARE = 0.8
_DRIFT = 0.125

_log = logging.getLogger(__name__)


def default_budget(available: int | None = None) -> int:
    """80% of the available memory, rounded down so that the next run can reuse these probes."""
    share = int((available_memory() if available is None else available) * _DEFAULT_SHARE)
    grain = GIB if share >= 8 * GIB else 256 * MIB if share >= GIB else 32 * MIB
    return max(grain, share // grain * grain)


def make_limits(memory: str | None, gpu_memory: str | None, timeout: float, device: str) -> Limits:
    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise BadInputError(
            f"--timeout {timeout:g} is out of range. Give seconds, above 0 and up to 30 days."
        )
    if gpu_memory is not None and device == "cpu":
        raise BadInputError("--gpu-memory has no effect on the CPU. Add --device cuda, or drop it.")
    return Limits(
        memory_bytes=default_budget() if memory is None else parse_bytes(memory),
        timeout_seconds=float(timeout),
        gpu_memory_bytes=None if gpu_memory is None else parse_bytes(gpu_memory),
    )


def with_familiar_budget(limits: Limits, store: Store, device: str) -> Limits:
    """Prefer the last budget used here if it is close to the default one in `limits`.

    Free memory drifts, and a search resumes only under the very same budget.
    """
    machine = this_machine(device).id
    for probe in reversed(store.read(Probe, containing=machine)):
        budget = probe.conditions.limits.memory_bytes
        if abs(budget - limits.memory_bytes) <= _DRIFT * limits.memory_bytes:
            return replace(limits, memory_bytes=budget)
    return limits


def warn_if_unavailable(limits: Limits) -> None:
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
