"""From one message to its reading."""

from __future__ import annotations

import re

from k2scale.diagnose.reading import Reading
from k2scale.records import Outcome

_CHECK = re.compile(r"Check failed: (.*?)\((-?\d{1,20}) vs\. (-?\d{1,20})\)")
_MESSAGES = (
    (
        "negative-allocation",
        Outcome.OVERFLOW,
        r"negative number: \d|allocate (?:1844\d{16}|171798\d{5})",
    ),
    ("does-not-fit", Outcome.OVERFLOW, r"OverflowError|larger than max_size|result is too large"),
    ("host-out-of-memory", Outcome.OOM, r"can't allocate memory|std::bad_alloc|MemoryError"),
    ("gpu-out-of-memory", Outcome.OOM, r"CUDA out of memory"),
    ("no-cuda-support", Outcome.UNSUPPORTED, r"without CUDA support|no kernel image"),
)


def read_message(text: str) -> Reading | None:
    check = _CHECK.search(text)
    if check:
        return _read_check(check[1], int(check[2]), int(check[3]))
    for rule, outcome, pattern in _MESSAGES:
        if re.search(pattern, text):
            return Reading(rule, outcome, text.strip()[:200])
    return None


def _read_check(condition: str, left: int, right: int) -> Reading:
    wrapped = "A 32-bit count wrapped."
    if "byte_offset" in condition and left < -(2**16):
        size = (left + 2**32) // 4
        return Reading("byte-offset", Outcome.OVERFLOW, wrapped, size, size / 2**29)
    if "row_splits[num_rows]" in condition and abs(left - right) > 2**16:
        size = (right - 1 + 2**30) // 2
        return Reading("row-splits", Outcome.OVERFLOW, wrapped, size, size / 2**29)
    if "uint16_t" in condition:
        return Reading(
            "uint16-cast", Outcome.OVERFLOW, "A 16-bit count wrapped.", right, right / 2**16
        )
    if left < -(2**16):
        return Reading("negative-size", Outcome.OVERFLOW, wrapped, None, (left + 2**32) / 2**31)
    return Reading("failed-check", Outcome.ERROR, f"A check failed: {condition.strip()}.")
