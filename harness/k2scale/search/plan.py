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
        return {*sizes, *self._hinted, *(hint.until + 1 for hint in self.hints if hint.until)}

    @cached_property
    def survey(self) -> list[int]:
        """The sizes to probe, the likeliest first. Hints only ever add to them."""
        tests = [size for site in limiting(self.sites) for size in testing_sizes(site)]
        plain = survey_sizes(self.crossings, self.smallest, self.largest)
        sizes = *self._hinted, *tests[:_LIKELY_TESTS], *plain, *tests
        return [size for size in dict.fromkeys(sizes) if self.smallest < size <= self.largest]

    @property
    def _hinted(self) -> list[int]:
        exact = (hint for hint in self.hints if not hint.outcome.is_wall)
        return [hint.size for hint in exact if hint.basis is Basis.MEASURED]
