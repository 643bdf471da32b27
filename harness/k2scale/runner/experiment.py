"""What to probe and under which limits, apart from the build and the size."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping

from k2scale.records import Limits, Probe
from k2scale.store import Store


class Progress:
    """Hears about long work. This one says nothing."""

    def doing(self, activity: str) -> None:
        """Something slow has begun."""

    def note(self, text: str) -> None:
        """A line worth keeping."""

    def probed(self, probe: Probe, reused: bool) -> None:
        """A probe ended, or was taken from the store."""


@dataclass(frozen=True)
class Experiment:
    workload: str
    """A built-in workload's name, or the path of a workload file."""
    limits: Limits
    options: Mapping[str, Any] = field(default_factory=dict)
    """Text is converted to the type of the option's default."""
    device: str = "cpu"
    store: Store | None = None
    """Without one, nothing is saved or reused."""
    fresh: bool = False
    progress: Progress = field(default_factory=Progress)
