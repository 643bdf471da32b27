"""Regressions and fixes: from bisections, and from where neighbouring builds disagree."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from k2scale.chronology import NO_DATE, parse_date
from k2scale.records import Bisection, BuildInfo, Outcome, Revision
from k2scale.report import words
from k2scale.report.cells import Cell, Wall
from k2scale.report.survey import Column, Row, Survey

REGRESSION, FIX = "regression", "fix"

_SLIGHT = 1.01
_NEIGHBOURS = 16
_WALLS_PER_CELL = 8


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


class _Verdict(Enum):
    CLEAR = auto()
    FAILS = auto()
    UNKNOWN = auto()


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
        for wall in row.cells[column].firm_walls[:_WALLS_PER_CELL]:
            older = columns[max(0, place - _NEIGHBOURS) : place][::-1]
            newer = columns[place + 1 : place + 1 + _NEIGHBOURS]
            if clear := _first_clear(row, column, wall, older):
                yield _regression(row, wall, clear, column)
            if clear := _first_clear(row, column, wall, newer):
                yield _fix(row, wall, column, clear)


def _first_clear(row: Row, own: Column, wall: Wall, others: Sequence[Column]) -> Column | None:
    """The nearest build that has a verdict on `wall`, if it is free of it."""
    for column in others:
        if column.age != own.age:
            judge = _judge_budget if wall.outcome.is_wall else _judge_fault
            verdict = judge(row.cells[column], wall)
            if verdict is not _Verdict.UNKNOWN:
                return column if verdict is _Verdict.CLEAR else None
    return None


def _judge_fault(cell: Cell, wall: Wall) -> _Verdict:
    size = wall.size
    if cell.passes_within(size, wall.onset.until or size):
        return _Verdict.CLEAR
    passed = cell.pass_below(size) or 0
    for each in cell.firm_walls:
        if passed < each.size <= size and not each.outcome.is_wall:
            return _Verdict.FAILS
    for search in cell.searches:
        # A search vouches for its range up to its last pass, or up to a later onset of this kind.
        # One measured behind the memory wall says nothing against one derived below it.
        alike = wall.outcome, wall.onset.basis
        later = [each.below or 0 for each in search.onsets if (each.outcome, each.basis) == alike]
        reach = max(search.largest_ok or 0, min(later, default=0))
        if wall.search and search.smallest <= size <= reach:
            return _Verdict.CLEAR
    return _Verdict.UNKNOWN


def _judge_budget(cell: Cell, wall: Wall) -> _Verdict:
    if cell.largest_pass(wall) >= wall.size * wall.outcome.noise:
        return _Verdict.CLEAR
    return _Verdict.FAILS if _counterpart(cell, wall) else _Verdict.UNKNOWN


def _counterpart(cell: Cell, wall: Wall) -> Wall | None:
    kind = wall.outcome, wall.allowance
    alike = (each for each in cell.firm_walls if (each.outcome, each.allowance) == kind)
    return next((each for each in alike if each.size >= wall.size or wall.allowance), None)


def _regression(row: Row, wall: Wall, before: Column, after: Column) -> Change:
    later = _counterpart(row.cells[before], wall)
    statement = f"{after.label} {wall.describe(row.unit)}"
    if later:
        statement += f", down from {later.size:,}{later.caveat} in {before.name}."
    else:
        statement += f"; {before.name} passed {row.cells[before].largest_pass(wall):,}."
    newest = next(reversed(row.cells))
    unmended = not wall.budget and _judge_fault(row.cells[newest], wall) is _Verdict.FAILS
    if newest is not after and unmended:
        statement += f" It is still there in {newest.name}."
    return _change(REGRESSION, statement, row, wall, later, before, after)


def _fix(row: Row, wall: Wall, before: Column, after: Column) -> Change:
    later = _counterpart(row.cells[after], wall)
    if later:
        statement = f"{later.describe(row.unit)}, up from {wall.size:,}{wall.caveat} in"
        statement += f" {before.name}"
    else:
        statement = f"passes {row.cells[after].largest_pass(wall):,} {row.unit}, where"
        statement += f" {before.name} {wall.describe(row.unit)}"
    return _change(FIX, f"{after.label} {statement}.", row, wall, later, before, after)


def _change(
    kind: str, text: str, row: Row, wall: Wall, later: Wall | None, before: Column, after: Column
) -> Change:
    slight = later is not None and later.size < wall.size * _SLIGHT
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
