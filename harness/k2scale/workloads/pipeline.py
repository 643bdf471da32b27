"""Build HLG from a lexicon and an n-gram model as icefall does, stage by stage."""

from __future__ import annotations

from dataclasses import dataclass

from k2scale.graphs.grammar import GrammarShape, make_grammar
from k2scale.graphs.graph import Graph
from k2scale.graphs.lexicon import make_lexicon
from k2scale.workloads import _adapter
from k2scale.workloads._checks import assert_score, best_path, random_paths, require_at_least
from k2scale.workloads._recipe import build_hlg

UNIT = "n-grams"
VERSION = 2
PRELOAD = ("torch", "k2")
CHOICES = {"topo": ("standard", "modified")}
DEVICES = ("cpu",)

_BLANK = 0
_FEW_TOKENS = 30


@dataclass(frozen=True)
class Inputs:
    L: _adapter.Fsa
    G: _adapter.Fsa
    tokens: int
    backoff_label: int
    topo: str


def setup(
    size: int, device: str, tokens: int = 500, order: int = 3, topo: str = "standard"
) -> Inputs:
    shape = GrammarShape.with_ngrams(size, order)
    G = _adapter.to_fsa(make_grammar(shape))
    L = _adapter.to_fsa(make_lexicon(shape.words, tokens))
    return Inputs(L, G, tokens, shape.backoff_label, topo)


def run(inputs: Inputs) -> _adapter.Fsa:
    return build_hlg(
        inputs.L, inputs.G, inputs.tokens, inputs.tokens + 1, inputs.backoff_label, inputs.topo
    )


def check(inputs: Inputs, result: _adapter.Fsa) -> None:
    """Decode sentences drawn from G. Other words may sound the same and win, at G's score."""
    assert _adapter.has_property(result, "ARC_SORTED"), "The result is not arc-sorted."
    L, G, HLG = (_adapter.to_graph(each) for each in (inputs.L, inputs.G, result))
    # With few tokens most words sound alike, and decoding visits much of the graph.
    count, walk = (1, 2) if inputs.tokens < _FEW_TOKENS else (8, 12)
    for sentence in random_paths(G, count, walk):
        frames = _frames(L, sentence.words, inputs.tokens)
        decoded = best_path(HLG, frames, epsilon=None)
        assert decoded is not None, "The result rejects a sentence of G."
        assert decoded.score >= sentence.score - 0.01, "The result lost a sentence's best path."
        assert _frames(L, decoded.words, inputs.tokens) == frames, "The words are misspelled."
        assert_score(best_path(G, decoded.words, epsilon=inputs.backoff_label), decoded.score)


def _frames(L: Graph, words: tuple[int, ...], tokens: int) -> list[int]:
    """Spell the words as CTC would: a frame for each token, then a blank."""
    spelling = best_path(L, words, by_words=True)
    assert spelling is not None, "The result puts out a word that L does not have."
    return [frame for t in spelling.labels if t <= tokens for frame in (t, _BLANK)]


def check_options(tokens: int = 500, order: int = 3, topo: str = "standard") -> None:
    require_at_least(1, tokens=tokens, order=order)


def counts(size: int, tokens: int = 500, order: int = 3, topo: str = "standard") -> dict[str, int]:
    return {"input_arcs": GrammarShape.with_ngrams(size, order).num_arcs}


def observed(result: _adapter.Fsa) -> dict[str, int]:
    return {"arcs": _adapter.num_arcs(result), "states": _adapter.num_states(result)}
