"""The report's data as CSV and JSON. Unlike the page, these leave nothing out."""

from __future__ import annotations

import csv
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from k2scale.findings.failure import Failure
from k2scale.findings.standing import Standing
from k2scale.frames import COLUMNS
from k2scale.records import Probe, Site
from k2scale.report.bugs import Bug
from k2scale.report.capacity import MEMORIES, Capacity
from k2scale.report.changes import Entry
from k2scale.report.curves import Curve
from k2scale.report.findings import gather_findings
from k2scale.report.page import Contents
from k2scale.report.survey import Column, Row, Survey

_FORMULA_STARTS = frozenset("=+-@\t\r\n")
_MOST_PLAIN_PROBES = 20_000
_PLACE = ("workload", "options", "workload_version", "unit", "device", "machine", "package")
_BUILD = ("version", "commit", "build_key")
_ONSET = (
    "outcome",
    "size",
    "basis",
    "until",
    "budget_bytes",
    "gpu_budget_bytes",
    "timeout_seconds",
)
_SITE = (
    *("size", "bits", "exact", "law", "function", "library", "status", "other_size", "location"),
    *("verdict", "fails_from"),
)


def export_json(contents: Contents) -> dict[str, bytes]:
    return {"report.json": json.dumps(_summary(contents), allow_nan=False).encode() + b"\n"}


def export_tables(survey: Survey) -> dict[str, bytes]:
    fields = COLUMNS[Probe.KIND]
    rows = ([field.read(probe) for field in fields] for probe in survey.probes)
    probes = _csv([field.name for field in fields], rows)
    header = [*_PLACE, *_BUILD, "largest_ok", *_ONSET, "function", "unchecked_from", "library"]
    files = {"limits.csv": _csv(header, _limit_rows(survey))}
    if survey.traces:
        files["traces.csv"] = _csv([*_PLACE, *_BUILD, "traced_sizes", *_SITE], _site_rows(survey))
    if len(survey.probes) > _MOST_PLAIN_PROBES:
        return {**files, "probes.csv.gz": gzip.compress(probes, compresslevel=1, mtime=0)}
    return {**files, "probes.csv": probes}


def _csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (header, *rows))
    return text.getvalue().encode(errors="replace")


def _inert(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running the cell."""
    if type(cell) is not str:
        return cell
    cell = cell.replace("\0", "\ufffd")
    return f"'{cell}" if cell.lstrip(" ")[:1] in _FORMULA_STARTS else cell


def _place(row: Row) -> tuple[Any, ...]:
    workload, setting = row.workload, row.setting
    # JSON has no infinity, so an option such as `beam=inf` becomes text.
    options = json.loads(json.dumps(workload.options), parse_constant=str)
    own = workload.name, options, workload.version, workload.unit
    return *own, setting.device, setting.machine.id, setting.package


def _build(column: Column) -> tuple[Any, ...]:
    return column.build.version, column.build.commit, column.build.key


def _onset(wall: Failure) -> tuple[Any, ...]:
    onset, limits = wall.onset, wall.conditions.limits
    own = onset.outcome, onset.size, onset.basis, onset.until
    return *own, limits.memory_bytes, limits.gpu_memory_bytes, limits.timeout_seconds


def _site(site: Site) -> list[Any]:
    return [getattr(site, name) for name in _SITE]


def _csv_cells(survey: Survey) -> Iterator[tuple[list[Any], Row, Standing]]:
    """Each cell, after the columns that say whose it is."""
    for row in survey.rows:
        name, options, *rest = _place(row)
        place = name, json.dumps(options, sort_keys=True, ensure_ascii=False), *rest
        for column, cell in row.cells.items():
            yield [*place, *_build(column)], row, cell


def _limit_rows(survey: Survey) -> Iterator[list[Any]]:
    for start, row, cell in _csv_cells(survey):
        onsets = [(*_onset(wall), wall.function) for wall in cell.onsets]
        if cell.probes or cell.searches:
            for onset in onsets or [(None,) * (len(_ONSET) + 1)]:
                yield [*start, cell.largest_ok, *onset, cell.unchecked_from, row.library]


def _site_rows(survey: Survey) -> Iterator[list[Any]]:
    for start, _, cell in _csv_cells(survey):
        for trace in [cell.trace] if cell.trace else cell.traces[-1:]:
            for site in [_site(each) for each in cell.sites] or [[None] * len(_SITE)]:
                yield [*start, json.dumps(trace.traced_sizes), *site]


def _summary(contents: Contents) -> dict[str, Any]:
    survey = contents.survey
    curves = {row: section.curves for row, section in contents.sections.items()}
    changes, comparisons = [g[0] for g in contents.changes], [c for c, _ in contents.comparisons]
    return {
        "bugs": [_bug(each) for each in contents.all_bugs],
        "findings": [
            {"kind": each.tag, "subject": each.subject, "statement": each.statement}
            for each in gather_findings(curves, contents.all_bugs, changes, comparisons)
        ],
        "changes": [_change(change) for change in contents.all_changes],
        "limits": [
            {
                **_names(_PLACE, _place(row)),
                "library": row.library,
                "builds": [_cell(*each) for each in row.cells.items()],
            }
            for row in survey.rows
        ],
        "capacity": [_capacity(each.capacity) for each in contents.sections.values()],
        "scaling": [
            _curve(curve) for section in contents.sections.values() for curve in section.curves
        ],
        "machines": list(
            {each.machine.id: vars(each.machine) for each in survey.settings}.values()
        ),
    }


def _names(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names, values, strict=True))


def _bug(bug: Bug) -> dict[str, Any]:
    lead, named = bug.lead, bug.named
    return {
        "function": named.overflow.function,
        "location": named.location,
        "formula": bug.formula,
        "outcome": lead.outcome,
        "basis": lead.overflow.basis,
        "workloads": [case.row.label for case in bug.workloads],
        "builds": [column.build.version for column in bug.columns],
        "library": lead.row.library,
        "failure": lead.failure,
        "current": bug.is_current,
        "cases": [
            {
                **_names(_PLACE, _place(case.row)),
                **_names(_BUILD, _build(case.column)),
                "size": case.overflow.size,
                "exact": case.overflow.exact,
                "outcome": case.outcome,
                "basis": case.overflow.basis,
                "first": case.is_first,
                "memory_bytes": case.memory_bytes,
            }
            for case in bug.workloads
        ],
        "commands": bug.commands,
        "reproducer": bug.script or None,
    }


def _cell(column: Column, cell: Standing) -> dict[str, Any]:
    return {
        **_names(_BUILD, _build(column)),
        "largest_ok": cell.largest_ok,
        "unchecked_from": cell.unchecked_from,
        "onsets": [
            {**_names(_ONSET, _onset(wall)), "function": wall.function} for wall in cell.onsets
        ],
        "sites": [_names(_SITE, _site(site)) for site in cell.sites],
    }


def _capacity(capacity: Capacity) -> dict[str, Any]:
    law, curve, first = capacity.law, capacity.curve, capacity.overflow
    return {
        **_names(_PLACE, _place(capacity.row)),
        **_names(_BUILD, _build(capacity.column)),
        "library": capacity.row.library,
        "element": capacity.element,
        "bytes_per_element": law and law.coefficient,
        "seconds_per_element": capacity.seconds_per_element,
        "fixed_bytes": law and law.fixed,
        "power": law and law.power,
        "cost_version": curve and curve.column.build.version,
        "walls": [
            {
                "memory_bytes": memory,
                "size": law.wall(memory),
                "basis": "predicted",
                "first": capacity.comes_first(memory),
            }
            for memory in MEMORIES
            if law
        ],
        "overflow": first
        and {
            "size": first.size,
            "outcome": first.outcome,
            "basis": first.basis,
            "exact": first.exact,
            "function": first.function,
            "memory_bytes": capacity.overflow_bytes,
        },
    }


def _change(change: Entry) -> dict[str, Any]:
    return {
        "kind": change.kind,
        "subject": change.subject,
        "before": change.before,
        "after": change.after,
        "statement": change.statement,
        "bisected": change.bisection is not None,
    }


def _curve(curve: Curve) -> dict[str, Any]:
    return {
        **_names(_PLACE, _place(curve.row)),
        **_names(_BUILD, _build(curve.column)),
        "time_exponent": curve.time and curve.time.exponent,
        "memory_exponent": curve.memory and curve.memory.exponent,
        "element": curve.element,
        "contended": curve.contended,
        "huge_pages": curve.huge_pages,
        "points": [vars(point) for point in curve.points],
    }
