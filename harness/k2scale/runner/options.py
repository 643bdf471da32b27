"""Gives workload options the type of their defaults."""

from __future__ import annotations

import ast
import json
import math
import re
from typing import Any, Mapping

from k2scale.errors import BadInputError, unknown
from k2scale.records import Options
from k2scale.runner.declaration import Declaration
from k2scale.units import MAX_SIZE, parse_count

_TRUTH = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def convert_options(workload: Declaration, given: Mapping[str, Any]) -> Options:
    options, all_choices = {}, workload.choices
    for key, value in given.items():
        if key not in workload.options and key not in workload.open_options:
            raise unknown(f"{workload.name} option", key, workload.options)
        default = workload.options.get(key)
        options[key] = _convert(key, value, default) if isinstance(value, str) else value
        choices = all_choices.get(key)
        if choices and options[key] not in choices:
            raise unknown(f"value of {key}", str(value), map(str, choices))
    return options


def as_stored(options: Options) -> Options:
    """The options in strict JSON, and equal from run to run: with no NaN, and no address."""
    text = re.sub(r" at 0x[0-9a-f]+>", ">", json.dumps(options, default=repr))
    stored: Options = json.loads(text, parse_constant=str)
    return stored


def _convert(key: str, text: str, default: Any) -> Any:
    value: Any
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        value, wanted = _TRUTH.get(text.lower()), "true or false"
    elif isinstance(default, int):
        value, wanted = _integer(text), "a whole number up to 2^64"
    elif isinstance(default, float):
        value, wanted = _real(text), "a finite number"
    else:
        return _untyped(text)
    if value is None:
        raise BadInputError(
            f"The option {key} takes {wanted}, not {text!r}. For example: --set {key}={default}"
        )
    return value


def _integer(text: str) -> int | None:
    negative = text.startswith("-")
    count = parse_count(text[negative:])
    if count is None or abs(count) > 4 * MAX_SIZE:
        return None
    return -count if negative else count


def _real(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _untyped(text: str) -> Any:
    """With no type to go by, a number or a list is one, and the rest is text."""
    for number in (_integer(text), _real(text)):
        if number is not None:
            return number
    try:
        value = ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return text
    if isinstance(value, (list, tuple)):
        return list(value)
    return value if value is None or isinstance(value, bool) else text
