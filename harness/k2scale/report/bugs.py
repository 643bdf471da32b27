"""Bugs: the failures of every workload and build, grouped by their cause, and ranked."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import PurePath

from k2scale.chronology import build_order
from k2scale.findings.failure import Failure
from k2scale.findings.regressions import EXACT_MARGIN
from k2scale.findings.standing import Standing
from k2scale.findings.wording import describe_ending, describe_failure
from k2scale.formulas import describe_limit
from k2scale.probe.experiment import command_line
from k2scale.records import Basis, Outcome, Probe, Site, Verdict
from k2scale.report import words
from k2scale.report.capacity import Capacity, bytes_to_reach
from k2scale.report.survey import Column, Row, Survey
from k2scale.symbols import short_name


@dataclass(frozen=True, eq=False)
class Case:
    """One failure of one workload on one build."""

    row: Row
    column: Column
    overflow: Failure
    memory_bytes: float | None
    """What it takes to get that far."""
    location: str | None

    @property
    def cell(self) -> Standing:
        return self.row.cells[self.column]

    @property
    def site(self) -> Site | None:
        return self.overflow.site

    @property
    def function(self) -> str:
        return short_name(self.overflow.function or "")

    @property
    def places(self) -> set[str]:
        return set(self.site.places if self.site else ())

    @property
    def is_first(self) -> bool:
        """Nothing fails before it, so it ends the workload."""
        return self.overflow.size == self.cell.overflows[0].size

    @cached_property
    def is_shown(self) -> bool:
        """Whether it is sure enough to found a bug. The others only join one."""
        site, overflows = self.site, self.cell.overflows
        is_newest = self.column is self.row.newest
        if not site:
            return not self.cell.is_behind_failure(self.overflow.size)
        is_measured = self.overflow.basis is Basis.MEASURED
        if self.overflow is overflows[0]:
            return is_measured or site.exact or (is_newest and site.rehearsal is not None)
        if self.outcome is not Outcome.WRONG and any(map(self._echoes, overflows)):
            return is_measured and not self.cell.is_behind_failure(self.overflow.size)
        is_next = (self.is_first or is_newest) and site.exact
        return is_measured or (is_next and site.verdict is Verdict.REHEARSED)

    def _echoes(self, other: Failure) -> bool:
        """What overflows just behind another value, or behind it in its function, is that count."""
        own = self.overflow
        is_near = own.size < other.size * EXACT_MARGIN or own.function == other.function
        is_harmful = not other.site or other.site.failed_rehearsal or other.site.failed_at
        return other.size < own.size and is_near and bool(is_harmful)

    @property
    def probe(self) -> Probe | None:
        return self.overflow.probe

    @property
    def outcome(self) -> Outcome:
        return self.overflow.expected_outcome

    @property
    def failure(self) -> str:
        if probe := self.probe:
            return words.clip(describe_ending(probe.outcome, probe.evidence, probe.signal), 120)
        return words.clip(
            describe_failure(self.site) if self.site else words.noun(self.overflow), 120
        )

    @property
    def stack(self) -> list[str]:
        """The use that did the harm in its rehearsal, and then the callers."""
        rehearsal = self.site and self.site.failed_rehearsal
        frames = zip_longest(rehearsal.stack, rehearsal.locations) if rehearsal else ()
        return [words.clip(f"{name} {place or ''}".strip(), 200) for name, place in frames][:6]

    @property
    def age(self) -> tuple[object, ...]:
        return _age(self.column)

    @property
    def commands(self) -> list[str]:
        trace, probe = self.cell.trace if self.site else None, self.probe
        return words.runnable(
            [
                command_line("trace", trace.conditions, *_library_flags(self.cell))
                if trace
                else "",
                command_line("probe", probe.conditions, "--size", str(probe.size)) if probe else "",
            ]
        )


@dataclass(eq=False)
class Bug:
    """One cause, and every failure that it explains."""

    cases: list[Case] = field(default_factory=list)
    """The newest build first."""
    script: str = ""

    @cached_property
    def workloads(self) -> list[Case]:
        """The most telling case of each workload. Of those that it ends, silent ones lead."""
        best: dict[Hashable, Case] = {}
        for case in sorted(self._shown, key=_doubt):
            best.setdefault(case.row.workload.key, case)
        return sorted(best.values(), key=lambda c: (_remoteness(c), c.outcome is not Outcome.WRONG))

    @property
    def lead(self) -> Case:
        return self.workloads[0]

    @property
    def named(self) -> Case:
        """The case that tells best where the cause lies."""
        return min(self._shown, key=lambda c: (not c.location, not c.function, c is not self.lead))

    @property
    def is_silent(self) -> bool:
        return self.lead.outcome is Outcome.WRONG

    @property
    def is_current(self) -> bool:
        """The newest build that could tell still has it."""
        return all(_age(case.row.newest) <= self.cases[0].age for case in self._shown)

    @property
    def ended(self) -> list[Case]:
        return [case for case in self.workloads if case.is_first]

    @property
    def reach(self) -> str:
        """Which workloads it ends."""
        name = words.clip(self.lead.row.workload.name, 60)
        others = len({case.row.workload.name for case in self.ended}) - 1
        if others < 0:
            return f"in {name}, behind another failure"
        return f"ends {name}" + f" and {words.counted(others, 'more workload')}" * bool(others)

    @property
    def formula(self) -> str | None:
        """What must hold for the operation to pass."""
        own = (each for each in self._shown if each.row.workload.key == self.lead.row.workload.key)
        case = next((each for each in (self.lead, *own) if each.site), None)
        if not case or not case.site:
            return None
        where = "" if case.site.count else f", for n {case.row.unit}"
        return f"{words.clip(case.site.law, 80)} < {describe_limit(case.site.limit)}{where}"

    @property
    def columns(self) -> list[Column]:
        """Oldest first."""
        return list({case.column.build.key: case.column for case in self._failed[::-1]}.values())

    @property
    def builds(self) -> str:
        return words.builds([each.name for each in self.columns])

    @property
    def commands(self) -> list[str]:
        """Of the most telling case whose build anyone can get."""
        cases = sorted(self._failed, key=lambda c: (c.row is not self.lead.row, _doubt(c)))
        return next(filter(None, (case.commands for case in cases)), [])

    @property
    def _failed(self) -> list[Case]:
        """A site that was neither probed nor rehearsed shows no failure."""
        return [c for c in self.cases if c.is_shown or (c.site and c.site.failed_rehearsal)]

    @property
    def _shown(self) -> list[Case]:
        return [case for case in self.cases if case.is_shown]


def find_bugs(
    survey: Survey, capacities: Mapping[Row, Capacity], scripts: Mapping[str, str]
) -> list[Bug]:
    """The one to fix first comes first. `scripts` reproduce failures of workloads."""
    cases = [case for row in survey.rows for case in _cases(row, capacities.get(row))]
    cases = sorted(_at_known_lines(cases), key=lambda case: case.age, reverse=True)
    bugs = [bug for bug in _by_cause(cases) if any(case.is_shown for case in bug.cases)]
    for bug in bugs:
        bug.cases.sort(key=lambda case: case.age, reverse=True)
        names = (name for case in bug.cases for name in _script_names(case))
        bug.script = next(filter(None, map(scripts.get, names)), "")
    return sorted(bugs, key=_rank)


def _cases(row: Row, capacity: Capacity | None) -> Iterator[Case]:
    # From there on the inputs themselves are too large for the library, which no one line mends.
    cells = row.cells.values()
    made = [size for c in cells for size in (*c.passes, *(c.trace.traced_sizes if c.trace else ()))]
    refused = (probe.size for cell in cells for probe in cell.probes if probe.is_refused_in_setup)
    end = min((size for size in refused if size > max(made, default=0)), default=math.inf)
    for column, cell in row.cells.items():
        for overflow in cell.overflows:
            is_of_size = not cell.lacks_feature(overflow)
            if overflow.size < end and (overflow.site or is_of_size):
                memory = bytes_to_reach(overflow.size, cell, capacity.law if capacity else None)
                location = overflow.site.location if overflow.site else None
                yield Case(row, column, overflow, memory, location)


def _at_known_lines(cases: Sequence[Case]) -> Iterator[Case]:
    """An optimizer may file an inlined value under another line. Its use then shows the helper."""
    lines = {(each.column.build.key, each.location) for each in cases if each.is_shown}
    for case in cases:
        rehearsal = case.site and case.site.failed_rehearsal
        function, use = (rehearsal.stack[:1], rehearsal.locations[:1]) if rehearsal else ([], [])
        is_inlined = use and function == [case.overflow.function]
        is_known = is_inlined and (case.column.build.key, use[0]) in lines
        yield replace(case, location=use[0]) if is_known else case


def _by_cause(cases: Sequence[Case]) -> list[Bug]:
    """Within a build, a line is a cause. Other builds have other lines, or none, so their cases
    join by the workload, the size and the law, and failing that by the function."""
    bugs: list[Bug] = []
    known: dict[Hashable, dict[Bug, None]] = defaultdict(dict)
    placed = {each.function for each in cases if each.location and each.is_shown}
    # The surest cases found the bugs, and the others join them.
    for case in sorted(
        cases, key=lambda c: (not c.is_shown, not c.location, c.function not in placed)
    ):
        keys = _kinships(case)
        bug = next((kin for key in keys for kin in known[key] if _may_join(case, kin)), None)
        if bug is None:
            bugs.append(bug := Bug())
        bug.cases.append(case)
        # A failure that no site marks has no law to match, so it may join any at its size.
        for key in keys + _kinships(case, with_law=False):
            known[key][bug] = None
    return bugs


def _kinships(case: Case, with_law: bool = True) -> list[Hashable]:
    """The closest first."""
    workload, size = case.row.workload.key, case.overflow.size
    function = case.function and (case.function, case.site and case.site.bits)
    keys = [
        case.location and (case.column.build.key, case.location),
        function and (workload, size, function),
        case.is_shown and (workload, size, case.site.law if case.site and with_law else None),
        function and (workload, function),
        function,
    ]
    return [(case.row.library, case.row.setting.device, key) for key in keys if key]


def _may_join(case: Case, bug: Bug) -> bool:
    """One build's own lines, instructions and names can tell two causes apart."""
    own = [each for each in bug.cases if each.column.build.key == case.column.build.key]
    if not case.location:
        sizes = {each.overflow.size for each in bug.cases if each.row is case.row}
        # This build has the bug's failure too, and the case is another one beside it.
        if case.overflow.size not in sizes and any(o.size in sizes for o in case.cell.overflows):
            return False
        return all(each.function == case.function for each in own if each.row is case.row)
    if any(each.location not in (None, case.location) for each in own):
        return False
    if PurePath(case.location.rpartition(":")[0]).suffix.startswith(".h"):
        return True  # One function may inline a header's line many times.
    # The whole body of a macro has one line, and may hold several variables.
    beside = [each for each in own if each.overflow.function == case.overflow.function]
    return not beside or any(not each.places or each.places & case.places for each in beside)


def _age(column: Column) -> tuple[object, ...]:
    """Comparable across machines, as a column's own is not."""
    return build_order(column.build.package, column.build.version, column.build.date)


def _script_names(case: Case) -> list[str]:
    label = case.row.label
    if not case.is_first:
        return [f"{label} at {case.overflow.size:,}"]
    return [f"{label} on {case.column.build.version}"] + [label] * (case.column is case.row.newest)


def _remoteness(case: Case) -> tuple[bool, bool]:
    """Users meet the newest build's first failure before any other."""
    return case.column is not case.row.newest, not case.is_first


def _doubt(case: Case) -> tuple[object, ...]:
    """Lower tells more."""
    return (
        _remoteness(case),
        list(Basis).index(case.overflow.basis),
        bool(case.site and not case.site.exact),
        bool(case.row.workload.changed),
        -case.column.age,
        case.memory_bytes or math.inf,
    )


def _rank(bug: Bug) -> tuple[object, ...]:
    # Default options are shaped like a real job's.
    real_jobs = sum(not case.row.workload.changed for case in bug.ended)
    memory = min(case.memory_bytes or math.inf for case in bug.ended or bug.workloads)
    return not bug.is_current, not bug.is_silent, not bug.ended, -real_jobs, memory


def _library_flags(cell: Standing) -> list[str]:
    added = cell.trace.added_libraries if cell.trace else []
    return [word for name in added for word in ("--library", name)]
