"""Compose a lexicon with an n-gram model: the first stage of the HLG build."""

from __future__ import annotations

from dataclasses import dataclass

import k2

from k2scale.graphs.grammar import GrammarShape, make_grammar
from k2scale.graphs.lexicon import make_lexicon
from k2scale.workloads import _engines, _openfst
from k2scale.workloads._checks import require_at_least
from k2scale.workloads._paths import assert_score, best_path, random_paths

UNIT = "arcs in G"
VERSION = 1
PRELOAD = ("torch", "k2")
SMALLEST = 2
CHOICES = {"engine": ("k2", "openfst")}
DEVICES = ("cpu",)


@dataclass(frozen=True)
class Inputs:
    L: _engines.Machine
    G: _engines.Machine


def setup(size: int, device: str, tokens: int = 500, order: int = 3, engine: str = "k2") -> Inputs:
    shape = GrammarShape.with_arcs(size, order)
    G = _engines.load(make_grammar(shape), engine, device)
    L = _engines.load(make_lexicon(shape.words, tokens), engine, device)
    if engine == "k2":
        return Inputs(k2.arc_sort(L), G)
    kaldifst = _openfst.import_kaldifst()
    kaldifst.arcsort(L, sort_type="olabel")
    kaldifst.arcsort(G, sort_type="ilabel")
    return Inputs(L, G)


def run(inputs: Inputs) -> _engines.Machine:
    if _engines.is_k2(inputs.G):
        return k2.compose(inputs.L, inputs.G)
    return _openfst.import_kaldifst().compose(inputs.L, inputs.G, connect=False)


def check(inputs: Inputs, result: _engines.Machine) -> None:
    L, G, LG = (_engines.to_graph(each) for each in (inputs.L, inputs.G, result))
    for sentence in random_paths(G):
        spelling = best_path(L, sentence.labels, by_words=True)
        assert spelling is not None
        found = assert_score(best_path(LG, spelling.labels), spelling.score + sentence.score)
        assert found.words == sentence.words, "The result gives a spelling the wrong words."


def check_options(tokens: int = 500, order: int = 3, engine: str = "k2") -> None:
    require_at_least(1, tokens=tokens, order=order)


def counts(size: int, tokens: int = 500, order: int = 3, engine: str = "k2") -> dict[str, int]:
    return {"input_arcs": size}


def observed(result: _engines.Machine) -> dict[str, int]:
    return {"arcs": _engines.num_arcs(result)}
