"""`check`: whether an HLG will build, from a finished LG or from prunings of a whole recipe."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path

from k2scale.builds.select import select_candidates
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, unknown
from k2scale.forecast.batch import Batch, largest_batch
from k2scale.forecast.calibration import (
    PLAIN_ARC_BYTES,
    Calibration,
    Prunings,
    Sample,
    Trial,
    compose_bytes,
    run_trials,
)
from k2scale.forecast.inputs import CountedLg, count_lg, load_recipe
from k2scale.forecast.recorded import Ceilings, Cost, Summary, likest_cost
from k2scale.forecast.result import (
    BYTES_MARGIN,
    Check,
    Overflow,
    StageForecast,
    Verdict,
    find_overflow,
    interval,
    overall_verdict,
)
from k2scale.forecast.structure import count_stages
from k2scale.forecast.summary import load_summary
from k2scale.graphs.arrays import INT32_MAX
from k2scale.graphs.count import TOPOLOGIES, Size
from k2scale.graphs.files.lang import read_highest_token
from k2scale.graphs.recipe import Recipe
from k2scale.graphs.topology import count_topology
from k2scale.progress import Progress
from k2scale.records import Basis
from k2scale.runner.experiment import Build, default_memory
from k2scale.store import Store
from k2scale.units import MIB, parse_bytes, parse_count

# compose frees a small block for each state, which glibc keeps while a later array lies above it.
# Arrays of a larger graph are mapped, and pin nothing.
_KEPT_BYTES_PER_STATE, _MOST_KEPT = 64, 96 * MIB
# A build of up to this many arcs takes about a second, so it is simply run.
_TINY_ARCS = 500_000
# The largest pruning: at most this share of the n-grams, and about this many arcs of HLG.
_LARGEST_SHARE = 10
_LARGEST_ARCS = 1_500_000
_SHARES_OF_LARGEST = (100, 3, 1)
_FEWEST_NGRAMS = 4
_SEARCH_PRECISION = 1.03


def check_graph(
    lang_dir: str | os.PathLike[str] | None,
    *,
    lm: str | os.PathLike[str] | None,
    lg: str | os.PathLike[str] | None,
    tokens: int | str | None,
    topo: str,
    silence: str | None,
    memory: int | str | None,
    sources: Sources,
    store: Store | None,
    progress: Progress,
) -> Iterator[Check]:
    """Yield an answer for each build. The records in `store` overrule the shipped ones."""
    if topo not in TOPOLOGIES:
        raise unknown("topology", topo, TOPOLOGIES)
    memory_bytes = default_memory() if memory is None else parse_bytes(str(memory))
    summary = load_summary(store)
    if lg and (lang_dir or tokens is not None) and not (lm or silence):
        if tokens is None:
            highest = read_highest_token(Path(lang_dir or ""))
        else:
            highest = _parse_tokens(str(tokens))
        versions = _versions(sources, summary, progress)
        progress.doing(f"Reading {lg}")
        counted = count_lg(Path(lg), highest, topo)
        for version in versions:
            yield check_lg(counted, memory_bytes, summary, version)
    elif lang_dir and lm and not lg and tokens is None:
        progress.doing(f"Reading {lang_dir} and {lm}")
        curve = Prunings(load_recipe(Path(lang_dir), Path(lm), silence), topo)
        for candidate in select_candidates(sources, progress):
            yield check_recipe(
                curve, memory_bytes, summary, candidate.provision(progress), progress
            )
    else:
        raise BadInputError(
            "Give either LANG_DIR --lm FILE, or --lg FILE with LANG_DIR or --tokens V."
        )


def _parse_tokens(text: str) -> int:
    tokens = parse_count(text)
    if tokens is None or not 1 <= tokens <= INT32_MAX:
        raise BadInputError(
            f"--tokens {text!r} is not a number of tokens. Give the highest id in tokens.txt "
            "below #0, from 1 to 2^31-1, such as 500."
        )
    return tokens


def _versions(sources: Sources, summary: Summary, progress: Progress) -> list[str | None]:
    """Nothing is installed, and the index is asked only about a version that is not on record."""
    recorded = {each.version for each in summary.builds}
    if replace(sources, k2=()) == Sources() and recorded.issuperset(sources.k2):
        return [*dict.fromkeys(sources.k2)] or [None]
    return [candidate.revision.version for candidate in select_candidates(sources, progress)]


def check_lg(lg: CountedLg, memory_bytes: int, summary: Summary, version: str | None) -> Check:
    """icefall's last stages, in a script that loads LG and keeps it and H to the end."""
    version = version or summary.newest_release
    topology = topology_stage(lg.tokens, lg.topo, summary, version, held=lg.loaded_bytes)
    overflow = find_overflow(lg.hlg.arcs, "arcs", Ceilings.recorded(summary, version).composition)
    notes = []
    if lg.foreign_arcs:
        notes.append(
            f"{lg.foreign_arcs:,} arcs of LG have labels above {lg.tokens}, and compose drops "
            "them. Is --tokens too low, or does LG still hold disambiguation symbols?"
        )
    if costs := summary.costs_of("compose-hlg", version):
        cost = likest_cost(costs, lg.topo)
        stages = _last_stages(lg, topology.arcs, cost, summary, version)
        busy = ", timed on a busy machine" if cost.contended else ""
        notes.append(
            f"Memory and time are from probes of compose-hlg on k2 {cost.version}, "
            f"of up to {cost.largest_arcs:,} arcs{busy}. Memory is the whole process's."
        )
    else:
        stages = [_exact_stage("compose-hlg", lg.hlg, None)]
        notes.append(
            "No cost is on record, so memory is not checked. Run: k2scale scale compose-hlg"
        )
    stages[0] = replace(stages[0], overflow=overflow)
    return Check(
        k2=version,
        memory_bytes=memory_bytes,
        tokens=lg.tokens,
        topo=lg.topo,
        stages=[topology, *stages],
        mmi_batch=_batch(stages[-1], lg.tokens, memory_bytes, summary, version),
        notes=notes,
    )


def _last_stages(
    lg: CountedLg, topology_arcs: int, compose: Cost, summary: Summary, version: str | None
) -> list[StageForecast]:
    arcs = lg.hlg.arcs
    held = summary.import_bytes(version) + lg.loaded_bytes + topology_arcs * PLAIN_ARC_BYTES
    sorting = (summary.costs_of("arc-sort", version) or [compose])[0].bytes_per_arc.typical
    added = [
        compose_bytes(topology_arcs, sorting, r * arcs) for r in astuple(compose.bytes_per_arc)
    ]
    peaks = [held + each for each in added]
    stages = [_exact_stage("compose-hlg", lg.hlg, None, peaks, compose.seconds_per_arc * arcs)]
    held += min(_KEPT_BYTES_PER_STATE * lg.hlg.states, _MOST_KEPT)
    for name in ("connect-hlg", "arc-sort-hlg"):
        if costs := summary.costs_of("pipeline", version, name):
            cost = likest_cost(costs, lg.topo)
            peaks = [held + rate * arcs for rate in astuple(cost.bytes_per_arc)]
            stage = _exact_stage(name, lg.hlg, None, peaks, cost.seconds_per_arc * arcs)
            # connect drops nothing, unless LG has dead ends.
            stages.append(replace(stage, basis=Basis.PREDICTED))
    return stages


def topology_stage(
    tokens: int, topo: str, summary: Summary, version: str | None, held: int = 0
) -> StageForecast:
    size = Size(tokens + 2, count_topology(tokens, topo))
    overflow = find_overflow(size.arcs, "arcs", Ceilings.recorded(summary, version).topology)
    held += summary.import_bytes(version)
    costs = summary.costs_of("ctc-topo", version)
    if not costs:
        return _exact_stage("ctc-topo", size, overflow, [held + size.arcs * PLAIN_ARC_BYTES] * 3)
    cost = likest_cost(costs, topo)
    peaks = [held + rate * size.arcs for rate in astuple(cost.bytes_per_arc)]
    return _exact_stage("ctc-topo", size, overflow, peaks, cost.seconds_per_arc * size.arcs)


def _batch(
    hlg: StageForecast, tokens: int, memory_bytes: int, summary: Summary, version: str | None
) -> Batch:
    free = memory_bytes - summary.import_bytes(version) - hlg.arcs * PLAIN_ARC_BYTES
    return largest_batch(Size(hlg.states, hlg.arcs), tokens, free, summary, version)


def _exact_stage(
    name: str,
    size: Size,
    overflow: Overflow | None,
    peaks: list[float] | None = None,
    seconds: float | None = None,
) -> StageForecast:
    """`peaks` are the low, the typical and the high one."""
    return StageForecast(
        name=name,
        states=size.states,
        arcs=size.arcs,
        arcs_interval=(size.arcs, size.arcs),
        basis=Basis.DERIVED,
        peak_bytes=round(peaks[1]) if peaks else None,
        peak_bytes_interval=interval(peaks, BYTES_MARGIN) if peaks else None,
        seconds=seconds,
        cost_basis=Basis.PREDICTED,
        overflow=overflow,
    )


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
    if recipe.left_out:
        notes.append(
            f"{recipe.left_out:,} n-grams have words that the lexicon lacks, and are left out."
        )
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
        mmi_batch=_batch(stages[-1], tokens, memory_bytes, summary, version),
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
    if trial_topo != topo and (costs := summary.costs_of("compose-hlg", version)):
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
