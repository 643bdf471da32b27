"""The exact size of k2.compose(H, LG), from LG alone.

A state of the result pairs a state of LG with H's memory of the last token. H can always return
to blank, so every reachable state of LG appears once with blank. It appears once more for each
distinct token that can come just before it, epsilons aside: an "arrival". What leaves such a pair
depends only on the arcs of its LG state, so the result is a sum over states and arrivals.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from k2scale.graphs.arrays import INT32_MAX, Array, chunks
from k2scale.graphs.graph import EPSILON, Graph

TOPOLOGIES = ("standard", "modified")

# Below this many states, a round of numpy calls costs more than a Python loop.
_NARROW_FRONTIER = 48


@dataclass(frozen=True)
class GraphSize:
    states: int
    arcs: int


def count_hlg(graph: Graph, tokens: int, topo: str = "standard") -> GraphSize:
    """Count the states and arcs of H∘LG before `connect`, as Python integers."""
    if not graph.num_arcs:
        return GraphSize(0, 0)
    arcs, reached = _reachable_part(graph.arcs, min(tokens, INT32_MAX))
    sources, labels = arcs[:, 0], arcs[:, 2]
    arrivals = _find_arrivals(arcs, len(reached))
    per_state = arrivals.per_state()

    # Each pair copies the arcs of its LG state, and adds H's epsilon arcs: one loop with blank,
    # or a loop and a return to blank with a token.
    pairs, blanks = int(per_state.sum(dtype=np.int64)), int(np.count_nonzero(reached))
    total = len(arcs) + blanks + 2 * pairs
    if topo == "modified":
        # Tokens leave from blank alone, but two ways. Only epsilons leave the other pairs.
        total += int(np.count_nonzero(labels > EPSILON))
        total += int(per_state[sources[labels == EPSILON]].sum(dtype=np.int64))
    else:
        for part in chunks(len(arcs), np):
            total += int(per_state.take(sources[part]).sum(dtype=np.int64))
            # A token cannot follow itself without a blank between.
            total -= arrivals.count_among(sources[part], labels[part])
    return GraphSize(blanks + pairs + 1, total)


def pair_keys(major: Array, minor: Array) -> Array:
    """Pack pairs of non-negative int32 into int64 that sort as the pairs do."""
    return major.astype(np.int64) << 32 | minor


def split_keys(keys: Array) -> tuple[Array, Array]:
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)


def distinct(values: Array) -> Array:
    """np.unique, which is several times slower in the releases where it hashes."""
    values = np.sort(values)
    return values[np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]]


def expand_ranges(starts: Array, ends: Array) -> tuple[Array, Array]:
    """List the members of all ranges, and for each the number of its range."""
    sizes = ends - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(owners)) + (ends - np.cumsum(sizes))[owners], owners


def find_all(ordered: Array, values: Array) -> tuple[Array, Array]:
    """List the places in `ordered` that hold any of `values`, each with the index of its value."""
    return expand_ranges(*(np.searchsorted(ordered, values, side) for side in ("left", "right")))


def _contains(ordered: Array, values: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered.take(np.searchsorted(ordered, values), mode="clip") == values


def _reachable_part(arcs: Array, tokens: int) -> tuple[Array, Array]:
    """The arcs that the composition can take, and which states it reaches, the final one apart."""
    highest = np.max([[arcs[part, i].max() for i in range(3)] for part in chunks(len(arcs), np)], 0)
    states = int(highest[:2].max()) + 1
    if states > 2 * len(arcs) + 1:
        # Keep memory linear in the arcs, however sparsely the states are numbered.
        names = distinct(np.append(arcs[:, :2], 0))
        arcs, states = arcs.copy(), len(names)
        arcs[:, :2] = np.searchsorted(names, arcs[:, :2])
    if highest[2] > tokens:
        arcs = arcs.compress(arcs[:, 2] <= tokens, axis=0)

    reached = reachable_states(arcs[:, 0], arcs[:, 1], states)
    reached[-1] = False
    if not reached[:-1].all():
        arcs = arcs.compress(reached[arcs[:, 0]], axis=0)
    return arcs, reached


def reachable_states(sources: Array, destinations: Array, states: int) -> Array:
    """Mark the states that state 0 leads to. The arcs are ordered by source."""
    # While each state has an arc from a lower one, all are reachable: so it is in what k2 builds.
    reached = np.zeros(states, bool)
    reached[0] = True
    for part in chunks(len(sources), np):
        reached[destinations[part].astype(np.intp) * (sources[part] < destinations[part])] = True
    if not reached.all():
        reached[np.argmin(reached) :] = False
        _search(sources, np.ascontiguousarray(destinations), reached)
    return reached


def _search(sources: Array, destinations: Array, reached: Array) -> None:
    """Mark all that can be reached from the marked states."""
    splits = np.zeros(len(reached) + 1, np.int64)
    np.cumsum(np.bincount(sources, minlength=len(reached)), out=splits[1:])
    frontier = np.flatnonzero(reached)
    while len(frontier):
        if len(frontier) < _NARROW_FRONTIER:
            frontier = _walk(frontier.tolist(), splits.data, destinations.data, reached.data)
            continue
        found = []
        for part in chunks(len(frontier), np):
            states = frontier[part]
            targets = destinations.take(expand_ranges(splits[states], splits[states + 1])[0])
            found.append(distinct(targets.compress(~reached.take(targets))).astype(np.intp))
            reached[found[-1]] = True
        frontier = np.concatenate(found)


def _walk(stack: list[int], splits: memoryview, targets: memoryview, reached: memoryview) -> Array:
    """Search one state at a time until the frontier is wide, or empty."""
    while 0 < len(stack) < _NARROW_FRONTIER:
        state = stack.pop()
        for target in targets[splits[state] : splits[state + 1]]:
            if not reached[target]:
                reached[target] = True
                stack.append(target)
    return np.array(stack, np.intp)


@dataclass(frozen=True)
class _Arrivals:
    """A set of (state, token). Most states have one, so only the others need sorting."""

    first: Array
    """A token for each state, or 0."""
    others: Array
    """Sorted keys."""
    has_others: Array

    def per_state(self) -> Array:
        counts = (self.first > EPSILON).astype(np.int32)
        states, sizes = np.unique(self.others >> 32, return_counts=True)
        counts[states] += sizes.astype(np.int32)
        return counts

    def count_among(self, states: Array, labels: Array) -> int:
        states, labels = states.astype(np.intp), np.ascontiguousarray(labels)
        is_token = labels > EPSILON
        count = np.count_nonzero((self.first.take(states) == labels) & is_token)
        rest = np.flatnonzero(self.has_others.take(states) & is_token)
        keys = pair_keys(states[rest], labels[rest])
        return int(count + np.count_nonzero(_contains(self.others, keys)))


def _find_arrivals(arcs: Array, states: int) -> _Arrivals:
    first = np.zeros(states, np.int32)
    others, epsilons = [np.empty(0, np.int64)], [arcs[:0]]
    for part in chunks(len(arcs), np):
        destinations, labels = arcs[part, 1].astype(np.intp), arcs[part, 2].copy()
        if labels.min() <= EPSILON:
            epsilons.append(arcs[part][labels == EPSILON])
            is_token = labels > EPSILON
            destinations, labels = destinations[is_token], labels[is_token]
        known = first.take(destinations)
        first[destinations] = np.where(known == EPSILON, labels, known)
        rest = np.flatnonzero(first.take(destinations) != labels)
        others.append(distinct(pair_keys(destinations[rest], labels[rest])))
    keys = _carry_over_epsilons(first, distinct(np.concatenate(others)), np.concatenate(epsilons))
    has_others = np.zeros(states, bool)
    has_others[keys >> 32] = True
    return _Arrivals(first, keys, has_others)


def _carry_over_epsilons(first: Array, others: Array, epsilons: Array) -> Array:
    """Extend `others`: a token that arrives in a state arrives wherever its epsilons lead."""
    if not len(epsilons):
        return others
    sources, targets = epsilons[:, 0].copy(), epsilons[:, 1].copy()
    starts = distinct(sources[first[sources] > EPSILON])
    frontier = np.concatenate([pair_keys(starts, first[starts]), others])
    # Sorted runs of falling size, so that a long chain of epsilons never sorts everything anew.
    runs = [others]
    while len(frontier):
        found = []
        for part in chunks(len(frontier), np):
            states, tokens = split_keys(frontier[part])
            taken, owners = find_all(sources, states)
            states, tokens = targets[taken], tokens[owners]
            found.append(distinct(pair_keys(states, tokens)[first[states] != tokens]))
        frontier = distinct(np.concatenate(found))
        for run in runs:
            frontier = frontier[~_contains(run, frontier)]
        runs.append(frontier)
        while len(runs) > 1 and len(runs[-2]) <= 2 * len(runs[-1]):
            runs.append(np.sort(np.concatenate([runs.pop(), runs.pop()]), kind="stable"))
    return np.sort(np.concatenate(runs), kind="stable")
