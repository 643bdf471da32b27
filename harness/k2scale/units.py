"""Sizes, byte counts and durations, as people type and read them."""

from __future__ import annotations

import re
from decimal import Decimal

from k2scale.errors import BadInputError

MAX_SIZE = 2**62
"""The largest size accepted: whatever takes it can still hold it in an int64."""

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_NUMBER = r"(\d{1,40}(?:\.\d{1,40})?(?:e\+?\d{1,3})?)"
_SIZE = re.compile(rf"(?:(\d{{1,9}})(?:\^|\*\*)(\d{{1,3}})|{_NUMBER}([kmgt]?))([+-]\d{{1,20}})?")
_BYTES = re.compile(rf"{_NUMBER} *(?:([kmgt])(ib?|b)?|b)?")
_PREFIX_POWER = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_count(text: str) -> int | None:
    """Read `2147483648`, `2_147_483_648`, `2^31`, `2^31-1`, `2e9` or `35M`; None otherwise."""
    plain = text.strip().lower().replace("_", "")
    if re.fullmatch(r"\d{1,3}(,\d{3})+", plain):
        plain = plain.replace(",", "")
    match = _SIZE.fullmatch(plain)
    if not match:
        return None
    base, exponent, number, prefix, offset = match.groups()
    if base:
        return int(int(base) ** int(exponent)) + int(offset or 0)
    value = Decimal(number) * 1000 ** _PREFIX_POWER[prefix]
    return int(value) + int(offset or 0) if value == value.to_integral_value() else None


def parse_size(given: int | str) -> int:
    """Read a workload size between 1 and `MAX_SIZE`."""
    text = str(given)
    size = parse_count(text)
    if size is None or size < 1:
        raise BadInputError(
            f"{text!r} is not a size. Give a whole number of 1 or more, "
            "such as 2147483648, 2^31, 2e9 or 35M."
        )
    if size > MAX_SIZE:
        raise BadInputError(f"The size {text} is too large. The largest accepted is 2^62.")
    return size


def parse_range(first: int | str | None, last: int | str | None) -> tuple[int | None, int | None]:
    """Read `--from` and `--to`."""
    smallest, largest = (None if end is None else parse_size(end) for end in (first, last))
    if smallest and largest and smallest > largest:
        raise BadInputError(
            f"The range is reversed: --from {smallest:,} is above --to {largest:,}. "
            f"Did you mean --from {last} --to {first}?"
        )
    return smallest, largest


def parse_bytes(given: int | str) -> int:
    """Read `6GiB` or `6G` (binary, as Slurm and Docker do), `6GB` (decimal) or plain bytes."""
    text = str(given)
    match = _BYTES.fullmatch(text.strip().lower().replace("_", ""))
    if match:
        number, prefix, suffix = match.groups()
        amount = int(
            Decimal(number) * (1000 if suffix == "b" else KIB) ** _PREFIX_POWER[prefix or ""]
        )
        if MIB <= amount <= MAX_SIZE:
            return amount
    raise BadInputError(
        f"{text!r} is not a usable amount of memory. "
        "Give 1MiB or more with its unit, such as 6GiB or 512MiB."
    )


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_bytes(amount: float) -> str:
    for unit, scale in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if abs(amount) >= scale:
            return f"{amount / scale:,.1f} {unit}"
    return f"{amount:.0f} B"


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 1:
        return f"{seconds * 1e3:.1f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
