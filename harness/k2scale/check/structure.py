"""The size of each stage of icefall's HLG build, counted from G and the lexicon without k2.

L∘G spells each n-gram, and shares the rest of a word among all n-grams with one word and target.
Determinizing turns each state's words into a tree, which joins such a shared tail as soon as one
word is left. That graph is laid out here as plain arrays. The larger ones are only counted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.count import GraphSize, distinct, expand_ranges, find_all, pair_keys, split_keys
from k2scale.graphs.graph import EPSILON, FINAL_LABEL
from k2scale.graphs.recipe.grammar import NONE, Grammar
from k2scale.graphs.recipe.lexicon import Lexicon

# Far above any model's order. It only bounds the work on a graph with back-off cycles.
_LONGEST_BACKOFF = 32


@dataclass(frozen=True)
class Sizes:
    stages: dict[str, GraphSize]
    """The result of each stage, in order, under the name that the recipe gives it."""
    traced_arcs: int
    """The arcs of its input that remove_epsilon looks up, over all arcs of its result."""


@dataclass(frozen=True)
class _Arcs:
    sources: Array
    targets: Array
    labels: Array

    @classmethod
    def join(cls, parts: list[_Arcs]) -> _Arcs:
        columns = zip(*((part.sources, part.targets, part.labels) for part in parts), strict=True)
        return cls(*(np.concatenate(column, dtype=np.int32) for column in columns))

    def __getitem__(self, chosen: Array) -> _Arcs:
        return _Arcs(self.sources[chosen], self.targets[chosen], self.labels[chosen])


def count_stages(grammar: Grammar, lexicon: Lexicon, topo: str) -> Sizes:
    composed, arcs, final = _determinize(grammar, lexicon)
    determinized = GraphSize(int(np.count_nonzero(np.bincount(arcs.sources))) + 1, len(arcs.labels))
    is_epsilon = (arcs.labels >= lexicon.backoff_token) | (arcs.labels == EPSILON)
    epsilons, arcs = arcs[is_epsilon], arcs[~is_epsilon]
    epsilon_free, traced_arcs, lg, hlg = _count_without_epsilons(arcs, epsilons, final, topo)
    loaded = GraphSize(grammar.states + 1, grammar.arcs)
    stages = {
        "load-graph": loaded,
        "arc-sort-l": lexicon.size,
        "arc-sort-g": loaded,
        "compose-lg": composed,
        "connect-lg": composed,
        "determinize": determinized,
        "connect-determinized": determinized,
        "remove-epsilon": epsilon_free,
        "connect-epsilon-free": lg,
        "arc-sort-lg": lg,
        "compose-hlg": hlg,
        "connect-hlg": hlg,
        "arc-sort-hlg": hlg,
    }
    return Sizes(stages, traced_arcs)


def _determinize(grammar: Grammar, lexicon: Lexicon) -> tuple[GraphSize, _Arcs, int]:
    """Return the size of L∘G, its determinized arcs, and their final state.

    G's states keep their numbers. Numbers may go unused.
    """
    rows, ngrams = lexicon.rows_of(grammar.words)
    keys, firsts = np.unique(pair_keys(grammar.sources[ngrams], rows), return_index=True)
    states, rows = split_keys(keys)
    keys, tails = np.unique(pair_keys(grammar.targets[ngrams[firsts]], rows), return_inverse=True)
    tail_targets, tail_rows = split_keys(keys)
    tail_lengths = lexicon.lengths[tail_rows]

    # A tail has a state after each token. Without silence, the last is G's own state.
    final = grammar.states
    tail_starts = final + np.cumsum(tail_lengths) - tail_lengths
    word_ends = tail_targets if lexicon.silence is None else tail_starts + tail_lengths

    def tail_state(tails: Array, depths: Array | int) -> Array:
        return np.where(
            depths == tail_lengths[tails], word_ends[tails], tail_starts[tails] + depths
        )

    composed = _count_composed(grammar, lexicon, lexicon.lengths[rows], tail_lengths, tail_targets)
    unused = final + int(tail_lengths.sum()) + 1
    joined_at = tail_lengths.copy()
    levels: list[_Arcs] = []
    while len(rows) or not levels:
        depth = len(levels)
        labels = lexicon.spellings[rows, depth]
        starts_branch = np.ones(len(rows), bool)
        starts_branch[1:] = (states[1:] != states[:-1]) | (labels[1:] != labels[:-1])
        is_alone = starts_branch & np.append(starts_branch[1:], True)[: len(rows)]
        targets = unused - 1 + np.cumsum(starts_branch & ~is_alone)
        unused = int(targets.max(initial=unused - 1)) + 1
        joining = tails[is_alone]
        targets[is_alone] = tail_state(joining, depth + 1)
        joined_at[joining] = np.minimum(joined_at[joining], depth + 1)
        levels.append(_Arcs.join([_Arcs(states, targets, labels)[starts_branch]]))
        states, rows, tails = targets[~is_alone], rows[~is_alone], tails[~is_alone]

    depths, tails = expand_ranges(joined_at, tail_lengths)
    labels = lexicon.spellings[tail_rows[tails], depths]
    levels.append(_Arcs(tail_state(tails, depths), tail_state(tails, depths + 1), labels))

    backing = np.flatnonzero(grammar.backoffs != NONE)
    ending = grammar.sources[grammar.words == FINAL_LABEL]
    openings = _Arcs.join(
        [
            levels[0],
            _Arcs(backing, grammar.backoffs[backing], np.full(len(backing), lexicon.backoff_token)),
            _Arcs(ending, np.full(len(ending), final), np.full(len(ending), FINAL_LABEL)),
        ]
    )
    levels[0] = openings
    if lexicon.silence is not None:
        levels += _after_words(openings, word_ends, tail_targets, lexicon.silence)
    return composed, _Arcs.join(levels), final


def _after_words(openings: _Arcs, word_ends: Array, states: Array, silence: int) -> list[_Arcs]:
    """A silence may follow a word, so each tail ends in its own copy of G's state."""
    openings = openings[np.argsort(openings.sources, kind="stable")]
    copied, owners = find_all(openings.sources, states)
    return [
        _Arcs(word_ends[owners], openings.targets[copied], openings.labels[copied]),
        _Arcs(word_ends, states, np.full(len(states), silence)),
    ]


def _count_composed(
    grammar: Grammar, lexicon: Lexicon, lengths: Array, tail_lengths: Array, tail_targets: Array
) -> GraphSize:
    inner = int((tail_lengths - 1).sum())
    wordless = grammar.arcs - int(np.count_nonzero(grammar.words != FINAL_LABEL))
    states, arcs = grammar.states + inner + 1, len(lengths) + inner + wordless
    if lexicon.silence is None:
        return GraphSize(states, arcs)
    # The last token of a word has a second arc, to a state from which a silence leads on.
    pauses = len(distinct(np.append(tail_targets, 0)))
    doubled = np.count_nonzero(lengths == 1) + np.count_nonzero(tail_lengths > 1)
    return GraphSize(states + pauses + 1, arcs + int(doubled) + pauses + 2)


def _close(epsilons: _Arcs, states: int) -> tuple[Array, Array, Array]:
    """List the pairs of states that epsilons connect, and by how many arcs."""
    # Only a back-off can follow an epsilon, so there is one way on.
    onward = np.full(states, NONE, np.int32)
    onward[epsilons.sources] = epsilons.targets
    sources, targets = epsilons.sources, epsilons.targets
    found = []
    for _ in range(_LONGEST_BACKOFF):
        found.append(pair_keys(sources, targets))
        targets = onward[targets]
        sources, targets = sources[targets != NONE], targets[targets != NONE]
    keys, firsts = np.unique(np.concatenate(found), return_index=True)
    lengths = 1 + np.searchsorted(np.cumsum([len(level) for level in found]), firsts, "right")
    return *split_keys(keys), lengths


def _count_without_epsilons(
    arcs: _Arcs, epsilons: _Arcs, final: int, topo: str
) -> tuple[GraphSize, int, GraphSize, GraphSize]:
    """Count remove_epsilon's result and traced arcs, the connected LG, and H∘LG.

    For each pair that epsilons connect, k2 copies either the arcs that leave its end ("pulls"
    them) or the arcs that enter its start ("pushes" them), whichever are fewer.
    """
    ends = (arcs.sources, arcs.targets, epsilons.sources, epsilons.targets)
    states = max(final, *(int(column.max(initial=0)) for column in ends)) + 1

    def total_by(groups: Array, values: Array | None = None) -> Array:
        return np.bincount(groups, values, states).astype(np.int64)

    leaving, entering = total_by(arcs.sources), total_by(arcs.targets)
    starts, stops, lengths = _close(epsilons, states)
    pulls = (leaving[stops] < entering[starts]) | (starts == 0)
    pushes = total_by(starts[~pulls])

    def with_pulled(own: Array) -> Array:
        return own + total_by(starts[pulls], own[stops[pulls]])

    def over_arcs(by_target: Array) -> Array:
        return total_by(arcs.sources, by_target[arcs.targets])

    own = over_arcs(1 + pushes)
    before = with_pulled(own)
    epsilon_free = GraphSize(int(np.count_nonzero(leaving | entering)), int(before.sum()))
    pushed_lengths = total_by(starts[~pulls], lengths[~pulls])
    traced = before.sum() + with_pulled(over_arcs(pushed_lengths)).sum()
    traced += lengths[pulls] @ own[stops[pulls]]

    # connect drops the arcs into a state that nothing leaves any more, but not their copies.
    goes_on = before > 0
    goes_on[final] = True
    after = with_pulled(over_arcs(goes_on + pushes))
    arrivals = _count_arrivals(arcs[arcs.labels > EPSILON], starts[~pulls], stops[~pulls], states)
    is_kept = (arrivals > 0) & (after > 0)
    is_kept[0] = True
    after, arrivals = after[is_kept], arrivals[is_kept]
    lg = GraphSize(len(after) + 1, int(after.sum()))

    # As in graphs.count, but for the few repeats of a token that the standard H forbids.
    endings = with_pulled(total_by(arcs.sources[arcs.labels == FINAL_LABEL]))[is_kept]
    pairs = int(arrivals.sum())
    copies = lg.arcs - int(endings.sum()) if topo == "modified" else int(arrivals @ after)
    hlg = GraphSize(lg.states + pairs, lg.arcs + len(after) + 2 * pairs + copies)
    return epsilon_free, int(traced), lg, hlg


def _count_arrivals(arcs: _Arcs, starts: Array, stops: Array, states: int) -> Array:
    """Count the distinct tokens into each state, with those pushed from `starts` to `stops`."""
    keys = distinct(pair_keys(arcs.targets, arcs.labels))
    targets, tokens = split_keys(keys)
    pushed, owners = find_all(targets, starts)
    keys = distinct(np.concatenate([keys, pair_keys(stops[owners], tokens[pushed])]))
    return np.bincount(keys >> 32, minlength=states)
