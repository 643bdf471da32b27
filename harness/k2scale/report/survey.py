"""Sorts records by what may be compared: one machine, device, library and workload version."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

from k2scale.chronology import build_order
from k2scale.findings.standing import Standing, gather
from k2scale.probe.catalog import builtin_workloads
from k2scale.records import (
    Bisection,
    BuildInfo,
    Limit,
    Machine,
    Outcome,
    Probe,
    Record,
    Trace,
    WorkloadInfo,
)
from k2scale.report import words

_LABEL_LENGTH = 100
_VERSION_LENGTH = 48


@dataclass(eq=False)
class Column:
    """One build, in its place in the history."""

    build: BuildInfo
    name: str
    age: int
    """Larger is newer. Equal for builds whose order is not known."""

    @property
    def label(self) -> str:
        return f"{words.clip(self.build.package, _VERSION_LENGTH)} {self.name}"


@dataclass(eq=False)
class Row:
    """One version of one workload, with one set of options."""

    setting: Setting
    workload: WorkloadInfo
    label: str
    cells: dict[Column, Standing]
    """Oldest build first."""

    @property
    def unit(self) -> str:
        return words.clip(self.workload.unit, _VERSION_LENGTH)

    @property
    def title(self) -> str:
        """The label, and where it ran if that could be in doubt."""
        return f"{self.label} [{self.setting.name}]" if self.setting.name else self.label

    @cached_property
    def library(self) -> str:
        """What the operation runs in, which need not be the package that the build is named for."""
        if self.workload.options.get("engine") == "openfst":
            return "OpenFst"
        declared = _declared_libraries().get(self.workload.name)
        if isinstance(declared, dict):
            declared = declared.get(self.setting.device.partition(":")[0])
        return str(declared or self.setting.package)

    @property
    def newest(self) -> Column:
        """The newest build that was searched or traced, or else that ran at all."""

        def worth(column: Column) -> tuple[bool, bool]:
            cell = self.cells[column]
            examined = bool(cell.searches or cell.fault or cell.traced)
            return bool(cell.passes or cell.onsets or cell.traced), examined

        return max(reversed(self.cells), key=worth)

    def ran_in(self, column: Column) -> str:
        """Who is to blame: `k2 1.23.4`, or `scipy (beside k2 1.23.4)`."""
        if self.library.lower() == column.build.package.lower():
            return column.label
        version = f" {column.build.torch}" if self.library == "torch" and column.build.torch else ""
        return f"{self.library}{version} (beside {column.label})"


@dataclass(eq=False)
class Setting:
    """One library on one device of one machine. Nothing is compared across settings."""

    package: str
    device: str
    machine: Machine
    name: str = ""
    """What tells it from the store's other settings."""
    columns: list[Column] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def hardware(self) -> str:
        machine = self.machine
        parts = [
            machine.gpu if self.device != "cpu" else None,
            machine.cpu,
            machine.cores and words.counted(machine.cores, "core"),
            machine.memory_bytes and words.amount(machine.memory_bytes),
            machine.os,
        ]
        return ", ".join(words.clip(part, _LABEL_LENGTH) for part in parts if part)


@dataclass(frozen=True)
class Survey:
    settings: list[Setting]
    """The one with the most results first."""
    probes: list[Probe]
    searches: list[Limit]
    bisections: list[Bisection]
    traces: list[Trace]

    @property
    def rows(self) -> list[Row]:
        return [row for setting in self.settings for row in setting.rows]

    @cached_property
    def failed_probes(self) -> dict[str, Probe]:
        return {probe.id: probe for probe in self.probes if probe.outcome is not Outcome.OK}


def survey_records(records: Iterable[Record]) -> Survey:
    records = sorted(records, key=attrgetter("time"))
    survey = Survey(
        [],
        [each for each in records if isinstance(each, Probe)],
        [each for each in records if isinstance(each, Limit)],
        [each for each in records if isinstance(each, Bisection)],
        [each for each in records if isinstance(each, Trace)],
    )
    anywhere = gather(records)
    in_build: dict[Hashable, list[Standing]] = defaultdict(list)
    for standing in anywhere.values():
        in_build[standing.conditions.build.key, standing.conditions.device].append(standing)
    found: dict[Hashable, dict[Hashable, dict[str, Standing]]] = {}
    for own in gather(records, lambda each: (each.subject, each.machine.id)).values():
        conditions = own.conditions
        place = conditions.build.package, conditions.device, conditions.machine.id
        cells = found.setdefault(place, {}).setdefault(conditions.workload.key, {})
        probes = anywhere[conditions.subject].probes
        own.probes_elsewhere = [p for p in probes if p.conditions.machine.id != place[-1]]
        own.siblings = in_build[conditions.build.key, conditions.device]
        cells[conditions.build.key] = own
    survey.settings.extend(_setting(list(rows.values())) for rows in found.values())
    survey.settings.sort(key=lambda setting: -sum(len(row.cells) for row in setting.rows))
    _name_settings(survey.settings)
    return survey


def _setting(rows: list[dict[str, Standing]]) -> Setting:
    samples = [next(iter(cells.values())).conditions for cells in rows]
    setting = Setting(samples[0].build.package, samples[0].device, samples[0].machine)
    builds = {key: cell.conditions.build for cells in rows for key, cell in cells.items()}
    setting.columns = _columns(list(builds.values()))
    columns = {column.build.key: column for column in setting.columns}
    workloads = [sample.workload for sample in samples]
    labels = _distinct(
        [words.clip(workload.label, _LABEL_LENGTH) for workload in workloads],
        [f"workload version {workload.version[:8]}" for workload in workloads],
    )
    for workload, label, cells in zip(workloads, labels, rows, strict=True):
        order = sorted((columns[key] for key in cells), key=lambda column: column.age)
        placed = {column: cells[column.build.key] for column in order}
        setting.rows.append(Row(setting, workload, label, placed))
    # Workloads that ran on the most builds come first, each with its variants.
    widest: Counter[str] = Counter()
    for row in setting.rows:
        widest[row.workload.name] = max(widest[row.workload.name], len(row.cells))
    setting.rows.sort(
        key=lambda row: (
            -widest[row.workload.name],
            row.workload.name,
            len(row.workload.changed),
            row.label,
        )
    )
    return setting


@cache
def _declared_libraries() -> dict[str, Any]:
    return {each.name: each.constants.get("LIBRARY") for each in builtin_workloads()}


def _columns(builds: list[BuildInfo]) -> list[Column]:
    orders = [build_order(build.package, build.version, build.date) for build in builds]
    ages = {each: age for age, each in enumerate(sorted(set(orders)))}
    versions = [build.label[len(build.package) + 1 :] for build in builds]
    names = _distinct(
        [words.clip(version.partition("+")[0], _VERSION_LENGTH) for version in versions],
        [version.partition("+")[2][:_VERSION_LENGTH] or "plain" for version in versions],
        [f"torch {build.torch[:16]}" if build.torch else "no torch" for build in builds],
        [f"Python {(build.python or '?')[:16]}" for build in builds],
        [(build.commit or build.key)[:8] for build in builds],
    )
    columns = map(Column, builds, names, (ages[each] for each in orders))
    return sorted(columns, key=lambda column: column.age)


def _distinct(names: Sequence[str], *details: Sequence[str]) -> list[str]:
    """Add to each repeated name the first detail that tells its bearers apart, or a number."""
    bearers: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        bearers.setdefault(name, []).append(place)
    distinct = list(names)
    for name, places in bearers.items():
        if len(places) > 1:
            choices = ([detail[place] for place in places] for detail in details)
            numbers = [f"no. {number + 1}" for number in range(len(places))]
            telling = next((each for each in choices if len(set(each)) == len(places)), numbers)
            for place, detail in zip(places, telling, strict=True):
                distinct[place] = f"{name} ({detail})"
    return distinct


def describe_machine(machine: Machine) -> str:
    return words.clip(machine.gpu or machine.cpu or "another machine", _VERSION_LENGTH)


def _name_settings(settings: list[Setting]) -> None:
    known = {each.machine.id: describe_machine(each.machine) for each in settings}
    machines = dict(zip(known, _distinct(list(known.values())), strict=True))
    parts = [
        (each.package[:_VERSION_LENGTH], each.device[:16], machines[each.machine.id])
        for each in settings
    ]
    varies = [len(set(values)) > 1 for values in zip(*parts, strict=True)]
    names = [
        ", ".join(part for part, kept in zip(each, varies, strict=True) if kept) for each in parts
    ]
    for setting, name in zip(settings, _distinct(names), strict=True):
        setting.name = name
    # Where only the machine differs, the main one goes without saying.
    if settings and not any(varies[:2]):
        settings[0].name = ""
