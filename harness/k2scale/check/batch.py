"""The largest batch of icefall's MMI training: of `mmi-loss`, with the user's tokens."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter

from k2scale.atlas.known import INT32, Summary
from k2scale.check.calibration import PLAIN_ARC_BYTES
from k2scale.findings.stages import Ceiling
from k2scale.formulas import largest_below
from k2scale.graphs.count import GraphSize
from k2scale.graphs.mmi import count_denominator, count_numerator
from k2scale.graphs.tiling import DECODING_TILE
from k2scale.records import Basis

FRAMES = 500
"""Of each utterance: the 20 seconds that icefall keeps, after the usual subsampling."""
SYMBOLS = 250
"""The phones of that much speech. Word pieces are fewer, and then their number hardly matters."""

# What mmi-loss holds for an arc of a copy, while intersect_dense indexes it in both directions.
_BYTES_PER_ARC = 80
# For a state in a frame: two scores, an int64 count of arcs, a new number and a flag.
_BYTES_PER_STATE_SCORE = 21


@dataclass(frozen=True)
class Batch:
    by_overflow: int
    """The most utterances of `frames` frames and `symbols` symbols."""
    ceiling: Ceiling
    by_memory: int
    """Predicted, for the loss alone."""
    by_index_fsa: int
    """The most copies that index_fsa can make, whatever is done with them."""
    denominator: GraphSize
    frames: int = FRAMES
    symbols: int = SYMBOLS


def largest_batch(tokens: int, memory_bytes: int, summary: Summary, version: str | None) -> Batch:
    """By the laws of the loss where they are on record, and always by those of its calls."""
    denominator = count_denominator(tokens)
    axes = {"batch": 1, "frames": FRAMES, "symbols": SYMBOLS, "tokens": tokens}
    by_arcs = INT32.count // denominator.arcs, INT32
    copies = _largest("index-fsa", {**axes, **vars(denominator)}, summary, version)
    copies = min(filter(None, (copies, by_arcs)), key=itemgetter(0))
    limits = [copies, _largest("mmi-loss", axes, summary, version)]
    for graph in (denominator, count_numerator(SYMBOLS)):
        # That workload's `arcs` are those beyond the ones that come with its states.
        further = max(0, graph.arcs - len(DECODING_TILE) * (graph.states - 2))
        own = {**axes, "states": graph.states, "arcs": further}
        limits.append(_largest("intersect-dense", own, summary, version))
    most, ceiling = min(filter(None, limits), key=itemgetter(0))

    free_bytes = memory_bytes - summary.import_bytes(version) - denominator.arcs * PLAIN_ARC_BYTES
    by_memory = max(0, free_bytes) // utterance_bytes(tokens, FRAMES, SYMBOLS)
    return Batch(most, ceiling, min(most, by_memory), copies[0], denominator)


def utterance_bytes(tokens: int, frames: int, symbols: int) -> int:
    """The two graphs are searched in turn, so only the larger one's state scores count."""
    denominator = count_denominator(tokens)
    state_scores = (frames + 2) * max(denominator.states, count_numerator(symbols).states)
    return _BYTES_PER_ARC * denominator.arcs + _BYTES_PER_STATE_SCORE * state_scores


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
