"""`check LANG_DIR --lm`: every stage of icefall's HLG build, forecast from a few prunings."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from k2scale.forecast.calibration import Calibration, Sample, Trial, run_trials
from k2scale.forecast.ceilings import Ceilings
from k2scale.forecast.check_lg import largest_batch, topology_stage
from k2scale.forecast.grammar import Pruner
from k2scale.forecast.inputs import Recipe
from k2scale.forecast.memory import likest_cost, recorded_costs
from k2scale.forecast.result import Check, StageForecast, Verdict, overall_verdict
from k2scale.forecast.structure import Sizes, count_stages
from k2scale.forecast.summary import Summary
from k2scale.graphs.count import Size
from k2scale.graphs.graph import EPSILON
from k2scale.graphs.topology import count_topology
from k2scale.progress import Progress
from k2scale.records import Basis
from k2scale.runner.experiment import Build
from k2scale.runner.machine import available_memory

# What counting takes in this process, with room to spare.
_COUNTING_BYTES_PER_NGRAM = 1000
# How wrong an extrapolation may be, for each doubling beyond what was counted.
_DOUBT_PER_DOUBLING = 0.15
# The count assumes back-off by `#0`. With epsilons, only the prunings show what k2 makes.
_DOUBT_WITH_EPSILONS = 0.2


class Prunings:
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


# A build of up to this many arcs takes about a second, so it is simply run.
_TINY_ARCS = 500_000
# The largest pruning: at most this share of the n-grams, and about this many arcs of HLG.
_LARGEST_SHARE = 10
_LARGEST_ARCS = 1_500_000
_SHARES_OF_LARGEST = (100, 3, 1)
_FEWEST_NGRAMS = 4
_SEARCH_PRECISION = 1.03


def check_recipe(
    curve: Prunings, memory_bytes: int, summary: Summary, build: Build, progress: Progress
) -> Check:
    recipe, topo, version = curve.recipe, curve.topo, build.info.version
    ngrams, tokens = recipe.grammar.ngrams, recipe.lexicon.tokens
    topology = topology_stage(tokens, topo, summary, version)
    progress.doing(f"Counting the stages of {ngrams:,} n-grams")
    sizes = curve.at(ngrams)
    hlg_arcs = sizes.stages["compose-hlg"].arcs

    calibration = None
    prunings: list[int] = []
    if hlg_arcs <= _TINY_ARCS and topology.arcs <= _LARGEST_ARCS:
        [trial] = run_trials(build, [recipe], topo, progress, miniature=False)
        stages = _measured_stages(trial)
    else:
        calibration, prunings = _calibrate(curve, summary, build, progress)
        trial = calibration.samples[-1].trial
        stages = calibration.stages(sizes, curve.doubt(ngrams))
    stages.insert(0, topology)

    fitting = None
    if overall_verdict(stages, memory_bytes) is not Verdict.FITS:
        fitting = 0
        if topology.verdict(memory_bytes) is Verdict.FITS and ngrams > _FEWEST_NGRAMS:
            calibration = calibration or _calibrate(curve, summary, build, progress)[0]
            fitting = _ngrams_that_fit(curve, calibration, memory_bytes, progress)

    notes = []
    if ngrams > curve.countable:
        notes.append(
            f"This machine had the memory to count {curve.countable:,} n-grams. "
            "The rest is extrapolated, so the intervals are wider."
        )
    if trial.contended:
        notes.append("This machine was busy, so the times are too long.")
    return Check(
        k2=version,
        memory_bytes=memory_bytes,
        tokens=tokens,
        topo=topo,
        stages=stages,
        mmi_batch=largest_batch(stages[-1].arcs, memory_bytes, summary, version),
        ngrams=ngrams,
        prunings=prunings,
        ngrams_that_fit=fitting,
        notes=notes,
    )


def _measured_stages(trial: Trial) -> list[StageForecast]:
    return [
        StageForecast(
            name=name,
            states=step.counts["states"],
            arcs=step.counts["arcs"],
            arcs_interval=(step.counts["arcs"], step.counts["arcs"]),
            basis=Basis.MEASURED,
            peak_bytes=step.resident_bytes,
            peak_bytes_interval=(step.resident_bytes or 0, step.resident_bytes or 0),
            seconds=step.seconds,
            cost_basis=Basis.MEASURED,
            overflow=None,
        )
        for name, step in trial.steps.items()
    ]


def _calibrate(
    curve: Prunings, summary: Summary, build: Build, progress: Progress
) -> tuple[Calibration, list[int]]:
    """Also return the n-grams of each pruning."""
    progress.doing("Pruning the grammar")
    tokens, topo, version = curve.recipe.lexicon.tokens, curve.topo, build.info.version
    recipes, largest_arcs = _prunings(curve)
    # The square H of a large alphabet would drown the prunings in its own cost.
    topology = count_topology(tokens, topo)
    trial_topo = topo if topology <= largest_arcs // 2 else "modified"
    trials = run_trials(build, recipes, trial_topo, progress, miniature=True)
    samples = [
        Sample(
            count_stages(recipe.grammar, recipe.lexicon, trial_topo),
            trial,
            count_topology(tokens, trial_topo),
        )
        for recipe, trial in zip(recipes, trials, strict=True)
    ]
    calibration = Calibration(samples, topology, Ceilings.recorded(summary, version))
    if trial_topo != topo and (costs := recorded_costs(summary, "compose-hlg", version)):
        rate = likest_cost(costs, topo).bytes_per_arc.typical
        calibration = replace(calibration, compose_bytes_per_arc=rate)
    return calibration, [recipe.grammar.ngrams for recipe in recipes]


def _prunings(curve: Prunings) -> tuple[list[Recipe], int]:
    """Return them, smallest first, and the arcs of the largest one's HLG."""
    total = curve.recipe.grammar.ngrams
    arcs = curve.at(total).stages["compose-hlg"].arcs
    # One less, as a pruning may have to add the end of a sentence.
    largest = min(total // _LARGEST_SHARE - 1, total * _LARGEST_ARCS // arcs)
    while True:
        sizes = sorted({max(_FEWEST_NGRAMS, largest // share) for share in _SHARES_OF_LARGEST})
        recipes = [curve.miniature(size) for size in sizes]
        counted = count_stages(recipes[-1].grammar, recipes[-1].lexicon, curve.topo)
        arcs = counted.stages["compose-hlg"].arcs
        if arcs <= 2 * _LARGEST_ARCS or largest <= _FEWEST_NGRAMS:
            return recipes, arcs
        largest //= 2


def _ngrams_that_fit(
    curve: Prunings, calibration: Calibration, memory_bytes: int, progress: Progress
) -> int:
    """The most n-grams at which even the top of each stage's interval of memory fits."""

    def fits(ngrams: int) -> bool:
        progress.doing(f"Counting a pruning to {ngrams:,} n-grams")
        stages = calibration.stages(curve.at(ngrams), curve.doubt(ngrams))
        highest = max(stage.peak_bytes_interval[1] for stage in stages if stage.peak_bytes_interval)
        return highest <= memory_bytes and not any(stage.overflow for stage in stages)

    low, high = _FEWEST_NGRAMS, curve.recipe.grammar.ngrams
    if not fits(low):
        return 0
    while high > max(low + 1, low * _SEARCH_PRECISION):
        middle = max(low + 1, math.isqrt(low * high))
        low, high = (middle, high) if fits(middle) else (low, middle)
    # Two digits are all that it knows, and rounding down leaves room below an overflow.
    grain: int = 10 ** max(0, len(str(low)) - 2)
    return low // grain * grain
