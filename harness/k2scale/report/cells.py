"""What all the records of one workload on one build say together."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from k2scale.limits.predictions import derived_size, sites_at, slack
from k2scale.limits.standing import Standing, StandingOnset
from k2scale.records import Basis, Outcome, Probe, Site, SiteStatus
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
    witnesses: list[Probe] = field(default_factory=list)
    """The probes that can confirm or refute its sites: those of other machines too."""
    tested_in_build: list[Site] = field(default_factory=list)
    """The sites that probes of any workload passed or failed at, on this build."""
    tested_in_row: list[Site] = field(default_factory=list)
    """The same of this workload, on any build."""

    @cached_property
    def sites(self) -> list[Site]:
        return Standing(self.conditions, self.witnesses, self.searches, self.traces).sites

    @cached_property
    def sites_in_build(self) -> list[Site]:
        """With what other workloads showed of the same instructions."""
        return [
            _as_proved(site, [s for s in self.tested_in_build if set(s.places) & set(site.places)])
            for site in self.sites
        ]

    @cached_property
    def expected(self) -> Standing:
        """With the sites taken to be as harmless here as they proved in other builds or workloads.

        Otherwise a build that was only traced would seem worse than one that was probed too.
        """
        standing = Standing(self.conditions, self.probes, self.searches, self.traces)
        standing.sites = [
            _as_proved(site, [each for each in self.tested_in_row if _is_twin(site, each)])
            for site in self.sites_in_build
        ]
        return standing

    @cached_property
    def overflows(self) -> list[Overflow]:
        """By size. A refuted site is none."""
        found = [
            Overflow(wall.size, wall.outcome, wall.onset.basis, self._site_at(wall.size), wall)
            for wall in self.walls
            if not wall.outcome.is_wall
        ]
        for site in self.expected.sites:
            measured = [each for each in found if each.wall or each.basis is Basis.MEASURED]
            if not site.limit_size or any(
                site == o.site or site.failed_at == o.size for o in measured
            ):
                continue
            if size := site.failed_at:
                probe = self._failure_at(size)
                outcome = probe.outcome if probe else Outcome.OVERFLOW
                found.append(Overflow(size, outcome, Basis.MEASURED, self._site_at(size)))
            elif derived := derived_size(site, self.tested_in_build):
                found.append(Overflow(derived[0], Outcome.OVERFLOW, Basis.DERIVED, site))
            else:
                found.append(Overflow(site.limit_size, Outcome.OVERFLOW, Basis.PREDICTED, site))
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

    def _site_at(self, size: int) -> Site | None:
        """Where several overflow at one size, the failure's output may name the one to blame."""
        probe = self._failure_at(size)
        said = probe and (probe.evidence.line, probe.evidence.exception, probe.evidence.stdout)
        standing = [site for site in self.expected.sites if site.limit_size]
        return next(iter(sites_at(size, standing, "".join(filter(None, said or ())))), None)

    def _failure_at(self, size: int) -> Probe | None:
        failed = (p for p in self.witnesses[::-1] if p.size == size and p.outcome is not Outcome.OK)
        return next((probe for probe in failed if not probe.outcome.is_wall), None)


def _as_proved(site: Site, twins: list[Site]) -> Site:
    """The site, with the bounds that its twins passed and none of them failed at."""
    twins = [each for each in twins if len(each.bounds) == len(site.bounds)]
    if site.status is not SiteStatus.PREDICTED or not twins:
        return site
    # Bounds differ between workloads, and an estimate's between builds, so match their order.
    passed = [
        bound
        for place, bound in enumerate(site.bounds)
        if bound in site.passed
        or (
            any(each.bounds[place] in each.passed for each in twins)
            and not any(_fails_at(each, each.bounds[place]) for each in twins)
        )
    ]
    status = SiteStatus.REFUTED if passed == site.bounds else site.status
    return replace(site, passed=passed, status=status)


def _is_twin(site: Site, other: Site) -> bool:
    """Compilers inline differently, so an exact law identifies a site better than its function."""
    if site.exact:
        return (site.law, site.bounds) == (other.law, other.bounds)
    return (site.function, site.bits) == (other.function, other.bits)


def _fails_at(site: Site, bound: int) -> bool:
    return site.failed_at is not None and abs(site.failed_at - bound) <= slack(site, bound)
