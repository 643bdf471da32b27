"""`check`: whether an HLG will build, from a finished LG or from prunings of a whole recipe."""

from __future__ import annotations

import bisect
import os
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from pathlib import Path

from k2scale.atlas.known import Ceilings, Cost, Summary, likest_cost
from k2scale.atlas.summary import load_summary
from k2scale.builds.env.own_python import NO_VERSION
from k2scale.builds.select import select_candidates
from k2scale.builds.sources import Sources
from k2scale.check.batch import largest_batch
from k2scale.check.calibration import (
    PLAIN_ARC_BYTES,
    Calibration,
    Prunings,
    Trial,
    compose_bytes,
    run_trials,
)
from k2scale.check.inputs import CountedLg, count_lg, load_recipe
from k2scale.check.result import Check, Room
from k2scale.check.structure import count_stages
from k2scale.errors import BadInputError, unknown
from k2scale.findings.answer import Answer, Fit
from k2scale.findings.stages import (
    BYTES_MARGIN,
    Excess,
    StageForecast,
    find_excess,
    first_stage,
    interval,
    overall_verdict,
)
from k2scale.graphs.arrays import INT32_MAX
from k2scale.graphs.count import TOPOLOGIES, GraphSize
from k2scale.graphs.files.lang import read_highest_token
from k2scale.graphs.recipe import Recipe
from k2scale.graphs.topology import count_topology
from k2scale.probe.experiment import Build, Experiment, default_memory
from k2scale.progress import Progress
from k2scale.records import Basis, Budget, BuildInfo, Revision
from k2scale.records.store import Store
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
# A grammar says little about one that is more than this many times as large.
_MOST_GROWTH = 1000

_StagesAt = Callable[[int], list[StageForecast]]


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
    memory_bytes = default_memory() if memory is None else parse_bytes(memory)
    summary = load_summary(store)
    if lg and (lang_dir or tokens is not None) and not (lm or silence):
        if tokens is None:
            highest = read_highest_token(Path(lang_dir or ""))
        else:
            highest = _parse_tokens(str(tokens))
        versions = _versions(sources, summary, progress)
        progress.doing(f"Reading {lg}")
        counted = count_lg(Path(lg), highest, topo)
        for version, flags in versions:
            check = check_lg(counted, memory_bytes, summary, version)
            yield _with_command(check, "compose-hlg", *flags, lg=lg, tokens=highest)
    elif lang_dir and lm and not lg and tokens is None:
        progress.doing(f"Reading {lang_dir} and {lm}")
        prunings = Prunings(load_recipe(Path(lang_dir), Path(lm), silence), topo)
        for candidate in select_candidates(sources, progress):
            build = candidate.provision(progress)
            check = check_recipe(prunings, memory_bytes, summary, build, progress)
            yield _with_command(check, "pipeline", *build.flags, lang=lang_dir, lm=lm)
    else:
        raise BadInputError(
            "Give either LANG_DIR --lm FILE, or --lg FILE with LANG_DIR or --tokens V."
        )


def _with_command(check: Check, workload: str, *flags: str, **options: object) -> Check:
    """Where the verdict is unknown, with the probe that builds the user's own graph."""
    if check.verdict is not Fit.UNKNOWN:
        return check
    build = Experiment(workload, Budget(check.memory_bytes), {**options, "topo": check.topo})
    words = workload, "--size", "1", *(flags or ["--k2", str(check.k2)])
    return replace(check, next_command=build.command("probe", *words))


def _parse_tokens(text: str) -> int:
    tokens = parse_count(text)
    if tokens is None or not 1 <= tokens <= INT32_MAX:
        raise BadInputError(
            f"--tokens {text!r} is not a number of tokens. Give the highest id in tokens.txt "
            "below #0, from 1 to 2^31-1, such as 500."
        )
    return tokens


def _versions(
    sources: Sources, summary: Summary, progress: Progress
) -> list[tuple[str | None, tuple[str, ...]]]:
    """Each version, with the flags of an environment of the user's own.

    Nothing is installed, and the index is asked only about a version that is not on record.
    """
    recorded = {build.version for build in summary.builds}
    if replace(sources, k2=()) == Sources() and recorded.issuperset(sources.k2):
        return [(version, ()) for version in dict.fromkeys(sources.k2 or [None])]
    return [
        (_version_on_record(candidate.revision, summary, progress), candidate.flags)
        for candidate in select_candidates(sources, progress)
    ]


def _version_on_record(own: Revision | BuildInfo, summary: Summary, progress: Progress) -> str:
    """A k2 that was compiled by hand has no version, but may have the date of its commit."""
    if own.version != NO_VERSION:
        return own.version
    day = own.date or "9999"
    earlier = [build.version for build in summary.builds if (build.date or "")[:10] <= day]
    version = summary.oldest_first(earlier or [summary.builds[0].version])[-1]
    choice = f"the last on record by its date, {own.date}" if own.date else "the newest on record"
    progress.announce(f"This k2 names no version, so it is taken to be {version}, {choice}.")
    return version


def check_lg(lg: CountedLg, memory_bytes: int, summary: Summary, version: str | None) -> Check:
    """icefall's last stages, in a script that loads LG and keeps it and H to the end."""
    version = version or summary.newest_release
    cost = likest_cost(summary.costs_of("compose-hlg", version), lg.topo)

    def stages_with(more_arcs: int) -> list[StageForecast]:
        return _last_stages(lg.grown(more_arcs), cost, summary, version)

    stages, headroom = stages_with(0), None
    if overall_verdict(stages, memory_bytes) is Fit.FITS:
        headroom = _headroom(stages_with, 2 * INT32_MAX, "arcs of H∘LG", memory_bytes)
    notes = []
    if lg.foreign_arcs:
        notes.append(
            f"{lg.foreign_arcs:,} arcs of LG have labels above {lg.tokens}, and compose drops "
            "them. Is --tokens too low, or does LG still hold disambiguation symbols?"
        )
    busy = ", timed on a busy machine" if cost.contended else ""
    notes.append(
        f"Memory and time are from probes of compose-hlg on k2 {cost.version}, "
        f"of up to {cost.largest_arcs:,} arcs{busy}. Memory is the whole process's."
    )
    return Check(
        k2=version,
        memory_bytes=memory_bytes,
        tokens=lg.tokens,
        topo=lg.topo,
        stages=stages,
        mmi_batch=largest_batch(lg.tokens, memory_bytes, summary, version),
        headroom=headroom,
        notes=notes,
    )


def _last_stages(
    lg: CountedLg, compose: Cost, summary: Summary, version: str | None
) -> list[StageForecast]:
    topology = _topology_stage(lg.tokens, lg.topo, summary, version, held=lg.loaded_bytes)
    held = summary.import_bytes(version) + lg.loaded_bytes + topology.arcs * PLAIN_ARC_BYTES
    sorting = summary.costs_of("arc-sort", version)[0].bytes_per_arc.typical
    rates = astuple(compose.bytes_per_arc)
    peaks = [held + compose_bytes(topology.arcs, sorting, rate * lg.hlg.arcs) for rate in rates]
    overflow = find_excess(lg.hlg.arcs, "arcs", Ceilings.recorded(summary, version).composition)
    stages = [topology, _counted_stage("compose-hlg", lg.hlg, overflow, peaks, compose)]
    held += min(_KEPT_BYTES_PER_STATE * lg.hlg.states, _MOST_KEPT)
    for name in ("connect-hlg", "arc-sort-hlg"):
        cost = likest_cost(summary.costs_of("pipeline", version, name), lg.topo)
        peaks = [held + rate * lg.hlg.arcs for rate in astuple(cost.bytes_per_arc)]
        stage = _counted_stage(name, lg.hlg, None, peaks, cost)
        # connect drops nothing, unless LG has dead ends.
        stages.append(replace(stage, basis=Basis.PREDICTED))
    return stages


def _topology_stage(
    tokens: int, topo: str, summary: Summary, version: str | None, held: int = 0
) -> StageForecast:
    size = GraphSize(tokens + 2, count_topology(tokens, topo))
    overflow = find_excess(size.arcs, "arcs", Ceilings.recorded(summary, version).topology)
    held += summary.import_bytes(version)
    cost = likest_cost(summary.costs_of("ctc-topo", version), topo)
    peaks = [held + rate * size.arcs for rate in astuple(cost.bytes_per_arc)]
    return _counted_stage("ctc-topo", size, overflow, peaks, cost)


def _counted_stage(
    name: str, size: GraphSize, overflow: Excess | None, peaks: list[float], cost: Cost
) -> StageForecast:
    """`peaks` are the low, the typical and the high one."""
    return StageForecast(
        name=name,
        states=size.states,
        arcs=size.arcs,
        arcs_interval=(size.arcs, size.arcs),
        basis=Basis.DERIVED,
        peak_bytes=round(peaks[1]),
        peak_bytes_interval=interval(peaks, BYTES_MARGIN),
        seconds=cost.seconds_per_arc * size.arcs,
        cost_basis=Basis.PREDICTED,
        overflow=overflow,
    )


def check_recipe(
    prunings: Prunings, memory_bytes: int, summary: Summary, build: Build, progress: Progress
) -> Check:
    recipe, topo = prunings.recipe, prunings.topo
    version = _version_on_record(build.info, summary, progress)
    ngrams, tokens = recipe.grammar.ngrams, recipe.lexicon.tokens
    topology = _topology_stage(tokens, topo, summary, version)
    progress.doing(f"Counting the stages of {ngrams:,} n-grams")
    sizes = prunings.at(ngrams)

    is_tiny = sizes.stages["compose-hlg"].arcs <= _TINY_ARCS and topology.arcs <= _LARGEST_ARCS
    recipes = [prunings.miniature(_FEWEST_NGRAMS), recipe] if is_tiny else _trial_recipes(prunings)
    calibration = _calibrate(recipes, topo, summary, version, build, progress, not is_tiny)
    trial = calibration.trials[-1]
    built = (
        _measured_stages(trial) if is_tiny else calibration.stages(sizes, prunings.doubt(ngrams))
    )
    stages = [topology, *built]

    def pruned_to(fewer: int) -> list[StageForecast]:
        progress.doing(f"Counting a pruning to {fewer:,} n-grams")
        return calibration.stages(prunings.at(fewer), prunings.doubt(fewer))

    def grown_by(more: int) -> list[StageForecast]:
        return calibration.stages(prunings.at(ngrams + more), prunings.doubt(ngrams + more))

    fitting = headroom = None
    if overall_verdict(stages, memory_bytes) is Fit.FITS:
        headroom = _headroom(grown_by, _MOST_GROWTH * ngrams, "n-grams", memory_bytes)
    elif topology.verdict(memory_bytes) is Fit.FITS:
        fitting, _ = _largest_safe(pruned_to, range(_FEWEST_NGRAMS, ngrams), memory_bytes)
    else:
        fitting = 0

    notes = []
    if recipe.left_out:
        notes.append(
            f"{recipe.left_out:,} n-grams have words that the lexicon lacks, and are left out."
        )
    if ngrams > prunings.countable:
        notes.append(
            f"This machine had the memory to count {prunings.countable:,} n-grams. "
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
        mmi_batch=largest_batch(tokens, memory_bytes, summary, version),
        ngrams=ngrams,
        prunings=[] if is_tiny else [pruning.grammar.ngrams for pruning in recipes],
        ngrams_that_fit=fitting,
        headroom=headroom,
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
            peak_bytes=step.resident_bytes or 0,
            peak_bytes_interval=(step.resident_bytes or 0, step.resident_bytes or 0),
            seconds=step.seconds or 0,
            cost_basis=Basis.MEASURED,
            overflow=None,
        )
        for name, step in trial.steps.items()
    ]


def _calibrate(
    recipes: list[Recipe],
    topo: str,
    summary: Summary,
    version: str,
    build: Build,
    progress: Progress,
    miniature: bool,
) -> Calibration:
    """Build the recipes, which stand smallest first."""
    tokens = recipes[0].lexicon.tokens
    topology = count_topology(tokens, topo)
    # The square H of a large alphabet would drown the prunings in its own cost.
    is_h_too_large = miniature and topology > _hlg_arcs(recipes[-1], topo) // 2
    trial_topo = "modified" if is_h_too_large else topo
    trials = run_trials(build, recipes, trial_topo, progress, miniature=miniature)
    recorded = likest_cost(summary.costs_of("compose-hlg", version), topo).bytes_per_arc.typical
    rate = None if trial_topo == topo else recorded
    return Calibration(trials, topology, Ceilings.recorded(summary, version), rate)


def _hlg_arcs(recipe: Recipe, topo: str) -> int:
    return count_stages(recipe.grammar, recipe.lexicon, topo).stages["compose-hlg"].arcs


def _trial_recipes(prunings: Prunings) -> list[Recipe]:
    total = prunings.recipe.grammar.ngrams
    arcs = prunings.at(total).stages["compose-hlg"].arcs
    # One less, as a pruning may have to add the end of a sentence.
    largest = min(total // _LARGEST_SHARE - 1, total * _LARGEST_ARCS // arcs)
    while True:
        sizes = sorted({max(_FEWEST_NGRAMS, largest // share) for share in _SHARES_OF_LARGEST})
        recipes = [prunings.miniature(size) for size in sizes]
        if _hlg_arcs(recipes[-1], prunings.topo) <= 2 * _LARGEST_ARCS or largest <= _FEWEST_NGRAMS:
            return recipes
        largest //= 2


def _headroom(stages_with: _StagesAt, reach: int, unit: str, memory_bytes: int) -> Room:
    more, stage = _largest_safe(stages_with, range(1, reach), memory_bytes)
    if stage is None:
        return Room(more, unit, None, None)
    return Room(more, unit, Fit.OVERFLOW if stage.overflow else Fit.OOM, stage.name)


def _largest_safe(
    stages_at: _StagesAt, span: range, memory_bytes: int
) -> tuple[int, StageForecast | None]:
    """The most at which no stage may fail, or 0, and the first stage that may fail above it."""

    def first_at_risk(amount: int) -> StageForecast | None:
        return first_stage(stages_at(amount), memory_bytes, Answer.FAIL, Answer.UNKNOWN)

    # Two digits are all that a forecast knows.
    rounded = {digits * 10**power for digits in range(100) for power in range(len(str(span.stop)))}
    amounts = sorted(amount for amount in rounded if amount in span)
    safe = bisect.bisect(amounts, False, key=lambda amount: first_at_risk(amount) is not None)
    beyond = first_at_risk(amounts[safe]) if safe < len(amounts) else None
    return amounts[safe - 1] if safe else 0, beyond
