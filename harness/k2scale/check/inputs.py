"""Reads a user's graphs on the host, where pickles are opened only in a child process."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from k2scale.errors import K2ScaleError, UnavailableError
from k2scale.graphs.count import GraphSize, count_hlg
from k2scale.graphs.files import read_graph
from k2scale.graphs.files.pickled import is_pickle, read_pickled_graph
from k2scale.graphs.recipe import Recipe, read_recipe

T = TypeVar("T")


@dataclass(frozen=True)
class CountedLg:
    tokens: int
    topo: str
    hlg: GraphSize
    loaded_bytes: int
    """What k2 holds for it."""
    foreign_arcs: int
    """Arcs with a label above the tokens, which H cannot match."""

    def grown(self, more_arcs: int) -> CountedLg:
        """An LG of the same shape, whose H∘LG has that many more arcs."""
        factor = 1 + more_arcs / self.hlg.arcs
        hlg = GraphSize(round(self.hlg.states * factor), self.hlg.arcs + more_arcs)
        return replace(self, hlg=hlg, loaded_bytes=round(self.loaded_bytes * factor))


def count_lg(path: Path, tokens: int, topo: str) -> CountedLg:
    count = partial(_count, tokens, topo)
    return _read_in_child(count, path) if is_pickle(path) else count(path)


def _count(tokens: int, topo: str, path: Path) -> CountedLg:
    graph = read_graph(path)
    foreign = int(np.count_nonzero(graph.labels > min(tokens, int(graph.labels.max()))))
    # k2 adds row splits for the states, and row ids for the arcs and for their aux_labels.
    loaded = graph.nbytes + graph.arcs.itemsize * (graph.num_states + 2 * graph.num_arcs)
    return CountedLg(tokens, topo, count_hlg(graph, tokens, topo), loaded, foreign)


def load_recipe(folder: Path, lm: Path, silence: str | None) -> Recipe:
    return read_recipe(folder, lm, silence, partial(_read_in_child, read_pickled_graph))


def _read_in_child(read: Callable[[Path], T], path: Path) -> T:
    """Return `read(path)` from a process of its own, which is where pickles are opened."""
    # A spawned process would run the calling script again, unless that guards against it.
    context = multiprocessing.get_context("fork")
    answers, sender = context.Pipe(duplex=False)
    child = context.Process(target=_answer, args=(sender, read, path))
    child.start()
    sender.close()
    try:
        answer = answers.recv()
    except EOFError as error:
        raise UnavailableError(
            f"The process that was reading {path} died. If the file is large, free some memory; "
            "otherwise it is damaged, so make it again."
        ) from error
    finally:
        answers.close()
        child.kill()
        child.join()
    if isinstance(answer, K2ScaleError):
        raise answer
    return cast(T, answer)


def _answer(sender: Connection, read: Callable[[Path], object], path: Path) -> None:
    # On Ctrl-C the parent ends this process, without a second traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        sender.send(read(path))
    except K2ScaleError as error:
        sender.send(error)
