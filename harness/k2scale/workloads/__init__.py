"""The built-in workloads, one operation a file. Files that start with `_` are their helpers.

The functions here serve the options of all of them.
"""

from __future__ import annotations

from types import SimpleNamespace


def grown(size: int, grow: str, **options: object) -> SimpleNamespace:
    """The options, with the size given to the axis that `grow` names."""
    return SimpleNamespace(**{**options, grow: size}, grow=grow)


def require_at_least(minimum: int, **options: int) -> None:
    """Raise the ValueError of `check_options` for the first option below `minimum`."""
    for name, value in options.items():
        if value < minimum:
            raise ValueError(f"{name} must be at least {minimum}, not {value}.")
