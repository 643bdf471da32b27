"""Lattices as decoding leaves them: acyclic, with the same number of states after every frame.

Arc a of state s leads to state (s + a) mod `states` of the next frame. In the first frame all
these arcs leave the start state, and after the last each state has a final arc. An arc's word is
its place within its frame, from 1, so the words of a path say which arcs it took.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from k2scale.graphs.arrays import Array, ArrayModule, chunks, require_int32
from k2scale.graphs.graph import FINAL_LABEL, Graph

_TOKENS = 500


@dataclass(frozen=True)
class LatticeShape:
    frames: int
    states: int
    """After each frame."""
    arcs: int
    """Of each state."""

    @property
    def num_states(self) -> int:
        return self.frames * self.states + 2

    @property
    def num_arcs(self) -> int:
        return (self.frames * self.arcs + 1) * self.states

    def by_frame(self, values: Array) -> tuple[Array, Array]:
        """Split a value for each arc into [frame, state, arc], and those of the final arcs."""
        inner = values[: -self.states].reshape(self.frames, self.states, self.arcs)
        return inner, values[-self.states :]


def make_lattice(shape: LatticeShape, xp: ArrayModule = np) -> Graph:
    """All scores are 0."""
    require_int32(max(shape.num_arcs, shape.num_states), "arcs and states in a lattice")
    words = xp.empty(shape.num_arcs, dtype="int32")
    graph = Graph(xp.zeros((shape.num_arcs, 4), dtype="int32"), words)
    for rows in chunks(shape.num_arcs, xp):
        frame, place = divmod(xp.arange(rows.start, rows.stop), shape.states * shape.arcs)
        state, arc = divmod(place, shape.arcs)
        graph.sources[rows] = xp.maximum(0, 1 + (frame - 1) * shape.states + state)
        graph.destinations[rows] = 1 + frame * shape.states + (state + arc) % shape.states
        graph.labels[rows] = 1 + place % _TOKENS
        words[rows] = 1 + place
    final_state, finals = shape.num_states - 1, slice(-shape.states, None)
    graph.sources[finals] = xp.arange(final_state - shape.states, final_state)
    graph.destinations[finals] = final_state
    graph.labels[finals] = words[finals] = FINAL_LABEL
    return graph


def score_endings(shape: LatticeShape, scores: Array, add: np.ufunc) -> Array:
    """For each final arc, the score of the paths through it. `add` is maximum or logaddexp."""
    inner, finals = shape.by_frame(scores)
    arcs = np.arange(shape.arcs)
    sources = (np.arange(shape.states)[:, None] - arcs) % shape.states
    forward = np.zeros(shape.states)
    for frame in inner:
        forward = add.reduce(forward[sources] + frame[sources, arcs], axis=1)
    return forward + finals


def score_arcs(shape: LatticeShape, scores: Array, words: Array) -> Array | None:
    """The score of each arc on the path that puts out `words`, or None if there is no such path."""
    if len(words) != shape.frames or words.min() < 1 or words.max() > shape.states * shape.arcs:
        return None
    states, arcs = divmod(words - 1, shape.arcs)
    reached = (states + arcs) % shape.states
    if (reached[:-1] != states[1:]).any():
        return None
    inner, finals = shape.by_frame(scores)
    return np.append(inner[np.arange(shape.frames), states, arcs], finals[reached[-1]])
