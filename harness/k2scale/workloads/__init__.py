"""The built-in workloads, one operation a file. Files that start with `_` are their helpers.

The functions here serve the options of all of them.
"""

from __future__ import annotations

import inspect
from types import SimpleNamespace
from typing import Any, Callable, Iterable


def grown(size: int, grow: str, **options: object) -> SimpleNamespace:
    """The options, with the size given to the axis that `grow` names."""
    return SimpleNamespace(**{**options, grow: size}, grow=grow)


def require_at_least(minimum: int, **options: int) -> None:
    """Raise the ValueError of `check_options` for the first option below `minimum`."""
    for name, value in options.items():
        if value < minimum:
            raise ValueError(f"{name} must be at least {minimum}, not {value}.")


def require_positive(**options: float) -> None:
    for name, value in options.items():
        if value <= 0:
            raise ValueError(f"{name} must be above 0, not {value:g}.")


def refuse_unused(
    setup: Callable[..., Any], options: SimpleNamespace, names: Iterable[str], reason: str
) -> None:
    """Refuse any of these options that differs from its default, as it would have no effect."""
    parameters = inspect.signature(setup).parameters
    for name in names:
        if getattr(options, name) != parameters[name].default:
            raise ValueError(f"{name} {reason}")
