"""`watch`: measure the builds that are new since the last run, and flag a limit that shrank."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Optional

from k2scale.builds.cache import hold_lock
from k2scale.builds.candidate import History
from k2scale.builds.select import open_history
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, K2ScaleError, UnavailableError
from k2scale.history.compare import find_regressions
from k2scale.history.span import require_runnable
from k2scale.history.summary import round_markdown, summary_file
from k2scale.limits.find import find_limit
from k2scale.limits.standing import Standing
from k2scale.progress import Progress
from k2scale.records import Limit, Outcome, Probe, Revision
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober, same_experiment
from k2scale.store import Store
from k2scale.store.codec import decode

# The store's decoder reads Optional[X], and not X | None.
# ruff: noqa: UP045

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# More broken builds than this at the tip point to the build command, and not to the commits.
_BASELINE_TRIES = 8
# A failure may be the network's, but a broken tip must not be compiled anew in every round.
_ATTEMPTS = 2
_REMEMBERED_REGRESSIONS = 20


@dataclass(frozen=True)
class Regression:
    workload: str
    unit: str
    good: Revision
    bad: Revision
    outcome: Outcome
    size: int
    """Where `bad` begins to fail."""
    largest_ok_before: Optional[int]
    largest_ok: Optional[int]


@dataclass(frozen=True)
class Baseline:
    """The newest build that was measured."""

    revision: Revision
    limit_id: str
    environment: str
    """A digest of the flags that decide what a build is installed with."""


@dataclass(frozen=True)
class State:
    baseline: Optional[Baseline] = None
    failed: list[str] = field(default_factory=list)
    """One entry for each time that a build after the baseline could not be tested."""
    unreported: list[Regression] = field(default_factory=list)
    reported: list[Regression] = field(default_factory=list)


class StateFile:
    """Its name holds neither the machine nor the limits: changing those must not lose the place."""

    def __init__(self, store: Store, sources: Sources, experiment: Experiment) -> None:
        subject = [
            _portable(sources.repo, store) if sources.repo else sources.package,
            sources.branch,
            _portable(experiment.workload, store),
            sorted(experiment.options.items()),
            experiment.device,
        ]
        self.path = watch_folder(store) / f"{_digest(subject)}.json"

    def load(self) -> State:
        if not self.path.exists():
            return State()
        try:
            return decode(State, json.loads(self.path.read_bytes()))
        except (KeyError, TypeError, ValueError) as error:
            raise BadInputError(
                f"The state of watch in {self.path} is damaged. "
                "Delete that file to start from a new baseline; no measurement is lost."
            ) from error

    def save(self, state: State) -> None:
        draft = self.path.with_suffix(".partial")
        draft.write_text(json.dumps(asdict(state), indent=1))
        draft.replace(self.path)


def watch_folder(store: Store) -> Path:
    return store.root / store.subfolder / "watch"


def environment_of(sources: Sources) -> str:
    return _digest([sorted(sources.needs), sources.python_version, sources.build_command])


def _differ_only_in_build(old: Limit, new: Limit) -> bool:
    same_range = (old.smallest, old.largest) == (new.smallest, new.largest)
    as_if_old = replace(new.conditions, build=old.conditions.build)
    return same_range and same_experiment(old.conditions, as_if_old)


def _portable(reference: str, store: Store) -> str:
    """A path as seen from the store, so that the two can be moved together."""
    path = Path(reference)
    return os.path.relpath(path.resolve(), store.root.resolve()) if path.exists() else reference


def _digest(subject: object) -> str:
    return hashlib.sha256(json.dumps(subject).encode()).hexdigest()[:16]


class Builds:
    """Each is provisioned, or fails to be, once for all workloads."""

    def __init__(self, history: History, environment: str, progress: Progress) -> None:
        self.revisions = [each.revision for each in history.candidates if not each.problem]
        self.environment = environment
        self._history, self._progress = history, progress
        self._tried: dict[str, Build | UnavailableError] = {}

    def after(self, revision: Revision) -> list[Revision]:
        for position, each in enumerate(self.revisions):
            if each.version == revision.version:
                return self.revisions[position + 1 :]
        self._progress.note(f"{revision.version} has left the history; going on from the newest.")
        return self.revisions[-1:]

    def provision(self, revision: Revision) -> Build:
        name = revision.version
        if name not in self._tried:
            try:
                self._tried[name] = self._history.find(name).provision(self._progress)
            except K2ScaleError as error:
                self._tried[name] = UnavailableError(str(error))
        build = self._tried[name]
        if isinstance(build, UnavailableError):
            raise build
        return build


@dataclass(frozen=True)
class Measurement:
    revision: Revision
    limit: Limit
    is_baseline: bool
    """There was nothing to compare it with."""


@dataclass
class Round:
    measured: list[Measurement] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    skipped: list[Revision] = field(default_factory=list)
    """New builds that could not be tested, each with the reason as its note."""
    earlier: list[Regression] = field(default_factory=list)
    """Regressions that earlier rounds reported."""
    summary_file: Path | None = None


def watch_round(
    sources: Sources,
    experiments: Sequence[Experiment],
    store: Store,
    bounds: tuple[int | None, int | None],
    report: Callable[[Round], None],
) -> Round:
    """Measure what is new. A regression comes up in each round until `report` has taken it."""
    progress = experiments[0].progress
    store.prepare()
    watched = [(StateFile(store, sources, each), each) for each in experiments]
    files = {file.path: file for file, _ in watched}
    found = Round()
    with ExitStack() as locks:
        for path in sorted(files):
            waiting = "Waiting for another `k2scale watch` of the same workload"
            locks.enter_context(hold_lock(path.with_suffix(".lock"), progress, waiting))
        builds = Builds(open_history(sources, progress), environment_of(sources), progress)
        for file, experiment in watched:
            _Series(builds, file, store, replace(experiment, store=store), bounds, found).catch_up()
        states = {file: file.load() for file in files.values()}
        for state in states.values():
            found.regressions += state.unreported
            found.earlier += state.reported
        report(found)
        for file, state in states.items():
            reported = [*state.reported, *state.unreported][-_REMEMBERED_REGRESSIONS:]
            file.save(replace(state, unreported=[], reported=reported))
    return found


@dataclass(frozen=True)
class Schedule:
    pause: float | None
    """Seconds between rounds; None for a single one."""
    keep_going: bool

    @staticmethod
    def parse(every: str | None, keep_going: bool) -> Schedule:
        if every is None:
            if keep_going:
                raise BadInputError(
                    "--keep-going has no effect on a single run. Add --every, or drop it."
                )
            return Schedule(None, keep_going)
        match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) *([smhd]?)", every.strip())
        if not match or not float(match[1]):
            raise BadInputError(
                f"--every {every!r} is not a pause. Give one such as 90s, 30m, 6h or 1d."
            )
        return Schedule(float(match[1]) * _SECONDS[match[2]], keep_going)


def watch_rounds(
    sources: Sources,
    experiments: Sequence[Experiment],
    bounds: tuple[int | None, int | None],
    schedule: Schedule,
    summary: Path | None,
    on_round: Callable[[Round], None],
) -> Round:
    """Rounds until one finds a regression, each with its summary written. Returns the last."""
    store = experiments[0].store
    if store is None:
        raise BadInputError("watch keeps its baseline in the store, so it needs `results`.")
    file = summary_file(summary or watch_folder(store) / "summary.md")

    def report(found: Round) -> None:
        found.summary_file = file
        file.write_text(round_markdown(found), encoding="utf-8")
        on_round(found)

    found = watch_round(sources, experiments, store, bounds, report)
    while schedule.pause and (schedule.keep_going or not found.regressions):
        time.sleep(schedule.pause)
        try:
            found = watch_round(sources, experiments, store, bounds, report)
        except UnavailableError as error:
            experiments[0].progress.note(f"This round failed, and the next will try again. {error}")
    return found


@dataclass(frozen=True)
class _Series:
    """One workload's way through the history."""

    builds: Builds
    file: StateFile
    store: Store
    experiment: Experiment
    bounds: tuple[int | None, int | None]
    found: Round

    def catch_up(self) -> None:
        state = self.file.load()
        if state.baseline is None:
            self._start()
            return
        for revision in self.builds.after(state.baseline.revision):
            attempt = f"{revision.version} {self.builds.environment}"
            given_up = state.failed.count(attempt) >= _ATTEMPTS and not self.experiment.fresh
            if not given_up and not self._advance(revision):
                now = self.file.load()
                self.file.save(replace(now, failed=[*now.failed, attempt]))

    def _start(self) -> None:
        newest = self.builds.revisions[::-1][:_BASELINE_TRIES]
        if not any(map(self._advance, newest)):
            reason = self.found.skipped[-1].note if newest else "None installs on this machine."
            raise UnavailableError(
                f"No recent build can run {self.experiment.workload}, so there is no baseline. "
                f"{reason}"
            )

    def _advance(self, revision: Revision) -> bool:
        """Measure a build, compare it with the baseline, and make it the baseline."""
        state = self.file.load()
        baseline = state.baseline
        if obstacle := self._find_obstacle(revision, baseline):
            self._skip(revision, obstacle)
            return False
        stored = self.store.read(Limit, containing=baseline.limit_id) if baseline else []
        old = stored[0] if stored else None
        new = self._measure(revision, old)
        revision = replace(revision, commit=new.conditions.build.commit)
        old = self._measure_baseline(baseline, old, new) if baseline else None
        found = self._compare(baseline.revision, old, revision, new) if baseline and old else []
        # One write moves the baseline and queues the regression, so an interruption loses neither.
        self.file.save(
            replace(
                state,
                baseline=Baseline(revision, new.id, self.builds.environment),
                failed=[],
                unreported=[*state.unreported, *found],
            )
        )
        self.found.measured.append(Measurement(revision, new, is_baseline=old is None))
        return True

    def _find_obstacle(self, revision: Revision, baseline: Baseline | None) -> str | None:
        """Why a build cannot be tested. Raises if the workload is at fault, and not the build."""
        try:
            build = self.builds.provision(revision)
        except UnavailableError as error:
            return str(error)
        try:
            self._try_out(build)
        except K2ScaleError as error:
            if baseline:
                # Were it skipped, a workload that broke would pass every run from then on.
                self._try_out(self.builds.provision(baseline.revision))
            elif not isinstance(error, UnavailableError):
                raise
            return str(error)
        return None

    def _try_out(self, build: Build) -> None:
        with Prober(build, self.experiment) as prober:
            require_runnable(prober.probe(prober.smallest))

    def _measure(self, revision: Revision, like: Limit | None) -> Limit:
        hints = like.onsets if like else ()
        return find_limit(
            self.builds.provision(revision), self.experiment, *self.bounds, hints=hints
        )

    def _measure_baseline(self, baseline: Baseline, old: Limit | None, new: Limit) -> Limit | None:
        """The baseline's limit under today's conditions; None if that cannot be had."""
        if (
            old
            and baseline.environment == self.builds.environment
            and _differ_only_in_build(old, new)
        ):
            return old
        progress = self.experiment.progress
        progress.note(f"The conditions changed, so {baseline.revision.version} is measured again.")
        try:
            self._try_out(self.builds.provision(baseline.revision))
        except K2ScaleError as error:
            progress.note(f"That failed, so the new build becomes the baseline. {error}")
            return None
        return self._measure(baseline.revision, new)

    def _compare(self, good: Revision, old: Limit, bad: Revision, new: Limit) -> list[Regression]:
        try:
            self.builds.provision(good)
            probes = partial(self._probe, good), partial(self._probe, bad)
        except UnavailableError:
            probes = None  # The build can no longer be had, so its record must speak for it.
        workload = new.conditions.workload
        sides = workload.label, workload.unit, good, bad
        return [
            Regression(*sides, each.now, each.start, old.largest_ok, new.largest_ok)
            for each in find_regressions(Standing.of(old), Standing.of(new), probes)
        ]

    def _probe(self, revision: Revision, size: int) -> Probe:
        with Prober(self.builds.provision(revision), self.experiment) as prober:
            return prober.probe(size, fresh=True)

    def _skip(self, revision: Revision, reason: str) -> None:
        skipped = replace(revision, note=reason)
        if skipped not in self.found.skipped:
            self.found.skipped.append(skipped)
            self.experiment.progress.note(f"{revision.version} is skipped: {reason}")
