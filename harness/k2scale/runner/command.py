"""The shell command that repeats a record."""

from __future__ import annotations

import shlex

from k2scale.records import BuildInfo, Conditions, Limits
from k2scale.units import GIB, MIB


def command_line(verb: str, conditions: Conditions, *extra: str) -> str:
    """Records hold no paths, so PYTHON, REPO and BUILD_COMMAND stand for the user's own."""
    words = ["k2scale", verb, conditions.workload.name, *extra, *_build_flags(conditions.build)]
    for setting in conditions.workload.settings:
        words += ["--set", setting]
    if conditions.device != "cpu":
        words += ["--device", conditions.device]
    return shlex.join([*words, *limit_flags(conditions.limits)])


def limit_flags(limits: Limits) -> list[str]:
    flags = ["--memory", _exact_bytes(limits.memory_bytes)]
    if limits.gpu_memory_bytes:
        flags += ["--gpu-memory", _exact_bytes(limits.gpu_memory_bytes)]
    if limits.timeout_seconds != Limits.timeout_seconds:
        flags += ["--timeout", f"{limits.timeout_seconds:g}"]
    return flags


def _build_flags(build: BuildInfo) -> list[str]:
    if build.source == "python":
        return ["--python", "PYTHON"]
    if build.source == "commit":
        return ["--repo", "REPO", "--build", "BUILD_COMMAND", "--commit", build.commit or "HEAD"]
    if build.package == "k2":
        return ["--k2", build.version]
    python = ["--python-version", ".".join(build.python.split(".")[:2])] if build.python else []
    return ["--with", f"{build.package}=={build.version}", *python]


def _exact_bytes(amount: int) -> str:
    for unit, scale in (("GiB", GIB), ("MiB", MIB)):
        if amount % scale == 0:
            return f"{amount // scale}{unit}"
    return str(amount)
