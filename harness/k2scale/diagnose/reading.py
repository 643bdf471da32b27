"""What one failure message says."""

from __future__ import annotations

from dataclasses import dataclass

from k2scale.records import Outcome


@dataclass(frozen=True)
class Reading:
    rule: str
    outcome: Outcome
    summary: str
    size: int | None = None
    overshoot: float | None = None
