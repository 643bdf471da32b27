"""Probes of one workload on one build: run, saved, and reused."""

from __future__ import annotations

import copy
import time
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from k2scale.errors import BadInputError
from k2scale.probe.catalog import (
    PACKAGE_FOLDER,
    convert_options,
    describe_workload,
    find_workload,
    is_shipped,
    named_paths,
)
from k2scale.probe.connection import CannotRunError, WorkerHost, asks_for_huge_pages
from k2scale.probe.declaration import Declaration
from k2scale.probe.diagnose.ending import is_cuda_error
from k2scale.probe.experiment import Build, Experiment, OutOfTimeError
from k2scale.probe.machine import await_job_end, oom_kills, this_machine
from k2scale.probe.reuse import (
    Dependencies,
    is_repeatable,
    may_be_crowded_out,
    may_be_transient,
    not_replaced,
    was_disturbed,
)
from k2scale.probe.transcript import Transcript, anonymize, make_probe
from k2scale.records import (
    Conditions,
    Counts,
    Evidence,
    KillReason,
    Options,
    Outcome,
    Phase,
    Probe,
    now,
)

SMALL_VALUES = (1, 4, 8, 16, 32, 64, 128, 256)
_REUSE_NOTE = (
    "Reusing stored probes: the modules, files and variables that they read through Python are "
    "unchanged. What compiled code or another program read is not known; --fresh measures again."
)


class Stage(NamedTuple):
    workload: str
    options: Options
    size: int


class Prober:
    """Use it in a `with` block, which ends the worker."""

    def __init__(
        self, build: Build, experiment: Experiment, host: WorkerHost | None = None
    ) -> None:
        self.experiment = experiment
        self.probes_run = 0
        self.probes_reused = 0
        self._began = now()
        this_machine(experiment.device)  # A missing card is reported before anything starts.
        self.workload = find_workload(experiment.workload)
        self._host = host or WorkerHost(build, self.workload, experiment.device, experiment.limits)
        self._obstacle: str | None = None
        self._counts: dict[int, Counts] = {}
        self._given: set[str] = set()
        self._checks = True
        named = [*named_paths(self.workload, experiment.options).values(), *self.workload.paths]
        self._folders = [PACKAGE_FOLDER.parent, self.workload.path.parent]
        self._folders += (path.parent for path in named if path.is_absolute())
        try:
            if experiment.store:
                experiment.store.prepare()
            experiment.progress.doing(f"Loading {self.workload.name} in {build.info.label}")
            self._load()
            self.conditions = _conditions(build, experiment, self.workload, self.options)
            self.dependencies = Dependencies(build, self.workload, self.options)
            self._history = _reusable(experiment, self.conditions, self.dependencies)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Prober:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._host.close()

    @property
    def smallest(self) -> int:
        return self.workload.smallest

    def smallest_accepted(self) -> int:
        """A script declares no smallest size, so small ones are tried until one raises no error."""
        tried = SMALL_VALUES if self.workload.command else ()
        accepted = (size for size in tried if self.probe(size).outcome is not Outcome.ERROR)
        return next(accepted, self.smallest)

    def counts(self, size: int) -> Counts:
        """The workload's exact counts at `size`, without running it."""
        if size not in self._counts:
            self._counts[size] = self._ask("counts", size=size) or {}
        return self._counts[size]

    def axes_at(self, size: int) -> list[object]:
        return [size, *self.options.values()]

    def with_options(self, options: Options, check: bool = False) -> Prober:
        """The same worker under further options. Its probes are neither saved nor reused."""
        other = copy.copy(self)
        other.experiment = replace(self.experiment, store=None)
        other._checks = check
        other.options, other._counts, other._history = {**self.options, **options}, {}, {}
        return other

    def moved_to(self, options: Options) -> Prober:
        """The same worker under further options, with probes that are saved and reused."""
        other = self.with_options(options, check=True)
        other.experiment = self.experiment
        workload = describe_workload(self.workload, other.options)
        other.conditions = replace(self.conditions, workload=workload)
        other._history = _reusable(self.experiment, other.conditions, self.dependencies)
        return other

    def objection(self) -> str | None:
        """What the workload's `check_options` has against its options."""
        return self._ask("check_options") or None

    def stages(self, size: int) -> list[Stage]:
        stages = [Stage(*stage) for stage in self._ask("stages", size=size) or ()]
        beside = self.workload.path.parent
        return [
            stage._replace(workload=str(beside / stage.workload))
            if (beside / stage.workload).is_file()
            else stage
            for stage in stages
        ]

    def history(self, size: int) -> list[Probe]:
        """The probes of `size` that still stand, oldest first."""
        return list(self._history.get(size, ()))

    def probe(self, size: int, *, fresh: bool = False, capture: Path | None = None) -> Probe:
        """Probe `size`, or reuse the newest stored probe. One under `capture` is not stored."""
        earlier = self.history(size)
        if earlier and not (fresh or capture or self.experiment.fresh):
            return self._reuse(earlier[-1])
        probe = self._run(size, self.experiment.limits.timeout_seconds, capture)
        return self._keep(probe, save=not capture)

    def probe_again(self, size: int) -> Probe:
        """Another probe of `size` than those given so far: stored, if there is one."""
        others = [probe for probe in self.history(size) if probe.id not in self._given]
        return self._reuse(others[-1]) if others else self.probe(size, fresh=True)

    def probe_within(self, size: int, seconds: float) -> Probe | None:
        """Like `probe`, but give up after `seconds`. That is no outcome, so nothing is saved."""
        if self.history(size) or seconds >= self.experiment.limits.timeout_seconds:
            return self.probe(size)
        probe = self._run(size, seconds)
        return None if probe.kill_reason is KillReason.DEADLINE else self._keep(probe, save=True)

    def synchronized(self, probe: Probe) -> Probe:
        """For a CUDA error, a run that waits for each kernel, and so fails where it was launched.

        The first outcome stands: a run that ends otherwise is not kept, and `probe` is returned.
        """
        if self.experiment.device == "cpu" or not is_cuda_error(probe):
            return probe
        for earlier in self.history(probe.size):
            if earlier.synchronized and earlier.outcome is probe.outcome:
                return earlier
        try:
            again = self._run(probe.size, self.experiment.limits.timeout_seconds, synchronize=True)
        except OutOfTimeError:
            return probe
        if again.outcome is probe.outcome and is_cuda_error(again):
            return self._keep(again, save=True)
        self.experiment.progress.note(
            f"Size {probe.size:,} gave {again.outcome} when each kernel was waited for, so the "
            "function that launched the failing kernel is not known."
        )
        return probe

    def _keep(self, probe: Probe, save: bool) -> Probe:
        if was_disturbed(probe):
            # A probe that died with its job says nothing about its size, so it is not saved.
            await_job_end()
        self.probes_run += 1
        self._given.add(probe.id)
        if save and not may_be_crowded_out(probe):
            if self.experiment.store:
                self.experiment.store.append(probe)
            if is_repeatable(probe):
                self._history.setdefault(probe.size, []).append(probe)
        self.experiment.progress.probed(probe, reused=False)
        return probe

    def _reuse(self, probe: Probe) -> Probe:
        if not is_shipped(self.workload):
            self.experiment.note_once(_REUSE_NOTE)
        self.probes_reused += 1
        self._given.add(probe.id)
        self.experiment.progress.probed(probe, reused=True)
        return probe

    def _load(self) -> None:
        try:
            if not self.workload.command:
                self.workload = self.workload.as_loaded(self._host.ask("describe"))
        except CannotRunError as error:
            self._obstacle = _cannot_load(error)
        self.options = convert_options(self.workload, self.experiment.options)
        has_form = self.workload.form_axes(self.options)
        self.form_defaults: Options = (self._ask("form_defaults") if has_form else None) or {}
        self.options = {**self.form_defaults, **self.options}
        if self.experiment.device.partition(":")[0] not in self.workload.devices:
            devices = " and ".join(self.workload.devices)
            self._obstacle = f"{self.workload.name} runs only on: {devices}."
        if objection := self.objection():
            raise BadInputError(f"Bad option for {self.workload.name}: {objection}")

    def _ask(self, function: str, **fields: Any) -> Any:
        if self._obstacle or function not in self.workload.functions:
            return None
        try:
            return self._host.ask(function, options=self.options, **fields)
        except CannotRunError as error:
            self._obstacle = _cannot_load(error)
            return None

    def _run(
        self, size: int, seconds: float, capture: Path | None = None, synchronize: bool = False
    ) -> Probe:
        left = self.experiment.stop_at - time.monotonic()
        if left <= 0:
            raise self._out_of_time()
        self.experiment.progress.doing(f"Probing {self.workload.name} at size {size:,}")
        obstacle = self._obstacle
        if not obstacle:
            try:
                kills = oom_kills()
                seen = self._host.probe(
                    min(seconds, left),
                    size=size,
                    smallest=self.smallest,
                    device=self.experiment.device,
                    options=self.options,
                    check=self._checks,
                    synchronize=synchronize,
                    capture=capture and str(capture.absolute()),
                )
                if left < seconds and seen.kill_reason is KillReason.DEADLINE:
                    raise self._out_of_time()
                probe = make_probe(seen, self.conditions, size, oom_kills() > kills, self._folders)
                return self._with_origin(probe, seen, saved=not capture)
            except CannotRunError as error:
                obstacle = _cannot_load(error)
        evidence = Evidence(anonymize(obstacle, self._folders), rule="cannot-run")
        return Probe(self.conditions, size, Outcome.UNSUPPORTED, Phase.IMPORT, evidence=evidence)

    def _out_of_time(self) -> OutOfTimeError:
        newest = (probes[-1] for _, probes in sorted(self._history.items(), reverse=True))
        return OutOfTimeError(next((p for p in newest if p.outcome is Outcome.OK), None))

    def _with_origin(self, probe: Probe, seen: Transcript, saved: bool) -> Probe:
        experiment, opening = self.experiment, self._host.opening
        reusable = saved and experiment.store and not may_be_transient(probe, seen)
        on_cpu = experiment.device == "cpu"
        return replace(
            probe,
            gpu={**probe.gpu, "shared": True} if experiment.beside_others else probe.gpu,
            import_bytes=opening.last["ready"]["resident_bytes"] if on_cpu else None,
            dependencies=self.dependencies.record(opening, seen) if reusable else [],
            replaces_before=self._began if experiment.fresh else None,
        )


def stored_probes(build: Build, experiment: Experiment) -> dict[int, list[Probe]]:
    """What a `Prober` would reuse, by size, as far as that is known with no library loaded."""
    workload = find_workload(experiment.workload)
    options = convert_options(workload, experiment.options)
    conditions = _conditions(build, experiment, workload, options)
    return _reusable(experiment, conditions, Dependencies(build, workload, options))


def _conditions(
    build: Build, experiment: Experiment, workload: Declaration, options: Options
) -> Conditions:
    return Conditions(
        build.info,
        describe_workload(workload, options),
        experiment.device,
        experiment.limits,
        this_machine(experiment.device),
        asks_for_huge_pages(build),
    )


def _reusable(
    experiment: Experiment, conditions: Conditions, dependencies: Dependencies
) -> dict[int, list[Probe]]:
    history: dict[int, list[Probe]] = {}
    if experiment.store and not experiment.fresh:
        for probe in not_replaced(
            probe
            for probe in experiment.store.about(Probe, conditions)
            if same_experiment(probe.conditions, conditions)
            and dependencies.allow_reuse(probe, experiment.beside_others)
        ):
            history.setdefault(probe.size, []).append(probe)
    return history


def same_experiment(first: Conditions, second: Conditions) -> bool:
    identity = attrgetter("build.key", "workload", "device", "limits", "machine.id", "huge_pages")
    return bool(identity(first) == identity(second))


def _cannot_load(error: CannotRunError) -> str:
    is_missing = "No module named" in str(error)
    advice = " --needs adds a package to a provisioned build." if is_missing else ""
    return f"The workload cannot be loaded in this build: {error}.{advice}"


def probe_once(build: Build, experiment: Experiment, size: int) -> Probe:
    with Prober(build, experiment) as prober:
        return prober.synchronized(prober.probe(size))
