"""Turns counted sizes into stages with memory and time, by what real builds of prunings took."""

from __future__ import annotations

import functools
import math
import tempfile
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from k2scale.atlas.known import INT32, Ceilings
from k2scale.check.structure import Sizes, count_stages
from k2scale.errors import UnavailableError
from k2scale.findings.stages import (
    ARCS_MARGIN,
    BYTES_MARGIN,
    Excess,
    StageForecast,
    find_excess,
    interval,
)
from k2scale.graphs.count import GraphSize
from k2scale.graphs.graph import EPSILON
from k2scale.graphs.openfst_text import write_openfst_text
from k2scale.graphs.recipe import Recipe
from k2scale.graphs.recipe.grammar import Pruner
from k2scale.graphs.topology import count_topology
from k2scale.growth import PowerLaw
from k2scale.probe.catalog import PACKAGE_FOLDER
from k2scale.probe.experiment import Build, Experiment, default_memory
from k2scale.probe.machine import available_memory
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Basis, Budget, Options, Outcome, Probe, Step
from k2scale.units import GIB

_WORKLOAD = PACKAGE_FOLDER / "workloads" / "_own_recipe.py"
# They index ragged aux_labels. The other stages have plain ones, or find their input connected.
_INDEXING_STAGES = ("connect-epsilon-free", "arc-sort-lg", "arc-sort-hlg")
# What counting takes in this process, with room to spare.
_COUNTING_BYTES_PER_NGRAM = 1000
# How wrong an extrapolation may be, for each doubling beyond what was counted.
_DOUBT_PER_DOUBLING = 0.15
# The count assumes back-off by `#0`. With epsilons, only the prunings show what k2 makes.
_DOUBT_WITH_EPSILONS = 0.2
PLAIN_ARC_BYTES = 5 * np.dtype(np.int32).itemsize
"""The layout of an arc of H or L: four fields and an aux_label."""

# Fitted to the builds of harness/perf/forecast_errors.py, in which glibc kept 30 to 100%.
_KEPT_SHARE, _MOST_KEPT, _REUSED_SHARE = 2 / 3, GIB, 1 / 2


class Prunings:
    """Up to `countable` n-grams are counted. Beyond that, the counts are extrapolated."""

    def __init__(self, recipe: Recipe, topo: str, countable: int | None = None) -> None:
        self.recipe = recipe
        countable = countable or available_memory() // _COUNTING_BYTES_PER_NGRAM
        self.countable = min(countable, recipe.grammar.ngrams)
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
        total = self.recipe.grammar.ngrams
        known = total if ngrams > total else self.countable
        half, whole = self.at(known // 2), self.at(known)

        def grow(before: int, after: int) -> int:
            # A power fits best nearby, but would run away far past the whole grammar.
            if ngrams > total:
                return after + max(0, after - before) * 2 * (ngrams - known) // known
            return int(after * max(1, after / max(1, before)) ** math.log2(ngrams / known))

        stages = {
            name: GraphSize(*map(grow, astuple(half.stages[name]), astuple(size)))
            for name, size in whole.stages.items()
        }
        return Sizes(stages, grow(half.traced_arcs, whole.traced_arcs))


def run_trials(
    build: Build, recipes: Sequence[Recipe], topo: str, progress: Progress, *, miniature: bool
) -> list[Trial]:
    """Build each recipe. They share their tokens, and differ in their number of n-grams."""
    with tempfile.TemporaryDirectory(prefix="k2scale-check-") as folder:
        options = {**trial_options(recipes[0], folder, topo), "miniature": miniature}
        # --memory describes the machine of the full build, which may not be this one.
        experiment = Experiment(str(_WORKLOAD), Budget(default_memory()), options)
        progress.doing(f"Loading {build.info.label}")
        with Prober(build, experiment) as prober:
            trials = []
            for recipe in recipes:
                progress.doing(f"Building HLG from {recipe.grammar.ngrams:,} n-grams")
                save_recipe(recipe, Path(folder))
                trials.append(_as_trial(prober.probe(recipe.grammar.ngrams), recipe, topo))
            return trials


def trial_options(recipe: Recipe, folder: str, topo: str) -> Options:
    return {
        "folder": folder,
        "tokens": recipe.lexicon.tokens,
        "backoff_token": recipe.lexicon.backoff_token,
        "backoff_word": recipe.lexicon.backoff_word,
        "topo": topo,
    }


def save_recipe(recipe: Recipe, folder: Path) -> None:
    graphs = {"L": recipe.lexicon.to_graph(), "G": recipe.grammar.to_graph(recipe.backoff_label)}
    for name, graph in graphs.items():
        assert graph.aux_labels is not None
        path = folder / f"{name}-{recipe.grammar.ngrams}.npz"
        if name == "G" and recipe.is_text:
            with path.with_suffix(".txt").open("w") as file:
                write_openfst_text(graph, file)
        else:
            np.savez(path, arcs=graph.arcs, aux_labels=graph.aux_labels)


def _as_trial(probe: Probe, recipe: Recipe, topo: str) -> Trial:
    if probe.outcome is not Outcome.OK:
        stage = f" in {probe.steps[-1].name}" if probe.steps else ""
        raise UnavailableError(
            f"A trial build of {probe.size:,} n-grams on {probe.conditions.build.label} ended as "
            f"{probe.outcome}{stage}: {probe.evidence.summary} "
            "Free some memory, or choose another build with --k2."
        )
    uncounted = probe.counts["uncounted_bytes"]
    steps = {
        step.name: replace(step, resident_bytes=(step.resident_bytes or 0) + uncounted)
        for step in probe.steps
    }
    sizes = count_stages(recipe.grammar, recipe.lexicon, topo)
    return Trial(sizes, count_topology(recipe.lexicon.tokens, topo), steps, probe.contended)


def _linear_cost(small: tuple[int, int], large: tuple[int, int]) -> PowerLaw:
    """From two of (arcs, bytes). It keeps to the larger, which is the less noisy."""
    per_arc = max(0, large[1] - small[1]) / max(1, large[0] - small[0])
    return PowerLaw(per_arc, fixed=max(0, large[1] - per_arc * large[0]))


def compose_bytes(left_arcs: int, sort_bytes_per_arc: float, result_bytes: float) -> float:
    """k2.compose copies its left graph and sorts the copy, and only then builds the result."""
    return left_arcs * PLAIN_ARC_BYTES + max(left_arcs * sort_bytes_per_arc, result_bytes)


def _kept_bytes(freed: float, added: float) -> float:
    """What glibc keeps of earlier temporaries, less the room that a stage finds among them."""
    return max(0, min(_KEPT_SHARE * freed, _MOST_KEPT) - _REUSED_SHARE * added)


@dataclass(frozen=True)
class Footprint:
    """The arcs of each stage's result and of H, and from them the arcs that are alive."""

    arcs: dict[str, int]
    topology: int

    def operands(self) -> int:
        return self.topology + self.arcs["arc-sort-l"]

    def left(self, stage: str) -> int:
        """The left graph of a composition."""
        return {"compose-lg": self.arcs["arc-sort-l"], "compose-hlg": self.topology}.get(stage, 0)

    def before(self, stage: str) -> list[str]:
        names = list(self.arcs)
        return names[: names.index(stage)]

    def alive(self, stage: str) -> int:
        """Besides H and L: G, the stage's input, and LG once it is finished."""
        earlier = self.before(stage)
        held = {"arc-sort-g", *earlier[-1:], *({"arc-sort-lg"} & set(earlier))}
        return sum(self.arcs[name] for name in held - {"load-graph", "arc-sort-l"})


@dataclass(frozen=True)
class Trial:
    """A pruning, as counted and as built."""

    sizes: Sizes
    topology: int
    steps: dict[str, Step]
    """Their resident bytes are those of a script that imports k2 and builds."""
    contended: bool

    @property
    def footprint(self) -> Footprint:
        arcs = {name: step.counts["arcs"] for name, step in self.steps.items()}
        return Footprint(arcs, self.topology)

    def correction(self, stage: str, count: str) -> float:
        counted: int = getattr(self.sizes.stages[stage], count)
        return self.steps[stage].counts[count] / max(1, counted)

    def held(self, stage: str) -> tuple[int, int]:
        step, footprint = self.steps[stage], self.footprint
        start = (step.resident_bytes or 0) - (step.peak_bytes or 0)
        return footprint.alive(stage), start - footprint.operands() * PLAIN_ARC_BYTES

    def added(self, stage: str) -> tuple[int, int]:
        step, footprint = self.steps[stage], self.footprint
        copy = footprint.left(stage) * PLAIN_ARC_BYTES
        return footprint.arcs[stage], (step.peak_bytes or 0) - copy


@dataclass(frozen=True)
class Calibration:
    trials: Sequence[Trial]
    """Smallest first. That one shows what does not grow, and the largest gives the estimate."""
    topology: int
    ceilings: Ceilings
    compose_bytes_per_arc: float | None = None
    """A recorded cost, for when the prunings could not be composed with the real H."""

    def stages(self, sizes: Sizes, doubt: float = 0.0) -> list[StageForecast]:
        """`doubt` is the share by which `sizes` themselves may be wrong."""
        larger, largest = self.trials[1:] or self.trials, self.trials[-1]
        footprints = [self._corrected(sizes, trial) for trial in larger]
        stages = []
        for name, step in largest.steps.items():
            arcs = [footprint.arcs[name] for footprint in footprints]
            pairs = zip(footprints, larger, strict=True)
            peaks = [peak for pair in pairs for peak in self._peaks(name, *pair)]
            size, span = sizes.stages[name], interval(arcs, ARCS_MARGIN + doubt)
            stages.append(
                StageForecast(
                    name=name,
                    states=round(size.states * largest.correction(name, "states")),
                    arcs=arcs[-1],
                    arcs_interval=span,
                    basis=Basis.PREDICTED,
                    peak_bytes=peaks[-1],
                    peak_bytes_interval=interval(peaks, BYTES_MARGIN + doubt),
                    seconds=(step.seconds or 0) * arcs[-1] / max(1, step.counts["arcs"]),
                    cost_basis=Basis.PREDICTED,
                    overflow=self._excess(name, arcs[-1], span, sizes),
                )
            )
        return stages

    def _corrected(self, sizes: Sizes, trial: Trial) -> Footprint:
        arcs = {
            name: round(sizes.stages[name].arcs * trial.correction(name, "arcs"))
            for name in trial.steps
        }
        return Footprint(arcs, self.topology)

    def _peaks(self, stage: str, footprint: Footprint, trial: Trial) -> tuple[int, int]:
        """If all freed memory was given back, and with what is usually kept of it."""
        held = _linear_cost(self.trials[0].held(stage), trial.held(stage))
        peak = footprint.operands() * PLAIN_ARC_BYTES + held.at(footprint.alive(stage))
        *earlier, added = (
            self._added(name, footprint, trial) for name in [*footprint.before(stage), stage]
        )
        kept = _kept_bytes(max(earlier, default=0), added)
        return round(peak + added), round(peak + added + kept)

    def _added(self, stage: str, footprint: Footprint, trial: Trial) -> float:
        def growth(of: str) -> PowerLaw:
            if of == "compose-hlg" and self.compose_bytes_per_arc:
                return PowerLaw(self.compose_bytes_per_arc)
            return _linear_cost(self.trials[0].added(of), trial.added(of))

        result = growth(stage).at(footprint.arcs[stage])
        return compose_bytes(footprint.left(stage), growth("arc-sort-hlg").coefficient, result)

    def _excess(self, stage: str, arcs: int, span: tuple[int, int], sizes: Sizes) -> Excess | None:
        """`span` is the interval of `arcs`."""
        if stage == "remove-epsilon":
            share = sizes.traced_arcs / max(1, sizes.stages[stage].arcs)
            traced, low, high = (round(share * count) for count in (arcs, *span))
            return find_excess(traced, "traced arcs", self.ceilings.ragged_index, (low, high))
        if stage == "compose-hlg":
            return find_excess(arcs, "arcs", self.ceilings.composition, span)
        ceiling = self.ceilings.ragged_index if stage in _INDEXING_STAGES else INT32
        return find_excess(arcs, "arcs", ceiling, span)
