"""`watch`: compare each build that is new since the last run with the one before."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from k2scale.builds.cache import hold_lock
from k2scale.builds.candidate import History
from k2scale.builds.select import open_history
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, K2ScaleError, UnavailableError
from k2scale.findings.answer import Answer
from k2scale.findings.change import Change, Changes, Measurement, Round
from k2scale.findings.missing import Missing, Remedy
from k2scale.findings.regressions import describe_other_changes
from k2scale.findings.standing import gather
from k2scale.history.baselines import Baseline, State, StateFile, environment_of, watch_folder
from k2scale.history.pair import compare_limits, compare_sides
from k2scale.history.rerun import CommandLine
from k2scale.history.searcher import Rules, Searcher, Side
from k2scale.history.span import UnsupportedError, try_out
from k2scale.history.summary import round_markdown, summary_file
from k2scale.history.unexecuted import find_unexecuted
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import same_experiment
from k2scale.progress import Progress
from k2scale.records import Limit, Outcome, Revision, Trace
from k2scale.records.store import Store

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# More broken builds than this at the tip point to the build command, and not to the commits.
_BASELINE_TRIES = 8
# A failure may be the network's, but old broken builds must not be tried anew in every round.
_ATTEMPTS = 2
_REMEMBERED_REGRESSIONS = 20

_Compared = dict[tuple[Revision, Revision], list[Side]]
"""For a baseline and the build after it, that build's side of each workload."""


class Builds:
    """A build is provisioned, or fails to be, once for all workloads."""

    def __init__(self, history: History, environment: str, progress: Progress) -> None:
        self.revisions = [build.revision for build in history.candidates if not build.problem]
        self.environment = environment
        self._history, self._progress = history, progress
        self._tried: dict[str, Build | UnavailableError] = {}

    def after(self, revision: Revision) -> list[Revision]:
        for position, known in enumerate(self.revisions):
            if known.version == revision.version:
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


def watch_round(
    sources: Sources,
    experiments: Sequence[Experiment],
    store: Store,
    rules: Rules,
    report: Callable[[Round], None],
) -> Round:
    """Measure what is new. A regression comes up in each round until `report` has taken it."""
    progress = experiments[0].progress
    store.prepare()
    experiments = [replace(experiment, store=store) for experiment in experiments]
    watched = [(StateFile(store, sources, experiment), experiment) for experiment in experiments]
    files = {file.path: file for file, _ in watched}
    found = Round()
    with ExitStack() as locks:
        for path in sorted(files):
            waiting = "Waiting for another `k2scale watch` of the same workload"
            locks.enter_context(hold_lock(path.with_suffix(".lock"), progress, waiting))
        history = open_history(sources, progress)
        builds = Builds(history, environment_of(sources), progress)
        for last in history.candidates[-1:]:
            if last.problem:
                found.notes.append(f"{last.revision.version} is left out, as it {last.problem}.")
        compared: _Compared = defaultdict(list)
        with Searcher(experiments, rules) as searcher:
            for file, experiment in watched:
                _Series(builds, file, store, experiment, searcher, found, compared).catch_up()
            for (old, new), sides in compared.items() if sources.repo else ():
                found.extend(find_unexecuted(str(sources.repo), old, new, sides, searcher))
        states = {file: file.load() for file in files.values()}
        for state in states.values():
            found.regressions += state.unreported
            found.missing += state.uncompared
            found.earlier += state.reported
        report(found)
        for file, state in states.items():
            reported = [*state.reported, *state.unreported][-_REMEMBERED_REGRESSIONS:]
            file.save(replace(state, unreported=[], uncompared=[], reported=reported))
    return found


@dataclass(frozen=True)
class Schedule:
    pause: float | None
    """Seconds between rounds; None for a single one."""
    keep_going: bool

    @staticmethod
    def parse(every: float | str | None, keep_going: bool) -> Schedule:
        if every is None:
            if keep_going:
                raise BadInputError(
                    "--keep-going has no effect on a single run. Add --every, or drop it."
                )
            return Schedule(None, keep_going)
        match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) *([smhd]?)", str(every).strip())
        if not match or not float(match[1]):
            raise BadInputError(
                f"--every {str(every)!r} is not a pause. Give one such as 90s, 30m, 6h or 1d."
            )
        return Schedule(float(match[1]) * _SECONDS[match[2]], keep_going)


def watch_rounds(
    sources: Sources,
    experiments: Sequence[Experiment],
    rules: Rules,
    schedule: Schedule,
    summary: Path | None,
    on_round: Callable[[Round], None],
    command: CommandLine,
) -> Round:
    """Rounds until one does not pass, each with its summary written. Returns the last."""
    store = experiments[0].store
    if store is None:
        raise BadInputError("watch keeps its baseline in the store, so it needs `results`.")
    file = summary_file(summary or watch_folder(store) / "summary.md")

    def report(found: Round) -> None:
        found.summary_file = file
        found.put_in_words(command.explain)
        file.write_text(round_markdown(found), encoding="utf-8")
        on_round(found)

    run_round = partial(watch_round, sources, experiments, store, rules, report)
    found = run_round()
    while schedule.pause and (schedule.keep_going or found.verdict is Answer.PASS):
        time.sleep(schedule.pause)
        try:
            found = run_round()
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
    searcher: Searcher
    found: Round
    compared: _Compared

    def catch_up(self) -> None:
        """Only what the newest build lacks leaves the round unknown, and it does so every time."""
        state = self.file.load()
        if state.baseline is None:
            self.found.missing += [] if self._is_too_new() else self._start()
            return
        revisions = self.builds.after(state.baseline.revision)
        missing = [] if revisions else self._review(state.baseline)
        for revision in revisions:
            attempt = f"{revision.version} {self.builds.environment}"
            given_up = state.failed.count(attempt) >= _ATTEMPTS and not self.experiment.fresh
            if given_up and revision != revisions[-1]:
                continue
            missing = self._advance(revision)
            now = self.file.load()
            if not (given_up or self._is_baseline(revision)):
                self.file.save(replace(now, failed=[*now.failed, attempt]))
        self.found.missing += missing

    def _is_too_new(self) -> bool:
        """A default variant may be for a function that even the newest build lacks."""
        if not (self.searcher.variant(self.experiment).is_default and self.builds.revisions):
            return False
        newest = self.builds.revisions[-1]
        try:
            try_out(self.builds.provision(newest), self.experiment)
        except UnsupportedError as error:
            self.found.notes.append(f"Not watched, as {newest.version} cannot run it: {error}")
            return True
        except UnavailableError:
            pass  # `_start` meets it again, and reports it.
        return False

    def _start(self) -> list[Missing]:
        """Take the newest build that runs as the baseline. Returns what the very newest lacks."""
        lacks: list[list[Missing]] = []
        for revision in self.builds.revisions[::-1][:_BASELINE_TRIES]:
            lacks.append(self._advance(revision))
            if self._is_baseline(revision):
                return lacks[0]
        reason = lacks[0][0].sentence if lacks else "None installs on this machine."
        workload = self.experiment.workload
        return [Missing(f"No recent build can run {workload}, so there is no baseline. {reason}")]

    def _is_baseline(self, revision: Revision) -> bool:
        baseline = self.file.load().baseline
        return baseline is not None and baseline.revision.version == revision.version

    def _review(self, baseline: Baseline) -> list[Missing]:
        """What the baseline lacks while it is the newest build. That is tried for once more."""
        stored = self._stored(baseline)
        if stored and not stored.missing():
            return []
        if obstacle := self._find_obstacle(baseline.revision, None):
            return self._skip(baseline.revision, obstacle)
        side = self._search(baseline.revision, stored)
        renewed = Baseline(baseline.revision, side.limit.id, self.builds.environment)
        self.file.save(replace(self.file.load(), baseline=renewed))
        return side.missing()

    def _advance(self, revision: Revision) -> list[Missing]:
        """Compare a build with the baseline, and make it that. Returns what the build lacks."""
        state = self.file.load()
        baseline = state.baseline
        if obstacle := self._find_obstacle(revision, baseline):
            return self._skip(revision, obstacle)
        stored = self._stored(baseline) if baseline else None
        new = self._search(revision, stored)
        revision = replace(revision, commit=new.limit.conditions.build.commit)
        newest = anchor = Baseline(revision, new.limit.id, self.builds.environment)
        old = self._search_again(baseline, stored, new) if baseline else None
        seen = Changes(missing=new.missing())
        if baseline and old:
            seen, moved = self._compare(state, baseline, old, revision, new)
            anchor = newest if moved else state.anchor or baseline
        elif baseline:
            gone = f"{revision.version} was compared with nothing, as {baseline.revision.version}"
            seen.missing.append(Missing(f"{gone} can no longer be measured.", Remedy.COMPARE))
        self.found.extend(Changes(accepted=seen.accepted, notes=seen.notes))
        # What the baseline lacks is reported once, or no later build could ever pass.
        uncompared = [gap for gap in seen.missing if gap.remedy is Remedy.COMPARE]
        lacks = [gap for gap in seen.missing if gap not in uncompared]
        if old and lacks and not seen.regressions:
            # As the baseline, it would let its own regressions and the next build's slip by.
            self._skip(revision, lacks[0].sentence)
            return lacks
        # One write moves the baseline and queues the regression, so an interruption loses neither.
        unreported = [*state.unreported, *seen.regressions]
        uncompared = [*state.uncompared, *uncompared]
        self.file.save(State(newest, anchor, [], unreported, state.reported, uncompared))
        self.found.measured.append(Measurement(revision, new.limit, is_baseline=old is None))
        return lacks

    def _compare(
        self, state: State, baseline: Baseline, old: Side, bad: Revision, new: Side
    ) -> tuple[Changes, bool]:
        """What changed, and whether a limit has moved either way since the anchor."""
        seen = compare_sides(old, new, self.searcher)
        self.compared[baseline.revision, bad].append(new)
        changes = *seen.regressions, *seen.improvements, *seen.accepted
        moved = any(change.kind.is_limit for change in changes)
        between = partial(_placed, good=baseline.revision, old=old, bad=bad, new=new)
        seen.regressions = list(map(between, seen.regressions))
        seen.accepted = list(map(between, seen.accepted))
        others = describe_other_changes(old.limit.conditions.build, new.limit.conditions.build)
        seen.notes = [f"{bad.version}: {note}" for note in (others, *seen.notes) if note]
        if new.standing.limiting:  # Only a build with no site cannot have a new one.
            seen.missing += (replace(gap, remedy=Remedy.COMPARE) for gap in old.trace_gaps)
        anchor = state.anchor
        if moved or anchor is None or anchor.revision == baseline.revision:
            return seen, moved
        earlier = self._search_again(anchor, self._stored(anchor), new)
        if earlier is None:
            return seen, True
        crept = compare_limits(earlier, new, self.searcher.rules.accept)
        seen.regressions += (
            _placed(change, anchor.revision, earlier, bad, new) for change in crept.regressions
        )
        return seen, bool(crept.regressions or crept.improvements)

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
        side = self.searcher.search(build, self.experiment, hints)
        self.searcher.replay(build, self.experiment)  # For a day when the build is gone.
        return side

    def _stored(self, baseline: Baseline) -> Side | None:
        """From the store. The build is provisioned only if it has to run, or lacks a trace."""
        limit = next(iter(self.store.read(Limit, containing=baseline.limit_id)), None)
        if limit is None:
            return None
        records = self.store.records(containing=limit.conditions.build.key)
        known = gather(records)[limit.conditions.subject]
        first = next((probe for probe in known.probes[::-1] if probe.size == limit.smallest), None)
        provision = partial(self.builds.provision, baseline.revision)
        try:
            wanted = self.searcher.rules.trace
            trace = (
                (known.trace or self.searcher.trace(provision(), self.experiment))
                if wanted
                else None
            )
        except UnavailableError as error:
            trace = str(error)
        return Side(provision, self.experiment, limit, first, trace)

    def _search_again(self, baseline: Baseline, stored: Side | None, new: Side) -> Side | None:
        """A baseline under today's conditions: as stored, if they hold. None if it is gone."""
        if (
            stored
            and baseline.environment == self.builds.environment
            and _holds_for(stored.limit, new.limit)
            and _is_traced_like(stored, new)
        ):
            return stored
        progress = self.experiment.progress
        progress.note(f"The conditions changed, so {baseline.revision.version} is measured again.")
        try:
            return self._search(baseline.revision, new)
        except K2ScaleError as error:
            progress.note(f"That failed, so the new build takes its place. {error}")
            return None

    def _skip(self, revision: Revision, reason: str) -> list[Missing]:
        skipped = replace(revision, note=reason)
        if skipped not in self.found.skipped:
            self.found.skipped.append(skipped)
            self.experiment.progress.note(f"{revision.version} is skipped: {reason}")
        return [Missing(f"The newest build, {revision.version}, could not be tested. {reason}")]


def _is_traced_like(old: Side, new: Side) -> bool:
    if not isinstance(new.trace, Trace):
        return True
    return isinstance(old.trace, Trace) and old.trace.tracer_settings == new.trace.tracer_settings


def _holds_for(old: Limit, new: Limit) -> bool:
    """Of all limits, only one of time depends on the processor, and runners mix processors."""
    is_timed = any(onset.outcome is Outcome.TIMEOUT for onset in (*old.onsets, *new.onsets))
    was, now = old.conditions, new.conditions
    machine = now.machine if is_timed or now.machine.gpu != was.machine.gpu else was.machine
    same_range = (old.smallest, old.largest) == (new.smallest, new.largest)
    return same_range and same_experiment(was, replace(now, build=was.build, machine=machine))


def _placed(change: Change, good: Revision, old: Side, bad: Revision, new: Side) -> Change:
    before, after = old.limit.largest_ok, new.limit.largest_ok
    return replace(change, good=good, bad=bad, largest_ok_before=before, largest_ok=after)
