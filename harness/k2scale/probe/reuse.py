"""Which stored results still stand: those whose inputs are unchanged, and that none replaced."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import json
import logging
import os
import stat
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence

from k2scale.atomic import write_atomically
from k2scale.probe.catalog import PACKAGE_FOLDER, named_paths
from k2scale.probe.connection import probe_environment
from k2scale.probe.declaration import Declaration
from k2scale.probe.experiment import Build
from k2scale.probe.machine import cache_dir
from k2scale.probe.transcript import Transcript
from k2scale.records import KillReason, Outcome, Probe
from k2scale.records.codec import digest
from k2scale.units import MIB
from k2scale.worker.reads import EVERY_VARIABLE, FILE, LISTING, VARIABLE, WRITTEN
from k2scale.worker.script import python_arguments

_CONTEXT = "context"
_LARGEST_HASHED = 4 * MIB
_OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP")
# How the names of variables begin that compiled code reads, where no read can be seen.
_NATIVE_VARIABLES = (
    *("GLIBC_", "LD_", "MALLOC_", "OMP_", "MKL_", "OPENBLAS_"),
    *("K2_", "PYTORCH_", "CUPY_", "CUDA_LAUNCH_", "PYTHONPATH", "PYTHONMALLOC"),
)
# These change by themselves. The machine's id already covers the model of the card.
_IGNORED_VARIABLES = ("_", "OLDPWD", "SHLVL", "CUDA_VISIBLE_DEVICES")

_log = logging.getLogger(__name__)


class Dependencies:
    """What runs of one workload in one build have read, and whether all of it is still the same.

    A record holds only the digest of each list of reads. The lists name this machine's paths, so
    they stay in its cache, and a record whose list is not there is measured again.
    """

    def __init__(self, build: Build, workload: Declaration, options: Mapping[str, Any]) -> None:
        self._environment = probe_environment(build)
        for name in _IGNORED_VARIABLES:
            self._environment.pop(name, None)
        native = sorted(e for e in self._environment.items() if e[0].startswith(_NATIVE_VARIABLES))
        code = ast.dump(ast.parse(workload.source))
        self._context = digest(build.python, PACKAGE_FOLDER, workload.path.resolve(), code, native)
        # Compiled code may read a file that an option names.
        paths = named_paths(workload, {**workload.options, **options})
        self._named = {(FILE, str(path)) for path in (*paths.values(), *workload.paths)}
        # What another program reads is not seen, not even the script that it runs.
        self._is_unseen = workload.command and not python_arguments(workload.command.words)
        self._folder = cache_dir() / "dependencies"
        self._recorded: dict[int, str | None] = {}
        self._unchanged: dict[str, bool] = {}

    def record(self, *transcripts: Transcript) -> list[str]:
        """The digests for a result's `dependencies`. Give the server's opening, and the run.

        There are none if a file changed meanwhile, as it is unknown which version was read.
        """
        for seen in transcripts:
            if seen.began_ns not in self._recorded:
                self._recorded[seen.began_ns] = self._save(seen)
        digests = [self._recorded[seen.began_ns] for seen in transcripts]
        return list(dict.fromkeys(filter(None, digests))) if all(digests) else []

    def unchanged(self, digests: Sequence[str]) -> bool:
        """Whether a result with these `dependencies` may be reused. It starts no process."""
        for name in set(digests) - set(self._unchanged):
            self._unchanged[name] = self._holds(name)
        return (
            bool(digests) and not self._is_unseen and all(self._unchanged[name] for name in digests)
        )

    def allow_reuse(self, probe: Probe, beside_others: bool = False) -> bool:
        """Beside others, a probe has no time of its own, and may count their memory as its own."""
        is_alike = beside_others or not probe.gpu.get("shared")
        return is_repeatable(probe) and is_alike and self.unchanged(probe.dependencies)

    def _save(self, seen: Transcript) -> str | None:
        outputs = {(FILE, name) for kind, name in seen.reads if kind == WRITTEN}
        named = self._named - outputs if "ready" not in seen.last else set()
        reads = sorted(read for read in {*seen.reads, *named, (_CONTEXT, "")} if read[0] != WRITTEN)
        name = self._digest(reads)
        if any(kind == FILE and _changed_since(path, seen.began_ns) for kind, path in reads):
            return None
        path = self._folder / f"{name}.json"
        try:
            if not path.exists():
                write_atomically(path, json.dumps(reads))
        except OSError as error:
            _warn_unwritable(self._folder, error.strerror)
            return None
        return name

    def _holds(self, name: str) -> bool:
        try:
            return self._digest(json.loads((self._folder / f"{name}.json").read_bytes())) == name
        except (OSError, TypeError, ValueError):
            return False

    def _digest(self, reads: Iterable[Sequence[str]]) -> str:
        return digest([(kind, name, self._state(kind, name)) for kind, name in reads])

    def _state(self, kind: str, name: str) -> object:
        if kind == VARIABLE:
            every = name == EVERY_VARIABLE
            return sorted(self._environment.items()) if every else self._environment.get(name)
        if kind == _CONTEXT:
            return self._context
        try:
            if kind == LISTING:
                return sorted({entry.name for entry in Path(name).iterdir()} - {"__pycache__"})
            return _file_state(name)
        except (OSError, ValueError) as error:
            return type(error).__name__


def not_replaced(probes: Iterable[Probe]) -> list[Probe]:
    """Of one experiment's probes, those that no run with --fresh has replaced.

    It replaces the earlier probes of its sizes. If it contradicts one, something has changed that
    no record shows, and it replaces them all.
    """
    by_size: dict[int, list[Probe]] = defaultdict(list)
    kept, void_before = [], ""
    for probe in probes:
        by_size[probe.size].append(probe)
    for alike in by_size.values():
        for outcome in {probe.outcome for probe in alike}:
            first = min(probe.time for probe in alike if probe.outcome is outcome)
            others = (p.replaces_before or "" for p in alike if p.outcome is not outcome)
            void_before = max([void_before, *(start for start in others if start > first)])
        replaced_before = max(probe.replaces_before or "" for probe in alike)
        kept += [probe for probe in alike if probe.time >= replaced_before]
    return sorted((p for p in kept if p.time >= void_before), key=lambda probe: probe.time)


def was_disturbed(probe: Probe) -> bool:
    """The machine's state at the time, and not the size, may have decided."""
    ours = probe.kill_reason in (KillReason.MEMORY, KillReason.DEADLINE)
    return probe.signal in _OUTSIDE_SIGNALS and not ours


def is_repeatable(probe: Probe) -> bool:
    return not was_disturbed(probe) and probe.outcome is not Outcome.UNSUPPORTED


def may_be_crowded_out(probe: Probe) -> bool:
    """It ran beside others, and ended in a way that their memory or their work could explain."""
    is_own = probe.outcome in (Outcome.OK, Outcome.WRONG, Outcome.OVERFLOW, Outcome.CRASH)
    is_whole = probe.operation_ran and not (probe.unchecked or was_disturbed(probe))
    return bool(probe.gpu.get("shared")) and not (is_own and is_whole)


def may_be_transient(probe: Probe, seen: Transcript) -> bool:
    """An error outside the operation, or from the system, whose cause no list of reads may show."""
    from_system = "OSError" in seen.last.get("failed", {}).get("types", ())
    failed = probe.outcome in (Outcome.ERROR, Outcome.CRASH)
    return failed and (from_system or not probe.operation_ran)


def _file_state(name: str) -> object:
    found = os.stat(name)  # noqa: PTH116 (thousands of them)
    if not stat.S_ISREG(found.st_mode):
        return stat.S_IFMT(found.st_mode)
    if found.st_size > _LARGEST_HASHED:
        return found.st_size, found.st_mtime_ns
    return content_hash(name, found)


def content_hash(name: str, found: os.stat_result) -> str:
    """A file's SHA-256. It is read again only when `found`, its status, has changed."""
    return _hash(name, (found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino))


@functools.lru_cache(maxsize=2**16)
def _hash(name: str, version: tuple[int, ...]) -> str:
    return hashlib.sha256(Path(name).read_bytes()).hexdigest()


def _changed_since(name: str, time_ns: int) -> bool:
    with contextlib.suppress(OSError, ValueError):
        found = Path(name).stat()
        return stat.S_ISREG(found.st_mode) and time_ns <= found.st_mtime_ns <= time.time_ns()
    return False


@functools.lru_cache(maxsize=None)
def _warn_unwritable(folder: Path, reason: str) -> None:
    _log.warning(
        "probes will not be reused, as %s cannot be written (%s). Set K2SCALE_CACHE", folder, reason
    )
