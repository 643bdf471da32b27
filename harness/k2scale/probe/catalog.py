"""Finds a workload by its name or path, and gives its options the type of their defaults."""

from __future__ import annotations

import ast
import hashlib
import json
import math
import os
import re
from pathlib import Path
from typing import Any, Mapping, Sequence

from k2scale.errors import BadInputError, unknown
from k2scale.probe.command import is_command, read_command
from k2scale.probe.declaration import Declaration, read_declaration
from k2scale.records import Options, WorkloadInfo
from k2scale.records.codec import digest
from k2scale.units import MAX_SIZE, parse_count
from k2scale.worker import stand_in

PACKAGE_FOLDER = Path(__file__).resolve().parents[1]
# In JSON text: an absolute path that opens a string, up to its last name.
_FOLDER = re.compile(r"""(?<=["'])/(?:[^"\\]|\\.)+(?=/[^/"'])""")
_TRUTH = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def _builtin_paths() -> dict[str, Path]:
    paths = sorted((PACKAGE_FOLDER / "workloads").glob("[!_]*.py"))
    return {path.stem.replace("_", "-"): path for path in paths}


def builtin_workloads() -> list[Declaration]:
    return [read_declaration(path, name) for name, path in _builtin_paths().items()]


def find_workload(reference: str) -> Declaration:
    builtin = _builtin_paths()
    if reference in builtin:
        return read_declaration(builtin[reference], reference)
    path = Path(reference)
    if os.path.isfile(path):  # noqa: PTH113 (a command may be too long for a file's name)
        return read_declaration(path, path.name)
    if is_command(reference):
        return read_command(reference)
    if path.suffix == ".py" or "/" in reference:
        raise BadInputError(
            f"There is no workload file at {reference}. Give the path of a Python file, "
            "or a name from `k2scale workloads`."
        )
    raise unknown("workload", reference, builtin)


def is_shipped(workload: Declaration) -> bool:
    return PACKAGE_FOLDER in workload.path.resolve().parents


def describe_to_worker(workload: Declaration) -> dict[str, Any]:
    return {
        "path": str(workload.path),
        "source": workload.source,
        "search_path": [] if is_shipped(workload) else [str(workload.path.parent)],
        "command": workload.command and vars(workload.command),
    }


def check_workload(reference: str, options: Mapping[str, Any]) -> None:
    """Refuse what can be refused before a build is provisioned."""
    workload = find_workload(reference)
    if is_shipped(workload) or workload.command:
        convert_options(workload, options)


def share_options(references: Sequence[str], given: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """For each workload, the options that it has. All that needs no build is checked."""
    workloads = {reference: find_workload(reference) for reference in references}
    shares = {
        reference: {key: given[key] for key in given if key in workload.option_names}
        for reference, workload in workloads.items()
    }
    for reference, workload in workloads.items():
        convert_options(workload, shares[reference])
    unclaimed = {k: v for k, v in given.items() if not any(k in share for share in shares.values())}
    # The options of a `setup` that the file imports are known only once it is loaded.
    opaque = [
        reference for reference, workload in workloads.items() if "setup" not in workload.functions
    ]
    if unclaimed and not opaque:
        names = " or ".join(workload.name for workload in workloads.values())
        known = dict.fromkeys(
            key for workload in workloads.values() for key in workload.option_names
        )
        raise unknown(f"{names} option", next(iter(unclaimed)), known)
    for reference in opaque:
        shares[reference].update(unclaimed)
    return shares


def convert_options(workload: Declaration, given: Mapping[str, Any]) -> Options:
    options, all_choices = {}, workload.choices
    for key, value in given.items():
        if key == stand_in.OPTION:
            options[key] = _convert(key, str(value), False)
            continue
        if key not in workload.option_names:
            known = workload.option_names if workload.command else workload.options
            raise unknown(f"{workload.name} option", key, known)
        default = workload.options.get(key)
        if workload.command and isinstance(value, str):
            default = 0 if _is_amount(value) else ""
        options[key] = _convert(key, value, default) if isinstance(value, str) else value
        choices = all_choices.get(key)
        if choices and options[key] not in choices:
            raise unknown(f"value of {key}", str(value), map(str, choices))
    unset = [key for key in workload.open_options if key not in {**workload.options, **given}]
    if workload.command and unset:
        raise BadInputError(f"The command has {{{unset[0]}}}, so add --set {unset[0]}=VALUE.")
    return options


def describe_workload(workload: Declaration, options: Options) -> WorkloadInfo:
    """`options` are those that were given, converted."""
    defaults = workload.options
    changed = {k: v for k, v in options.items() if k not in defaults or v != defaults[k]}
    # A user's option may as well name an output.
    paths = named_paths(workload, changed) if is_shipped(workload) else {}
    return WorkloadInfo(
        name=workload.name,
        version=workload.version,
        unit=workload.unit_with(options),
        options=_as_stored({**defaults, **options}),
        changed=sorted(changed),
        files={key: _fingerprint(path) for key, path in paths.items() if path.exists()},
    )


def named_paths(workload: Declaration, options: Mapping[str, Any]) -> dict[str, Path]:
    """The options that may name a file or folder. A word that the workload declares does not."""
    words = workload.constants.get("UNITS", ())
    return {
        key: Path(os.path.expanduser(value))  # noqa: PTH111 (it leaves an unknown ~user alone)
        for key, value in options.items()
        if isinstance(value, (str, Path)) and value
        if key not in workload.choices and f"{key}={value}" not in words
    }


def _fingerprint(path: Path) -> str:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stamps = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def _as_stored(options: Options) -> Options:
    """The options in strict JSON, and equal from run to run: with no NaN, and no address.

    Records get shared, so a folder gives way to its digest, which still tells two files apart.
    """
    text = re.sub(r" at 0x[0-9a-f]+>", ">", json.dumps(options, default=repr))
    text = _FOLDER.sub(lambda folder: f"FOLDER-{digest(folder[0])[:8]}", text)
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


def _is_amount(text: str) -> bool:
    """Other text reaches a command as it was written: 007, 1e-3 and 2.0 too."""
    return (
        bool(re.fullmatch(r"0|[1-9][\d_,^]*|[1-9][\d.]*[kMG]", text)) and _integer(text) is not None
    )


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
