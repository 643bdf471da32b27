"""What a search has seen so far, and the boundaries between its regimes."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass
from typing import Iterable, Iterator, Protocol, Sequence

from k2scale.records import Onset, Outcome, Probe

PATCH_SHARE = 1024
"""Passes that last for less than this part of their size end no window."""
_CHEAP_SECONDS = 0.5
_ROUGHER_FOR_TIME = 10
"""Time is far noisier than memory, and each probe at its wall takes the whole deadline."""


@dataclass(frozen=True)
class Observation:
    """What the search needs to know of a probe."""

    size: int
    outcome: Outcome
    in_setup: bool = False
    """It failed before the operation began, which says nothing of the operation."""
    seconds: float = 0.0
    resident_bytes: int = 0
    probe_id: str | None = None
    wording: str = ""
    """The failure's message, less its numbers."""
    unchecked: bool = False
    budget_bytes: int | None = None
    """What `resident_bytes` is held against, where only the probe knows: a card's memory."""
    setup_bytes: int = 0
    setup_seconds: float = 0.0

    @staticmethod
    def of(probe: Probe) -> Observation:
        return Observation(
            probe.size,
            probe.outcome,
            in_setup=not probe.operation_ran,
            seconds=probe.wall_seconds,
            resident_bytes=probe.device_held_bytes or 0,
            probe_id=probe.id,
            wording=probe.evidence.wording,
            unchecked=probe.unchecked,
            budget_bytes=probe.device_budget_bytes,
            setup_bytes=probe.setup_bytes or 0,
            setup_seconds=probe.setup_seconds or 0,
        )

    @property
    def is_cheap(self) -> bool:
        return self.seconds < _CHEAP_SECONDS

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def regime(self) -> Outcome | None:
        """The operation's outcome; None where it never ran."""
        return None if self.in_setup else self.outcome

    @property
    def noisy(self) -> bool:
        return self.outcome.is_wall or self.in_setup

    def continues(self, overflow: Observation | None) -> bool:
        """It is the same failure, whose number has wrapped on until it looks harmless."""
        return (
            overflow is not None
            and overflow.regime is Outcome.OVERFLOW
            and self.regime in (Outcome.ERROR, Outcome.CRASH)
            and self.wording == overflow.wording != ""
        )


class Subject(Protocol):
    """What is being searched."""

    def probe(self, size: int) -> Observation: ...

    def probe_again(self, size: int) -> Observation:
        """Another run than those given so far."""

    def probe_briefly(self, size: int, seconds: float) -> Observation | None:
        """None if it takes longer."""


class Observations:
    """One observation a size, in order of size. Nothing here starts a probe."""

    def __init__(self) -> None:
        self._by_size: dict[int, Observation] = {}
        self.sizes: list[int] = []

    def __iter__(self) -> Iterator[Observation]:
        return iter([self._by_size[size] for size in self.sizes])

    def __contains__(self, size: int) -> bool:
        return size in self._by_size

    def __getitem__(self, size: int) -> Observation:
        return self._by_size[size]

    def add(self, observation: Observation) -> None:
        """It replaces an earlier one of its size."""
        if observation.size not in self:
            bisect.insort(self.sizes, observation.size)
        self._by_size[observation.size] = observation

    def below(self, size: int) -> Observation:
        """The nearest observation under `size`. The smallest size is always observed first."""
        return self._by_size[self.sizes[bisect.bisect_left(self.sizes, size) - 1]]

    def above(self, size: int) -> Observation | None:
        place = bisect.bisect_right(self.sizes, size)
        return self._by_size[self.sizes[place]] if place < len(self.sizes) else None

    def last_pass_below(self, size: int) -> int:
        return max(probe.size for probe in self if probe.passed and probe.size < size)


@dataclass(frozen=True)
class Boundary:
    """Two neighbouring observations, of which the upper begins a regime."""

    low: Observation
    high: Observation
    shadowed: bool = False
    """It lies above an exact failure with no pass between, so it limits nobody."""

    @property
    def _failure(self) -> Observation:
        return self.low if self.high.passed else self.high

    @property
    def noisy(self) -> bool:
        return self._failure.noisy

    def allowed_width(self, tolerance: float) -> float:
        """As a share of the size. Only a failure of the library itself is worth an exact size."""
        if self._failure.outcome is Outcome.TIMEOUT:
            return tolerance * _ROUGHER_FOR_TIME
        return tolerance if self.noisy else 0

    def bisections(self, tolerance: float) -> int:
        """How many would settle it."""
        gap = self.high.size - self.low.size
        return math.ceil(math.log2(gap / max(1, self.allowed_width(tolerance) * self.low.size)))

    def is_settled(self, tolerance: float) -> bool:
        return self.bisections(tolerance) <= 0


def patchy_passes(row: Sequence[Observation]) -> Iterator[int]:
    """Sizes that pass between two failures of one kind, which lie too close for two windows."""
    failures = [(place, probe) for place, probe in enumerate(row) if not probe.passed]
    for (place, low), (later, high) in zip(failures, failures[1:]):
        is_close = (high.size - low.size) * PATCH_SHARE <= low.size
        if later > place + 1 and is_close and high.regime is low.regime and not low.noisy:
            yield row[place + 1].size


def find_boundaries(row: Sequence[Observation]) -> Iterator[Boundary]:
    """Where each outcome first appears in a stretch of failures, and where the stretch ends."""
    patchy = set(patchy_passes(row))
    has_end = True
    met: dict[Outcome, Observation] = {}
    for low, high in zip(row, row[1:]):
        if high.in_setup:
            # After a pass, the operation's own wall may still lie in the gap.
            if low.passed:
                yield Boundary(low, high)
            return
        has_end &= high.size not in patchy
        if high.passed and met and has_end:
            yield Boundary(low, high)
            met = {}
        elif high.continues(met.get(Outcome.OVERFLOW)):
            continue
        elif not high.passed and high.outcome not in met:
            yield Boundary(low, high, shadowed=any(not failure.noisy for failure in met.values()))
            met[high.outcome], has_end = high, True


def read_onsets(boundaries: Iterable[Boundary], tolerance: float) -> list[Onset]:
    """The onsets among the settled boundaries. Both sides of each were observed."""
    onsets: list[Onset] = []
    stretch: list[Boundary] = []

    def close_stretch(until: int | None) -> None:
        onsets.extend(
            Onset(
                boundary.high.outcome,
                boundary.high.size,
                below=boundary.low.size,
                until=until,
                probe_id=boundary.high.probe_id,
            )
            for boundary in stretch
        )
        stretch.clear()

    for boundary in boundaries:
        settled = boundary.is_settled(tolerance)
        if boundary.high.passed:
            close_stretch(boundary.low.size if settled else None)
        elif settled and not boundary.high.in_setup:
            stretch.append(boundary)
    close_stretch(None)
    return onsets
