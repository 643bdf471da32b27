"""What a search is asked, and what it knows before its first probe."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Collection, Mapping, Sequence

from k2scale.limits.observations import Observation
from k2scale.records import Budget, Onset, Outcome, Site

DEFAULT_TOLERANCE = 0.02
DEFAULT_PATIENCE = 120.0


class Goal(Enum):
    ALL = "all"
    FIRST = "first"
    FIRST_OVERFLOW = "first-overflow"

    def is_met_by(self, observation: Observation) -> bool:
        if self is Goal.FIRST_OVERFLOW:
            return observation.regime is Outcome.OVERFLOW
        return self is Goal.FIRST and not observation.passed


@dataclass(frozen=True)
class Plan:
    smallest: int
    largest: int
    crossings: Mapping[int, int]
    limits: Budget
    goal: Goal = Goal.ALL
    tolerance: float = DEFAULT_TOLERANCE
    """How wide the bracket of an `oom` or `timeout` onset may be."""
    patience: float = DEFAULT_PATIENCE
    """Seconds for probes above the first failure that only look for further regimes."""
    guesses: Sequence[Onset] = ()
    """Onsets found elsewhere, tried first when a boundary is narrowed."""
    expected: Sequence[Onset] = ()
    """A neighbouring build's onsets. If they hold here, costly survey probes are left out."""
    stored: Collection[int] = ()
    """Sizes that cost nothing, as their probes are in the store."""
    sites: Sequence[Site] = ()
    """From a trace. The search adds them when they arrive."""
