"""The largest batch in which each utterance is intersected with its own copy of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter

from k2scale.atlas.known import INT32, Summary
from k2scale.findings.stages import Ceiling
from k2scale.formulas import axes_of, evaluate, largest_below
from k2scale.graphs.count import GraphSize
from k2scale.graphs.tiling import DECODING_TILE
from k2scale.records import Basis

FRAMES = 250
"""Of each utterance: ten seconds, after the usual subsampling."""


@dataclass(frozen=True)
class Batch:
    by_overflow: int
    """The most utterances of `frames` frames that pass both index_fsa and intersect_dense."""
    ceiling: Ceiling
    by_memory: int | None
    """Predicted, for the copies alone."""
    by_index_fsa: int
    """The most copies that index_fsa can make, whatever is done with them."""
    frames: int = FRAMES


def largest_batch(
    graph: GraphSize, tokens: int, free_bytes: int, summary: Summary, version: str | None
) -> Batch:
    axes = {"batch": 1, "states": graph.states, "arcs": graph.arcs}
    copies = _largest("index-fsa", axes, summary, version)
    # That workload's `arcs` are those beyond the ones that come with its states.
    further = graph.arcs - len(DECODING_TILE) * (graph.states - 2)
    axes = {**axes, "arcs": further, "frames": FRAMES, "tokens": tokens}
    dense = _largest("intersect-dense", axes, summary, version)
    by_arcs = INT32.count // max(1, graph.arcs), INT32
    copies = min(filter(None, (copies, by_arcs)), key=itemgetter(0))
    most, ceiling = min(filter(None, (copies, dense)), key=itemgetter(0))
    copy_bytes = _copy_bytes(graph, summary, version)
    by_memory = min(most, int(max(0, free_bytes) / copy_bytes)) if copy_bytes else None
    return Batch(most, ceiling, by_memory, copies[0])


def _copy_bytes(graph: GraphSize, summary: Summary, version: str | None) -> float | None:
    """A replay knows what the states cost too, which the probes' graphs hardly have."""
    axes = {"states": graph.states, "arcs": graph.arcs}
    peaks = [
        known
        for known in summary.peaks
        if known.workload == "index-fsa" and set(axes_of(known.terms)) == {"batch", *axes}
    ]
    costs = summary.costs_of("index-fsa", version)
    nearest = summary.nearest((known.version for known in (*peaks, *costs)), version)
    if terms := next((known.terms for known in peaks if known.version == nearest), None):
        one, two = (evaluate(terms, {**axes, "batch": batch}) for batch in (1, 2))
        return float(two - one)
    cost = min(costs, key=lambda cost: (len(cost.options), -cost.largest_arcs), default=None)
    return max(1, graph.arcs * cost.bytes_per_arc.typical) if cost else None


def _largest(
    workload: str, axes: Mapping[str, int], summary: Summary, version: str | None
) -> tuple[int, Ceiling] | None:
    """An estimate follows the workload's own scores, and so says nothing of a user's graph."""
    own = [known for known in summary.bounds if known.workload == workload and not known.options]
    found = []
    for known in summary.of_nearest(own, version):
        bound = known.bound
        is_usable = bound.exact and set(bound.axes) <= set(axes)
        most = largest_below(bound.value, bound.limit, axes, "batch", 1) if is_usable else None
        if most is not None:
            source = f"{bound.function} needs {bound.formula} on k2 {known.version}"
            found.append((most, Ceiling(bound.limit - 1, Basis.PREDICTED, source)))
    return min(found, key=itemgetter(0), default=None)
