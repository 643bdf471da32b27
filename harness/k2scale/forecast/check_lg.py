"""`check --lg`: the exact size of H∘LG, and what recorded results say about building it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from k2scale.forecast.ceilings import Ceilings
from k2scale.forecast.child import read_in_child
from k2scale.forecast.memory import PLAIN_ARC_BYTES, compose_bytes, likest_cost, recorded_costs
from k2scale.forecast.result import (
    BYTES_MARGIN,
    Batch,
    Check,
    Overflow,
    StageForecast,
    find_overflow,
    interval,
)
from k2scale.forecast.summary import Summary
from k2scale.graphs.count import Size, count_hlg
from k2scale.graphs.files import read_graph
from k2scale.graphs.files.stream import is_pickle
from k2scale.graphs.topology import count_topology
from k2scale.records import Basis


@dataclass(frozen=True)
class CountedLg:
    tokens: int
    topo: str
    hlg: Size
    nbytes: int
    foreign_arcs: int
    """Arcs with a label above the tokens, which H cannot match."""


def count_lg(path: Path, tokens: int, topo: str) -> CountedLg:
    count = partial(_count, tokens, topo)
    return read_in_child(count, path) if is_pickle(path) else count(path)


def _count(tokens: int, topo: str, path: Path) -> CountedLg:
    graph = read_graph(path)
    foreign = int(np.count_nonzero(graph.labels > min(tokens, int(graph.labels.max()))))
    return CountedLg(tokens, topo, count_hlg(graph, tokens, topo), graph.nbytes, foreign)


def check_lg(lg: CountedLg, memory_bytes: int, summary: Summary, version: str | None) -> Check:
    ceilings = Ceilings.recorded(summary, version)
    topology = topology_stage(lg.tokens, lg.topo, summary, version, held=lg.nbytes)
    overflow = find_overflow(lg.hlg.arcs, "arcs", ceilings.composition)
    notes = []
    if lg.foreign_arcs:
        notes.append(
            f"{lg.foreign_arcs:,} arcs of LG have labels above {lg.tokens}, and compose drops "
            "them. Is --tokens too low, or does LG still hold disambiguation symbols?"
        )

    costs = recorded_costs(summary, "compose-hlg", version)
    if costs:
        cost = likest_cost(costs, lg.topo)
        sorting = recorded_costs(summary, "arc-sort", version) or [cost]
        held = cost.process_bytes + lg.nbytes + topology.arcs * PLAIN_ARC_BYTES
        rates = (
            min(each.bytes_per_arc.low for each in costs),
            cost.bytes_per_arc.typical,
            max(each.bytes_per_arc.high for each in costs),
        )
        sort_rate = sorting[0].bytes_per_arc.typical
        peaks = [held + compose_bytes(topology.arcs, sort_rate, r * lg.hlg.arcs) for r in rates]
        seconds = cost.seconds_per_arc.typical * lg.hlg.arcs
        composition = _exact_stage("compose-hlg", lg.hlg, overflow, peaks, seconds)
        busy = ", timed on a busy machine" if cost.contended else ""
        notes.append(
            f"Memory and time are from {cost.probes} probes of compose-hlg on k2 {cost.version}, "
            f"of up to {cost.largest_arcs:,} arcs{busy}."
        )
    else:
        composition = _exact_stage("compose-hlg", lg.hlg, overflow)
        notes.append(
            "No cost is on record, so memory is not checked. Run: k2scale scale compose-hlg"
        )
    return Check(
        k2=version or (costs[0].version if costs else None),
        memory_bytes=memory_bytes,
        tokens=lg.tokens,
        topo=lg.topo,
        stages=[topology, composition],
        mmi_batch=largest_batch(lg.hlg.arcs, memory_bytes, summary, version),
        notes=notes,
    )


def topology_stage(
    tokens: int, topo: str, summary: Summary, version: str | None, held: int = 0
) -> StageForecast:
    size = Size(tokens + 2, count_topology(tokens, topo))
    overflow = find_overflow(size.arcs, "arcs", Ceilings.recorded(summary, version).topology)
    costs = recorded_costs(summary, "ctc-topo", version)
    if not costs:
        # H is at least its arcs, in a process like that of any other workload.
        others = recorded_costs(summary, "compose-hlg", version)
        peak = (others[0].process_bytes if others else 0) + held + size.arcs * PLAIN_ARC_BYTES
        return _exact_stage("ctc-topo", size, overflow, [peak] * 3)
    cost = likest_cost(costs, topo)
    rate = cost.bytes_per_arc
    peaks = [cost.process_bytes + held + r * size.arcs for r in (rate.low, rate.typical, rate.high)]
    return _exact_stage("ctc-topo", size, overflow, peaks, cost.seconds_per_arc.typical * size.arcs)


def largest_batch(arcs: int, memory_bytes: int, summary: Summary, version: str | None) -> Batch:
    ceiling, arcs = Ceilings.recorded(summary, version).batch, max(1, arcs)
    by_memory = None
    if costs := recorded_costs(summary, "index-fsa", version):
        cost = max(costs, key=lambda each: each.largest_arcs)
        free = max(0, memory_bytes - cost.process_bytes - arcs * PLAIN_ARC_BYTES)
        by_memory = min(int(free / cost.bytes_per_arc.typical), ceiling.count) // arcs
    return Batch(ceiling.count // arcs, ceiling, by_memory)


def _exact_stage(
    name: str,
    size: Size,
    overflow: Overflow | None,
    peaks: list[float] | None = None,
    seconds: float | None = None,
) -> StageForecast:
    """`peaks` are the low, the typical and the high one."""
    return StageForecast(
        name=name,
        states=size.states,
        arcs=size.arcs,
        arcs_interval=(size.arcs, size.arcs),
        basis=Basis.DERIVED,
        peak_bytes=round(peaks[1]) if peaks else None,
        peak_bytes_interval=interval(peaks, BYTES_MARGIN) if peaks else None,
        seconds=seconds,
        cost_basis=Basis.PREDICTED,
        overflow=overflow,
    )
