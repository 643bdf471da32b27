"""`watch`: compare each build that is new since the last run with the one before."""

from __future__ import annotations

import re
import time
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
from k2scale.findings.change import Change, Changes, Measurement, Round
from k2scale.findings.regressions import describe_other_changes
from k2scale.findings.standing import gather
from k2scale.history.baselines import Baseline, State, StateFile, environment_of, watch_folder
from k2scale.history.pair import Rules, Searcher, Side, compare_limits, compare_sides
from k2scale.history.span import try_out
from k2scale.history.summary import round_markdown, summary_file
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import same_experiment
from k2scale.progress import Progress
from k2scale.records import Limit, Outcome, Revision
from k2scale.records.store import Store

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# More broken builds than this at the tip point to the build command, and not to the commits.
_BASELINE_TRIES = 8
# A failure may be the network's, but a broken tip must not be compiled anew in every round.
_ATTEMPTS = 2
_REMEMBERED_REGRESSIONS = 20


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
    experiments = [replace(each, store=store) for each in experiments]
    searcher = Searcher(experiments, rules)
    watched = [(StateFile(store, sources, each), each) for each in experiments]
    files = {file.path: file for file, _ in watched}
    found = Round()
    with ExitStack() as locks:
        for path in sorted(files):
            waiting = "Waiting for another `k2scale watch` of the same workload"
            locks.enter_context(hold_lock(path.with_suffix(".lock"), progress, waiting))
        builds = Builds(open_history(sources, progress), environment_of(sources), progress)
        for file, experiment in watched:
            _Series(builds, file, store, experiment, searcher, found).catch_up()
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
    rules: Rules,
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

    run_round = partial(watch_round, sources, experiments, store, rules, report)
    found = run_round()
    while schedule.pause and (schedule.keep_going or not (found.regressions or found.untraced)):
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
        """Compare a build with the baseline, and make it that. False if it cannot be tested."""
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
        found: list[Change] = []
        anchor = newest
        if baseline and old:
            found, moved = self._compare(state, baseline, old, revision, new)
            anchor = newest if moved else state.anchor or baseline
            if old.trace and new.untraced and not found:
                # As the baseline, it would let its own overflows and the next build's slip by.
                self._skip(revision, f"It could not be traced. {new.untraced}")
                return True
        elif new.untraced:
            self.found.notes.append(f"The baseline has no predicted limits. {new.untraced}")
        # One write moves the baseline and queues the regression, so an interruption loses neither.
        self.file.save(State(newest, anchor, [], [*state.unreported, *found], state.reported))
        self.found.measured.append(Measurement(revision, new.limit, is_baseline=old is None))
        return True

    def _compare(
        self, state: State, baseline: Baseline, old: Side, bad: Revision, new: Side
    ) -> tuple[list[Change], bool]:
        """The regressions, and whether a limit has moved either way since the anchor."""
        rules = self.searcher.rules
        seen = compare_sides(old, new, self.searcher)
        between = partial(_placed, good=baseline.revision, old=old, bad=bad, new=new)
        found = list(map(between, seen.regressions))
        others = describe_other_changes(old.limit.conditions.build, new.limit.conditions.build)
        notes = [f"{bad.version}: {note}" for note in (others, *seen.notes) if note]
        accepted = list(map(between, seen.accepted))
        self.found.extend(Changes(accepted=accepted, notes=notes, untraced=seen.untraced))
        changes = *seen.regressions, *seen.improvements, *seen.accepted
        moved = any(each.kind.is_limit for each in changes)
        anchor = state.anchor
        if moved or anchor is None or anchor == baseline:
            return found, moved
        earlier = self._search_again(anchor, self._stored(anchor), new)
        if earlier is None:
            return found, True
        crept = compare_limits(earlier, new, rules.accept)
        found += [_placed(each, anchor.revision, earlier, bad, new) for each in crept.regressions]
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
        return self.searcher.search(build, self.experiment, hints)

    def _stored(self, baseline: Baseline) -> Side | None:
        """From the store alone: the build is provisioned only if it has to run."""
        limit = next(iter(self.store.read(Limit, containing=baseline.limit_id)), None)
        if limit is None:
            return None
        records = self.store.records(containing=limit.conditions.build.key)
        known = gather(records)[limit.conditions.subject]
        first = next((each for each in reversed(known.probes) if each.size == limit.smallest), None)
        provision = partial(self.builds.provision, baseline.revision)
        return Side(provision, self.experiment, limit, first, known.trace)

    def _search_again(self, baseline: Baseline, stored: Side | None, new: Side) -> Side | None:
        """A baseline under today's conditions: as stored, if they hold. None if it is gone."""
        if (
            stored
            and baseline.environment == self.builds.environment
            and _holds_for(stored.limit, new.limit)
            and (
                not new.trace
                or (stored.trace and stored.trace.tracer_settings == new.trace.tracer_settings)
            )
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


def _holds_for(old: Limit, new: Limit) -> bool:
    """Of all limits, only one of time depends on the processor, and runners mix processors."""
    is_timed = any(each.outcome is Outcome.TIMEOUT for each in (*old.onsets, *new.onsets))
    was, now = old.conditions, new.conditions
    machine = now.machine if is_timed or now.machine.gpu != was.machine.gpu else was.machine
    same_range = (old.smallest, old.largest) == (new.smallest, new.largest)
    return same_range and same_experiment(was, replace(now, build=was.build, machine=machine))


def _placed(change: Change, good: Revision, old: Side, bad: Revision, new: Side) -> Change:
    before, after = old.limit.largest_ok, new.limit.largest_ok
    return replace(change, good=good, bad=bad, largest_ok_before=before, largest_ok=after)
