"""A size from which an operation fails, however that is known."""

from __future__ import annotations

from dataclasses import dataclass

from k2scale.findings.card_limits import BY_NAME
from k2scale.findings.margins import likely_error, noise_of
from k2scale.records import Basis, Conditions, Limit, Onset, Outcome, Probe, Site


@dataclass(frozen=True, eq=False)
class Failure:
    """An onset, with the conditions that it holds under and the evidence for it."""

    onset: Onset
    conditions: Conditions
    search: Limit | None = None
    """The search that found it, if one did."""
    site: Site | None = None
    """The traced value that is to blame."""
    probe: Probe | None = None
    """The run that failed. None for a wall, and for a failure that was not measured."""
    follows_pass: bool = False
    """The size just below it passed."""
    from_trace: bool = False
    """It is a site's, and no search or probe of this machine has it as an onset."""

    @property
    def size(self) -> int:
        return self.onset.size

    @property
    def until(self) -> int | None:
        return self.onset.until

    @property
    def outcome(self) -> Outcome:
        return self.onset.outcome

    @property
    def basis(self) -> Basis:
        return self.onset.basis

    @property
    def measured(self) -> bool:
        return self.basis is Basis.MEASURED

    @property
    def exact(self) -> bool:
        return self.basis is not Basis.PREDICTED or bool(self.site and self.site.exact)

    @property
    def error(self) -> float:
        """That of its size, as a share."""
        return likely_error(self.site) if self.site and not self.exact else 0

    @property
    def is_size_limit(self) -> bool:
        """No budget would cure it. A plain error counts only if it begins at this very size."""
        return not self.outcome.is_wall and (self.outcome is not Outcome.ERROR or self.follows_pass)

    @property
    def function(self) -> str | None:
        return self.onset.function or (self.site.function if self.site else None)

    @property
    def expected_outcome(self) -> Outcome:
        """How a run would end: as the probe did, or else as the rehearsal did."""
        if self.site and self.site.card_limit and not self.measured:
            return BY_NAME[self.site.card_limit].outcome
        rehearsal = self.site.failed_rehearsal if self.site else None
        return rehearsal.outcome if rehearsal and not self.measured else self.outcome

    @property
    def allowance(self) -> tuple[float, ...]:
        return allowance(self.conditions, self.outcome)

    def is_near(self, other: Failure) -> bool:
        """Both are walls or neither is, and their sizes differ by noise or by error at most."""
        smaller, larger = sorted((self.size, other.size))
        margin = max(noise_of(self.outcome), 1 + self.error, 1 + other.error)
        return self.outcome.is_wall == other.outcome.is_wall and larger <= smaller * margin


def allowance(conditions: Conditions, outcome: Outcome) -> tuple[float, ...]:
    """What must be equal for two such outcomes to be compared. The allocator moves walls too."""
    budget = conditions.limits.allowance(outcome)
    return (*budget, conditions.huge_pages) if budget else ()
