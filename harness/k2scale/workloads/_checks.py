"""Result checks that stay cheap beside the operation, however large the result."""

from __future__ import annotations

from typing import Any

_WHOLE_UP_TO = 2**20
_END = 2**16
# A prime, so that the sample does not fall in step with a structure of the data.
_STRIDE = 1021


def sample(count: int) -> list[slice]:
    """Cover all of a short range. Of a long one, cover both ends and a stride through the rest."""
    if count <= _WHOLE_UP_TO:
        return [slice(0, count, 1)]
    return [slice(0, _END, 1), slice(_END, count, _STRIDE), slice(count - _END, count, 1)]


def assert_count(found: int, expected: int, what: str) -> None:
    assert found == expected, f"The result has {found:,} {what}, not {expected:,}."


def assert_same(found: Any, expected: Any, what: str) -> None:
    """Compare two tensors, or two arrays, on a sample of their rows."""
    assert_count(len(found), len(expected), what)
    for rows in sample(len(expected)):
        assert bool((found[rows] == expected[rows]).all()), f"The result's {what} are wrong."


def require_at_least(minimum: int, **options: int) -> None:
    """Raise the ValueError of `check_options` for the first option below `minimum`."""
    for name, value in options.items():
        if value < minimum:
            raise ValueError(f"{name} must be at least {minimum}, not {value}.")
