"""Reads the boundaries between regimes off a row of observations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable, Iterator

from k2scale.records import Onset, Outcome
from k2scale.search.observations import Observation


@dataclass(frozen=True)
class Boundary:
    """Two neighbouring observations, of which the upper begins a regime."""

    low: Observation
    high: Observation
    shadowed: bool = False
    """It lies above an exact failure with no pass between, so it limits nobody."""

    @property
    def noisy(self) -> bool:
        return (self.low if self.high.passed else self.high).noisy

    def is_settled(self, tolerance: float) -> bool:
        gap = self.high.size - self.low.size
        return gap <= 1 or (self.noisy and gap <= tolerance * self.low.size)


def find_boundaries(observations: Iterable[Observation]) -> Iterator[Boundary]:
    """Where each outcome first appears in a stretch of failures, and where the stretch ends."""
    row = list(observations)
    met: dict[Outcome, Observation] = {}
    for low, high in zip(row, row[1:]):
        if high.in_setup:
            # After a pass, the operation's own wall may still lie in the gap.
            if low.passed:
                yield Boundary(low, high)
            return
        if high.passed and met:
            yield Boundary(low, high)
            met = {}
        elif high.continues(met.get(Outcome.OVERFLOW)):
            continue
        elif not high.passed and high.outcome not in met:
            yield Boundary(low, high, shadowed=any(not each.noisy for each in met.values()))
            met[high.outcome] = high


def read_onsets(boundaries: Iterable[Boundary], tolerance: float) -> list[Onset]:
    """The onsets among the settled boundaries. Both sides of each were observed."""
    onsets: list[Onset] = []
    stretch: list[Boundary] = []

    def close_stretch(until: int | None) -> None:
        onsets.extend(
            Onset(
                each.high.outcome,
                each.high.size,
                below=each.low.size,
                until=until,
                probe_id=each.high.probe_id,
            )
            for each in stretch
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
