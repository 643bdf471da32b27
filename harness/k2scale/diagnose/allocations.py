"""Refused allocations: a true lack of memory, or a wrapped size that only looks like one."""

from __future__ import annotations

from fractions import Fraction

from k2scale.diagnose import rules
from k2scale.diagnose.reading import INT32_LIMIT, Reading, phrases
from k2scale.units import format_bytes

_AMOUNT = r"(-?\d[\d,]{0,26}(?:\.\d{1,6})?) ([kmgtpe]i?b|bytes?)"
_REQUEST = phrases(rf"(?:allocate|allocating|allocation of)(?: more than)? {_AMOUNT}")
_NEGATIVE_BYTES = phrases(r"called with negative number:? (-?\d{1,20})?")
_CAPACITY = phrases(rf"{_AMOUNT} total capacity", rf"total capaci?ty of {_AMOUNT}")
_FREE = phrases(rf"{_AMOUNT} (?:is )?free")
_HELD = phrases(rf"{_AMOUNT} (?:reserved in total|already allocated|is allocated by PyTorch)")
_HELD_BY_PROCESS = phrases(rf"this process has {_AMOUNT}")

_ON_GPU = phrases(
    r"(?:CUDA|HIP|MPS|GPU)(?: error| backend| runtime error \(2\))?:? out of memory",
    r"cudaSuccess \(2 vs",
    r"cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|cuMemAlloc failed",
    r"CU[A-Z]{3,6}_(?:STATUS_)?ALLOC(?:ATION)?_FAILED",
    r"CUSPARSE_STATUS_INSUFFICIENT_RESOURCES",
    r"(?:cupy|cuda|torch)[\w.]{0,20}OutOfMemoryError|\(allocated so far",
)
_ON_HOST = phrases(
    r"MemoryError|std::bad_alloc|bad allocation",
    r"(?:can't|cannot|could not|unable to|failed to) allocate (?:\w+ )?memory(?! in static TLS)",
    r"(?:unable|failed) to allocate -?\d",
    r"not enough memory|out of memory",
    r"memory allocation (?:of \d+ bytes |still )?fail",
)
# No machine has an exbibyte, and torch prints every larger request as "more than 1EB".
_IMPOSSIBLE_BYTES = 2**60
_ITEM_BYTES = (1, 4, 8, 16)


def read_allocation(text: str) -> Reading | None:
    negative = _NEGATIVE_BYTES.search(text)
    if negative:
        return negative_request(int(negative[1] or 0))
    on_gpu = _ON_GPU.search(text)
    if not on_gpu and not _ON_HOST.search(text):
        return None
    requested = _bytes(_REQUEST.findall(text))
    if requested is not None and not 0 <= requested < _IMPOSSIBLE_BYTES:
        return negative_request(requested)
    detail = f"it asked for {format_bytes(requested)}" if requested else ""
    if on_gpu:
        return _on_card(text, requested, detail)
    return Reading(rules.HOST_MEMORY, detail, requested_bytes=requested)


def negative_request(amount: int) -> Reading:
    """Read a byte count that is negative, or was until it became a size_t."""
    amount = amount - 2**64 if amount > 0 else amount
    # The smallest item that makes the count an int32 gives the lowest overshoot.
    counts = [amount // item for item in _ITEM_BYTES if -INT32_LIMIT <= amount // item < 0]
    if not counts:
        return Reading(rules.NEGATIVE_ALLOCATION)
    detail = f"the request is {format_bytes(amount)} as a signed number"
    overshoot = (counts[0] + 2**32) / INT32_LIMIT
    return Reading(rules.NEGATIVE_ALLOCATION, detail, limit=INT32_LIMIT, overshoot=overshoot)


def _on_card(text: str, requested: int | None, detail: str) -> Reading:
    capacity = _bytes(_CAPACITY.findall(text))
    free = _bytes(_FREE.findall(text))
    held = _bytes(_HELD_BY_PROCESS.findall(text) + _HELD.findall(text))
    if not requested or not capacity or free is None or held is None:
        return Reading(rules.GPU_MEMORY, detail, requested_bytes=requested)
    detail += f", with {format_bytes(free)} of {format_bytes(capacity)} free"
    overshoot = (held + requested) / capacity
    return Reading(
        rules.GPU_MEMORY,
        detail,
        overshoot=overshoot if overshoot > 1 else None,
        requested_bytes=requested,
        crowded=overshoot < 1 and capacity - free - held > capacity / 2,
    )


def _bytes(matches: list[tuple[str, ...]]) -> int | None:
    """The largest of some matches of `_AMOUNT`."""
    amounts = []
    for groups in matches:
        number, unit = filter(None, groups)
        power = "bkmgtpe".index(unit[0].lower())
        amounts.append(int(Fraction(number.replace(",", "")) * 1024**power))
    return max(amounts, default=None)
