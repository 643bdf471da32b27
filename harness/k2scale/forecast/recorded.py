"""What the records say of one version: the counts at which a stage overflows, and its costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from k2scale.forecast.summary import Cost, KnownLimit, Summary, nearest_version
from k2scale.graphs.arrays import INT32_MAX
from k2scale.records import Basis, Options


@dataclass(frozen=True)
class Ceiling:
    """The largest count that is not known to overflow."""

    count: int
    basis: Basis
    source: str


INT32 = Ceiling(INT32_MAX, Basis.DERIVED, "k2 numbers arcs in int32")


def is_icefalls(options: Options) -> bool:
    """Whether a workload ran k2 with the algorithm that icefall's HLG build takes."""
    return options.get("engine", "k2") == "k2" and options.get("algorithm") != "device"


@dataclass(frozen=True)
class Ceilings:
    topology: Ceiling
    """Arcs in H."""
    ragged_index: Ceiling
    """Rows picked from ragged aux_labels, as every stage after determinize does."""
    composition: Ceiling
    """Arcs in H∘LG."""
    batch: Ceiling
    """Arcs in all of a batch's copies of one graph."""

    @classmethod
    def recorded(cls, summary: Summary, version: str | None) -> Ceilings:
        def lowest(workload: str, count: str, applies: Callable[[Options], bool]) -> Ceiling:
            searches = [
                known
                for known in summary.limits
                if (known.package, known.workload, known.device) == ("k2", workload, "cpu")
                # A derived onset repeats that of its stage, less exactly.
                and known.basis is Basis.MEASURED
                and applies(known.options)
            ]
            telling = (known for known in searches if _is_telling(known, searches))
            found = [_ceiling(known, count) for known in nearest_version(telling, version)]
            return _lowest(*filter(None, found), INT32)

        index = lowest("index-ragged", "indexes", lambda options: options.get("axes", 2) == 2)
        composition = _lowest(index, lowest("compose-hlg", "arcs", is_icefalls))
        return cls(
            topology=lowest("ctc-topo", "arcs", is_icefalls),
            ragged_index=index,
            composition=composition,
            batch=lowest("index-fsa", "arcs", is_icefalls),
        )


def _is_telling(known: KnownLimit, searches: list[KnownLimit]) -> bool:
    """An onset is. A search that found none is only if it passed where another version fails."""
    return known.size is not None or any(
        other.options == known.options and 0 < (other.size or 0) <= (known.largest_ok or 0)
        for other in searches
    )


def _ceiling(known: KnownLimit, count: str) -> Ceiling | None:
    if count not in known.counts:
        return None
    failing = known.counts[count]
    source = f"{known.workload} fails at {failing:,} {count} on k2 {known.version}"
    return Ceiling(failing - 1, known.basis, source)


def _lowest(*ceilings: Ceiling) -> Ceiling:
    return min(ceilings, key=lambda ceiling: ceiling.count)


def recorded_costs(summary: Summary, workload: str, version: str | None) -> list[Cost]:
    """Those on the CPU, of the nearest version that has any."""
    costs = (
        cost
        for cost in summary.costs
        if (cost.package, cost.workload, cost.device) == ("k2", workload, "cpu")
        and is_icefalls(cost.options)
    )
    return nearest_version(costs, version)


def likest_cost(costs: list[Cost], topo: str) -> Cost:
    """Prefer an LG shaped like a real one, then the same topology, then the largest run."""

    def likeness(cost: Cost) -> tuple[bool, bool, int]:
        options = cost.options
        return options.get("lg") != "dense", options.get("topo", topo) == topo, cost.largest_arcs

    return max(costs, key=likeness)
