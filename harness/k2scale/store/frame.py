"""A store's records as a pandas DataFrame."""

from __future__ import annotations

import os
from operator import attrgetter
from typing import Any, Mapping, Sequence

import pandas as pd

from k2scale.errors import unknown
from k2scale.records import Bisection, Probe
from k2scale.store.codec import KINDS
from k2scale.store.columns import COLUMNS, INTEGER, TIME, existing_store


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
