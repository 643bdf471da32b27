"""Bugs: the failures of every workload and build, grouped by their cause, and ranked."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from k2scale.findings.bug_facts import BugFacts, Distance, find_facts
from k2scale.findings.card_limits import BY_NAME, CardLimit
from k2scale.findings.cards import CardStanding, device_kind, source_key
from k2scale.findings.curves import curve_with_law
from k2scale.findings.failure import Failure
from k2scale.findings.memory_use import MemoryUse
from k2scale.findings.regressions import EXACT_MARGIN
from k2scale.findings.results import NamedBuild, Results, WorkloadHistory, group_by
from k2scale.findings.standing import Standing
from k2scale.records import Basis, Outcome, Site, Verdict
from k2scale.symbols import short_name


@dataclass(frozen=True, eq=False)
class Occurrence:
    """A failure, in the workload and the build that have it."""

    history: WorkloadHistory
    build: NamedBuild
    failure: Failure
    memory_bytes: float | None
    """What it takes to get that far."""
    location: str | None

    @property
    def standing(self) -> Standing:
        return self.history.standings[self.build]

    @property
    def site(self) -> Site | None:
        return self.failure.site

    @property
    def device(self) -> str:
        return device_kind(self.standing.conditions)

    @property
    def source(self) -> Hashable:
        return source_key(self.standing.conditions)

    @property
    def line(self) -> str | None:
        """k2's build for the CPU compiles copies of its `.cu` files, named `.cc`."""
        return self.location and self.location.replace(".cc:", ".cu:")

    @property
    def card_limit(self) -> CardLimit | None:
        return BY_NAME.get(self.site.card_limit or "") if self.site else None

    @cached_property
    def facts(self) -> BugFacts | None:
        return find_facts(self.failure, self.line) if self.history.library == "k2" else None

    @cached_property
    def function(self) -> str:
        return short_name(self.failure.function or "")

    @property
    def is_first(self) -> bool:
        """Nothing fails before it, so it ends the workload."""
        return self.failure.size == self.standing.overflows[0].size

    @property
    def is_newest(self) -> bool:
        return self.build is self.history.newest

    @property
    def is_silent(self) -> bool:
        return self.failure.expected_outcome is Outcome.WRONG

    @cached_property
    def is_established(self) -> bool:
        """Has enough evidence to be listed as a bug. The others can only join one."""
        failure, site, standing = self.failure, self.site, self.standing
        if not site:
            return not standing.is_behind_failure(failure.size)
        if self.card_limit:
            return failure.measured or site.exact
        if failure is standing.first_overflow:
            return failure.measured or site.exact or (self.is_newest and site.rehearsal is not None)
        if any(map(self._repeats, standing.overflows)):
            return failure.measured and not standing.is_behind_failure(failure.size)
        # In the newest build, a later site is what a fix would uncover. A card runs other code.
        is_next = (self.is_first or (self.is_newest and self.device == "cpu")) and site.exact
        return failure.measured or (is_next and site.verdict is Verdict.REHEARSED)

    def _repeats(self, other: Failure) -> bool:
        """Whether it is the value of an earlier failure: within 1%, or in the same function."""
        own = self.failure
        is_near = own.size < other.size * EXACT_MARGIN or own.function == other.function
        is_harmful = not other.site or other.site.failed_rehearsal or other.site.failed_at
        return other.size < own.size and is_near and bool(is_harmful)


@dataclass(eq=False, repr=False)
class Bug:
    """One cause, and every failure that it explains."""

    occurrences: list[Occurrence] = field(default_factory=list)
    """The newest build first."""

    @cached_property
    def workloads(self) -> list[Occurrence]:
        """The best example in each workload. Of those that it ends, silent ones lead."""
        best = [own[0] for own in self._by_workload.values()]
        return sorted(best, key=lambda c: (not c.is_newest, not c.is_first, not c.is_silent))

    def on_each_device(self, case: Occurrence) -> list[Occurrence]:
        """The best examples in the workload of `case`."""
        own = self._by_workload[case.history.workload.key]
        return [alike[0] for alike in group_by(own, lambda other: other.device).values()]

    @property
    def devices(self) -> list[str]:
        """Where it was seen or predicted."""
        return sorted({case.device for case in self._shown})

    @cached_property
    def card_limit(self) -> CardLimit | None:
        return next(filter(None, (case.card_limit for case in self._established)), None)

    @cached_property
    def facts(self) -> BugFacts | None:
        return next(filter(None, (case.facts for case in self._established)), None)

    @property
    def function(self) -> str | None:
        """As the records spell it, unless the source shows that the compiler inlined another."""
        is_inlined = self.facts and self.facts.function != self.named.function
        return self.facts.function if self.facts and is_inlined else self.named.failure.function

    @property
    def card_function(self) -> str | None:
        """The one in which a card meets it, if that is only a caller of `function`."""
        own = self.card_limit.function if self.card_limit else None
        return own if own != short_name(self.function or "") else None

    @property
    def is_as_read(self) -> bool:
        """A build of the very commit whose source was read has it."""
        commits = {case.build.info.commit for case in self.occurrences}
        return bool(self.facts and self.facts.commit in commits)

    @property
    def location(self) -> str | None:
        """A line that was read holds only for its own commit."""
        is_known = self.facts and self.is_as_read
        return self.facts.sources[0].location if self.facts and is_known else self.named.location

    @property
    def distance(self) -> Distance | None:
        return self.facts.distance if self.facts else None

    @property
    def lead(self) -> Occurrence:
        return self.workloads[0]

    @property
    def named(self) -> Occurrence:
        """The occurrence that tells best where the cause lies."""
        cases = self._established
        return min(cases, key=lambda c: (not c.location, not c.function, c is not self.lead))

    @property
    def examples(self) -> list[Occurrence]:
        """Those that a probe or a rehearsal showed, the lead's workload and the best first."""
        own = self.lead.history
        return sorted(self._shown, key=lambda c: (c.history is not own, _best_example(c)))

    @property
    def lead_site(self) -> Site | None:
        """The site whose law holds in the lead's workload."""
        key = self.lead.history.workload.key
        own = (case for case in self._established if case.history.workload.key == key)
        return next((case.site for case in (self.lead, *own) if case.site), None)

    @cached_property
    def is_current(self) -> bool:
        """No later build could tell, and lacks it."""
        return not any(
            build.age > self.occurrences[0].build.age and standing.would_show(case.failure.size)
            for case in self._established
            for build, standing in case.history.standings.items()
        )

    @property
    def ended(self) -> list[Occurrence]:
        return [case for case in self.workloads if case.is_first]

    @property
    def builds(self) -> list[NamedBuild]:
        """Those on which a probe or a rehearsal showed it, oldest first."""
        return list({case.build.info.key: case.build for case in self._shown[::-1]}.values())

    @property
    def builds_by_basis(self) -> dict[Basis, int]:
        """How many of `builds` have each basis as their best."""
        best = {c.build.info.key: c.failure.basis for c in sorted(self._shown, key=_basis)[::-1]}
        return {basis: [*best.values()].count(basis) for basis in Basis if basis in best.values()}

    @cached_property
    def _by_workload(self) -> dict[Hashable, list[Occurrence]]:
        cases = sorted(self._established, key=_best_example)
        return group_by(cases, lambda case: case.history.workload.key)

    @property
    def _shown(self) -> list[Occurrence]:
        return [
            case
            for case in self.occurrences
            if case.is_established
            or (case.site and case.site.failed_rehearsal and case.device == "cpu")
        ]

    @property
    def _established(self) -> list[Occurrence]:
        return [case for case in self.occurrences if case.is_established]


def find_bugs(results: Results) -> list[Bug]:
    """The one to fix first comes first."""
    cases = [case for history in results.histories for case in _occurrences(history)]
    cases = sorted(_at_known_lines(cases), key=lambda case: -case.build.age)
    bugs = [bug for bug in _by_cause(cases) if any(c.is_established for c in bug.occurrences)]
    for bug in bugs:
        bug.occurrences.sort(key=lambda case: -case.build.age)
    return sorted(bugs, key=_urgency)


def _occurrences(history: WorkloadHistory) -> Iterator[Occurrence]:
    # From `end` on the inputs themselves are too large for the library, which no one line mends.
    standings = history.standings.values()
    made = [n for s in standings for n in (*s.passes, *(s.trace.traced_sizes if s.trace else ()))]
    refused = (probe.size for s in standings for probe in s.probes if probe.is_refused_in_setup)
    end = min((size for size in refused if size > max(made, default=0)), default=math.inf)
    curve = curve_with_law(history) if any(s.overflows for s in standings) else None
    for build, standing in history.standings.items():
        use = MemoryUse(history, build, curve)
        for failure in standing.overflows:
            if failure.size < end and (failure.site or _may_be_new(failure, standing)):
                needed = use.to_reach(failure)
                memory = needed.peak.typical if needed else None
                location = failure.site.location if failure.site else None
                yield Occurrence(history, build, failure, memory, location)


def _may_be_new(failure: Failure, standing: Standing) -> bool:
    """Whether a failure that no site explains may be a size limit of its own."""
    if standing.lacks_feature(failure) or failure.size <= 1:
        return False
    # Its onset was not searched, and other causes are due before it.
    is_late = isinstance(standing, CardStanding) and standing.expected_before(failure)
    return failure.follows_pass or not is_late


def _at_known_lines(cases: Sequence[Occurrence]) -> Iterator[Occurrence]:
    """An optimizer may file an inlined value under another line. Its use then shows the helper."""
    lines = {(case.build.info.key, case.location) for case in cases if case.is_established}
    for case in cases:
        rehearsal = case.site and case.site.failed_rehearsal
        function, use = (rehearsal.stack[:1], rehearsal.locations[:1]) if rehearsal else ([], [])
        is_inlined = use and function == [case.failure.function]
        is_known = is_inlined and (case.build.info.key, use[0]) in lines
        yield replace(case, location=use[0]) if is_known else case


def _by_cause(cases: Sequence[Occurrence]) -> list[Bug]:
    """Where the source was not read, a line of one build is a cause. Other builds have other lines,
    or none, so their cases join by the workload, the size and the law, or else by the function."""
    bugs: list[Bug] = []
    known: dict[Hashable, dict[Bug, None]] = defaultdict(dict)
    # Those with the most evidence start the bugs, and the others join them.
    located = {case.function for case in cases if case.location}

    def weakness(case: Occurrence) -> tuple[bool, ...]:
        on_card = case.device != "cpu"
        is_unlocated = not case.location, case.function not in located
        return not case.is_established, not case.facts, *is_unlocated, on_card

    for case in sorted(cases, key=weakness):
        keys = _cause_keys(case, case.site.law if case.site else None)
        bug = next((bug for key in keys for bug in known[key] if _may_join(case, bug)), None)
        if bug is None:
            bugs.append(bug := Bug())
        bug.occurrences.append(case)
        # A failure that no site marks has no law to match, so it may join any at its size.
        for key in keys + _cause_keys(case, law=None):
            known[key][bug] = None
    return bugs


def _cause_keys(case: Occurrence, law: str | None) -> list[Hashable]:
    """What it may share with another occurrence of its bug, the strongest sign first."""
    workload = case.history.workload.key
    line = case.line and (case.source, case.line)
    onset = case.is_established and (workload, case.failure.size, law)
    keys: list[Hashable]
    if case.card_limit:
        keys = []
    elif case.device != "cpu" and not case.site:
        # Its function only launched the kernel that failed, which says nothing of the CPU.
        keys = [onset, case.function and (case.device, case.function)]
    else:
        # A card's instructions are not the CPU's, so they cannot tell a line's variables apart.
        keys = [line, onset] if case.device == "cpu" else [onset, line]
        # A probe may have moved the other build's onset by an element.
        keys += [case.is_established and case.site and (workload, *case.site.bounds, law)]
        keys += [case.function and (workload, case.function), case.function]
    return [(case.history.library, key) for key in (case.facts, *keys) if key]


def _may_join(case: Occurrence, bug: Bug) -> bool:
    """One build's own lines, instructions and names can tell two causes apart."""
    if case.facts and (known := bug.occurrences[0].facts):
        return case.facts is known
    own = [
        other
        for other in bug.occurrences
        if other.build.info.key == case.build.info.key
        or (other.source == case.source and other.device != case.device)
    ]
    if not case.location:
        sizes = {other.failure.size for other in bug.occurrences if other.history is case.history}
        # This build has the bug's failure too, and the case is another one beside it.
        if case.failure.size not in sizes and any(f.size in sizes for f in case.standing.overflows):
            return False
        return all(
            other.function == case.function for other in own if other.history is case.history
        )
    if any(other.line not in (None, case.line) for other in own):
        return False
    # The whole body of a macro has one line, and may hold several variables.
    beside = [other.site for other in own if other.failure.function == case.failure.function]
    return not beside or any(_may_be_same_code(case.site, site) for site in beside)


def _may_be_same_code(one: Site | None, other: Site | None) -> bool:
    if not (one and other and other.places) or one.library_digest != other.library_digest:
        return True
    return not set(one.places).isdisjoint(other.places)


def _basis(case: Occurrence) -> int:
    return list(Basis).index(case.failure.basis)


def _best_example(case: Occurrence) -> tuple[object, ...]:
    """Lower is better. Users meet the newest build's first failure before any other."""
    return (
        not case.is_newest,
        not case.is_first,
        _basis(case),
        bool(case.site and not case.site.exact),
        bool(case.history.workload.changed),
        # Anyone can run the CPU's.
        case.device != "cpu",
        -case.build.age,
        case.memory_bytes or math.inf,
    )


def _urgency(bug: Bug) -> tuple[object, ...]:
    # Default options are shaped like a real job's.
    real_jobs = sum(not case.history.workload.changed for case in bug.ended)
    memory = min(case.memory_bytes or math.inf for case in bug.ended or bug.workloads)
    factor = bug.distance.factor if bug.distance else math.inf
    return not bug.is_current, factor, not bug.lead.is_silent, not bug.ended, -real_jobs, memory
