"""The counted sizes of a grammar, and of any pruning of it."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from k2scale.forecast.inputs import Recipe
from k2scale.forecast.pruning import Pruner
from k2scale.forecast.structure import Sizes, count_stages
from k2scale.graphs.count import Size
from k2scale.graphs.graph import EPSILON
from k2scale.runner.machine import available_memory

# What counting takes in this process, with room to spare.
_COUNTING_BYTES_PER_NGRAM = 1000
# How wrong an extrapolation may be, for each doubling beyond what was counted.
_DOUBT_PER_DOUBLING = 0.15
# The count assumes back-off by `#0`. With epsilons, only the prunings show what k2 makes.
_DOUBT_WITH_EPSILONS = 0.2


class Curve:
    """Up to `countable` n-grams are counted. Beyond that, each stage's trend is continued."""

    def __init__(self, recipe: Recipe, topo: str, countable: int | None = None) -> None:
        self.recipe = recipe
        self.countable = countable or available_memory() // _COUNTING_BYTES_PER_NGRAM
        self.topo = topo
        self._counted: dict[int, Sizes] = {}

    @functools.cached_property
    def _pruner(self) -> Pruner:
        return Pruner(self.recipe.grammar)

    def miniature(self, ngrams: int) -> Recipe:
        grammar = self._pruner.miniature(ngrams)
        return replace(
            self.recipe, grammar=grammar, lexicon=self.recipe.lexicon.only(grammar.words)
        )

    def doubt(self, ngrams: int) -> float:
        """The share by which the sizes at `ngrams` may be wrong, however they are calibrated."""
        doubt = _DOUBT_PER_DOUBLING * max(0, math.log2(ngrams / self.countable))
        return doubt + (_DOUBT_WITH_EPSILONS if self.recipe.backoff_label == EPSILON else 0)

    def at(self, ngrams: int) -> Sizes:
        if ngrams > self.countable:
            return self._extrapolate(ngrams)
        if ngrams not in self._counted:
            grammar = self.recipe.grammar
            pruned = grammar if ngrams >= grammar.ngrams else self._pruner.keep(ngrams)
            self._counted[ngrams] = count_stages(pruned, self.recipe.lexicon, self.topo)
        return self._counted[ngrams]

    def _extrapolate(self, ngrams: int) -> Sizes:
        half, whole = self.at(self.countable // 2), self.at(self.countable)
        doublings = math.log2(ngrams / self.countable)

        def grow(before: int, after: int) -> int:
            return int(after * max(1, after / max(1, before)) ** doublings)

        stages = {
            name: Size(grow(earlier.states, size.states), grow(earlier.arcs, size.arcs))
            for (name, size), earlier in zip(
                whole.stages.items(), half.stages.values(), strict=True
            )
        }
        return Sizes(stages, grow(half.traced_arcs, whole.traced_arcs))
