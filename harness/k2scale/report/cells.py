"""What all the records of one workload on one build say together."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from k2scale.findings.sites import derived_size, lingering_site, sites_at
from k2scale.findings.standing import Standing, StandingOnset
from k2scale.records import Basis, Outcome, Probe, Site
from k2scale.report import words

_FUNCTION_LENGTH = 120


class Wall(StandingOnset):
    """An onset, in the report's words."""

    @property
    def budget(self) -> str:
        return words.budget(self.outcome, self.conditions.limits)

    @property
    def under(self) -> str:
        return f" under {self.budget}" if self.budget else ""

    @property
    def caveat(self) -> str:
        return "" if self.measured else f" ({self.onset.basis})"

    def describe(self, unit: str) -> str:
        """`overflows at 2,048 copies`, with its budget and its basis."""
        verb = words.VERBS.get(self.outcome, "fails")
        return f"{verb} at {self.size:,} {unit}{self.under}{self.caveat}"


@dataclass(frozen=True)
class Overflow:
    """A failure that no memory would avoid: one that a probe met, or one that a trace predicts."""

    size: int
    outcome: Outcome
    basis: Basis
    site: Site | None
    wall: Wall | None = None

    @property
    def function(self) -> str:
        named = (self.wall and self.wall.onset.function) or (self.site and self.site.function)
        return words.clip(named or "", _FUNCTION_LENGTH)

    @property
    def exact(self) -> bool:
        return self.basis is not Basis.PREDICTED or bool(self.site and self.site.exact)

    @property
    def figure(self) -> str:
        return f"{self.size:,}" if self.exact else words.about(self.size)

    @property
    def noun(self) -> str:
        until = self.wall and self.wall.onset.until
        return words.NOUNS[self.outcome] + (f" until {until:,}" if until else "")


@dataclass(eq=False)
class Cell(Standing):
    probes_anywhere: list[Probe] = field(default_factory=list)
    """Those of other machines too."""
    confirmed_in_build: list[Site] = field(default_factory=list)
    """The sites that probes of any workload failed at, on this build."""

    @property
    def witnesses(self) -> list[Probe]:
        return self.probes_anywhere

    @cached_property
    def overflows(self) -> list[Overflow]:
        """By size. A harmless site is none."""
        found = [
            Overflow(wall.size, wall.outcome, wall.onset.basis, self._site_at(wall.size), wall)
            for wall in self.walls
            if not wall.outcome.is_wall
        ]
        for site in self.limiting:
            measured = [each for each in found if each.wall or each.basis is Basis.MEASURED]
            if any(site == o.site or site.failed_at == o.size for o in measured):
                continue
            if size := site.failed_at:
                probe = self.failure_at(size)
                outcome = probe.outcome if probe else Outcome.OVERFLOW
                found.append(Overflow(size, outcome, Basis.MEASURED, self._site_at(size)))
            elif derived := derived_size(site, self.confirmed_in_build):
                found.append(Overflow(derived[0], Outcome.OVERFLOW, Basis.DERIVED, site))
            else:
                found.append(
                    Overflow(site.fails_from or 0, Outcome.OVERFLOW, Basis.PREDICTED, site)
                )
        return sorted(found, key=lambda each: (each.size, list(Basis).index(each.basis)))

    @property
    def first_overflow(self) -> Overflow | None:
        return next(iter(self.overflows), None)

    @cached_property
    def unchecked_from(self) -> int | None:
        """The smallest size whose check did not finish, where no larger one's did."""
        checked = max(
            (p.size for p in self.probes if p.checked and p.outcome is Outcome.OK), default=0
        )
        sizes = [probe.size for probe in self.probes if probe.unchecked]
        sizes += [search.unchecked_from for search in self.searches if search.unchecked_from]
        return min((size for size in sizes if size > checked), default=None)

    @cached_property
    def walls(self) -> list[Wall]:
        return [Wall(**vars(each)) for each in self.onsets]

    @cached_property
    def fault(self) -> Wall | None:
        """The first failure that no larger budget would avoid."""
        return next((wall for wall in self.walls if not wall.outcome.is_wall), None)

    @property
    def largest_ok(self) -> int | None:
        """The largest size that passed, under any budget, below the first fault."""
        if self.fault:
            return self.pass_below(self.fault.size)
        return self.passes[-1] if self.passes else None

    @cached_property
    def ends(self) -> list[Wall]:
        """What ends `largest_ok`: the most generous budget that ran out, and the first fault."""
        passed, ceiling = self.largest_ok or 0, self.fault.size if self.fault else float("inf")
        spent = [wall for wall in self.walls if passed < wall.size < ceiling]
        farthest = max(spent, key=lambda wall: (wall.measured, wall.size), default=None)
        return [wall for wall in (farthest, self.fault) if wall]

    @cached_property
    def obstacle(self) -> Probe | None:
        """The smallest probe that never reached the operation, where nothing else ends it."""
        if self.ends:
            return None
        passed = self.largest_ok or 0
        stopped = (p for p in reversed(self.probes) if p.size > passed and not p.operation_ran)
        return min(stopped, key=lambda probe: probe.size, default=None)

    def lacks_feature(self, outcome: Outcome, size: int) -> bool:
        """An error at every size is a missing feature, and no limit."""
        return outcome is Outcome.ERROR and not self.pass_below(size)

    def is_behind_fault(self, size: int) -> bool:
        """A smaller size was seen to fail, and none in between to pass."""
        fault = self.fault
        is_later = fault and fault.measured and fault.size < size
        return bool(fault and is_later and not self.passes_within(fault.size, size))

    def _site_at(self, size: int) -> Site | None:
        probe, is_behind = self.failure_at(size), self.is_behind_fault(size)
        suspects = [site for site in self.limiting if site.failed_at or not is_behind]
        blamed = sites_at(size, suspects, probe.evidence.output if probe else "")
        return blamed[0] if blamed else lingering_site(size, self.sites, self.confirmed_in_build)

    def failure_at(self, size: int) -> Probe | None:
        failed = (p for p in self.witnesses[::-1] if p.size == size and p.outcome is not Outcome.OK)
        return next((probe for probe in failed if not probe.outcome.is_wall), None)
