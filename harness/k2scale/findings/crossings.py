"""What a failure's size says of its cause, where its message says nothing."""

from __future__ import annotations

from k2scale.probe.diagnose.ending import is_cuda_error
from k2scale.records import Counts, Outcome, Probe

# Smaller powers of two are the end of no integer type.
_SMALLEST_TYPE_BITS = 7
# A count that moves in steps passes the smaller powers all the time, so there it must move by one.
_SMALLEST_SIZE_BITS = 15
# A header or a kernel's last tile is added to the count that wraps, or left out of it.
_SLACK_BITS = 16


def describe_crossing(size: int, before: Counts, after: Counts) -> str:
    """The power of two that a count passes between `size - 1` and `size`. Empty if none does."""
    sides = [(f"the count of {name}", before.get(name), after[name]) for name in after]
    crossed = [
        (max(0, low - 2**power, 2**power - high), power, name)
        for name, low, high in [("the size", size - 1, size), *sides]
        if low is not None and low < high
        for power in range(_SMALLEST_TYPE_BITS if high == low + 1 else _SMALLEST_SIZE_BITS, 65)
    ]
    near = [crossing for crossing in crossed if crossing[0] <= 2 ** crossing[1] >> _SLACK_BITS]
    if not near:
        return ""
    distance, power, name = min(near, key=lambda crossing: (crossing[0], -crossing[1]))
    return f"There {name} {f'is within {distance:,} of' if distance else 'crosses'} 2^{power}."


def outcome_of_onset(failed: Probe, below: Probe | None) -> Outcome:
    """A kernel prints no numbers, so only where its error begins can show an overflow."""
    if is_cuda_error(failed) and below and below.outcome is Outcome.OK:
        counts = below.expected_counts, failed.expected_counts
        if below.size == failed.size - 1 and describe_crossing(failed.size, *counts):
            return Outcome.OVERFLOW
    return failed.outcome
