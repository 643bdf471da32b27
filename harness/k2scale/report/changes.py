"""Regressions and fixes: from bisections, and from where neighbouring builds disagree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from k2scale.chronology import NO_DATE, parse_date
from k2scale.findings.change import Change, Kind
from k2scale.findings.failure import Failure
from k2scale.findings.regressions import (
    EXACT_MARGIN,
    describe_other_changes,
    find_earlier_site,
    find_regressions,
    has_verdict,
)
from k2scale.history import Metric
from k2scale.records import Basis, Bisection, BuildInfo, Outcome, Revision
from k2scale.report import words
from k2scale.report.survey import Column, Row, Survey, describe_machine
from k2scale.symbols import short_name

REGRESSION, FIX = "regression", "fix"
DEPENDENCY = "dependency"
"""A memory wall moved, and a change of torch or Python may be all that moved it."""

_NEIGHBOURS = 16
# Where a wild access lands is luck.
_OTHER_ENDINGS = (
    (Outcome.OVERFLOW, Outcome.CRASH),
    (Outcome.ERROR, Outcome.CRASH),
    (Outcome.CRASH, Outcome.WRONG),
)


@dataclass(frozen=True)
class Entry:
    """A change or a bisection, with its place in the report's history."""

    kind: str
    """`REGRESSION`, `FIX` or `DEPENDENCY`."""
    subject: str
    before: str
    after: str
    statement: str
    row: Row | None = None
    column: Column | None = None
    """The first build after the change."""
    previous: Column | None = None
    change: Change | None = None
    wall: Failure | None = None
    """The worse build's failure."""
    bisection: Bisection | None = None

    @property
    def slight(self) -> bool:
        """It moved by a few elements, or only ends in another way."""
        change = self.change
        if not change or self.predicted:
            return False
        is_ending = (change.was, change.outcome) in _OTHER_ENDINGS
        moved, onset = change.counterpart, change.onset
        return is_ending or bool(moved and onset and moved.size < onset.size * EXACT_MARGIN)

    @property
    def outcome(self) -> Outcome | None:
        if self.wall:
            return self.wall.outcome
        if self.bisection and self.bisection.metric == Metric.OVERFLOW:
            return self.bisection.bad_outcome or Outcome.OVERFLOW
        return self.bisection.bad_outcome if self.bisection else None

    @property
    def of_budget(self) -> bool:
        return self.outcome is not None and self.outcome.is_wall

    @property
    def predicted(self) -> bool:
        """Traces showed it, and probes did not confirm both of its sides."""
        change = self.change
        if not change or change.kind is not Kind.PREDICTED_LIMIT:
            return False
        return any(
            not e or e.basis is not Basis.MEASURED for e in (change.onset, change.counterpart)
        )

    @property
    def is_from_traces(self) -> bool:
        return self.change is not None and self.change.kind is Kind.PREDICTED_LIMIT

    @property
    def tag(self) -> str:
        """Beside an overflow, a bare `fix` for a smaller use of memory would mislead."""
        if self.predicted:
            return f"predicted {self.kind}"
        if self.of_budget:
            return f"{'memory' if self.outcome is Outcome.OOM else 'time'} {self.kind}"
        return f"slight {self.kind}" if self.slight else self.kind

    @property
    def provenance(self) -> str:
        if not self.bisection:
            return "Not bisected."
        skipped = words.clip(", ".join(each.version for each in self.bisection.skipped), 200)
        untested = f" Between them, these could not be tested: {skipped}." if skipped else ""
        return f"Bisected to the step from {self.before} to {self.after}.{untested}"


class _Identity(NamedTuple):
    """Equal for a bisection and for the disagreement between its two neighbours."""

    topic: Hashable
    builds: frozenset[str]


def find_changes(survey: Survey) -> list[Entry]:
    """Faults before budgets, regressions before fixes, and slight changes last."""
    changes: dict[_Identity, Entry] = {}
    for row in survey.rows:
        for change in _row_changes(row) if len(row.cells) > 1 else ():
            changes.setdefault(_identity(change), change)
    several = len({(each.device, each.machine.id) for each in survey.bisections}) > 1
    for bisection in _steps(survey.bisections):
        if found := _bisected(bisection, several or len(survey.settings) > 1):
            key = _identity(found)
            if key not in changes:
                alike = (at for at in changes if at.topic == key.topic)
                key = next((at for at in alike if _narrows(found, changes[at])), key)
            seen = changes.get(key)
            if seen and seen.row:
                found = replace(seen, before=found.before, after=found.after, bisection=bisection)
            elif found.outcome is Outcome.OOM:
                found = _unless_of_dependency(found, survey)
            changes[key] = found
    seen_in_probes = {_step(each) for each in changes.values() if not each.is_from_traces}
    kept = [c for c in changes.values() if not (c.is_from_traces and _step(c) in seen_in_probes)]
    return sorted(kept, key=lambda e: (e.slight, e.of_budget, e.kind != REGRESSION, e.predicted))


def group_changes(changes: Sequence[Entry]) -> list[list[Entry]]:
    """What one function did between two builds is one change, in however many workloads."""
    groups: dict[Hashable, list[Entry]] = defaultdict(list)
    for each in changes:
        cause = short_name(each.change.function or "") if each.change else ""
        step = each.kind, each.before, each.after, each.slight, each.of_budget
        groups[step, cause or id(each)].append(each)
    return [sorted(group, key=lambda each: each.predicted) for group in groups.values()]


def _step(change: Entry) -> Hashable:
    """Equal for one move of an overflow, whichever machine saw it."""
    builds = [each.build.key for each in (change.previous, change.column) if each]
    subject = change.row and (change.row.workload.key, change.row.setting.device)
    return subject, change.kind, change.of_budget or change.slight, *builds


def _steps(bisections: Sequence[Bisection]) -> Iterator[Bisection]:
    for each in bisections:
        yield each
        yield from (replace(each, **vars(step), next_command=None) for step in each.steps[1:])


def _unless_of_dependency(change: Entry, survey: Survey) -> Entry:
    """For a bisected wall that the rule did not find between any two builds."""
    builds = {
        (c.build.version, c.build.commit): c.build for s in survey.settings for c in s.columns
    }
    good, bad = (builds.get((each.version, each.commit)) for each in _sides(change))
    if not (good and bad):
        return change
    others = describe_other_changes(*((good, bad) if change.kind == REGRESSION else (bad, good)))
    if not others:
        return change
    statement = f"{change.statement} {others} Nothing shows that {bad.package} moved the wall."
    return replace(change, kind=DEPENDENCY, statement=statement)


def _identity(change: Entry) -> _Identity:
    builds = frozenset(each.commit or each.version for each in _sides(change))
    return _Identity(_topic(change), builds)


def _topic(change: Entry) -> Hashable:
    if change.wall:
        where = change.wall.conditions
        place = where.machine.id, where.device, where.workload.key, "limit"
        return place, change.kind, change.outcome, where.limits.allowance(change.wall.outcome)
    found = change.bisection
    assert found
    metric = "limit" if found.metric == Metric.OVERFLOW else found.metric
    place = found.machine.id, found.device, found.workload.key, metric
    return place, change.kind, change.outcome, found.limits.allowance(change.outcome or Outcome.OK)


def _sides(change: Entry) -> Sequence[BuildInfo | Revision]:
    if change.previous and change.column:
        return change.previous.build, change.column.build
    found = change.bisection
    assert found and found.good and found.bad
    return found.good, found.bad


def _narrows(bisected: Entry, seen: Entry) -> bool:
    """Whether a bisection ended between the two builds that were seen to disagree."""
    if seen.bisection:
        return False
    first, last, *inner = (parse_date(each.date) for each in (*_sides(seen), *_sides(bisected)))
    return all(NO_DATE < first <= each <= last for each in inner)


def _row_changes(row: Row) -> Iterator[Entry]:
    columns = list(row.cells)
    for place, column in enumerate(columns):
        older = columns[max(0, place - _NEIGHBOURS) : place][::-1]
        newer = columns[place + 1 : place + 1 + _NEIGHBOURS]
        for others in (older, newer):
            for better, change in _better_neighbours(row, column, others):
                yield _entry(row, change, column, better)
    alike: dict[Hashable, list[Column]] = defaultdict(list)
    for column, cell in row.cells.items():
        for tracer_settings in {
            each.tracer_settings for each in cell.traces if each.outcome is Outcome.OK
        }:
            alike[tracer_settings].append(column)
    for before, after in dict.fromkeys(pair for each in alike.values() for pair in pairwise(each)):
        for better, worse in ((before, after), (after, before)) if before.age != after.age else ():
            predicted = find_earlier_site(row.cells[better], row.cells[worse])
            # The gate can put a doubtful site to a probe, and a report cannot.
            sites = row.cells[worse].limiting
            failed = (s for s in sites if s.failed_at or (s.failed_rehearsal and s.exact))
            if predicted and any(site.fails_from == predicted.size for site in failed):
                yield _entry(row, predicted, worse, better)


def _better_neighbours(
    row: Row, own: Column, others: Sequence[Column]
) -> Iterator[tuple[Column, Change]]:
    """For each onset, the nearest build that has a verdict on it, if that one does better."""
    cell = row.cells[own]
    pending = [o for o in cell.onsets if not cell.lacks_feature(o)]
    for column in others:
        if pending and column.age != own.age:
            other = row.cells[column]
            unjudged = [each.onset for each in pending]
            found = [each for each in find_regressions(other, cell) if each.onset in unjudged]
            yield from ((column, each) for each in found)
            judged = [each.onset for each in found]
            pending = [o for o in pending if o.onset not in judged and not has_verdict(other, o)]


def _entry(row: Row, change: Change, worse: Column, better: Column) -> Entry:
    """In the words that `compare` has for it."""
    assert change.onset
    cell, newest = row.cells[worse], next(reversed(row.cells))
    own = (each for each in cell.onsets if each.onset is change.onset)
    wall = next(own, Failure(change.onset, cell.conditions))
    change = replace(change, function=change.function or wall.function)
    kind, before, after = (
        (REGRESSION, better, worse) if better.age < worse.age else (FIX, worse, better)
    )
    place = f", in {words.clip(change.function, 120)}" if change.function else ""
    sentences = [
        f"{row.ran_in(worse)}{place}: {change.after}{words.under(wall)}.",
        f"{better.name}: {change.before}.",
    ]
    later = row.cells[better].fault
    if later and later.size > change.size and not (change.counterpart or wall.outcome.is_wall):
        sentences.append(f"It {words.describe(later, row.unit)}.")
    if wall.outcome.is_wall:
        sentences.append(describe_other_changes(before.build, after.build))
    elif newest is not after and row.cells[newest].outcome_at(change.size) is change.outcome:
        sentences += [f"It is still there in {newest.name}."] * (kind == REGRESSION)
    statement = words.clip(" ".join(filter(None, sentences)), 600)
    return Entry(
        kind, row.title, before.label, after.label, statement, row, after, before, change, wall
    )


_COSTLIER = {"time": "is slower", "memory": "takes more memory", "instructions": "does more work"}


def _bisected(bisection: Bisection, name_machine: bool) -> Entry | None:
    if bisection.change not in (REGRESSION, FIX) or not bisection.good or not bisection.bad:
        return None
    good, bad = (_revision(bisection.package, each) for each in (bisection.good, bisection.bad))
    outcome = bisection.bad_outcome or Outcome.OK
    deed = _COSTLIER.get(bisection.metric)
    verb = words.VERBS.get(
        outcome, "is predicted to overflow" if bisection.metric == Metric.OVERFLOW else "fails"
    )
    statement = f"{bad} {deed or verb}"
    if bisection.size is not None:
        statement += f" at {bisection.size:,} {bisection.workload.unit}"
    if budget := words.budget(outcome, bisection.limits):
        statement += f" under {budget}"
    statement += f" than {good}." if deed else f"; {good} does not."
    subject = bisection.workload.label
    if name_machine:
        subject += f" [{bisection.device}, {describe_machine(bisection.machine)}]"
    before, after = (good, bad) if bisection.change == REGRESSION else (bad, good)
    subject, statement = words.clip(subject, 160), words.clip(statement, 400)
    return Entry(bisection.change, subject, before, after, statement, bisection=bisection)


def _revision(package: str, revision: Revision) -> str:
    commit = (revision.commit or "")[:8]
    suffix = f" ({commit})" if commit and commit not in revision.version else ""
    return words.clip(f"{package} {revision.version}{suffix}", 100)
