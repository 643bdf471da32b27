"""Graphs of any exact size, made of copies of one small pattern, or of parallel arcs.

Each copy stands for one history of a language model. Copies lead to each other as in a de Bruijn
graph, so every one is reachable in a few steps, the graph has cycles, and arcs point all over
memory. Since all copies look alike, the size of an operation's result has a closed form.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Sequence

import numpy as np

from k2scale.graphs.arrays import (
    Array,
    ArrayModule,
    chunks,
    random_below,
    random_scores,
    require_int32,
)
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph

LEAD_LABEL = 1


class Link(NamedTuple):
    """An arc of a pattern. States are numbered within the copy, which is entered at state 0."""

    source: int
    destination: int
    label: int
    hop: int = 0
    """0 stays in the copy; 1, 2 and so on go to its first, second, ... successor."""
    word: int = EPSILON


def final_link(source: int) -> Link:
    return Link(source, 0, FINAL_LABEL)


@dataclass(frozen=True)
class Tiling:
    copies: int
    lead: int
    """The arcs of a chain from the start state to the first copy. It makes the size exact."""

    @classmethod
    def of_size(cls, arcs: int, pattern: Sequence[Link]) -> Tiling:
        copies, spare = divmod(arcs - 1, len(pattern))
        return cls(copies, spare + 1)

    def count(self, per_copy: int) -> int:
        """The size of a result that keeps the chain and has `per_copy` elements for each copy."""
        return self.lead + self.copies * per_copy


def tile(pattern: Sequence[Link] | Array, tiling: Tiling, xp: ArrayModule = np) -> Graph:
    """Lay out the copies, with random scores, and words as ragged aux_labels, as LG has them.

    The pattern is ordered by source. It may be an int32 array with the columns of `Link`.
    """
    links = xp.asarray(pattern, dtype="int32")
    total = tiling.count(len(links))
    require_int32(total, "arcs")
    copies, lead = tiling.copies, tiling.lead
    states, successors = int(links[:, :2].max()) + 1, int(links[:, 3].max())
    final_state = lead + copies * states
    require_int32(final_state + 1, "states")

    graph = Graph(xp.empty((total, 4), dtype="int32"))
    graph.sources[:lead] = xp.arange(lead)
    graph.destinations[:lead] = xp.arange(1, lead + 1)
    graph.labels[:lead] = LEAD_LABEL
    graph.scores[:lead] = 0
    if not copies:
        graph.labels[-1] = FINAL_LABEL
    splits = xp.zeros(total + 1, dtype="int32")

    body = Graph(graph.arcs[lead:])
    words_before = xp.cumsum(links[:, 4] != EPSILON)
    for rows in chunks(body.num_arcs, xp):
        numbers = xp.arange(rows.start, rows.stop)
        copy = numbers // len(links)
        place = numbers - copy * len(links)
        source, destination, label, hop = (links[:, column][place] for column in range(4))
        reached = xp.where(hop == 0, copy, (copy * successors + hop) % copies)
        body.sources[rows] = lead + copy * states + source
        body.destinations[rows] = xp.where(
            label == FINAL_LABEL, final_state, lead + reached * states + destination
        )
        body.labels[rows] = label
        body.scores[rows] = random_scores(numbers, seed=0)
        splits[lead + 1 :][rows] = copy * words_before[-1] + words_before[place]

    words = links[:, 4][links[:, 4] != EPSILON]
    return Graph(graph.arcs, xp.tile(words, copies), splits)


def bypass_lead(graph: Graph, tiling: Tiling) -> None:
    """Let the chain's first arc go where its last does, which leaves the others unreachable."""
    graph.arcs[0, 1:] = graph.arcs[tiling.lead - 1, 1:]


def bundle_lead(graph: Graph, tiling: Tiling) -> None:
    """Lay the chain's arcs side by side, as equal arcs from the start state."""
    graph.arcs[: tiling.lead] = graph.arcs[tiling.lead - 1].copy()
    graph.sources[: tiling.lead] = 0


def scramble_labels(graph: Graph, tokens: int, xp: ArrayModule = np) -> None:
    """Give every arc but the final ones a random label from 1 to `tokens`."""
    for rows in chunks(graph.num_arcs, xp):
        drawn = 1 + random_below(tokens, xp.arange(rows.start, rows.stop), seed=1)
        graph.labels[rows] = xp.where(graph.labels[rows] == FINAL_LABEL, FINAL_LABEL, drawn)


def fan(arcs: int) -> list[Link]:
    """One state with a final arc, and `arcs` arcs, labelled from 1 up, to as many successors."""
    return [*(Link(0, 0, label, hop=label) for label in range(1, arcs + 1)), final_link(0)]


DECODING_TILE = fan(3)
"""The arcs of each state in the graph of `intersect-dense`."""


def make_bundle(arcs: int, seed: int = 0, xp: ArrayModule = np, states: int = 2) -> Graph:
    """A chain of states, joined by parallel arcs that their scores tell apart.

    Where the arcs are too few for that, they skip states.
    """
    require_int32(arcs, "arcs")
    require_int32(states, "states")
    final = states - 1
    graph = Graph(xp.empty((arcs, 4), dtype="int32"))
    for rows in chunks(arcs, xp):
        places = xp.arange(rows.start, rows.stop + 1) * final // arcs
        graph.sources[rows] = places[:-1]
        graph.destinations[rows] = xp.maximum(places[:-1] + 1, places[1:])
        graph.labels[rows] = xp.where(graph.destinations[rows] == final, FINAL_LABEL, LEAD_LABEL)
        graph.scores[rows] = random_scores(xp.arange(rows.start, rows.stop, dtype="uint32"), seed)
    return graph


def enter_by_bundle(graph: Graph, arcs: int, label: int, xp: ArrayModule = np) -> Graph:
    """Lead into `graph` from a new start state, by equal arcs, which no beam can tell apart.

    The aux_labels are dropped.
    """
    require_int32(arcs + graph.num_arcs, "arcs")
    table = xp.empty((arcs + graph.num_arcs, 4), dtype="int32")
    table[:arcs] = xp.asarray([0, 1, label, 0], dtype="int32")
    table[arcs:] = graph.arcs
    table[arcs:, :2] += 1
    return Graph(table)
