"""One round of `watch`, as tables and as Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from k2scale.errors import BadInputError, create_folder
from k2scale.records import Basis, Onset, Revision

if TYPE_CHECKING:
    from k2scale.history.watch import Measurement, Regression, Round

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$!#]")


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


def summary_file(path: Path) -> Path:
    """Fail before anything slow starts if the summary cannot go there."""
    if path.is_dir():
        raise BadInputError(f"--summary {path} is a folder. Give a file, such as summary.md.")
    create_folder(path.parent, "--summary")
    return path


def headline(found: Round) -> str:
    if found.regressions:
        return f"{_count(len(found.regressions), 'regression')}."
    builds = len({each.revision for each in found.measured})
    if not builds:
        return "No new build could be tested." if found.skipped else "Nothing new."
    if all(each.is_baseline for each in found.measured):
        return "Recorded the baseline."
    return f"No regression in {_count(builds, 'new build')}."


def tables(found: Round) -> list[Table]:
    """What happened in this round."""
    measured = [_measurement_row(each) for each in found.measured]
    skipped = [(_name(each), each.note.partition("\n")[0]) for each in found.skipped]
    every = [
        _regression_table("Regressions", found.regressions),
        Table("Measured", ("build", "workload", "largest ok", "onsets"), measured),
        Table("Skipped", ("build", "why"), skipped),
    ]
    return [table for table in every if table.rows]


def round_markdown(found: Round) -> str:
    """The round, and what earlier ones found: a quiet round's file replaces theirs."""
    lines = ["# k2scale watch", "", headline(found)]
    for table in [*tables(found), _regression_table("Reported earlier", found.earlier)]:
        if table.rows:
            rule = ("---",) * len(table.columns)
            lines += ["", f"## {table.title}", ""]
            lines += map(_markdown_row, [table.columns, rule, *table.rows])
    return "\n".join(lines) + "\n"


def _regression_table(title: str, regressions: list[Regression]) -> Table:
    rows = [
        (
            each.workload,
            _name(each.good),
            _name(each.bad),
            f"{_size(each.largest_ok_before)} → {_size(each.largest_ok)}",
            f"{each.outcome} at {each.size:,} {each.unit}",
        )
        for each in regressions
    ]
    return Table(title, ("workload", "good", "bad", "largest ok", "new onset"), rows)


def _measurement_row(measurement: Measurement) -> tuple[str, ...]:
    limit = measurement.limit
    return (
        _name(measurement.revision) + " (baseline)" * measurement.is_baseline,
        limit.conditions.workload.label,
        _size(limit.largest_ok),
        "; ".join(map(_onset, limit.onsets)) or ("none" if limit.largest_ok else limit.summary),
    )


def _onset(onset: Onset) -> str:
    basis = "" if onset.basis is Basis.MEASURED else f" ({onset.basis})"
    return f"{onset.outcome} at {onset.size:,}{basis}"


def _name(revision: Revision) -> str:
    short = (revision.commit or "")[:8]
    return revision.version if short in revision.version else f"{revision.version} ({short})"


def _size(size: int | None) -> str:
    return "none" if size is None else f"{size:,}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _markdown_row(cells: tuple[str, ...]) -> str:
    escaped = (_MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(cell.split())) for cell in cells)
    return f"| {' | '.join(escaped)} |"
