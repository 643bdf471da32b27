"""A store's records as flat rows, and as a pandas DataFrame."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import pandas as pd

from k2scale.errors import BadInputError, unknown
from k2scale.records import Bisection, Limit, Outcome, Probe, Record
from k2scale.store.codec import KINDS
from k2scale.store.folder import Store

_TEXT, _INTEGER, _REAL, _FLAG, _TIME = "string", "Int64", "float64", "bool", "time"

_as_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    dtype: str
    read: Callable[[Any], Any]


def _field(name: str, dtype: str, path: str = "") -> Column:
    return Column(name, dtype, attrgetter(path or name))


def _json_field(name: str, path: str = "") -> Column:
    read = attrgetter(path or name)
    return Column(name, _TEXT, lambda record: _as_json(held) if (held := read(record)) else "{}")


def _records_field(name: str) -> Column:
    return Column(
        name, _TEXT, lambda record: _as_json([vars(each) for each in getattr(record, name)])
    )


def _revision_field(side: str, part: str) -> Column:
    return Column(f"{side}_{part}", _TEXT, lambda row: getattr(getattr(row, side), part, None))


def _onset_field(outcome: Outcome) -> Column:
    def first(limit: Limit) -> int | None:
        return min((each.size for each in limit.onsets if each.outcome is outcome), default=None)

    return Column(f"{outcome}_size", _INTEGER, first)


def _experiment(prefix: str) -> list[Column]:
    return [
        _field("workload", _TEXT, f"{prefix}workload.name"),
        _json_field("options", f"{prefix}workload.options"),
        _field("unit", _TEXT, f"{prefix}workload.unit"),
        _field("workload_version", _TEXT, f"{prefix}workload.version"),
        _field("device", _TEXT, f"{prefix}device"),
        _field("machine", _TEXT, f"{prefix}machine.id"),
        _field("budget_bytes", _INTEGER, f"{prefix}limits.memory_bytes"),
        _field("gpu_budget_bytes", _INTEGER, f"{prefix}limits.gpu_memory_bytes"),
        _field("timeout_seconds", _REAL, f"{prefix}limits.timeout_seconds"),
    ]


_BUILD = [
    *(
        _field(name, _TEXT, f"conditions.build.{name}")
        for name in ("package", "version", "commit", "python", "torch")
    ),
    _field("build_date", _TEXT, "conditions.build.date"),
    _field("build_key", _TEXT, "conditions.build.key"),
]
_IDENTITY = [_field("id", _TEXT), _field("time", _TIME)]

COLUMNS: dict[str, list[Column]] = {
    Probe.KIND: [
        *_experiment("conditions."),
        *_BUILD,
        _field("size", _INTEGER),
        _field("outcome", _TEXT, "outcome.value"),
        _field("phase", _TEXT, "phase.value"),
        _field("checked", _FLAG),
        *(_field(name, _REAL) for name in ("seconds", "setup_seconds", "wall_seconds")),
        *(_field(name, _INTEGER) for name in ("peak_bytes", "resident_bytes", "setup_bytes")),
        _json_field("counts"),
        _json_field("gpu"),
        _field("exit_status", _INTEGER),
        _field("signal", _TEXT),
        Column("kill_reason", _TEXT, lambda probe: probe.kill_reason and probe.kill_reason.value),
        _field("evidence", _TEXT, "evidence.summary"),
        _field("decoded_size", _INTEGER, "evidence.decoded_size"),
        *_IDENTITY,
    ],
    Limit.KIND: [
        *_experiment("conditions."),
        *_BUILD,
        *(_field(name, _INTEGER) for name in ("smallest", "largest", "largest_ok")),
        _field("outcome", _TEXT, "outcome.value"),
        _onset_field(Outcome.OVERFLOW),
        _onset_field(Outcome.OOM),
        _records_field("onsets"),
        *(_field(name, _INTEGER) for name in ("setup_fails_at", "probes")),
        _field("wall_seconds", _REAL),
        _field("summary", _TEXT),
        *_IDENTITY,
    ],
    Bisection.KIND: [
        *_experiment(""),
        *(_field(name, _TEXT) for name in ("package", "metric", "change")),
        _field("size", _INTEGER),
        *(
            _revision_field(side, part)
            for side in ("good", "bad")
            for part in ("version", "commit")
        ),
        Column("bad_outcome", _TEXT, lambda row: row.bad_outcome and row.bad_outcome.value),
        _records_field("skipped"),
        *(_field(name, _INTEGER) for name in ("builds", "probes")),
        _field("summary", _TEXT),
        *_IDENTITY,
    ],
}


def rows(kind: str, records: Iterable[Record]) -> Iterator[list[Any]]:
    """The values of `COLUMNS[kind]` for each record."""
    readers = [column.read for column in COLUMNS[kind]]
    return ([read(record) for read in readers] for record in records)


def existing_store(root: str | os.PathLike[str]) -> Store:
    """Open a store to read it, where a missing one is a mistake and not a fresh start."""
    store = Store(root)
    if not store.root.is_dir():
        raise BadInputError(
            f"There is no store at {root}. Name the folder that holds the results, "
            "or record some first with `k2scale scale` or `k2scale limit`."
        )
    return store


def load_frame(store: str | os.PathLike[str], kind: str = Probe.KIND) -> pd.DataFrame:
    """The records of one kind, oldest first, with a column for each option and each count."""
    if kind not in KINDS:
        raise unknown("kind of record", kind, KINDS)
    records = [record for record in existing_store(store).records() if kind == record.KIND]
    records.sort(key=attrgetter("time"))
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
        columns[f"{prefix}_{name}"] = _series(values, _INTEGER if whole else "object")
    return columns


def _series(values: list[Any], dtype: str) -> pd.Series[Any]:
    # Going through objects keeps a large integer beside a missing one from becoming a float.
    exact = pd.Series(values, dtype=object)
    if dtype == _TIME:
        return pd.to_datetime(exact, format="ISO8601", utc=True, errors="coerce")
    if dtype == _INTEGER and any(value and abs(value) >= 2**63 for value in values):
        return exact
    return exact.astype(pd.api.types.pandas_dtype(dtype))
