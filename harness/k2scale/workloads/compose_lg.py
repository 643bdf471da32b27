"""Compose a lexicon with an n-gram model: the first stage of the HLG build."""

from __future__ import annotations

from dataclasses import dataclass

import k2

from k2scale.graphs.grammar import GrammarShape, make_grammar
from k2scale.graphs.lexicon import make_lexicon
from k2scale.workloads import _engines, require_at_least
from k2scale.workloads._checks import assert_score, best_path, random_paths

UNIT = "arcs in G"
VERSION = 1
PRELOAD = ("torch", "k2")
SMALLEST = 2
CHOICES = {"engine": ("k2", "openfst")}
DEVICES = ("cpu",)


@dataclass(frozen=True)
class ComposeLgInputs:
    L: _engines.Machine
    G: _engines.Machine
    backoff_token: int


def setup(
    size: int, device: str, tokens: int = 500, order: int = 3, engine: str = "k2"
) -> ComposeLgInputs:
    shape = GrammarShape.with_arcs(size, order)
    # G comes first, as it refuses a size past int32 before anything is allocated.
    G = _engines.load(make_grammar(shape), engine, device)
    L = _engines.load(make_lexicon(shape.words, tokens), engine, device)
    L, G = (k2.arc_sort(L), G) if engine == "k2" else _engines.sorted_pair(L, G)
    return ComposeLgInputs(L, G, tokens + 1)


def run(inputs: ComposeLgInputs) -> _engines.Machine:
    compose = k2.compose if _engines.is_k2(inputs.G) else _engines.compose_pair
    return compose(inputs.L, inputs.G)


def check(inputs: ComposeLgInputs, result: _engines.Machine) -> None:
    """Search by words, which pick one chain each. Thousands of chains share a first token."""
    L, G, LG = (_engines.to_graph(graph) for graph in (inputs.L, inputs.G, result))
    for sentence in random_paths(G):
        spelling, scored, found = (
            best_path(graph, sentence.words, by_words=True) for graph in (L, G, LG)
        )
        assert spelling is not None and scored is not None
        labels = assert_score(found, spelling.score + scored.score).labels
        tokens = tuple(label for label in labels if label != inputs.backoff_token)
        assert tokens == spelling.labels, "The result misspells a sentence."


def check_options(tokens: int = 500, order: int = 3, engine: str = "k2") -> None:
    require_at_least(1, tokens=tokens, order=order)


def counts(size: int, tokens: int = 500, order: int = 3, engine: str = "k2") -> dict[str, int]:
    return {"input_arcs": size}


def observed(result: _engines.Machine) -> dict[str, int]:
    return {"arcs": _engines.num_arcs(result)}
