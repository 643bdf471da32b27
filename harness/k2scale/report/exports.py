"""The report's data as CSV and JSON. Unlike the page, these leave nothing out."""

from __future__ import annotations

import csv
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from k2scale.records import Probe
from k2scale.report.cells import Cell, Wall
from k2scale.report.changes import Change
from k2scale.report.curves import Curve
from k2scale.report.page import Contents
from k2scale.report.survey import Column, Row, Survey
from k2scale.store.columns import COLUMNS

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


def export_json(contents: Contents) -> dict[str, bytes]:
    return {"report.json": json.dumps(_summary(contents), allow_nan=False).encode() + b"\n"}


def export_tables(survey: Survey) -> dict[str, bytes]:
    fields = COLUMNS[Probe.KIND]
    rows = ([field.read(probe) for field in fields] for probe in survey.probes)
    probes = _csv([field.name for field in fields], rows)
    files = {"limits.csv": _csv([*_PLACE, *_BUILD, "largest_ok", *_ONSET], _limit_rows(survey))}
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


def _onset(wall: Wall) -> tuple[Any, ...]:
    onset, limits = wall.onset, wall.conditions.limits
    own = onset.outcome, onset.size, onset.basis, onset.until
    return *own, limits.memory_bytes, limits.gpu_memory_bytes, limits.timeout_seconds


def _limit_rows(survey: Survey) -> Iterator[list[Any]]:
    for row in survey.rows:
        name, options, *rest = _place(row)
        place = name, json.dumps(options, sort_keys=True, ensure_ascii=False), *rest
        for column, cell in row.cells.items():
            for onset in [_onset(wall) for wall in cell.walls] or [(None,) * len(_ONSET)]:
                yield [*place, *_build(column), cell.largest_ok, *onset]


def _summary(contents: Contents) -> dict[str, Any]:
    survey = contents.survey
    return {
        "findings": [
            {"kind": each.tag, "subject": each.subject, "statement": each.statement}
            for each in contents.findings
        ],
        "changes": [_change(change) for change in contents.all_changes],
        "limits": [
            {**_names(_PLACE, _place(row)), "builds": [_cell(*each) for each in row.cells.items()]}
            for row in survey.rows
        ],
        "scaling": [
            _curve(curve) for section in contents.sections.values() for curve in section.curves
        ],
        "machines": list(
            {each.machine.id: vars(each.machine) for each in survey.settings}.values()
        ),
    }


def _names(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names, values, strict=True))


def _cell(column: Column, cell: Cell) -> dict[str, Any]:
    onsets = [_names(_ONSET, _onset(wall)) for wall in cell.walls]
    return {**_names(_BUILD, _build(column)), "largest_ok": cell.largest_ok, "onsets": onsets}


def _change(change: Change) -> dict[str, Any]:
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
        "points": [vars(point) for point in curve.points],
    }
