"""Checks a search of a decoding graph, for which a second, exact search would cost too much."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable

import k2
import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_close, words_of
from k2scale.workloads._speech import RECORDINGS, STAY, Speech

_TOLERANCE = 0.01
_PRUNING_WINDOW = 30
"""k2 drops this many last frames of a search that reaches no final state."""


@dataclass(frozen=True)
class SearchCheck:
    graph: Graph
    speech: Speech
    search_alone: Callable[[int], _adapter.Fsa] | None
    """Searches one recording by itself. None if the search is exact."""
    decoder_scores: Callable[[Array], Array] = np.zeros_like
    """What a transducer's decoder adds for each token of a sentence."""

    def check(self, lattices: _adapter.Fsa) -> None:
        """The first and the last lattice must follow the graph, and hold a good enough path."""
        batch = lattices.shape[0]
        for number in sorted({0, batch - 1}):
            recording, name = number % RECORDINGS, f"lattice {number:,}"
            found = self._best_score(_adapter.pick(lattices, number), recording, name)
            expected = self.speech.path_scores[recording]
            if self.search_alone and found < expected - _TOLERANCE:
                # A beam may lose the spoken path, but never because of the rest of the batch.
                if batch == 1:
                    return
                expected = self._best_score(self.search_alone(recording), recording, name)
            assert found >= expected - _TOLERANCE, (
                f"The best path of {name} scores {found:.3f}, not {expected:.3f}."
            )

    def _best_score(self, lattice: _adapter.Fsa, recording: int, name: str) -> float:
        """As the graph and the network give it. -inf if the lattice has no path."""
        log_probs, arcs = self.speech.log_probs[recording], _adapter.num_arcs(lattice)
        if self.speech.path_scores[recording] > -math.inf:
            assert arcs >= len(log_probs) - _PRUNING_WINDOW, f"Frames of {name} are missing."
        if not arcs:
            return -math.inf
        self._assert_follows_graph(lattice, name)
        best = k2.shortest_path(lattice, use_double_scores=True)
        if not _adapter.num_arcs(best):
            return -math.inf
        path, taken = _adapter.to_graph(best), _origins(best)
        # A transducer may spend the last frame on the final arc.
        frames = np.arange(path.num_arcs - 1)
        assert len(log_probs) - len(frames) in (0, 1), f"The path of {name} has a wrong length."
        labels = path.labels[:-1]
        scores = np.where(taken == STAY, 0, self.graph.scores[taken]).astype(float)
        scores[:-1] += log_probs[frames, labels]
        added = np.zeros(len(frames))
        added[labels > EPSILON] = self.decoder_scores(labels[labels > EPSILON])
        assert_close(path.scores[:-1], scores[:-1] + added, f"best path of {name}")
        said = [words_of(self.graph, arc) if arc != STAY else () for arc in taken[:-1].tolist()]
        assert [words_of(path, frame) for frame in frames.tolist()] == said, (
            f"The best path of {name} has wrong words."
        )
        return float(scores.sum())

    def _assert_follows_graph(self, lattice: _adapter.Fsa, name: str) -> None:
        """Each arc has the label of the arc that it took, and each state stands for one state."""
        graph, arcs, taken = self.graph, _adapter.to_graph(lattice), _origins(lattice)
        assert STAY <= taken.min() <= taken.max() < graph.num_arcs, f"Arcs of {name} are made up."
        is_move = (taken != STAY) & (graph.labels[taken] != FINAL_LABEL)
        moves, taken = Graph(arcs.arcs[is_move]), taken[is_move]
        stands_for = np.zeros(_adapter.num_states(lattice), "int32")
        stands_for[moves.sources] = graph.sources[taken]
        stands_for[moves.destinations], stands_for[0] = graph.destinations[taken], 0
        follows = (
            (moves.labels == graph.labels[taken])
            & (stands_for[moves.sources] == graph.sources[taken])
            & (stands_for[moves.destinations] == graph.destinations[taken])
        )
        assert follows.all(), f"Arcs of {name} do not follow the graph."


def _origins(lattice: _adapter.Fsa) -> Array:
    """The arc of the graph that each arc took, or STAY."""
    return lattice.origins.cpu().numpy() - 1
