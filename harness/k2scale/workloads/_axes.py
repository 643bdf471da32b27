"""An operation with several axes has an option for each, and `grow` gives one of them the size."""

from __future__ import annotations

from types import SimpleNamespace


def grown(size: int, grow: str, **options: object) -> SimpleNamespace:
    return SimpleNamespace(**{**options, grow: size}, grow=grow)
