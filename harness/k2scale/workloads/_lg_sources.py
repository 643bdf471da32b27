"""Where compose-hlg gets its LG. Each source knows the size of H∘LG without composing."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs import dense, lg
from k2scale.graphs.arrays import ArrayModule, require_int32
from k2scale.graphs.count import count_hlg
from k2scale.graphs.files import read_graph
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.workloads import _engines
from k2scale.workloads._checks import leaving

_ENTRY_LABEL = 1


def find_source(name: str, tokens: int, topo: str, engine: str) -> LgSource:
    """`name` is the value of the option `lg`."""
    kind = {"lexicon": LgSource, "dense": _Dense}.get(name, _File)
    return kind(tokens, topo, name, engine)


@dataclass(frozen=True)
class LgSource:
    """The LG of a generated lexicon. The other sources say where they differ from it."""

    tokens: int
    topo: str
    path: str
    engine: str

    def make(self, size: int, xp: ArrayModule) -> Graph:
        return lg.make_lg(size, self.tokens, xp=xp)

    def count_hlg_arcs(self, size: int) -> int:
        return lg.count_hlg_arcs(size, self.tokens, self.topo)

    def start_degree(self, size: int) -> tuple[int, int]:
        """Count the arcs that leave LG's start state: those with a token, and the final ones."""
        return lg.start_degree(size, self.tokens)

    def count_start_arcs(self, size: int) -> int:
        """Count the arcs that leave the start state of H∘LG: LG's own, and a blank."""
        with_token, final = self.start_degree(size)
        return 1 + with_token * (2 if self.topo == "modified" else 1) + final

    def why_unusable(self) -> str | None:
        """Say why this source cannot be used, if so."""
        return None

    def has_epsilons(self) -> bool:
        return False

    def has_ragged_words(self) -> bool:
        return True


class _Dense(LgSource):
    def make(self, size: int, xp: ArrayModule) -> Graph:
        return dense.make_dense_lg(size, self.tokens, xp=xp)

    def count_hlg_arcs(self, size: int) -> int:
        return dense.count_dense_hlg_arcs(size, self.tokens, self.topo)

    def start_degree(self, size: int) -> tuple[int, int]:
        return self.tokens, 1


class _File(LgSource):
    """The user's own LG. A size is in arcs, rounded up to whole copies of it."""

    def make(self, size: int, xp: ArrayModule) -> Graph:
        copies, graph = self._count_copies(size), self.one_copy()
        # Only the graph that is composed may stay in the probe's memory.
        _read.cache_clear()
        return graph if copies == 1 else _join_copies(graph, copies)

    def count_hlg_arcs(self, size: int) -> int:
        copies = self._count_copies(size)
        if copies == 1:
            return _count_one_copy(self, joined=False)
        # The copies share only the blank loop of the new start state.
        return 1 + copies * (_count_one_copy(self, joined=True) - 1)

    def start_degree(self, size: int) -> tuple[int, int]:
        copies, graph = self._count_copies(size), _read(self.path)
        if copies > 1:
            return copies, 0
        labels = graph.labels[: len(leaving(graph, 0))]
        return int((labels > EPSILON).sum()), int((labels == FINAL_LABEL).sum())

    def why_unusable(self) -> str | None:
        if not Path(self.path).expanduser().is_file():
            return f"lg must be lexicon, dense or the path of a file, and {self.path!r} is none."
        try:
            graph = _read(self.path)
        except BadInputError as error:
            return str(error)
        if not graph.num_arcs:
            return f"{self.path} holds a graph with no arcs. Give the LG itself."
        highest = int(graph.labels.max())
        if highest > self.tokens:
            return (
                f"{self.path} has labels up to {highest}, but H has {self.tokens} tokens. Set "
                f"tokens={highest} or more, or give an LG without disambiguation symbols."
            )
        return None

    def has_epsilons(self) -> bool:
        return bool((_read(self.path).labels == EPSILON).any())

    def has_ragged_words(self) -> bool:
        return _read(self.path).aux_row_splits is not None

    def one_copy(self) -> Graph:
        graph = _read(self.path)
        if self.engine == "openfst":
            # A state has one final weight there, so its final arcs merge.
            return _engines.from_openfst(_engines.to_openfst(graph))
        return graph

    def _count_copies(self, size: int) -> int:
        return -(-size // _read(self.path).num_arcs)


@functools.lru_cache(maxsize=1)
def _read(path: str) -> Graph:
    graph = read_graph(Path(path).expanduser())
    if graph.aux_labels is None:
        return Graph(graph.arcs, graph.labels.copy())
    return graph


@functools.lru_cache(maxsize=2)
def _count_one_copy(file: _File, joined: bool) -> int:
    graph = file.one_copy()
    return count_hlg(_join_copies(graph, 1) if joined else graph, file.tokens, file.topo).arcs


def _join_copies(graph: Graph, copies: int) -> Graph:
    """Lead from a new start state to each copy, by an arc with no word. All end in one state."""
    total = copies * (graph.num_arcs + 1)
    states = graph.num_states - 1
    final_state = 1 + copies * states
    require_int32(max(total, final_state + 1), "arcs and states in LG")
    starts = 1 + states * np.arange(copies, dtype="int32")

    joined = Graph(np.zeros((total, 4), dtype="int32"))
    joined.destinations[:copies] = starts
    joined.labels[:copies] = _ENTRY_LABEL
    body = joined.arcs[copies:].reshape(copies, graph.num_arcs, 4)
    body[:] = graph.arcs
    body[:, :, :2] += starts[:, None, None]
    body[:, graph.labels == FINAL_LABEL, 1] = final_state

    if graph.aux_labels is None:
        return joined
    require_int32(copies * len(graph.aux_labels), "aux_labels in LG")
    words = np.tile(graph.aux_labels, copies)
    if graph.aux_row_splits is None:
        return Graph(joined.arcs, np.concatenate([np.zeros(copies, dtype="int32"), words]))
    splits = np.zeros(total + 1, dtype="int32")
    ends = splits[copies + 1 :].reshape(copies, graph.num_arcs)
    ends[:] = graph.aux_row_splits[1:]
    ends += len(graph.aux_labels) * np.arange(copies, dtype="int32")[:, None]
    return Graph(joined.arcs, words, splits)
