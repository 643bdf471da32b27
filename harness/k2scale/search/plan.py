"""What a search is asked, and the sizes that it means to probe."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Mapping, Sequence

from k2scale.findings.sites import limiting, testing_sizes
from k2scale.records import Basis, Budget, Onset, Outcome, Site
from k2scale.search.crossings import survey_sizes
from k2scale.search.observations import Observation

DEFAULT_TOLERANCE = 0.02
DEFAULT_PATIENCE = 120.0
_SMALLEST_THINNED = 2**27
_LIKELY_TESTS = 12
"""Behind a failure, this many tests of sites come before the crossings."""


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
    """How wide the bracket of a memory wall may be."""
    patience: float = DEFAULT_PATIENCE
    """Seconds for probes behind the first failure, which only look for further ones."""
    hints: Sequence[Onset] = ()
    """A neighbouring build's onsets."""
    sites: Sequence[Site] = ()

    @cached_property
    def expected(self) -> set[int]:
        """Where the outcome should change, to the element."""
        exact = [site for site in limiting(self.sites) if site.exact]
        sizes = {size for site in exact for size in site.open_bounds}
        sizes |= {site.guard.size for site in exact if site.guard}
        return {*sizes, *self._hinted, *(each.until + 1 for each in self.hints if each.until)}

    @cached_property
    def survey(self) -> list[int]:
        """The sizes to probe, the likeliest first. Hints only ever add to them."""
        tests = [size for site in limiting(self.sites) for size in testing_sizes(site)]
        plain = [size for size in self._plain if size not in self.spared]
        instead = [self.rehearsed // 4 | 1, self.rehearsed // 16 | 1] * bool(self.spared)
        sizes = *self._hinted, *tests[:_LIKELY_TESTS], *plain, *instead, *tests
        return [size for size in dict.fromkeys(sizes) if self.smallest < size <= self.largest]

    @cached_property
    def rehearsed(self) -> int:
        """The first size that a rehearsal says will fail, or 0."""
        return next((s.fails_from or 0 for s in limiting(self.sites) if s.failed_rehearsal), 0)

    @cached_property
    def spared(self) -> list[int]:
        """The costliest crossings below that failure. They guess at wraps that the trace has seen.

        Two smaller sizes take their place, so that no step grows beyond 4 times.
        """
        top = self.rehearsed if _SMALLEST_THINNED < self.rehearsed <= self.largest else 0
        return [size for size in self._plain if top // 8 < size < top]

    @cached_property
    def _plain(self) -> list[int]:
        return survey_sizes(self.crossings, self.smallest, self.largest)

    @property
    def _hinted(self) -> list[int]:
        exact = (each for each in self.hints if not each.outcome.is_wall)
        return [each.size for each in exact if each.basis is Basis.MEASURED]
