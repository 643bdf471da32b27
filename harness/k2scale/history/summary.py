"""A comparison, or a round of `watch`, as tables and as Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from k2scale.errors import BadInputError, create_folder
from k2scale.findings.answer import Answer
from k2scale.findings.change import BuildComparison, Change, Changes, Measurement, Round
from k2scale.findings.wording import describe_revision
from k2scale.records import Basis, Limit, Onset
from k2scale.text import escape_markdown
from k2scale.units import counted, format_bytes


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


@dataclass(frozen=True)
class GateSummary:
    headline: str
    tables: list[Table]
    changes: Changes

    def markdown(self, title: str, further: Sequence[Table] = ()) -> str:
        lines = [f"# {title}", "", escape_markdown(self.headline)]
        lines += ["", f"Verdict: **{self.changes.verdict}**"]
        for table in [*self.tables, *(table for table in further if table.rows)]:
            rule = ("---",) * len(table.columns)
            lines += ["", f"## {table.title}", ""]
            lines += (
                f"| {' | '.join(map(escape_markdown, row))} |"
                for row in [table.columns, rule, *table.rows]
            )
        for heading, items in (("Unknown", self.changes.unknown), ("Notes", self.changes.notes)):
            if items:
                lines += ["", f"## {heading}", "", *(f"- {escape_markdown(i)}" for i in items)]
        return "\n".join(lines) + "\n"


def summarize_comparison(found: BuildComparison) -> GateSummary:
    worse, better = len(found.regressions), len(found.improvements)
    headline = counted(worse, "regression") if worse else "No regression"
    if found.verdict is Answer.UNKNOWN:
        headline = "Unknown: not all could be compared. In the rest, there is no regression"
    if better:
        headline += f" and {counted(better, 'improvement')}"
    headline += f" from {found.base.label} (base) to {found.head.label} (head)."
    probed = [
        (head.conditions.workload.label, _onsets(base), _onsets(head))
        for base, head in found.searches
    ]
    budget = max((head.conditions.limits.memory_bytes for _, head in found.searches), default=0)
    every = [
        _change_table("Regressions", found.regressions),
        _change_table("Accepted", found.accepted),
        _change_table("Improvements", found.improvements),
        _unexecuted_table(found),
        Table(f"Probed within {format_bytes(budget)}", ("workload", "base", "head"), probed),
    ]
    return GateSummary(headline, [table for table in every if table.rows], found)


def summarize_round(found: Round) -> GateSummary:
    measured = list(map(_measurement_row, found.measured))
    skipped = [(describe_revision(build), build.note.partition("\n")[0]) for build in found.skipped]
    every = [
        _regression_table("Regressions", found.regressions),
        _regression_table("Accepted", found.accepted),
        _unexecuted_table(found),
        Table("Measured", ("build", "workload", "largest ok", "onsets"), measured),
        Table("Skipped", ("build", "why"), skipped),
    ]
    return GateSummary(_round_headline(found), [table for table in every if table.rows], found)


def round_markdown(found: Round) -> str:
    """The round, and what earlier ones found: a quiet round's file replaces theirs."""
    earlier = _regression_table("Reported earlier", found.earlier)
    return summarize_round(found).markdown("k2scale watch", [earlier])


def _round_headline(found: Round) -> str:
    if found.regressions:
        return f"{counted(len(found.regressions), 'regression')}."
    if found.verdict is Answer.UNKNOWN:
        return "Unknown: the newest build was not shown to pass."
    builds = len({measurement.revision for measurement in found.measured})
    if not builds:
        return "Nothing new."
    if all(measurement.is_baseline for measurement in found.measured):
        return "Recorded the baseline."
    return f"No regression in {counted(builds, 'new build')}."


def _change_table(title: str, changes: list[Change]) -> Table:
    rows = [(c.workload, c.kind.value, c.before, c.after, c.function or "") for c in changes]
    return Table(title, ("workload", "kind", "base", "head", "function"), rows)


def _unexecuted_table(found: Changes) -> Table:
    rows = [(path,) for path in found.unexecuted]
    return Table("Changed, but executed by no workload", ("file",), rows)


def _regression_table(title: str, regressions: list[Change]) -> Table:
    rows = [
        (
            change.workload,
            change.kind.value,
            describe_revision(change.good),
            describe_revision(change.bad),
            change.before or f"passes {_size(change.largest_ok_before)}",
            change.after or f"{change.outcome} at {change.size:,} {change.unit}",
            change.function or "",
        )
        for change in regressions
        if change.good and change.bad
    ]
    return Table(title, ("workload", "kind", "good", "bad", "before", "after", "function"), rows)


def _measurement_row(measurement: Measurement) -> tuple[str, ...]:
    limit = measurement.limit
    name = describe_revision(measurement.revision) + (
        " (baseline)" if measurement.is_baseline else ""
    )
    return name, limit.conditions.workload.label, _size(limit.largest_ok), _onsets(limit)


def _onsets(limit: Limit) -> str:
    none = f"none up to {limit.largest_ok:,}" if limit.largest_ok else limit.summary
    rate = f"; {limit.failure_rate:.0%} of runs fail at random" if limit.failure_rate else ""
    unchecked = f"; results unchecked from {limit.unchecked_from:,}" if limit.unchecked_from else ""
    return ("; ".join(map(_onset, limit.onsets)) or none) + unchecked + rate


def _onset(onset: Onset) -> str:
    basis = "" if onset.basis is Basis.MEASURED else f" ({onset.basis})"
    return f"{onset.outcome} at {onset.size:,}{basis}"


def _size(size: int | None) -> str:
    return "none" if size is None else f"{size:,}"
