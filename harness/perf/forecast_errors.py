"""How far `check LANG_DIR --lm` is from the true build, for four grammars over cmudict.

Each true build takes up to 2 GiB.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import language_models as models

from k2scale.atlas.summary import load_summary
from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.check.calibration import Prunings, save_recipe, trial_options
from k2scale.check.forecast import check_recipe
from k2scale.graphs.recipe import Recipe, read_recipe
from k2scale.probe.experiment import Build
from k2scale.progress import Progress
from k2scale.records import Step
from k2scale.units import TIB, format_bytes

ARCS_TARGET, BYTES_TARGET = 0.15, 0.25

# The truth is a script like a user's. A probe would return freed memory between the stages.
PLAIN_BUILD = """
import json, sys
from k2scale.worker import meter
from k2scale.workloads import _own_recipe
meter._malloc_trim = None
meter.step_listeners.append(lambda step: "counts" in step and print(json.dumps(step)))
_own_recipe.run(_own_recipe.setup(device="cpu", **json.loads(sys.argv[1])))
"""

Case = tuple[str, models.Lexicon, models.Sentences, tuple[int, ...], str]


def cases() -> Iterator[Case]:
    phones = models.phone_lexicon(silence=True)
    english = models.english_sentences(phones)
    yield "English 3-gram, phones with silence", phones, english, (1, 1, 1), "standard"
    pieces = models.piece_lexicon(500)
    yield "English 4-gram, word pieces", pieces, english, (1, 1, 1, 2), "standard"
    phones = models.phone_lexicon(silence=False)
    invented = models.invented_sentences(phones, 60_000, seed=1)
    yield "Zipf 2-gram, phones, modified H", phones, invented, (1, 1), "modified"
    phones = models.phone_lexicon(silence=True)
    invented = models.invented_sentences(phones, 30_000, seed=3)
    yield "Zipf 3-gram, phones with silence", phones, invented, (1, 1, 1), "standard"


def build_plainly(build: Build, recipe: Recipe, topo: str) -> dict[str, Step]:
    with tempfile.TemporaryDirectory() as folder:
        save_recipe(recipe, Path(folder))
        options = {"size": recipe.grammar.ngrams, **trial_options(recipe, folder, topo)}
        command = [sys.executable, "-m", "k2scale", "exec", "--k2", build.info.version, "--"]
        command += ["python", "-c", PLAIN_BUILD, json.dumps(options)]
        lines = subprocess.check_output(command, text=True).splitlines()
    return {step.name: step for step in (Step(**json.loads(line)) for line in lines)}


def main() -> None:
    progress = Progress()
    build = next(select_builds(Sources(), progress))
    print(f"{build.info.label}. Targets: arcs ±{ARCS_TARGET:.0%}, memory ±{BYTES_TARGET:.0%}")
    for name, lexicon, sentences, cutoffs, topo in cases():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            models.write_lexicon(folder, lexicon)
            models.write_arpa(folder / "lm.arpa", sentences, cutoffs)
            start = time.perf_counter()
            recipe = read_recipe(folder, folder / "lm.arpa")
        check = check_recipe(Prunings(recipe, topo), TIB, load_summary(), build, progress)
        seconds = time.perf_counter() - start
        truth = build_plainly(build, recipe, topo)

        arcs, true_arcs = check.stages[-1].arcs, truth["arc-sort-hlg"].counts["arcs"]
        peak = check.peak_bytes
        true_peak = max(step.resident_bytes or 0 for step in truth.values())
        errors = {
            stage.name: stage.peak_bytes / (step.resident_bytes or 1) - 1
            for stage in check.stages
            if (step := truth.get(stage.name))
        }
        worst = max(errors, key=lambda stage: abs(errors[stage]))
        outside = [
            stage.name
            for stage in check.stages[1:]
            if (truth[stage.name].resident_bytes or 0) not in range(*stage.peak_bytes_interval)
        ]
        print(
            f"\n{name}: {check.ngrams:,} n-grams, largest pruning {check.prunings[-1]:,}\n"
            f"  HLG arcs     {true_arcs:,}, forecast {arcs:,} ({arcs / true_arcs - 1:+.2%})\n"
            f"  peak memory  {format_bytes(true_peak)}, forecast {format_bytes(peak)} "
            f"({peak / true_peak - 1:+.1%}); worst stage {worst} ({errors[worst]:+.1%})\n"
            f"  outside their intervals: {', '.join(outside) or 'none'}\n"
            f"  forecast in {seconds:.1f} s, build in "
            f"{sum(step.seconds or 0 for step in truth.values()):.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
