"""Records as flat rows: the columns of a DataFrame or a CSV file."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd

from k2scale.errors import unknown
from k2scale.findings.memory import MemoryModel, Prediction
from k2scale.findings.sites import judge, limiting
from k2scale.records import Bisection, InstructionCount, Limit, Outcome, Probe, Replay, Site, Trace
from k2scale.records.codec import KINDS, to_json
from k2scale.records.store import existing_store

TEXT, INTEGER, REAL, FLAG, TIME = "string", "Int64", "float64", "bool", "time"

_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    dtype: str
    read: Callable[[Any], Any]


def _field(name: str, dtype: str, path: str = "") -> Field:
    return Field(name, dtype, attrgetter(path or name))


def _json_field(name: str, path: str = "") -> Field:
    read = attrgetter(path or name)
    return Field(name, TEXT, lambda record: _as_json(held) if (held := read(record)) else "{}")


def _records_field(name: str) -> Field:
    return Field(name, TEXT, lambda record: _as_json(to_json(record)[name]))


def _judged_sites(trace: Trace) -> str:
    """An old record has no verdicts of its own."""
    return _as_json(to_json(dataclasses.replace(trace, sites=[*map(judge, trace.sites)]))["sites"])


def _at_aim(replay: Replay) -> Prediction:
    return MemoryModel(replay).at(replay.aim)


def _revision_field(side: str, part: str) -> Field:
    return Field(f"{side}_{part}", TEXT, lambda row: getattr(getattr(row, side), part, None))


def _onset_field(outcome: Outcome) -> Field:
    def first(limit: Limit) -> int | None:
        return min((o.size for o in limit.onsets if o.outcome is outcome), default=None)

    return Field(f"{outcome}_size", INTEGER, first)


def _first_site_field(
    name: str, dtype: str, part: str, among: Callable[[list[Site]], list[Site]] = list
) -> Field:
    def first(trace: Trace) -> Any:
        return next((getattr(site, part) for site in among(trace.sites)), None)

    return Field(name, dtype, first)


def _experiment(prefix: str) -> list[Field]:
    return [
        _field("workload", TEXT, f"{prefix}workload.name"),
        _json_field("options", f"{prefix}workload.options"),
        _field("unit", TEXT, f"{prefix}workload.unit"),
        _field("workload_version", TEXT, f"{prefix}workload.version"),
        _field("device", TEXT, f"{prefix}device"),
        _field("machine", TEXT, f"{prefix}machine.id"),
        _field("budget_bytes", INTEGER, f"{prefix}limits.memory_bytes"),
        _field("gpu_budget_bytes", INTEGER, f"{prefix}limits.gpu_memory_bytes"),
        _field("timeout_seconds", REAL, f"{prefix}limits.timeout_seconds"),
    ]


CONDITIONS = [
    *_experiment("conditions."),
    *(
        _field(name, TEXT, f"conditions.build.{name}")
        for name in ("package", "version", "commit", "python", "torch")
    ),
    _field("build_date", TEXT, "conditions.build.date"),
    _field("build_key", TEXT, "conditions.build.key"),
    _field("huge_pages", FLAG, "conditions.huge_pages"),
]
_IDENTITY = [_field("id", TEXT), _field("time", TIME)]

COLUMNS: dict[str, list[Field]] = {
    Probe.KIND: [
        *CONDITIONS,
        _field("size", INTEGER),
        _field("outcome", TEXT, "outcome.value"),
        _field("phase", TEXT, "phase.value"),
        *(_field(name, FLAG) for name in ("checked", "unchecked")),
        *(_field(name, REAL) for name in ("seconds", "setup_seconds", "wall_seconds")),
        _field("contended", FLAG),
        *(_field(name, INTEGER) for name in ("peak_bytes", "resident_bytes", "setup_bytes")),
        _field("device_peak_bytes", INTEGER),
        _field("peak_sampled", FLAG),
        _json_field("counts"),
        _json_field("gpu"),
        _field("exit_status", INTEGER),
        _field("signal", TEXT),
        Field("kill_reason", TEXT, lambda probe: probe.kill_reason and probe.kill_reason.value),
        _field("evidence", TEXT, "evidence.summary"),
        _field("decoded_size", INTEGER, "evidence.decoded_size"),
        *_IDENTITY,
    ],
    Limit.KIND: [
        *CONDITIONS,
        *(_field(name, INTEGER) for name in ("smallest", "largest", "largest_ok")),
        _field("outcome", TEXT, "outcome.value"),
        _onset_field(Outcome.OVERFLOW),
        _onset_field(Outcome.OOM),
        _records_field("onsets"),
        *(_field(name, INTEGER) for name in ("setup_fails_at", "probes")),
        _field("wall_seconds", REAL),
        _field("summary", TEXT),
        *_IDENTITY,
    ],
    Trace.KIND: [
        *CONDITIONS,
        _field("outcome", TEXT, "outcome.value"),
        Field("traced_sizes", TEXT, lambda trace: _as_json(trace.traced_sizes)),
        _first_site_field("first_size", INTEGER, "size"),
        _first_site_field("first_function", TEXT, "function"),
        _first_site_field("fails_from", INTEGER, "fails_from", among=limiting),
        _first_site_field("fails_in", TEXT, "function", among=limiting),
        Field("sites", TEXT, _judged_sites),
        _field("wall_seconds", REAL),
        _field("summary", TEXT),
        *_IDENTITY,
    ],
    InstructionCount.KIND: [
        *CONDITIONS,
        *(_field(name, INTEGER) for name in ("size", "instructions")),
        _field("outcome", TEXT, "outcome.value"),
        _field("summary", TEXT),
        *_IDENTITY,
    ],
    Replay.KIND: [
        *CONDITIONS,
        *map(_json_field, ("aim", "reached")),
        Field("peak_bytes", INTEGER, lambda replay: round(_at_aim(replay).operation_bytes)),
        Field("resident_bytes", INTEGER, lambda replay: round(_at_aim(replay).peak.typical)),
        Field("peak_formula", TEXT, lambda replay: _at_aim(replay).formula),
        _field("runs", INTEGER),
        _field("wall_seconds", REAL),
        *_IDENTITY,
    ],
    Bisection.KIND: [
        *_experiment(""),
        *(_field(name, TEXT) for name in ("package", "metric", "change")),
        _field("size", INTEGER),
        *(
            _revision_field(side, part)
            for side in ("good", "bad")
            for part in ("version", "commit")
        ),
        Field("bad_outcome", TEXT, lambda row: row.bad_outcome and row.bad_outcome.value),
        _records_field("skipped"),
        *(_field(name, INTEGER) for name in ("builds", "probes")),
        _field("summary", TEXT),
        *_IDENTITY,
    ],
}


def load_frame(store: str | os.PathLike[str], kind: str = Probe.KIND) -> pd.DataFrame:
    """The records of one kind, oldest first, with a column for each option and each count."""
    if kind not in COLUMNS:
        raise unknown("kind of record", kind, COLUMNS)
    records = existing_store(store).read(KINDS[kind])
    columns = {
        column.name: _series([column.read(record) for record in records], column.dtype)
        for column in COLUMNS[kind]
    }
    options = [
        (record if isinstance(record, Bisection) else record.conditions).workload.options
        for record in records
    ]
    counts = [record.counts for record in records if isinstance(record, Probe)]
    return pd.DataFrame({**columns, **_spread("option", options), **_spread("count", counts)})


def _spread(prefix: str, mappings: Sequence[Mapping[str, Any]]) -> dict[str, pd.Series[Any]]:
    columns = {}
    for name in sorted({name for mapping in mappings for name in mapping}):
        values = [mapping.get(name) for mapping in mappings]
        whole = all(value is None or type(value) is int for value in values)
        columns[f"{prefix}_{name}"] = _series(values, INTEGER if whole else "object")
    return columns


def _series(values: list[Any], dtype: str) -> pd.Series[Any]:
    # Going through objects keeps a large integer beside a missing one from becoming a float.
    exact = pd.Series(values, dtype=object)
    if dtype == TIME:
        return pd.to_datetime(exact, format="ISO8601", utc=True, errors="coerce")
    if dtype == INTEGER and any(value and abs(value) >= 2**63 for value in values):
        return exact
    return exact.astype(pd.api.types.pandas_dtype(dtype))
