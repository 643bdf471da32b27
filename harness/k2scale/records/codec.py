"""Records to and from plain JSON values."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import typing
from enum import Enum
from typing import Any, Callable, TypeVar, Union

from k2scale.records import Probe, Record

FORMAT = 1
KINDS: dict[str, type[Record]] = {kind.KIND: kind for kind in typing.get_args(Record)}

T = TypeVar("T")
_Decoder = Callable[[Any], Any]


def to_json(record: Record) -> dict[str, Any]:
    """The stored form, which `--json` prints too. The conditions lie at the top level."""
    fields = dataclasses.asdict(record)
    if isinstance(record, Probe):
        fields["unchecked"] = record.unchecked
    return {"format": FORMAT, "kind": record.KIND, **fields.pop("conditions", {}), **fields}


def from_json(fields: dict[str, Any]) -> Record:
    """Raises KeyError, TypeError or ValueError for what is not a record."""
    return decode(KINDS[fields["kind"]], {**fields, "conditions": fields})


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:16]


def decode(kind: type[T], fields: Any) -> T:
    """Build a dataclass from JSON. Unknown fields are ignored, so a release may add some."""
    decoder = _decoder(typing.cast(Any, kind))
    return typing.cast(T, decoder(fields))


@functools.lru_cache(maxsize=None)
def _decoder(kind: Any) -> _Decoder:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Union:
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = _decoder(arguments[0])
        return lambda values: [item(value) for value in values]
    if dataclasses.is_dataclass(kind):
        return _dataclass_decoder(kind)
    if origin is None and issubclass(kind, Enum):
        return typing.cast(_Decoder, kind)
    expected = (int, float) if kind is float else origin or kind

    def checked(value: Any) -> Any:
        if not isinstance(value, expected):
            raise TypeError(f"{value!r} is not {kind}")
        return value

    return checked


def _dataclass_decoder(kind: Any) -> _Decoder:
    hints = typing.get_type_hints(kind)
    parts = {field.name: _decoder(hints[field.name]) for field in dataclasses.fields(kind)}
    return lambda fields: kind(**{k: part(fields[k]) for k, part in parts.items() if k in fields})
