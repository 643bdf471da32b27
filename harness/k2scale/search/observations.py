"""What a search has seen so far."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import Callable, Iterator

from k2scale.records import Outcome

WALLS = (Outcome.OOM, Outcome.TIMEOUT)
"""The outcomes whose onset is noisy, and so is only bracketed."""


@dataclass(frozen=True)
class Observation:
    """What the search needs to know of a probe."""

    size: int
    outcome: Outcome
    in_setup: bool = False
    """It failed before the operation began, which says nothing of the operation."""
    seconds: float = 0.0
    resident_bytes: int = 0
    overshoot: float | None = None
    probe_id: str | None = None

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.OK

    @property
    def regime(self) -> Outcome | None:
        """The operation's outcome; None where it never ran."""
        return None if self.in_setup else self.outcome

    @property
    def noisy(self) -> bool:
        return self.outcome in WALLS or self.in_setup


ProbeFunction = Callable[[int], Observation]


class Observations:
    """One observation a size, in order of size. Each size is probed once, or twice if in doubt."""

    def __init__(self, probe: ProbeFunction, repeat: ProbeFunction) -> None:
        self._probe, self._repeat = probe, repeat
        self._by_size: dict[int, Observation] = {}
        self.sizes: list[int] = []
        self.repeated: set[int] = set()
        self.flaky: set[int] = set()
        self.seconds = 0.0

    def __iter__(self) -> Iterator[Observation]:
        return iter([self._by_size[size] for size in self.sizes])

    def __contains__(self, size: int) -> bool:
        return size in self._by_size

    def at(self, size: int) -> Observation:
        if size not in self._by_size:
            self._by_size[size] = self._probe(size)
            self.seconds += self._by_size[size].seconds
            bisect.insort(self.sizes, size)
        return self._by_size[size]

    def below(self, size: int) -> Observation:
        """The nearest observation under `size`. The smallest size is always observed first."""
        return self._by_size[self.sizes[bisect.bisect_left(self.sizes, size) - 1]]

    def double_check(self, size: int) -> None:
        """Probe again. A size that gives two outcomes is flaky, and a pass stands."""
        first, second = self.at(size), self._repeat(size)
        self.repeated.add(size)
        self.seconds += second.seconds
        if second.regime is not first.regime:
            self.flaky.add(size)
            # An overflow outranks a bare crash or kill: it alone has evidence.
            if second.passed or (not first.passed and second.regime is Outcome.OVERFLOW):
                self._by_size[size] = second
