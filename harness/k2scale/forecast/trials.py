"""Real builds of a recipe, in a child process of a k2 build."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from k2scale.errors import UnavailableError
from k2scale.forecast.inputs import Recipe
from k2scale.records import Limits, Options, Outcome, Probe, Step
from k2scale.runner.build import Build
from k2scale.runner.catalog import PACKAGE_FOLDER
from k2scale.runner.experiment import Experiment, Progress
from k2scale.runner.limits import default_budget
from k2scale.runner.prober import Prober

_WORKLOAD = PACKAGE_FOLDER / "workloads" / "_forecast" / "own_recipe.py"


@dataclass(frozen=True)
class Trial:
    steps: dict[str, Step]
    """Their resident bytes are those of a script that imports k2 and builds."""
    contended: bool


def run_trials(
    build: Build, recipes: Sequence[Recipe], topo: str, progress: Progress, *, miniature: bool
) -> list[Trial]:
    """Build each recipe. They share their tokens, and differ in their number of n-grams."""
    with tempfile.TemporaryDirectory(prefix="k2scale-check-") as folder:
        options = {**trial_options(recipes[0], folder, topo), "miniature": miniature}
        # --memory describes the machine of the full build, which may not be this one.
        experiment = Experiment(str(_WORKLOAD), Limits(default_budget()), options)
        progress.doing(f"Loading {build.info.label}")
        with Prober(build, experiment) as prober:
            trials = []
            for recipe in recipes:
                progress.doing(f"Building HLG from {recipe.grammar.ngrams:,} n-grams")
                save_recipe(recipe, Path(folder))
                trials.append(_as_trial(prober.probe(recipe.grammar.ngrams)))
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
        np.savez(path, arcs=graph.arcs, aux_labels=graph.aux_labels)


def _as_trial(probe: Probe) -> Trial:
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
    return Trial(steps, probe.contended)
