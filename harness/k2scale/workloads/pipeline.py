"""Build HLG from a lexicon and an n-gram model as icefall does, stage by stage.

Both are generated, unless `lang` and `lm` name the user's own. Those are built whole at any size.
With `prune`, the size is the most n-grams that are kept. G is loaded from text, unless `lm` is a
saved Fsa.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from k2scale.errors import K2ScaleError
from k2scale.graphs.grammar import GrammarShape, make_grammar
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.graphs.lexicon import make_lexicon
from k2scale.graphs.recipe import Recipe, read_recipe
from k2scale.graphs.recipe.grammar import Pruner
from k2scale.workloads import _adapter, require_at_least
from k2scale.workloads._checks import assert_score, best_path, leaving, random_paths
from k2scale.workloads._recipe import HlgInputs, as_text_file, build_hlg

UNIT = "n-grams"
UNITS = {"prune=true": "n-grams at most", "lm": "(any size: the whole model)"}
VERSION = 3
PRELOAD = ("torch", "k2")
CHOICES = {"topo": ("standard", "modified")}
DEVICES = ("cpu",)

_BLANK = 0
_FEW_TOKENS = 30


@dataclass(frozen=True)
class PipelineInputs(HlgInputs):
    backoff_label: int
    """Of G's back-off arcs: `backoff_word`, or epsilon."""
    grammar: Graph
    """G, for the check."""


def setup(
    size: int,
    device: str,
    tokens: int = 500,
    order: int = 3,
    topo: str = "standard",
    lang: str = "",
    lm: str = "",
    prune: bool = False,
) -> PipelineInputs:
    if lm:
        return _from_recipe(_read(lang, lm), size if prune else None, topo)
    shape = GrammarShape.with_ngrams(size, order)
    G, backoff = make_grammar(shape), shape.backoff_label
    L = _adapter.to_fsa(make_lexicon(shape.words, tokens))
    return PipelineInputs(L, as_text_file(G), tokens, tokens + 1, backoff, topo, backoff, G)


def _read(lang: str, lm: str) -> Recipe:
    return read_recipe(Path(lang).expanduser(), Path(lm).expanduser())


def _from_recipe(recipe: Recipe, ngrams: int | None, topo: str) -> PipelineInputs:
    lexicon, grammar = recipe.lexicon, recipe.grammar
    if ngrams is not None and ngrams < grammar.ngrams:
        grammar = Pruner(grammar).miniature(ngrams)
        lexicon = lexicon.only(grammar.words)
    L = _adapter.to_fsa(lexicon.to_graph())
    G = grammar.to_graph(recipe.backoff_label)
    source = as_text_file(G) if recipe.is_text else _adapter.to_fsa(G)
    backoffs = lexicon.backoff_token, lexicon.backoff_word
    return PipelineInputs(L, source, lexicon.tokens, *backoffs, topo, recipe.backoff_label, G)


def run(inputs: PipelineInputs) -> _adapter.Fsa:
    return build_hlg(inputs)


def check(inputs: PipelineInputs, result: _adapter.Fsa) -> None:
    """Decode sentences drawn from G. Other words may sound the same and win, at their own score."""
    assert _adapter.has_property(result, "ARC_SORTED"), "The result is not arc-sorted."
    L, G, HLG = _adapter.to_graph(inputs.L), inputs.grammar, _adapter.to_graph(result)
    # With few tokens most words sound alike, and decoding visits much of the graph.
    count, walk = (1, 2) if inputs.tokens < _FEW_TOKENS else (8, 12)
    for sentence in random_paths(G, count, walk):
        spelling = best_path(L, sentence.words, by_words=True)
        assert spelling is not None
        tokens = [token for token in spelling.labels if token < inputs.backoff_token]
        # As CTC would: a frame for each token, then a blank.
        decoded = best_path(
            HLG, [frame for token in tokens for frame in (token, _BLANK)], epsilon=None
        )
        assert decoded is not None, "The result rejects a sentence of G."
        lowest = sentence.score + spelling.score - 0.01
        assert decoded.score >= lowest, "The result lost a sentence's best path."
        in_L = _score_spelling(L, tokens, decoded.words, inputs.backoff_token)
        assert in_L is not None, "The words are misspelled."
        in_G = best_path(G, decoded.words, epsilon=inputs.backoff_label)
        assert_score(in_G, decoded.score - in_L)


def _score_spelling(
    L: Graph, tokens: list[int], words: tuple[int, ...], backoff_token: int
) -> float | None:
    """The score of a path of L that reads `tokens` and puts out `words`. All such score alike."""
    assert L.aux_labels is not None
    labels, outputs = [*tokens, FINAL_LABEL], [*words, FINAL_LABEL]
    pending = [(0, 0, 0, 0.0)]
    while pending:
        state, read, said, score = pending.pop()
        arcs = leaving(L, state)
        fitting = np.isin(L.aux_labels[arcs.start : arcs.stop], (EPSILON, outputs[said]))
        for arc in arcs.start + np.flatnonzero(fitting):
            label, longer = int(L.labels[arc]), score + float(L.scores[arc])
            if label == labels[read] == FINAL_LABEL:
                return longer
            if label == labels[read] or label == EPSILON or label > backoff_token:
                steps = label == labels[read], bool(L.aux_labels[arc] != EPSILON)
                pending.append((int(L.destinations[arc]), read + steps[0], said + steps[1], longer))
    return None


def check_options(tokens: int, order: int, lang: str, lm: str, prune: bool) -> None:
    require_at_least(1, tokens=tokens, order=order)
    if not (lang or lm or prune):
        return
    if not (lang and lm):
        raise ValueError("Your own build needs both files: --set lang=DIR --set lm=FILE.")
    try:
        _read(lang, lm)
    except K2ScaleError as error:
        raise ValueError(str(error)) from error


def counts(size: int, order: int, lm: str) -> dict[str, int]:
    return {} if lm else {"input_arcs": GrammarShape.with_ngrams(size, order).num_arcs}


def stages(size: int, order: int, lm: str) -> list[tuple[str, dict[str, int], int]]:
    return [("load-graph", {"order": order}, arcs) for arcs in counts(size, order, lm).values()]


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result), "states": _adapter.num_states(result)}
