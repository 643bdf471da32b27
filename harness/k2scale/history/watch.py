"""`watch`: compare each build that is new since the last run with the one before."""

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
from k2scale.history import DEFAULT_MIN_EFFECT
from k2scale.history.compare import describe_other_changes, traced_alike
from k2scale.history.gate import UntracedError
from k2scale.history.overflows import Tracer
from k2scale.history.pair import (
    Bounds,
    Delta,
    DeltaKind,
    Side,
    compare_limits,
    compare_sides,
    lone_untraced,
    search_side,
)
from k2scale.history.span import try_out
from k2scale.history.summary import round_markdown, summary_file
from k2scale.limits.standing import Standing
from k2scale.progress import Progress
from k2scale.records import Limit, Outcome, Probe, Revision, Trace
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import same_experiment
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
    outcome: Optional[Outcome]
    size: int
    """Where `bad` begins to fail, or the size that was measured."""
    largest_ok_before: Optional[int]
    largest_ok: Optional[int]
    kind: DeltaKind = DeltaKind.LIMIT
    before: str = ""
    after: str = ""
    function: Optional[str] = None


@dataclass(frozen=True)
class Baseline:
    """A build that was measured, and that later ones are compared with."""

    revision: Revision
    limit_id: str
    environment: str
    """A digest of the flags that decide what a build is installed with."""


@dataclass(frozen=True)
class State:
    baseline: Optional[Baseline] = None
    """The newest."""
    anchor: Optional[Baseline] = None
    """The one at which a limit last changed. Against it, steps too small to count add up."""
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
            *sorted(sources.paths),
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
    notes: list[str] = field(default_factory=list)
    """What could not be compared, and what else changed."""
    summary_file: Path | None = None
    accepted: list[Regression] = field(default_factory=list)
    """What would be regressions, but for --accept."""
    untraced: list[str] = field(default_factory=list)
    """Why one of two builds could not be traced, where the other was."""


def watch_round(
    sources: Sources,
    experiments: Sequence[Experiment],
    store: Store,
    bounds: Bounds,
    report: Callable[[Round], None],
    min_effect: float = DEFAULT_MIN_EFFECT,
    trace: bool = True,
    libraries: Sequence[str] = (),
    accept: Sequence[str] = (),
) -> Round:
    """Measure what is new. A regression comes up in each round until `report` has taken it."""
    progress = experiments[0].progress
    store.prepare()
    experiments = [replace(each, store=store) for each in experiments]
    tracer = Tracer(experiments, trace, libraries)
    watched = [(StateFile(store, sources, each), each) for each in experiments]
    files = {file.path: file for file, _ in watched}
    found = Round()
    with ExitStack() as locks:
        for path in sorted(files):
            waiting = "Waiting for another `k2scale watch` of the same workload"
            locks.enter_context(hold_lock(path.with_suffix(".lock"), progress, waiting))
        builds = Builds(open_history(sources, progress), environment_of(sources), progress)
        for file, experiment in watched:
            rules = bounds, min_effect, accept
            _Series(builds, file, store, experiment, *rules, tracer, found).catch_up()
        found.notes = list(dict.fromkeys([*found.notes, *tracer.notes * bool(found.measured)]))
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
    bounds: Bounds,
    schedule: Schedule,
    summary: Path | None,
    on_round: Callable[[Round], None],
    min_effect: float,
    trace: bool,
    libraries: Sequence[str] = (),
    accept: Sequence[str] = (),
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

    rules = min_effect, trace, libraries, accept
    run_round = partial(watch_round, sources, experiments, store, bounds, report, *rules)
    found = run_round()
    while schedule.pause and (schedule.keep_going or not found.regressions):
        time.sleep(schedule.pause)
        try:
            found = run_round()
        except UnavailableError as error:
            experiments[0].progress.note(f"This round failed, and the next will try again. {error}")
    if found.untraced and not found.regressions:
        raise UntracedError(found.untraced, found)
    return found


@dataclass(frozen=True)
class _Series:
    """One workload's way through the history."""

    builds: Builds
    file: StateFile
    store: Store
    experiment: Experiment
    bounds: Bounds
    min_effect: float
    accept: Sequence[str]
    tracer: Tracer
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
        stored = self._stored(baseline) if baseline else None
        new = self._search(revision, stored)
        revision = replace(revision, commit=new.limit.conditions.build.commit)
        newest = Baseline(revision, new.limit.id, self.builds.environment)
        old = self._search_again(baseline, stored, new) if baseline else None
        found: list[Regression] = []
        anchor = newest
        if baseline and old:
            found, moved = self._compare(state, baseline, old, revision, new)
            anchor = newest if moved else state.anchor or baseline
            self.found.untraced += filter(None, [lone_untraced(old, new)])
            if old.trace and new.untraced and not found:
                # As the baseline, it would let its own overflows and the next build's slip by.
                self._skip(revision, f"It could not be traced. {new.untraced}")
                return False
        # One write moves the baseline and queues the regression, so an interruption loses neither.
        self.file.save(State(newest, anchor, [], [*state.unreported, *found], state.reported))
        self.found.measured.append(Measurement(revision, new.limit, is_baseline=old is None))
        return True

    def _compare(
        self, state: State, baseline: Baseline, old: Side, bad: Revision, new: Side
    ) -> tuple[list[Regression], bool]:
        """The regressions, and whether a limit has moved either way since the anchor."""
        deltas = compare_sides(old, new, self.min_effect, self.accept)
        between = partial(_regression, good=baseline.revision, old=old, bad=bad, new=new)
        found = list(map(between, deltas.regressions))
        self.found.accepted += map(between, deltas.accepted)
        others = describe_other_changes(old.limit.conditions.build, new.limit.conditions.build)
        self.found.notes += [f"{bad.version}: {note}" for note in (others, *deltas.notes) if note]
        changes = *deltas.regressions, *deltas.improvements, *deltas.accepted
        moved = any(each.kind.is_limit for each in changes)
        anchor = state.anchor
        if moved or anchor is None or anchor == baseline:
            return found, moved
        earlier = self._search_again(anchor, self._stored(anchor), new)
        if earlier is None:
            return found, True
        crept = compare_limits(earlier, new, self.accept)
        found += [
            _regression(each, anchor.revision, earlier, bad, new) for each in crept.regressions
        ]
        return found, bool(crept.regressions or crept.improvements)

    def _find_obstacle(self, revision: Revision, baseline: Baseline | None) -> str | None:
        """Why a build cannot be tested. Raises if the workload is at fault, and not the build."""
        try:
            build = self.builds.provision(revision)
        except UnavailableError as error:
            return str(error)
        try:
            try_out(build, self.experiment)
        except K2ScaleError as error:
            if baseline:
                # Were it skipped, a workload that broke would pass every run from then on.
                try_out(self.builds.provision(baseline.revision), self.experiment)
            elif not isinstance(error, UnavailableError):
                raise
            return str(error)
        return None

    def _search(self, revision: Revision, like: Side | None) -> Side:
        build, hints = self.builds.provision(revision), like.limit.onsets if like else ()
        return search_side(build, self.experiment, self.bounds, self.tracer, hints)

    def _stored(self, baseline: Baseline) -> Side | None:
        """From the store alone: the build is provisioned only if it has to run."""
        limit = next(iter(self.store.read(Limit, containing=baseline.limit_id)), None)
        if limit is None:
            return None
        conditions = limit.conditions
        probes = self.store.about(Probe, conditions)
        first = next((each for each in reversed(probes) if each.size == limit.smallest), None)
        trace = Standing(conditions, traces=self.store.about(Trace, conditions)).trace
        provision = partial(self.builds.provision, baseline.revision)
        return Side(provision, self.experiment, limit, first, trace)

    def _search_again(self, baseline: Baseline, stored: Side | None, new: Side) -> Side | None:
        """A baseline under today's conditions: as stored, if they hold. None if it is gone."""
        if (
            stored
            and baseline.environment == self.builds.environment
            and _differ_only_in_build(stored.limit, new.limit)
            and (traced_alike(stored.trace, new.trace) or not new.trace)
        ):
            return stored
        progress = self.experiment.progress
        progress.note(f"The conditions changed, so {baseline.revision.version} is measured again.")
        try:
            return self._search(baseline.revision, new)
        except K2ScaleError as error:
            progress.note(f"That failed, so the new build takes its place. {error}")
            return None

    def _skip(self, revision: Revision, reason: str) -> None:
        skipped = replace(revision, note=reason)
        if skipped not in self.found.skipped:
            self.found.skipped.append(skipped)
            self.experiment.progress.note(f"{revision.version} is skipped: {reason}")


def _regression(delta: Delta, good: Revision, old: Side, bad: Revision, new: Side) -> Regression:
    return Regression(
        workload=delta.workload,
        unit=delta.unit,
        good=good,
        bad=bad,
        outcome=delta.outcome,
        size=delta.size,
        largest_ok_before=old.limit.largest_ok,
        largest_ok=new.limit.largest_ok,
        kind=delta.kind,
        before=delta.base,
        after=delta.head,
        function=delta.function,
    )
