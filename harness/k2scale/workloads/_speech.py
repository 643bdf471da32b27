"""A trained model's outputs for a likely path through a decoding graph.

docs/workloads.md says how the scores were matched to a real model's.
"""

from __future__ import annotations

import functools
import math
import random
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from k2scale.graphs.arrays import Array, chunks, make_scores, random_scores
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.workloads._checks import leaving

STAY = -1
"""In place of an arc: a transducer reads a blank without one."""

RECORDINGS = 3

# Any other token scores this, plus two draws from (-8, 0], plus part of one for the whole frame.
_BEST_OTHER, _FRAME_SPREAD = -7.5, 0.75
_MODEL_TOKENS = 28
"""In the model that was measured. With more tokens, each gets less of the same probability."""
_BEST_NEIGHBOUR, _NEIGHBOUR_SPREAD = -1.0, 1.5
_LOOKAHEAD = 6
"""A state is a dead end if the graph ends within this many steps after it."""
_LONGEST_PAUSE = 100


@dataclass(frozen=True)
class Speech:
    log_probs: Array
    """[utterance, frame, token]"""
    path_scores: list[float]
    """The utterances take turns among a few recordings. Each reads a path of this score, which is
    -inf if the path reaches no final state."""


def make_speech(graph: Graph, n: SimpleNamespace, utterances: int, is_ctc: bool) -> Speech:
    """Takes frames, tokens, blanks, temperature and lm_scale from `n`."""
    log_probs = np.empty((utterances, n.frames, n.tokens + 1), "float32")
    walker, path_scores = _Walker(graph, n.lm_scale, is_ctc), []
    for number, scores in enumerate(log_probs[:RECORDINGS]):
        arcs, final_score = walker.walk(n.frames, n.blanks, random.Random(number))
        _fill(scores, np.where(arcs == STAY, EPSILON, graph.labels[arcs]), seed=4 * number)
        path_scores.append(float(graph.scores[arcs[arcs != STAY]].sum(dtype=float)) + final_score)
        scores /= n.temperature
        log_probs[number + RECORDINGS :: RECORDINGS] = scores
    return Speech(log_probs, path_scores)


def _fill(scores: Array, labels: Array, seed: int) -> None:
    """Each frame's label scores 0. Its rivals are those of the frames beside it."""
    flat, frames = scores.reshape(-1), np.arange(len(labels))
    for rows in chunks(len(flat), np):
        counters = np.arange(rows.start, rows.stop)
        flat[rows] = random_scores(counters, seed) + random_scores(counters, seed + 1)
    best = _BEST_OTHER - math.log(max(1, scores.shape[1] / _MODEL_TOKENS))
    scores += best + _FRAME_SPREAD * make_scores((len(labels), 1), seed + 2)
    rivals = _BEST_NEIGHBOUR + _NEIGHBOUR_SPREAD * make_scores((len(labels), 2), seed + 3)
    scores[frames[1:], labels[:-1]] = rivals[1:, 0]
    scores[frames[:-1], labels[1:]] = rivals[:-1, 1]
    scores[frames, labels] = 0


class _Choices(NamedTuple):
    """The arcs of one state."""

    blanks: list[int]
    tokens: list[int]
    pause: int | None
    """What reads a blank and stays."""
    final_score: float


class _Walker:
    def __init__(self, graph: Graph, lm_scale: float, is_ctc: bool) -> None:
        self._graph, self._lm_scale, self._is_ctc = graph, lm_scale, is_ctc
        self._choices = functools.lru_cache(maxsize=256)(self._find_choices)
        self._goes_on = functools.lru_cache(maxsize=4096)(self._has_way_on)

    def walk(self, frames: int, blanks: float, chance: random.Random) -> tuple[Array, float]:
        """An arc for each frame, and the score of the final arc after them."""
        path, state, ending = np.full(frames, STAY), 0, None
        for frame in range(frames):
            here = self._choices(state)
            if here.pause is not None and here.final_score > -math.inf:
                ending = frame, here
            if chance.random() >= blanks:
                arcs = here.tokens or here.blanks
            else:
                arcs = here.blanks or (here.tokens if self._is_ctc else [])
            if arcs:
                path[frame] = arc = self._choose(state, arcs, chance)
                state = int(self._graph.destinations[arc])
        # The last word is likely cut short, so a pause takes its place.
        if ending is None or frames - ending[0] > _LONGEST_PAUSE:
            return path, -math.inf
        path[ending[0] :] = ending[1].pause
        return path, ending[1].final_score

    def _choose(self, state: int, arcs: list[int], chance: random.Random) -> int:
        """Not into a dead end, such as the one after `</s>`, where the rest would be silence."""
        arc, reached = self._draw(arcs, chance), self._graph.destinations
        if self._goes_on(reached[arc], _LOOKAHEAD) or not self._goes_on(state, _LOOKAHEAD):
            return arc
        onward = [arc for arc in arcs if self._goes_on(reached[arc], _LOOKAHEAD)]
        return self._draw(onward, chance) if onward else arc

    def _draw(self, arcs: list[int], chance: random.Random) -> int:
        """By the language model."""
        if len(arcs) == 1:
            return arcs[0]
        scores = np.nan_to_num(self._graph.scores[arcs]).astype(float) / self._lm_scale
        return chance.choices(arcs, np.exp(scores - scores.max()).tolist())[0]

    def _has_way_on(self, state: int, steps: int) -> bool:
        here = self._choices(state)
        reached = (self._graph.destinations[arc] for arc in (*here.tokens, *here.blanks))
        return not steps or any(self._goes_on(to, steps - 1) for to in reached if to != state)

    def _find_choices(self, state: int) -> _Choices:
        graph, arcs = self._graph, leaving(self._graph, state)
        labels = graph.labels[arcs.start : arcs.stop].tolist()
        blanks = [arc for arc, label in zip(arcs, labels) if label == EPSILON]
        tokens = [arc for arc, label in zip(arcs, labels) if label > EPSILON]
        finals = (graph.scores[arc] for arc, label in zip(arcs, labels) if label == FINAL_LABEL)
        loops = (arc for arc in blanks if graph.destinations[arc] == state)
        pause = next(loops, None) if self._is_ctc else STAY
        return _Choices(blanks, tokens, pause, float(max(finals, default=-math.inf)))
