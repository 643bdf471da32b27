"""Failed checks in the form that k2 shares with glog: `Check failed: a == b (1 vs. 2)`."""

from __future__ import annotations

import re
from dataclasses import replace

from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.libraries import negative_request, read_runtime_message
from k2scale.probe.diagnose.mistakes import read_other_cause
from k2scale.probe.diagnose.rules import (
    CHECK_FAILED,
    INT32_LIMIT,
    INTERLEAVED,
    SMALL,
    Diagnosis,
    counted,
    integers,
    looks_wrapped,
    phrases,
    signed,
    went_negative,
)
from k2scale.probe.diagnose.stack import Stack

_SIDES = phrases(r"\( (-?\d{1,20}) vs\.? (-?\d{1,20}) \)")
_SHORT = phrases(r"int16|\bshort\b")
_NARROWED = phrases(r"(?:cast<u?int16_t>|\(u?int16_t\)|u?int16_t\().*==|==.*u?int16_t")
# These hold bit patterns or the user's own values, so a huge one says nothing about size.
_NOT_A_COUNT = phrases(r"label|symbol|score|weight|propert|dtype|magic|nullptr")
_TOO_LARGE = phrases(r"Problem size (?:is )?too large|Grid too large|Too many (?:keys|arcs)")
_OVER_MAXIMUM = phrases(r"<=? (?:INT(?:32)?_MAX|(?:std::)?numeric_limits<\w*int)", r"overflow")
_BAD_SHAPE = phrases(r"Ragged shape|validating row-splits|checking row_ids|row_splits\.Back")
_MERGE_MAP = phrases(r"t == oarc_idx1")
_MERGE_MAP_INTERLEAVED = re.compile(r"failed:t+=+oarc_idx1")
_MERGING = {"intersect_dense_pruned", "rnnt_decode"}
_ONLY_T = "t" * 8

_INDEX_BYTES = 4
_BUCKETS_PER_KEY = 4


def read_check(text: str, stack: Stack) -> Diagnosis:
    """Read a failed check, or any other fatal message of k2."""
    if INTERLEAVED.search(text):
        return _read_interleaved(text, stack)
    start = CHECK_FAILED.search(text)
    statement = text[start.end() :] if start else text
    if _MERGE_MAP.match(statement):
        return Diagnosis(rules.MERGE_MAP)
    sides = _SIDES.search(statement)
    if sides:
        condition = "".join(statement[: sides.start()].split())
        diagnosis = _read_sides(condition, signed(int(sides[1])), signed(int(sides[2])), stack)
        if diagnosis:
            return diagnosis
    if _TOO_LARGE.search(statement):
        return Diagnosis(rules.FIXED_CAPACITY)
    if not sides and _OVER_MAXIMUM.search(statement):
        return Diagnosis(rules.INTEGER_RANGE)
    if not sides and _NARROWED.search(statement):
        return Diagnosis(rules.UINT16_CAST)
    wrapped = list(filter(looks_wrapped, integers(statement)))
    if wrapped and _BAD_SHAPE.search(statement):
        return went_negative(rules.NEGATIVE_SIZE, wrapped[0])
    if start and not statement:
        return Diagnosis(rules.UNREAD_CHECK)
    quoted = text[start.start() :] if start else text
    return read_runtime_message(statement) or read_other_cause(rules.FAILED_CHECK, quoted)


def _read_interleaved(text: str, stack: Stack) -> Diagnosis:
    """The threads of a GPU kernel print at once, so each piece of the check comes many times."""
    statement = "".join(text.split())
    wrapped = [
        int(number) for number in re.findall(r"-\d{1,10}", statement) if looks_wrapped(int(number))
    ]
    # The rest of a long check is often lost, and these files have one that compares a bare `t`.
    is_cut_short = stack.operations & _MERGING and _ONLY_T in statement
    if is_cut_short or _MERGE_MAP_INTERLEAVED.search(statement):
        return Diagnosis(rules.MERGE_MAP)
    if wrapped and not _NOT_A_COUNT.search(statement):
        return went_negative(rules.NEGATIVE_SIZE, wrapped[0])
    return Diagnosis(rules.UNREAD_CHECK)


def _read_sides(condition: str, left: int, right: int, stack: Stack) -> Diagnosis | None:
    low, high = sorted((left, right))
    if "max_bytes" in condition or "MaxCpuMemAllocate" in condition:
        if left < 0:
            return negative_request(left)
        return Diagnosis(rules.ALLOCATION_CAP, f"{left:,} bytes, against {right:,}")
    if _SHORT.search(condition) and low < high and (high - low) % 2**16 == 0 and low != -1:
        return counted(rules.UINT16_CAST, high, 2**16 if high >= 2**16 else 2**15)
    # -1 beside 4294967295 is one sentinel, signed and unsigned, unless a container counted it.
    sentinel = -SMALL < low < 0 and ".size()" not in condition
    if high >= INT32_LIMIT > low and (high - low) % 2**32 == 0 and not sentinel:
        return counted(rules.WRAPPED_COUNT, high, INT32_LIMIT)
    if high > low and low in (INT32_LIMIT - 1, 2**32 - 1) and "==" not in condition:
        return counted(rules.INTEGER_RANGE, high, low + 1)
    if "byte_offset" in condition and -SMALL < left < 0:
        return Diagnosis(rules.SUSPECT_SIZE)
    if "byte_offset" in condition and looks_wrapped(left):
        size = (left + 2**32) // _INDEX_BYTES
        return counted(rules.BYTE_OFFSET, size, INT32_LIMIT // _INDEX_BYTES, "indexes")
    if "min_num_buckets" in condition and -INT32_LIMIT <= left <= -_BUCKETS_PER_KEY:
        size = (left + 2**32) // _BUCKETS_PER_KEY
        return counted(rules.HASH_BUCKETS, size, INT32_LIMIT // _BUCKETS_PER_KEY, "keys")
    if looks_wrapped(low) and not _NOT_A_COUNT.search(condition):
        if stack.in_shortest_path:
            return Diagnosis(rules.UNINITIALISED_SIZE)
        return went_negative(rules.NEGATIVE_SIZE, low)
    if "num_elems==row_splits[num_rows]" in condition:
        return _read_row_splits(left, right, stack)
    return None


def _read_row_splits(elements: int, last_split: int, stack: Stack) -> Diagnosis:
    """Tell a wrapped offset in `Index` from row splits that the caller got wrong.

    The numbers can be tiny at the very onset, such as (2 vs. 1). Then only the stack shows that
    k2 made both sides itself. Builds that hide IndexAxis0 show its caller alone.
    """
    far_apart = abs(elements - last_split) >= SMALL
    if not far_apart and "IndexAxis0" not in stack.functions:
        if "Index" in stack.functions:
            return Diagnosis(rules.SUSPECT_SIZE)
        # A wrap gives an odd right side or 0, and so does not explain the others.
        could_wrap = last_split % 2 or not last_split
        mistake = None if could_wrap and stack.operation else "row splits that are a little off"
        return Diagnosis(rules.FAILED_CHECK, other_cause=mistake)
    # With 2 axes the right side is 2 * indexes + 1 - 2^30, so an even one has other axes.
    if last_split > 0 and last_split % 2:
        size = (last_split - 1 + 2**30) // 2
        diagnosis = counted(rules.ROW_SPLITS, size, INT32_LIMIT // _INDEX_BYTES, "indexes")
        # One index fewer fails with the same numbers.
        at_onset = size == diagnosis.limit
        return (
            replace(diagnosis, detail="the indexes just reach their limit")
            if at_onset
            else diagnosis
        )
    return Diagnosis(rules.ROW_SPLITS)
