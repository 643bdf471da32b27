"""Regressions and fixes: from bisections, and from where neighbouring builds disagree."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from k2scale.chronology import NO_DATE, parse_date
from k2scale.history.compare import Difference, find_regressions, has_verdict
from k2scale.records import Bisection, BuildInfo, Outcome, Revision
from k2scale.report import words
from k2scale.report.cells import Wall
from k2scale.report.survey import Column, Row, Survey

REGRESSION, FIX = "regression", "fix"

_SLIGHT = 1.01
_NEIGHBOURS = 16


@dataclass(frozen=True)
class Change:
    kind: str
    """`REGRESSION` or `FIX`."""
    subject: str
    before: str
    after: str
    statement: str
    row: Row | None = None
    column: Column | None = None
    """The first build after the change."""
    previous: Column | None = None
    wall: Wall | None = None
    bisection: Bisection | None = None
    slight: bool = False

    @property
    def outcome(self) -> Outcome | None:
        if self.wall:
            return self.wall.outcome
        return self.bisection.bad_outcome if self.bisection else None

    @property
    def of_budget(self) -> bool:
        return self.outcome is not None and self.outcome.is_wall

    @property
    def tag(self) -> str:
        """Beside an overflow, a bare `fix` for a smaller use of memory would mislead."""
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

    @property
    def command(self) -> str:
        """What narrows it down further, where the bisection knew."""
        command = (self.bisection and self.bisection.next_command) or ""
        return command if len(command) <= words.LONGEST_COMMAND else ""


class _Identity(NamedTuple):
    """Equal for a bisection and for the disagreement between its two neighbours."""

    topic: Hashable
    builds: frozenset[str]


def find_changes(survey: Survey) -> list[Change]:
    """Faults before budgets, regressions before fixes, and slight changes last."""
    changes: dict[_Identity, Change] = {}
    for row in survey.rows:
        for change in _row_changes(row) if len(row.cells) > 1 else ():
            changes.setdefault(_identity(change), change)
    several = len({(each.device, each.machine.id) for each in survey.bisections}) > 1
    for bisection in survey.bisections:
        if found := _bisected(bisection, several or len(survey.settings) > 1):
            key = _identity(found)
            if key not in changes:
                alike = (at for at in changes if at.topic == key.topic)
                key = next((at for at in alike if _narrows(found, changes[at])), key)
            seen = changes.get(key)
            if seen and seen.row:
                found = replace(seen, before=found.before, after=found.after, bisection=bisection)
            changes[key] = found
    return sorted(
        changes.values(), key=lambda each: (each.slight, each.of_budget, each.kind != REGRESSION)
    )


def _identity(change: Change) -> _Identity:
    builds = frozenset(each.commit or each.version for each in _sides(change))
    return _Identity(_topic(change), builds)


def _topic(change: Change) -> Hashable:
    if change.wall:
        where = change.wall.conditions
        place = where.machine.id, where.device, where.workload.key, "limit"
        return place, change.kind, change.outcome, change.wall.allowance
    found = change.bisection
    assert found
    place = found.machine.id, found.device, found.workload.key, found.metric
    return place, change.kind, change.outcome, found.limits.allowance(change.outcome or Outcome.OK)


def _sides(change: Change) -> Sequence[BuildInfo | Revision]:
    if change.previous and change.column:
        return change.previous.build, change.column.build
    found = change.bisection
    assert found and found.good and found.bad
    return found.good, found.bad


def _narrows(bisected: Change, seen: Change) -> bool:
    """Whether a bisection ended between the two builds that were seen to disagree."""
    if seen.bisection:
        return False
    first, last, *inner = (parse_date(each.date) for each in (*_sides(seen), *_sides(bisected)))
    return all(NO_DATE < first <= each <= last for each in inner)


def _row_changes(row: Row) -> Iterator[Change]:
    columns = list(row.cells)
    for place, column in enumerate(columns):
        older = columns[max(0, place - _NEIGHBOURS) : place][::-1]
        for better, difference in _better_neighbours(row, column, older):
            yield _regression(row, difference, better, column)
        newer = columns[place + 1 : place + 1 + _NEIGHBOURS]
        for better, difference in _better_neighbours(row, column, newer):
            yield _fix(row, difference, column, better)


def _better_neighbours(
    row: Row, own: Column, others: Sequence[Column]
) -> Iterator[tuple[Column, Difference]]:
    """For each onset, the nearest build that has a verdict on it, if that one does better."""
    cell = row.cells[own]
    # An error at every size is a missing feature, and no limit.
    pending = [o for o in cell.onsets if o.outcome is not Outcome.ERROR or cell.pass_below(o.size)]
    for column in others:
        if pending and column.age != own.age:
            other = row.cells[column]
            for difference in find_regressions(other, cell):
                if difference.onset in pending:
                    pending.remove(difference.onset)
                    yield column, difference
            pending = [each for each in pending if not has_verdict(other, each)]


def _regression(row: Row, found: Difference, before: Column, after: Column) -> Change:
    statement = f"{after.label} {_failing(row, found)}"
    if later := found.counterpart:
        statement += f", down from {later.size:,}{Wall(**vars(later)).caveat} in {before.name}."
    elif found.was is Outcome.OK:
        statement += f"; {before.name} passed {found.passed:,}."
    else:
        statement += f", where {before.name} {words.VERBS.get(found.was, 'fails')}."
    newest = next(reversed(row.cells))
    unmended = not found.now.is_wall and row.cells[newest].outcome_at(found.size) is found.now
    if newest is not after and unmended:
        statement += f" It is still there in {newest.name}."
    return _change(REGRESSION, statement, row, found, before, after)


def _fix(row: Row, found: Difference, before: Column, after: Column) -> Change:
    wall = Wall(**vars(found.onset))
    if later := found.counterpart:
        statement = f"{Wall(**vars(later)).describe(row.unit)}, up from {wall.size:,}{wall.caveat}"
        statement += f" in {before.name}"
    else:
        passes = f"passes {found.passed:,} {row.unit}"
        statement = passes if found.was is Outcome.OK else words.VERBS.get(found.was, "fails")
        statement += f", where {before.name} {_failing(row, found)}"
    return _change(FIX, f"{after.label} {statement}.", row, found, before, after)


def _failing(row: Row, found: Difference) -> str:
    wall = Wall(**vars(found.onset))
    beyond = found.size > wall.onset.beyond_noise()
    return wall.describe(row.unit) + f" and still at {found.size:,}" * beyond


def _change(
    kind: str, text: str, row: Row, found: Difference, before: Column, after: Column
) -> Change:
    wall, later = Wall(**vars(found.onset)), found.counterpart
    other_ending = found.now is Outcome.CRASH and found.was in (Outcome.OVERFLOW, Outcome.ERROR)
    slight = other_ending or (later is not None and later.size < wall.size * _SLIGHT)
    names = before.label, after.label
    return Change(kind, row.title, *names, text, row, after, before, wall, slight=slight)


def _bisected(bisection: Bisection, name_machine: bool) -> Change | None:
    if bisection.change not in (REGRESSION, FIX) or not bisection.good or not bisection.bad:
        return None
    good, bad = (_revision(bisection.package, each) for each in (bisection.good, bisection.bad))
    outcome = bisection.bad_outcome or Outcome.OK
    deed = {"time": "is slower", "memory": "takes more memory"}.get(bisection.metric)
    statement = f"{bad} {deed or words.VERBS.get(outcome, 'fails')}"
    if bisection.size is not None:
        statement += f" at {bisection.size:,} {bisection.workload.unit}"
    if budget := words.budget(outcome, bisection.limits):
        statement += f" under {budget}"
    statement += f" than {good}." if deed else f"; {good} does not."
    subject = bisection.workload.label
    if name_machine:
        subject += f" [{bisection.device}, machine {bisection.machine.id[:12]}]"
    before, after = (good, bad) if bisection.change == REGRESSION else (bad, good)
    subject, statement = words.clip(subject, 160), words.clip(statement, 400)
    return Change(bisection.change, subject, before, after, statement, bisection=bisection)


def _revision(package: str, revision: Revision) -> str:
    commit = (revision.commit or "")[:8]
    suffix = f" ({commit})" if commit and commit not in revision.version else ""
    return words.clip(f"{package} {revision.version}{suffix}", 100)
