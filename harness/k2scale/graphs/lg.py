"""LG as it stands just before compose(H, LG), at an exact number of arcs.

Each grammar state is the root of a tree of tokens, whose leaves put out a word and lead to a root.
One seeded forest of such trees is repeated, with other scores and leaves that lead into other
copies. The forest is grown an arc at a time and is whole after each, so the last copy can stop
anywhere. All arcs into a state carry one token, so each arc adds a fixed number of arcs to H∘LG,
and the size of that is a prefix sum.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from k2scale.graphs.arrays import Array, ArrayModule, random_below, random_scores, require_int32
from k2scale.graphs.grammar import USUAL_WORDS
from k2scale.graphs.graph import FINAL_LABEL, Graph

_FOREST_WORDS = 2**14
_LARGEST_TREE = 2**11
# A word adds up to 5 states to its tree, 1.25 on average. That gives a real LG's arcs per state.
_CHAIN_LENGTHS = 6


@dataclass(frozen=True, eq=False)
class _Forest:
    """Arcs in the order of growth. The first loops on state 0. The last leads to the next copy."""

    sources: Array
    destinations: Array
    labels: Array
    is_leaf: Array
    ends_word: Array
    """True for an arc into a root: a leaf, or the arc that starts a tree."""
    hlg_arcs: dict[str, Array]
    """For each topology and each n, what the first n arcs add to H∘LG."""

    def __len__(self) -> int:
        return len(self.sources)

    def count_states(self, arcs: int) -> int:
        return int(np.count_nonzero(~self.is_leaf[:arcs]))


def count_hlg_arcs(arcs: int, tokens: int, topo: str, seed: int = 0) -> int:
    """Count the arcs of H∘make_lg(arcs), in constant time."""
    added = _grow_forest(tokens, seed).hlg_arcs[topo]
    copies, rest = divmod(arcs - 1, len(added) - 1)
    # The final arc leaves blank, and in the standard topology a token too. A lone one has a blank
    # loop beside it.
    final = 2 if topo == "standard" or arcs == 1 else 1
    return copies * int(added[-1]) + int(added[rest]) + final


def start_degree(arcs: int, tokens: int, seed: int = 0) -> tuple[int, int]:
    """Count the token arcs, and the final arcs, that leave the start state of make_lg(arcs)."""
    forest = _grow_forest(tokens, seed)
    with_token = int(np.count_nonzero(forest.sources[: arcs - 1] == 0))
    return with_token, int(forest.count_states(arcs - 1) <= 1)


def make_lg(arcs: int, tokens: int = 500, seed: int = 0, xp: ArrayModule = np) -> Graph:
    """Make a connected, epsilon-free, arc-sorted LG with ragged aux_labels."""
    require_int32(arcs, "arcs in LG")
    forest = _grow_forest(tokens, seed)
    whole_copies, rest = divmod(arcs - 1, len(forest))
    whole = _ForestCopy(forest, len(forest) if whole_copies else 0, xp)
    partial = _ForestCopy(forest, rest, xp)
    pieces = [whole] * whole_copies + ([partial] if rest else [])
    words = xp.empty(sum(len(piece.word_rows) for piece in pieces) + 1, dtype="int32")
    splits = xp.empty(arcs + 1, dtype="int32")
    graph = Graph(xp.empty((arcs, 4), dtype="int32"), words, splits)

    for copy, piece in enumerate(pieces):
        first_arc, first_word = copy * len(forest), copy * len(whole.word_rows)
        rows = slice(first_arc, first_arc + len(piece.arcs))
        part = Graph(graph.arcs[rows])
        numbers = xp.arange(rows.start, rows.stop, dtype="uint32")
        reached = xp.full(len(numbers), copy, dtype="int32")
        reached[piece.free_rows] = random_below(whole_copies, numbers[piece.free_rows], seed)
        reached[piece.link_row] = (copy + 1) % len(pieces)
        part.arcs[:] = piece.arcs
        part.sources[:] += copy * whole.states
        part.destinations[:] += reached * whole.states
        part.scores[:] = random_scores(numbers, seed + 1)
        splits[rows] = piece.words_before + first_word
        # A grammar state remembers the last word, so all arcs into a root put out the same.
        drawn = 1 + random_below(USUAL_WORDS, part.destinations[piece.word_rows], seed + 2)
        words[first_word : first_word + len(drawn)] = drawn

    # Every state can reach the newest, so one final arc from there connects the graph.
    newest = max(whole_copies * whole.states + partial.states - 1, 0)
    graph.arcs[-1] = xp.asarray([newest, newest + 1, FINAL_LABEL, 0])
    words[-1] = FINAL_LABEL
    splits[-2], splits[-1] = len(words) - 1, len(words)
    return graph


class _ForestCopy:
    """The first arcs of the forest, sorted, and lying where the graph is built."""

    def __init__(self, forest: _Forest, arcs: int, xp: ArrayModule) -> None:
        order = np.lexsort(
            (forest.destinations[:arcs], forest.labels[:arcs], forest.sources[:arcs])
        )
        table = np.zeros((arcs, 4), dtype="int32")
        for column, values in enumerate((forest.sources, forest.destinations, forest.labels)):
            table[:, column] = values[order]
        # k2 sorts arcs with one label by destination, so such leaves must stay in their copy.
        tied = np.flatnonzero((np.diff(table[:, 0]) == 0) & (np.diff(table[:, 2]) == 0))
        is_free = forest.is_leaf[order]
        is_free[tied] = is_free[tied + 1] = False
        ends_word = forest.ends_word[order]
        self.arcs = xp.asarray(table)
        self.states = forest.count_states(arcs)
        self.link_row = xp.asarray(np.flatnonzero(order == len(forest) - 1))
        self.free_rows = xp.asarray(np.flatnonzero(is_free))
        self.word_rows = xp.asarray(np.flatnonzero(ends_word))
        self.words_before = xp.asarray((np.cumsum(ends_word) - ends_word).astype("int32"))


@functools.lru_cache(maxsize=8)
def _grow_forest(tokens: int, seed: int) -> _Forest:
    """Add one word after another: a chain of new states off the newest tree, then a leaf."""
    words = np.arange(_FOREST_WORDS)
    seeds = iter(range(16 * seed + 8, 16 * seed + 24))

    def draw(bounds: Array | int, count: int = _FOREST_WORDS) -> Array:
        return random_below(bounds, np.arange(count), next(seeds))

    # The words of a grammar state follow Zipf's law.
    tree_sizes = _LARGEST_TREE // (1 + draw(_LARGEST_TREE))
    starts_tree = np.isin(words, np.cumsum(tree_sizes) - tree_sizes)
    trees = np.cumsum(starts_tree) - 1
    new_states = starts_tree + draw(1 + draw(_CHAIN_LENGTHS))
    # The last leaf, which links the copies, has a state to itself.
    new_states[-1] += 1
    states_before = np.cumsum(new_states) - new_states
    roots = states_before[starts_tree]

    # A word branches off near its tree's root. A new tree hangs from any older state, which keeps
    # paths from the start short.
    nearby = draw(1 + draw(1 + draw(states_before - roots[trees])))
    branches = np.where(starts_tree, draw(states_before), roots[trees] + nearby)

    leaves = np.cumsum(new_states + 1) - 1
    first_arcs = leaves - new_states
    is_leaf = np.zeros(leaves[-1] + 1, dtype="bool")
    is_leaf[leaves] = True
    ends_word = is_leaf.copy()
    ends_word[first_arcs[starts_tree]] = True
    destinations = np.cumsum(~is_leaf) - 1
    sources = destinations - ~is_leaf
    sources[first_arcs] = branches
    # Leaves lead to older roots, so every path can return to state 0.
    destinations[leaves] = roots[draw(trees)]
    destinations[-1] = 0

    arrivals = 1 + draw(tokens, int(new_states.sum()))
    labels = arrivals[destinations]
    # A state of LG appears with blank and with its token, which adds three epsilon arcs. An arc
    # appears twice, but in the standard topology it cannot repeat that token without a blank.
    modified = 2 + 3 * ~is_leaf
    standard = modified - (labels == arrivals[sources])
    hlg_arcs = {
        topo: np.concatenate([[0], np.cumsum(added)])
        for topo, added in (("standard", standard), ("modified", modified))
    }
    return _Forest(sources, destinations, labels, is_leaf, ends_word, hlg_arcs)
