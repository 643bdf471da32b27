"""The largest batch of MMI training, which copies a graph and intersects it with each utterance."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from k2scale.forecast.recorded import INT32, Ceiling, KnownLimit, Summary
from k2scale.graphs.count import Size
from k2scale.graphs.graph import count_shape_elements
from k2scale.records import Basis, Counts

_WORKLOADS = ("index-fsa", "intersect-dense")
FRAMES = 250
"""Of each utterance: ten seconds, after the usual subsampling."""

# Where a count, times 1 to 8 bytes, fills a signed or an unsigned integer.
_BITS = (15, 16, 28, 29, 30, 31, 32)
_NEAR = 0.002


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
    graph: Size, tokens: int, free_bytes: int, summary: Summary, version: str | None
) -> Batch:
    """The counts are named as the two workloads name them, which ties each to its records."""
    shape = count_shape_elements(graph.states, graph.arcs)
    per_copy = {
        "index-fsa": {
            "copies": 1,
            "shape_elements": shape,
            "arcs": graph.arcs,
            "states": graph.states,
        },
        "intersect-dense": {
            "shape_elements": shape,
            "input_arcs": graph.arcs,
            "lattices": 1,
            "scores": (FRAMES + 1) * (tokens + 2),
            "state_scores": (FRAMES + 2) * graph.states,
        },
    }
    per_graph = {"states": graph.states, "tokens": tokens, "frames": FRAMES}

    def bounds(workload: str) -> Iterator[tuple[int, Ceiling]]:
        counts = per_copy[workload]
        for known in summary.onsets_of(workload, version):
            if not bounds_a_batch(known) or not (limiting := limiting_count(known)):
                continue
            name, count = limiting
            ceiling = Ceiling.below(known, count, name.replace("_", " "))
            if name in counts:
                yield ceiling.count // max(1, counts[name]), ceiling
            elif per_graph.get(name, 0) > ceiling.count:
                yield 0, ceiling
        for name, count in counts.items():
            source = f"{workload.replace('-', '_')} counts its {name.replace('_', ' ')} in int32"
            yield INT32.count // max(1, count), Ceiling(INT32.count, INT32.basis, source)

    copies, dense = (min(bounds(each), key=_tightness) for each in _WORKLOADS)
    most, ceiling = min(copies, dense, key=_tightness)
    by_memory = None
    if costs := summary.costs_of("index-fsa", version):
        cost = min(costs, key=lambda each: (len(each.options), -each.largest_arcs))
        copy_bytes = max(1, graph.arcs * cost.bytes_per_arc.typical)
        by_memory = min(most, int(max(0, free_bytes) / copy_bytes))
    return Batch(most, ceiling, by_memory, copies[0])


def _tightness(bound: tuple[int, Ceiling]) -> tuple[int, bool]:
    return bound[0], bound[1].basis is Basis.PREDICTED


def bounds_a_batch(known: KnownLimit) -> bool:
    return known.workload in _WORKLOADS and not known.options.get("pruned")


def limiting_count(known: KnownLimit) -> tuple[str, int] | None:
    """The name and value of the count that a limit is a limit of: that which fills an integer."""
    size = known.size or 1
    counts: Counts = {known.unit: size, **known.counts}

    def distance(name: str) -> float:
        return min(abs(math.log2(max(1, counts[name])) - bits) for bits in _BITS)

    # Among equals the workload's own count comes before the unit, and so stands for a batch.
    name = min(reversed(counts), key=distance)
    if distance(name) <= max(_NEAR, 2 / size):
        return name, counts[name]
    if known.basis is not Basis.MEASURED:
        return None
    # No count explains it, so it is taken at its word.
    name = "arcs" if "arcs" in counts else "lattices" if "grow" not in known.options else known.unit
    return name, counts.get(name, size)
