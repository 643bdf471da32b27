"""How far `check LANG_DIR --lm` is from the true build, for three grammars over cmudict.

Each true build takes up to 3 GiB.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import language_models as models

from k2scale.builds.select import select_builds
from k2scale.builds.sources import Sources
from k2scale.forecast.check_recipe import check_recipe
from k2scale.forecast.curve import Curve
from k2scale.forecast.inputs import read_recipe
from k2scale.forecast.summary import load_summary
from k2scale.forecast.trials import run_trials
from k2scale.runner.experiment import Progress
from k2scale.units import TIB, format_bytes

ARCS_TARGET, BYTES_TARGET = 0.15, 0.25

Case = tuple[str, models.Lexicon, models.Sentences, tuple[int, ...], str]


def cases() -> Iterator[Case]:
    phones = models.phone_lexicon(silence=True)
    english = models.english_sentences(phones)
    yield "English 3-gram, phones with silence", phones, english, (1, 1, 1), "standard"
    pieces = models.piece_lexicon(500)
    yield "English 4-gram, word pieces", pieces, english, (1, 1, 1, 2), "standard"
    phones = models.phone_lexicon(silence=False)
    invented = models.invented_sentences(phones, 100_000, seed=1)
    yield "Zipf 2-gram, phones, modified H", phones, invented, (1, 1), "modified"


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
        check = check_recipe(Curve(recipe, topo), TIB, load_summary(), build, progress)
        seconds = time.perf_counter() - start
        [truth] = run_trials(build, [recipe], topo, progress, miniature=False)

        arcs, true_arcs = check.stages[-1].arcs, truth.steps["arc-sort-hlg"].counts["arcs"]
        peak = max(stage.peak_bytes or 0 for stage in check.stages)
        true_peak = max(step.resident_bytes or 0 for step in truth.steps.values())
        errors = {
            stage.name: (stage.peak_bytes or 0) / (step.resident_bytes or 1) - 1
            for stage in check.stages
            if (step := truth.steps.get(stage.name))
        }
        worst = max(errors, key=lambda stage: abs(errors[stage]))
        print(
            f"\n{name}: {check.ngrams:,} n-grams, largest pruning {check.prunings[-1]:,}\n"
            f"  HLG arcs     {true_arcs:,}, forecast {arcs:,} ({arcs / true_arcs - 1:+.2%})\n"
            f"  peak memory  {format_bytes(true_peak)}, forecast {format_bytes(peak)} "
            f"({peak / true_peak - 1:+.1%}); worst stage {worst} ({errors[worst]:+.1%})\n"
            f"  forecast in {seconds:.1f} s, build in "
            f"{sum(step.seconds or 0 for step in truth.steps.values()):.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
