"""What recorded results say about k2's limits and costs, and which of them speak for a version."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Optional, TypeVar

from k2scale.chronology import build_order
from k2scale.findings.curves import ArcCost
from k2scale.findings.results import group_by
from k2scale.findings.stages import Ceiling
from k2scale.graphs.arrays import INT32_MAX
from k2scale.records import Basis, Bound, Counts, Options

# The codec evaluates these annotations, and knows Optional only.
# ruff: noqa: UP045


@dataclass(frozen=True)
class KnownBuild:
    version: str
    date: Optional[str] = None
    import_bytes: Optional[int] = None
    """What a script holds once it has imported torch and k2."""


@dataclass(frozen=True)
class Signature:
    """What a log of a failure shows."""

    rule: str
    check: Optional[str] = None
    operation: Optional[str] = None
    function: Optional[str] = None
    """The innermost that tells where it failed."""
    limit: Optional[int] = None
    """The count at which it begins, where the message tells."""


@dataclass(frozen=True)
class KnownVariant:
    """A workload with some options, on the CPU and one version of k2."""

    workload: str
    options: Options
    """Those that differ from their defaults."""
    version: str

    @property
    def label(self) -> str:
        settings = [f"{key}={value}" for key, value in sorted(self.options.items())]
        return " ".join([self.workload, *settings])

    @property
    def key(self) -> tuple[str, str]:
        return self.label, self.version

    @property
    def is_icefalls(self) -> bool:
        """Whether it ran k2, with the algorithm that icefall's HLG build takes."""
        is_k2 = self.options.get("engine", "k2") == "k2"
        return is_k2 and self.options.get("algorithm") != "device"


@dataclass(frozen=True)
class KnownBug:
    """The report's bug that a limit belongs to."""

    function: Optional[str]
    first: str
    last: str
    """The oldest and the newest version that have it."""
    builds: Counts
    """How many have it, by the basis."""
    current: bool
    formula: Optional[str] = None
    """What must hold, in all axes."""


@dataclass(frozen=True)
class KnownLimit(KnownVariant):
    """A failure that no budget would cure. With no `size`, only passes are on record."""

    size: Optional[int] = None
    unit: str = "elements"
    basis: Basis = Basis.MEASURED
    counts: Counts = field(default_factory=dict)
    function: Optional[str] = None
    """Where a trace places the overflow."""
    signature: Optional[Signature] = None
    largest_ok: int = 0
    bug: Optional[KnownBug] = None

    @property
    def cause(self) -> str | None:
        """The function that the report names for it."""
        return (self.bug.function if self.bug else None) or self.function


@dataclass(frozen=True, kw_only=True)
class KnownBound(KnownVariant):
    """One of `headroom`'s laws, with what a log of its rehearsed failure shows."""

    bound: Bound
    signature: Optional[Signature] = None

    @property
    def function(self) -> str:
        return self.bound.function


@dataclass(frozen=True)
class Cost(ArcCost, KnownVariant):
    pass


Known = TypeVar("Known", bound=KnownVariant)


@dataclass(frozen=True)
class Summary:
    builds: list[KnownBuild] = field(default_factory=list)
    limits: list[KnownLimit] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    bounds: list[KnownBound] = field(default_factory=list)

    @property
    def newest_release(self) -> str | None:
        """The build that k2scale takes when none is named. A nightly has to be asked for."""
        versions = [build.version for build in self.builds]
        return self.nearest([name for name in versions if ".dev" not in name] or versions, None)

    def oldest_first(self, versions: Iterable[str]) -> list[str]:
        dates = {build.version: build.date for build in self.builds}
        return sorted(set(versions), key=lambda name: build_order("k2", name, dates.get(name)))

    def nearest(self, versions: Iterable[str], version: str | None) -> str | None:
        """`version`; failing that, the last one before it, or else the first after.

        With no version, the newest.
        """
        ordered, version = self.oldest_first(versions), version and without_flavour(version)
        if version in ordered:
            return version
        if version is None or not ordered:
            return ordered[-1] if ordered else None
        place = self.oldest_first([*ordered, version]).index(version)
        return ordered[max(0, place - 1)]

    def of_nearest(self, entries: Sequence[Known], version: str | None) -> list[Known]:
        nearest = self.nearest((entry.version for entry in entries), version)
        return [entry for entry in entries if entry.version == nearest]

    def import_bytes(self, version: str | None) -> int:
        known = {build.version: build.import_bytes for build in self.builds if build.import_bytes}
        return known.get(self.nearest(known, version) or "", 0)

    def costs_of(self, workload: str, version: str | None, step: str | None = None) -> list[Cost]:
        costs = [c for c in self.costs if (c.workload, c.step) == (workload, step)]
        return self.of_nearest([cost for cost in costs if cost.is_icefalls], version)

    def onsets_of(self, workload: str, version: str | None) -> list[KnownLimit]:
        """For each variant, those of the nearest version that says whether it has any."""
        own = (limit for limit in self.limits if limit.workload == workload and limit.is_icefalls)
        onsets = []
        for history in group_by(own, lambda limit: limit.label).values():
            # A derived onset repeats that of its stage, less exactly.
            for basis in (Basis.MEASURED, Basis.PREDICTED):
                found = [limit for limit in history if limit.size and limit.basis is basis]
                first = min((limit.size or 0 for limit in found), default=0)
                cleared = [
                    limit for limit in history if not limit.size and limit.largest_ok >= first
                ]
                onsets += [k for k in self.of_nearest(found + cleared, version) if k.size]
        return onsets


def without_flavour(version: str) -> str:
    """A nightly's wheels for each torch and device are of one source."""
    return version.partition("+")[0]


def likest_cost(costs: list[Cost], topo: str) -> Cost:
    """Prefer an LG shaped like a real one, then the same topology, then the largest run."""

    def likeness(cost: Cost) -> tuple[bool, bool, int]:
        same_topology = cost.options.get("topo", "standard") == topo
        return cost.options.get("lg") != "dense", same_topology, cost.largest_arcs

    return max(costs, key=likeness)


def _ceiling_below(known: KnownLimit, unit: str) -> Ceiling:
    count, where = known.counts[unit], f", in {known.function}" if known.function else ""
    source = f"{known.workload} fails at {count:,} {unit} on k2 {known.version}{where}"
    return Ceiling(count - 1, known.basis, source)


INT32 = Ceiling(INT32_MAX, Basis.DERIVED, "k2 counts in int32")


@dataclass(frozen=True)
class Ceilings:
    topology: Ceiling
    """Arcs in H."""
    ragged_index: Ceiling
    """Rows picked from ragged aux_labels, as every stage after determinize does."""
    composition: Ceiling
    """Arcs in H∘LG."""

    @classmethod
    def recorded(cls, summary: Summary, version: str | None) -> Ceilings:
        def lowest(workload: str, count: str, above: Ceiling = INT32) -> Ceiling:
            found = [
                _ceiling_below(known, count)
                for known in summary.onsets_of(workload, version)
                if known.basis is Basis.MEASURED
                and count in known.counts
                and known.options.get("axes", 2) == 2
            ]
            return min([*found, above], key=lambda ceiling: ceiling.count)

        index = lowest("index-ragged", "indexes")
        return cls(lowest("ctc-topo", "arcs"), index, lowest("compose-hlg", "arcs", index))
