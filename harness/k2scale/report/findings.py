"""What the results say, in plain sentences, most important first. They are for report.json."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from k2scale.findings.failure import Failure
from k2scale.findings.wording import describe_failure
from k2scale.records import Basis, Outcome
from k2scale.report import words
from k2scale.report.bugs import Bug
from k2scale.report.changes import REGRESSION, Entry
from k2scale.report.curves import Comparison, Curve
from k2scale.report.survey import Column, Row


class Rank(IntEnum):
    WRONG = auto()
    REGRESSION = auto()
    FAULT = auto()
    UNCHECKED = auto()
    PREDICTION = auto()
    FIX = auto()
    COMPARISON = auto()
    PREDICTED_CHANGE = auto()
    BUDGET_CHANGE = auto()
    BUDGET = auto()
    SLIGHT_CHANGE = auto()
    PASSED = auto()
    NOT_RUN = auto()


@dataclass(frozen=True)
class Takeaway:
    rank: Rank
    tag: str
    subject: str
    statement: str


def gather_findings(
    curves: Mapping[Row, Sequence[Curve]],
    bugs: Sequence[Bug],
    changes: Sequence[Entry],
    comparisons: Sequence[Comparison],
) -> list[Takeaway]:
    """Of the workloads that one bug ends, one speaks for all."""
    leads = [bug.lead.row for bug in bugs if bug.lead.is_first and bug.is_current]
    echoes = {case.row for bug in bugs if bug.is_current for case in bug.ended} - set(leads)
    rows = dict.fromkeys(row for row in (*leads, *curves) if row in curves and row not in echoes)
    findings = [*map(_of_change, changes)]
    findings += (each for row in rows for each in _of_row(row, curves[row]))
    findings += (
        Takeaway(Rank.COMPARISON, "comparison", each.usual.row.title, each.statement)
        for each in comparisons
        if each.size
    )
    return sorted(findings, key=lambda finding: finding.rank)


def _of_change(change: Entry) -> Takeaway:
    if change.slight:
        rank = Rank.SLIGHT_CHANGE
    elif change.predicted:
        rank = Rank.PREDICTED_CHANGE
    elif change.of_budget:
        rank = Rank.BUDGET_CHANGE
    else:
        rank = Rank.REGRESSION if change.kind == REGRESSION else Rank.FIX
    return Takeaway(rank, change.tag, change.subject, change.statement)


def _of_row(row: Row, curves: Sequence[Curve]) -> Iterator[Takeaway]:
    column = row.newest
    cell, first = row.cells[column], row.cells[column].first_overflow
    if first and first.from_trace:
        yield _of_site(row, column, first)
    elif cell.ends:
        wall = cell.ends[-1]
        rank = Rank.BUDGET if words.budget_of(wall) else Rank.FAULT
        rank = Rank.WRONG if wall.outcome is Outcome.WRONG else rank
        yield Takeaway(rank, str(wall.outcome), row.title, _limit(row, column, wall))
    elif cell.largest_ok is not None:
        statement = (
            f"{row.ran_in(column)} {'finished' if cell.unchecked_from else 'passed'} every size "
            f"that ran, up to {cell.largest_ok:,} {row.unit}"
        )
        curve = next((each for each in curves if each.column is column), None)
        statement += f": {curve.growth}." if curve else "."
        yield Takeaway(Rank.PASSED, "ok", row.title, statement)
    elif cell.traced:
        statement = f"A trace of {row.ran_in(column)} predicts no overflow."
        yield Takeaway(Rank.PASSED, "predicted", row.title, statement)
    else:
        reasons = [cell.obstacle.evidence] if cell.obstacle else cell.traces[-1:]
        reason = words.clip("".join(each.summary for each in reasons), 200)
        statement = f"It did not run on {column.label}. {reason}".strip()
        yield Takeaway(Rank.NOT_RUN, "not run", row.title, statement)
    silent = next((wall for wall in cell.onsets if wall.outcome is Outcome.WRONG), None)
    if silent and silent is not first:
        yield Takeaway(Rank.WRONG, "wrong", row.title, _limit(row, column, silent))
    if cell.unchecked_from:
        statement = (
            f"From {cell.unchecked_from:,} {row.unit} the check did not finish within the budget, "
            f"so the results of {row.ran_in(column)} may be wrong there."
        )
        yield Takeaway(Rank.UNCHECKED, "unchecked", row.title, statement)


def _of_site(row: Row, column: Column, overflow: Failure) -> Takeaway:
    verb = "should overflow" if overflow.basis is Basis.PREDICTED else words.VERBS[overflow.outcome]
    statement = (
        f"{row.ran_in(column)} {verb} at {words.figure(overflow)} {row.unit} ({overflow.basis}), "
        f"in {words.function(overflow)}."
    )
    if overflow.basis is not Basis.MEASURED and overflow.site and overflow.site.failed_rehearsal:
        statement += (
            f" Its rehearsal ended with {words.clip(describe_failure(overflow.site), 120)}."
        )
    if overflow.basis is not Basis.MEASURED:
        return Takeaway(Rank.PREDICTION, str(overflow.basis), row.title, statement)
    rank = Rank.WRONG if overflow.outcome is Outcome.WRONG else Rank.FAULT
    return Takeaway(rank, str(overflow.outcome), row.title, statement)


def _limit(row: Row, column: Column, wall: Failure) -> str:
    cell, onset = row.cells[column], wall.onset
    text = f"{row.ran_in(column)} {words.describe(wall, row.unit)}{_largest_count(wall)}"
    if function := words.function(wall):
        text += f", in {function}"
    alike = [
        other
        for other, each in row.cells.items()
        if other is not column and each.ends and _same(each.ends[-1], wall)
    ]
    text += "."
    if alike:
        text += (
            f" So does {alike[0].name}."
            if len(alike) == 1
            else f" So do {len(alike)} other builds."
        )
    if onset.until:
        text += f" Sizes above {onset.until:,} pass again."
    if not wall.search and cell.pass_below(wall.size) != wall.size - 1 and not function:
        text += " Smaller sizes were not searched."
    return text


def _same(one: Failure, other: Failure) -> bool:
    return (one.outcome, one.size, one.allowance) == (other.outcome, other.size, other.allowance)


def _largest_count(wall: Failure) -> str:
    """The count that overflows is often not the size that the user chose."""
    counts = [(count, name) for name, count in wall.onset.counts.items() if isinstance(count, int)]
    count, name = max(counts, default=(0, ""))
    noun = "output arcs" if name == "arcs" else words.clip(name.replace("_", " "), 40)
    telling = count > wall.size and wall.outcome is not Outcome.WRONG
    return f", which makes {count:,} {noun}" if telling else ""
