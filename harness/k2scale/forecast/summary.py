"""What recorded results say about limits and costs. Nothing here is known any other way.

`python -m k2scale.forecast.summary STORE` regenerates the summary that ships in the package.
"""

from __future__ import annotations

import dataclasses
import json
import statistics
import sys
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional, TypeVar

from k2scale.chronology import build_order
from k2scale.limits.standing import overrules
from k2scale.records import Basis, Counts, Limit, Onset, Options, Outcome, Probe
from k2scale.store import Store
from k2scale.store.codec import decode
from k2scale.units import MIB

# The codec evaluates these annotations, and knows Optional only.
# ruff: noqa: UP045

SHIPPED = Path(__file__).with_name("summary.json")

# More memory or time cures none of these.
_OVERFLOW_LIKE = (Outcome.OVERFLOW, Outcome.CRASH, Outcome.WRONG)


@dataclass(frozen=True)
class KnownLimit:
    """An overflow-like onset. With no `outcome`, a search found none up to `largest_ok`."""

    workload: str
    options: Options
    version: str
    commit: Optional[str]
    date: Optional[str]
    outcome: Optional[Outcome]
    rule: Optional[str]
    size: Optional[int]
    counts: Counts
    largest_ok: Optional[int]
    basis: Basis = Basis.MEASURED
    package: str = "k2"
    device: str = "cpu"


@dataclass(frozen=True)
class Summary:
    limits: list[KnownLimit] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)


Entry = TypeVar("Entry", "KnownLimit", "Cost")


def load_summary(store: Store | None = None) -> Summary:
    """The shipped summary, with whatever the user's own store says instead or besides."""
    shipped = decode(Summary, json.loads(SHIPPED.read_text(encoding="utf-8")))
    return summarise(store, shipped) if store else shipped


def summarise(store: Store, earlier: Summary | None = None) -> Summary:
    earlier = earlier or Summary()
    records = sorted(store.records(), key=lambda record: record.time)
    probes = [record for record in records if isinstance(record, Probe)]
    rules = {probe.id: probe.evidence.rule for probe in probes}

    limits: dict[Hashable, list[KnownLimit]] = {}
    for known in earlier.limits:
        limits.setdefault(_subject(known), []).append(known)
    for search in records:
        if isinstance(search, Limit) and (found := _known_limits(search, rules)):
            subject = _subject(found[0])
            limits[subject] = _update(limits.get(subject, []), found, search)
    costs = {_subject(cost): cost for cost in [*earlier.costs, *fit_costs(probes)]}
    return Summary([known for group in limits.values() for known in group], list(costs.values()))


def nearest_version(entries: Iterable[Entry], version: str | None) -> list[Entry]:
    """Those of `version`; failing that, of the last one before it, or else of the first after.

    With no version, those of the newest.
    """
    entries = list(entries)
    dates = {entry.version: entry.date for entry in entries if isinstance(entry, KnownLimit)}

    def order(each: str) -> tuple[object, ...]:
        return build_order(entries[0].package, each, dates.get(each))

    versions = sorted({entry.version for entry in entries}, key=order)
    earlier = [each for each in versions if version is None or order(each) <= order(version)]
    chosen = [version] if version in versions else earlier[-1:] or versions[:1]
    return [entry for entry in entries if entry.version in chosen]


def _subject(entry: KnownLimit | Cost) -> Hashable:
    options = json.dumps(entry.options, sort_keys=True)
    return entry.package, entry.version, entry.commit, entry.workload, options, entry.device


def _known_limits(search: Limit, rules: dict[str, str | None]) -> list[KnownLimit]:
    build, workload = search.conditions.build, search.conditions.workload
    onsets: Sequence[Onset | None] = [o for o in search.onsets if o.outcome in _OVERFLOW_LIKE]
    if not onsets and search.largest_ok is not None:
        onsets = [None]
    return [
        KnownLimit(
            workload=workload.name,
            options=workload.options,
            version=build.version,
            commit=build.commit,
            date=build.date,
            outcome=onset.outcome if onset else None,
            rule=rules.get(onset.probe_id or "") if onset else None,
            size=onset.size if onset else None,
            counts=onset.counts if onset else {},
            largest_ok=search.largest_ok,
            basis=onset.basis if onset else Basis.MEASURED,
            package=build.package,
            device=search.conditions.device,
        )
        for onset in onsets
    ]


def _update(older: list[KnownLimit], newer: list[KnownLimit], search: Limit) -> list[KnownLimit]:
    onsets = [known for known in newer if known.size is not None]
    onsets += [
        known
        for known in older
        if known.outcome
        and known.size
        and not overrules(search, Onset(known.outcome, known.size, known.basis))
    ]
    if onsets:
        return sorted(onsets, key=lambda known: known.size or 0)
    passes = [known for known in [*newer, *older] if known.size is None]
    return [max(passes, key=lambda known: known.largest_ok or 0)]


def write_summary(summary: Summary, path: Path) -> None:
    """One entry a line, in a fixed order, so that a change reads well as a diff."""
    sections = [
        f'"{name}": [\n' + ",\n".join(sorted(map(json.dumps, entries))) + "\n]"
        for name, entries in dataclasses.asdict(summary).items()
    ]
    path.write_text("{" + ",\n".join(sections) + "}\n", encoding="utf-8")


def main(arguments: Sequence[str]) -> None:
    if len(arguments) != 1:
        sys.exit("usage: python -m k2scale.forecast.summary STORE")
    summary = summarise(Store(arguments[0]))
    if not summary.limits and not summary.costs:
        sys.exit(f"{arguments[0]} holds no usable records, so {SHIPPED} was left as it is.")
    write_summary(summary, SHIPPED)
    print(f"Wrote {len(summary.limits)} limits and {len(summary.costs)} costs to {SHIPPED}")


if __name__ == "__main__":
    main(sys.argv[1:])


# The codec evaluates these annotations, and knows Optional only.
# ruff: noqa: UP045

# Below this, the allocator's slack is much of a peak.
_SMALLEST_PEAK = 16 * MIB
# Costs per arc drift with size, so only probes within this factor of the largest count.
_SPAN = 16


@dataclass(frozen=True)
class Rate:
    """An amount per arc: the median over the probes, and their range."""

    typical: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Rate:
        figures = (statistics.median(samples), min(samples), max(samples))
        return cls(*(float(f"{figure:.4g}") for figure in figures))


@dataclass(frozen=True)
class Cost:
    """For a workload whose result has no arcs, "arc" stands for its own unit of size."""

    workload: str
    options: Options
    version: str
    commit: Optional[str]
    package: str
    device: str
    bytes_per_arc: Rate
    """What the operation adds to its inputs, at its peak."""
    seconds_per_arc: Rate
    contended: bool
    """Other work held up some of the timed probes, so the times are too long."""
    process_bytes: int
    """The least that any probe of this build held before its operation."""
    largest_arcs: int
    probes: int


def fit_costs(probes: Iterable[Probe]) -> list[Cost]:
    """One cost for each build, workload, options and device with large enough probes."""
    groups: dict[Hashable, list[Probe]] = {}
    floors: dict[Hashable, int] = {}
    for probe in probes:
        if probe.outcome is not Outcome.OK or not probe.resident_bytes or probe.seconds is None:
            continue
        workload, peak = probe.conditions.workload, probe.device_peak_bytes or 0
        process, held = _process(probe), probe.resident_bytes - peak
        floors[process] = min(held, floors.get(process, held))
        if peak >= _SMALLEST_PEAK and not workload.files:
            subject = process, workload.name, json.dumps(workload.options, sort_keys=True)
            groups.setdefault(subject, []).append(probe)
    return [_fit(group, floors[_process(group[0])]) for group in groups.values()]


def _process(probe: Probe) -> Hashable:
    build = probe.conditions.build
    return build.package, build.version, build.commit, probe.conditions.device


def _arcs(probe: Probe) -> int:
    return probe.counts.get("arcs") or probe.expected_counts.get("arcs") or probe.size


def _fit(probes: list[Probe], process_bytes: int) -> Cost:
    largest = max(map(_arcs, probes))
    probes = [probe for probe in probes if _arcs(probe) * _SPAN >= largest]
    conditions = probes[0].conditions
    undisturbed = [probe for probe in probes if not probe.contended]
    timed = undisturbed if len(undisturbed) >= 2 else probes
    return Cost(
        workload=conditions.workload.name,
        options=conditions.workload.options,
        version=conditions.build.version,
        commit=conditions.build.commit,
        package=conditions.build.package,
        device=conditions.device,
        bytes_per_arc=Rate.of([(probe.device_peak_bytes or 0) / _arcs(probe) for probe in probes]),
        seconds_per_arc=Rate.of([(probe.seconds or 0) / _arcs(probe) for probe in timed]),
        contended=any(probe.contended for probe in timed),
        process_bytes=process_bytes,
        largest_arcs=largest,
        probes=len(probes),
    )
