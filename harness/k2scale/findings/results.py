"""A store, grouped by what may be compared: one machine, device, library and workload version."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import compress
from operator import attrgetter, ne
from typing import Any, TypeVar

from k2scale.chronology import build_order
from k2scale.findings.cards import beside_cpu, with_traces_on_cards, without_shared_times
from k2scale.findings.standing import Standing, gather
from k2scale.findings.wording import clip
from k2scale.probe.catalog import builtin_workloads
from k2scale.records import (
    Bisection,
    BuildInfo,
    Conditions,
    Limit,
    Machine,
    Outcome,
    Probe,
    Record,
    Replay,
    Trace,
    WorkloadInfo,
)

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")

_LABEL_LENGTH = 100
_NAME_LENGTH = 48


@dataclass(eq=False)
class NamedBuild:
    """One build, with a name that tells it from the others of its platform."""

    info: BuildInfo
    name: str
    age: int
    """Larger is newer. Equal for builds whose order is not known."""

    @property
    def label(self) -> str:
        return f"{clip(self.info.package, _NAME_LENGTH)} {self.name}"


@dataclass(eq=False, repr=False)
class WorkloadHistory:
    """One version of one workload, with one set of options, on every build that ran it."""

    platform: Platform
    workload: WorkloadInfo
    label: str
    standings: dict[NamedBuild, Standing]
    """Oldest build first."""

    @property
    def unit(self) -> str:
        return clip(self.workload.unit, _NAME_LENGTH)

    @property
    def title(self) -> str:
        """The label, and where it ran if that could be in doubt."""
        return f"{self.label} [{self.platform.name}]" if self.platform.name else self.label

    @cached_property
    def library(self) -> str:
        """What the operation runs in, which need not be the package that the build is named for."""
        if self.workload.options.get("engine") == "openfst":
            return "OpenFst"
        declared = _declared_libraries().get(self.workload.name)
        if isinstance(declared, dict):
            declared = declared.get(self.platform.device.partition(":")[0])
        return str(declared or self.platform.package)

    @cached_property
    def newest(self) -> NamedBuild:
        """The newest build that was searched or traced, or else that ran at all."""

        def evidence(build: NamedBuild) -> tuple[bool, bool]:
            standing = self.standings[build]
            examined = bool(standing.searches or standing.fault or standing.traced)
            return bool(standing.passes or standing.onsets or standing.traced), examined

        return max(reversed(self.standings), key=evidence)

    @property
    def fixed_axes(self) -> dict[str, int]:
        """The dimensions that were held while the size grew. Its limits depend on them."""
        options = self.workload.options
        return {k: v for k, v in options.items() if type(v) is int and k != options.get("grow")}


@dataclass(eq=False, repr=False)
class Platform:
    """One library on one device of one machine. Costs and walls are compared only within it."""

    package: str
    device: str
    machine: Machine
    builds: list[NamedBuild]
    """Oldest first."""
    histories: list[WorkloadHistory] = field(default_factory=list)
    name: str = ""
    """What tells it from the store's other platforms."""
    replays: list[Replay] = field(default_factory=list)
    """Oldest first."""


@dataclass(frozen=True, repr=False)
class Results:
    platforms: list[Platform]
    """The one with the most results first."""
    probes: list[Probe]
    searches: list[Limit]
    bisections: list[Bisection]
    traces: list[Trace]
    replays: list[Replay]

    @property
    def histories(self) -> list[WorkloadHistory]:
        return [history for platform in self.platforms for history in platform.histories]

    @property
    def standings(self) -> list[Standing]:
        return [standing for history in self.histories for standing in history.standings.values()]

    @cached_property
    def failed_probes(self) -> dict[str | None, Probe]:
        """By id."""
        return {probe.id: probe for probe in self.probes if probe.outcome is not Outcome.OK}


def group_records(records: Iterable[Record], known: Sequence[Record] = ()) -> Results:
    """`known` are another store's. They only serve to name the causes of a card's failures."""
    records = without_shared_times(sorted(records, key=attrgetter("time")))
    judged = [*with_traces_on_cards([*filter(_tells_of_library, records)], known)]
    on_any_machine = gather(judged)
    siblings = group_by(
        on_any_machine.values(), attrgetter("conditions.build.key", "conditions.device")
    )
    by_platform: dict[Hashable, list[Standing]] = defaultdict(list)
    standings = gather(judged, attrgetter("subject", "machine.id")).values()
    for standing in beside_cpu(standings, group_records(known).standings if known else ()):
        where = standing.conditions
        probes = on_any_machine[where.subject].probes
        standing.probes_elsewhere = [
            p for p in probes if p.conditions.machine.id != where.machine.id
        ]
        standing.siblings = siblings[where.build.key, where.device]
        by_platform[_platform_key(where)].append(standing)
    replays = [record for record in records if isinstance(record, Replay)]
    replays_on = group_by(replays, lambda replay: _platform_key(replay.conditions))
    for key, own in replays_on.items():
        by_platform[key] += _only_replayed(own, by_platform[key])
    ages = _ages(standing.conditions.build for own in by_platform.values() for standing in own)
    platforms = [
        _platform(own, ages, replays_on.get(key, []))
        for key, own in sorted(by_platform.items(), key=lambda item: -len(item[1]))
    ]
    _name_platforms(platforms)
    return Results(
        platforms,
        [record for record in records if isinstance(record, Probe)],
        [record for record in records if isinstance(record, Limit)],
        [record for record in records if isinstance(record, Bisection)],
        [record for record in records if isinstance(record, Trace)],
        replays,
    )


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def name_machine(machine: Machine) -> str:
    return clip(machine.gpu or machine.cpu or "another machine", _NAME_LENGTH)


def _tells_of_library(record: Record) -> bool:
    """A deadline that passed on a shared card tells only of the load."""
    is_late = isinstance(record, Probe) and record.shared_card and record.outcome is Outcome.TIMEOUT
    return not is_late


def _platform_key(where: Conditions) -> Hashable:
    return where.build.package, where.device, where.machine.id


def _only_replayed(replays: Iterable[Replay], standings: Iterable[Standing]) -> list[Standing]:
    """Empty ones, for workloads with no other record. One among other builds' would part them."""
    known = {standing.conditions.workload.key for standing in standings}
    subjects = {replay.conditions.subject: replay.conditions for replay in replays}
    return [Standing(where) for where in subjects.values() if where.workload.key not in known]


def _ages(builds: Iterable[BuildInfo]) -> dict[str, int]:
    """By the build's key."""
    orders = {build.key: build_order(build.package, build.version, build.date) for build in builds}
    ages = {order: age for age, order in enumerate(sorted(set(orders.values())))}
    return {key: ages[order] for key, order in orders.items()}


def _platform(
    standings: Sequence[Standing], ages: dict[str, int], replays: list[Replay]
) -> Platform:
    by_workload: dict[Hashable, dict[str, Standing]] = defaultdict(dict)
    for standing in standings:
        by_workload[standing.conditions.workload.key][standing.conditions.build.key] = standing
    infos = [*{s.conditions.build.key: s.conditions.build for s in standings}.values()]
    named = map(NamedBuild, infos, _build_names(infos), (ages[info.key] for info in infos))
    first, builds = standings[0].conditions, sorted(named, key=attrgetter("age"))
    platform = Platform(first.build.package, first.device, first.machine, builds, replays=replays)
    workloads = [next(iter(own.values())).conditions.workload for own in by_workload.values()]
    labels = _distinct(
        [clip(workload.label, _LABEL_LENGTH) for workload in workloads],
        [f"workload version {workload.version[:8]}" for workload in workloads],
    )
    # Workloads that ran on the most builds come first, each with its variants.
    widest: Counter[str] = Counter()
    for workload, label, own in zip(workloads, labels, by_workload.values(), strict=True):
        ordered = {build: own[build.info.key] for build in builds if build.info.key in own}
        platform.histories.append(WorkloadHistory(platform, workload, label, ordered))
        widest[workload.name] = max(widest[workload.name], len(own))
    platform.histories.sort(
        key=lambda h: (-widest[h.workload.name], h.workload.name, len(h.workload.changed), h.label)
    )
    return platform


@cache
def _declared_libraries() -> dict[str, Any]:
    return {workload.name: workload.constants.get("LIBRARY") for workload in builtin_workloads()}


def _build_names(builds: Sequence[BuildInfo]) -> list[str]:
    versions = [build.label[len(build.package) + 1 :] for build in builds]
    return _distinct(
        [clip(version.partition("+")[0], _NAME_LENGTH) for version in versions],
        [version.partition("+")[2][:_NAME_LENGTH] or "plain" for version in versions],
        [f"torch {build.torch[:16]}" if build.torch else "no torch" for build in builds],
        [f"Python {(build.python or '?')[:16]}" for build in builds],
        [(build.commit or build.key)[:8] for build in builds],
    )


def _name_platforms(platforms: Sequence[Platform]) -> None:
    known = {platform.machine.id: name_machine(platform.machine) for platform in platforms}
    machines = dict(zip(known, _distinct(list(known.values())), strict=True))
    parts = [(p.package[:_NAME_LENGTH], p.device[:16], machines[p.machine.id]) for p in platforms]
    # The main library goes without saying. So do the CPU, and each device's main machine.
    alike = group_by(parts, lambda own: own[:2])
    usual = [(parts[0][0], "cpu", alike[own[:2]][0][2]) for own in parts]
    names = [
        ", ".join(compress(own, map(ne, own, plain)))
        for own, plain in zip(parts, usual, strict=True)
    ]
    for platform, name in zip(platforms, _distinct(names), strict=True):
        platform.name = name


def _distinct(names: Sequence[str], *details: Sequence[str]) -> list[str]:
    """Add to each repeated name the first detail that tells them apart, or a number."""
    distinct = list(names)
    for name, places in group_by(range(len(names)), lambda place: names[place]).items():
        if len(places) > 1:
            choices = ([detail[place] for place in places] for detail in details)
            numbers = [f"no. {number + 1}" for number in range(len(places))]
            suffixes = next((texts for texts in choices if len(set(texts)) == len(places)), numbers)
            for place, suffix in zip(places, suffixes, strict=True):
                distinct[place] = f"{name} ({suffix})"
    return distinct
