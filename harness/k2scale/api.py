"""The public functions (docs/python.md). Each returns records, and prints nothing.

`compare`, `bisect` and `watch` are in history/commands.py. Whatever needs more than the standard
library is imported late, so that probes and searches also run from a bare checkout and in a build.
"""

from __future__ import annotations

import importlib.util
import logging
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Sequence, TypeVar

from k2scale import first_run
from k2scale.arguments import (
    DEFAULT_RESULTS,
    DEFAULT_SOURCES,
    as_build,
    as_progress,
    expect,
    make_experiments,
    on_device,
    only_build,
    sources_for,
)
from k2scale.arguments import RunSettings as RunSettings
from k2scale.arguments import make_experiment as make_experiment
from k2scale.builds.sources import Sources, as_texts
from k2scale.errors import BadInputError, create_folder, own_errors
from k2scale.probe import catalog
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.machine import bytes_of_card, parse_device, require_device
from k2scale.probe.prober import probe_once
from k2scale.progress import Progress
from k2scale.records import Limit, Onset, Probe, Trace
from k2scale.records.store import Store, existing_store
from k2scale.search import find, scale
from k2scale.units import parse_range, parse_size

if TYPE_CHECKING:
    from typing import BinaryIO, NoReturn

    import pandas as pd
    from typing_extensions import Unpack

    from k2scale.arguments import Amount, Place
    from k2scale.builds.cache import CacheItem, Pruning
    from k2scale.builds.doctor import MachineState, SmokeTest
    from k2scale.builds.index.releases import Release
    from k2scale.check.result import Check
    from k2scale.explain import Explanation
    from k2scale.headroom import Batching, Headroom
    from k2scale.overview import Overview
    from k2scale.probe.declaration import Declaration
    from k2scale.profile import Profile
    from k2scale.sweep import Placement
    from k2scale.sweep.tasks import Failed

T = TypeVar("T")

DEFAULT_UNUSED_DAYS = 30
DEFAULT_MINUTES = 20.0

logging.getLogger("k2scale").addHandler(logging.NullHandler())


@own_errors()
def get_build(
    k2: str | None = None,
    *,
    python: Place | None = None,
    requirement: str | None = None,
    repo: Place | None = None,
    commit: str | None = None,
    needs: str | Sequence[str] = (),
    find_links: Place | Sequence[Place] = (),
    progress: Progress | None = None,
    **sources: Any,
) -> Build:
    """One build, installed if need be; by default the newest k2. `sources` are as in `Sources`."""
    chosen = Sources(
        k2=as_texts("k2", k2),
        pythons=as_texts("python", python),
        requirements=as_texts("requirement", requirement),
        repo=None if repo is None else str(repo),
        commits=as_texts("commit", commit),
        needs=as_texts("needs", needs),
        find_links=as_texts("find_links", find_links),
        **sources,
    )
    return only_build(chosen, as_progress(progress))


def get_builds(sources: Sources, progress: Progress | None = None) -> Iterator[Build]:
    """Each build that `sources` names, installed when its turn comes."""
    from k2scale.builds.select import select_builds

    with own_errors():
        yield from select_builds(sources, as_progress(progress))


def list_workloads() -> list[Declaration]:
    """`workloads`: the built-in ones."""
    return catalog.builtin_workloads()


@own_errors()
def run_probe(
    workload: Place,
    size: Amount,
    *,
    build: Build | str | None = None,
    **settings: Unpack[RunSettings],
) -> Probe:
    """`probe`: run a workload once, at one size."""
    count, experiment = parse_size(size), make_experiment(workload, **settings)
    return probe_once(as_build(build, experiment), experiment, count)


@own_errors()
def find_limit(
    workload: Place,
    *,
    build: Build | str | None = None,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    effort: find.Effort | None = None,
    stop_at_first: bool = False,
    hints: Iterable[Onset] = (),
    **settings: Unpack[RunSettings],
) -> Limit:
    """`limit`: every size at which a failure begins. `hints` are a neighbouring build's onsets."""
    bounds, experiment = parse_range(smallest, largest), make_experiment(workload, **settings)
    search = _limit_search(effort)
    return search(as_build(build, experiment), experiment, *bounds, hints, stop_at_first)


@own_errors()
def measure_scaling(
    workload: Place,
    *,
    build: Build | str | None = None,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    **settings: Unpack[RunSettings],
) -> scale.Scaling:
    """`scale`: time and memory over a ladder of sizes, up to the first failure."""
    bounds, experiment = parse_range(smallest, largest), make_experiment(workload, **settings)
    return scale.measure_scaling(as_build(build, experiment), experiment, *bounds)


@own_errors()
def trace_workload(
    workload: Place,
    *,
    build: Build | str | None = None,
    libraries: str | Sequence[str] = (),
    formula: bool = True,
    **settings: Unpack[RunSettings],
) -> Trace:
    """`trace`: the overflows that small runs predict. `libraries` are traced as well."""
    from k2scale.predict.memory import with_formula

    experiments = _experiments_to_trace([workload], settings)
    build = as_build(build, replace(experiments[0], device="cpu"))
    (trace,) = trace_experiments(build, experiments, libraries)
    return with_formula(trace, build, experiments[0]) if formula else trace


def trace_experiments(
    build: Build, experiments: Sequence[Experiment], libraries: str | Sequence[str] = ()
) -> Iterator[Trace]:
    """`trace` in one process for any mix of workloads and options, from `make_experiment`."""
    from k2scale.predict.probing import judged_traces

    with own_errors():
        expect("build", build, Build, "what `get_build` returns")
        for _, trace in judged_traces(build, experiments, as_texts("libraries", libraries)):
            yield trace


def sweep_traces(
    workloads: Sequence[Place] = (),
    sources: Sources = DEFAULT_SOURCES,
    *,
    libraries: str | Sequence[str] = (),
    reproducer: Place | None = None,
    formula: bool = True,
    **settings: Unpack[RunSettings],
) -> Iterator[Trace]:
    """`trace` for each build and workload, in that order; by default for every built-in one."""
    from k2scale.predict.memory import with_formula
    from k2scale.predict.probing import judged_traces
    from k2scale.reproducer import ScriptFiles, reproduce_trace

    with own_errors():
        scripts = None if reproducer is None else ScriptFiles(Path(reproducer))
        names = workloads or [workload.name for workload in list_workloads()]
        experiments = _experiments_to_trace(names, settings)
        added = as_texts("libraries", libraries)
        on_cpu = [replace(experiment, device="cpu") for experiment in experiments]
        for build in get_builds(sources_for(sources, on_cpu), experiments[0].progress):
            for experiment, trace in judged_traces(build, experiments, added):
                if scripts:
                    script = reproduce_trace(trace, build, experiment)
                    experiment.progress.note(scripts.save(script, len(experiments) > 1))
                yield with_formula(trace, build, experiment) if formula else trace


@own_errors()
def find_headroom(
    workload: Place,
    size: Amount | None = None,
    *,
    batching: Batching | None = None,
    build: Build | str | None = None,
    libraries: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Headroom:
    """`headroom`: whether a configuration fits, and how far each of its axes can grow."""
    judge, experiment = _headroom_question(workload, size, batching, libraries, settings)
    if build is None or isinstance(build, str):
        sources = _headroom_sources(Sources(k2=as_texts("build", build)), experiment)
        build = only_build(sources, experiment.progress)
    return judge(as_build(build, experiment), experiment)


def sweep_headroom(
    workload: Place,
    size: Amount | None = None,
    sources: Sources = DEFAULT_SOURCES,
    *,
    batching: Batching | None = None,
    libraries: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Iterator[Headroom]:
    """`headroom` on each build."""
    judge, experiment = _headroom_question(workload, size, batching, libraries, settings)
    yield from _on_each_build(_headroom_sources(sources, experiment), judge, experiment)


def sweep_probes(
    workload: Place, size: Amount, sources: Sources, **settings: Unpack[RunSettings]
) -> Iterator[Probe]:
    """`probe` on each build."""
    count, experiment = parse_size(size), make_experiment(workload, **settings)
    yield from _on_each_build(sources_for(sources, [experiment]), probe_once, experiment, count)


def sweep_limits(
    workloads: Sequence[Place],
    sources: Sources = DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    effort: find.Effort | None = None,
    reproducer: Place | None = None,
    placement: Placement | None = None,
    **settings: Unpack[RunSettings],
) -> Iterator[Limit | Failed]:
    """`limit` for each build and workload, in that order. `reproducer` is a file for a script."""
    from k2scale.reproducer import ScriptFiles, search_and_reproduce
    from k2scale.sweep import Sweep

    low, high = parse_range(smallest, largest)
    scripts = None if reproducer is None else ScriptFiles(Path(reproducer))
    sweep = Sweep(workloads, sources, high, placement, settings)
    upcoming = sweep.experiments if sweep.in_turn else ()
    search = partial(_limit_search(effort, upcoming), smallest=low, largest=high)
    if scripts is None:
        yield from sweep.run(search)
        return
    for end in sweep.run(partial(search_and_reproduce, search)):
        if isinstance(end, tuple):
            with own_errors():
                sweep.experiments[0].progress.note(scripts.save(end[1], sweep.searches > 1))
        yield end[0] if isinstance(end, tuple) else end


def sweep_scaling(
    workloads: Sequence[Place],
    sources: Sources = DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    placement: Placement | None = None,
    **settings: Unpack[RunSettings],
) -> Iterator[scale.Scaling | Failed]:
    """`scale` for each build and workload, in that order."""
    from k2scale.sweep import Sweep

    low, high = parse_range(smallest, largest)
    search = partial(scale.measure_scaling, smallest=low, largest=high)
    return Sweep(workloads, sources, high, placement, settings).run(search)


@own_errors()
def run_overview(*, build: Build | str | None = None, **settings: Unpack[RunSettings]) -> Overview:
    """`overview`: how compose and index scale on one build, and where they stop."""
    from k2scale import overview

    settings["memory"] = settings.get("memory") or overview.overview_budget()
    template = make_experiment(overview.WORKLOADS[0], **settings)
    return overview.measure_overview(as_build(build, template), template)


@own_errors()
def measure_machine(
    workloads: Sequence[Place] = (),
    *,
    build: Build | str | None = None,
    minutes: float = DEFAULT_MINUTES,
    largest: Amount | None = None,
    **settings: Unpack[RunSettings],
) -> first_run.FirstRun:
    """`bare.py first-run`: all that this Python can run, breadth first."""
    from k2scale.builds.env.own_python import this_build

    chosen = first_run.choose_workloads(list(as_texts("workloads", workloads)))
    high, template = parse_range(None, largest)[1], make_experiment(next(iter(chosen)), **settings)
    own = as_build(build or this_build(), template)
    return first_run.measure_all(own, template, chosen, minutes, high)


def profile_memory(
    workload: Place,
    size: Amount,
    out: Place,
    sources: Sources = DEFAULT_SOURCES,
    **settings: Unpack[RunSettings],
) -> Iterator[Profile]:
    """`profile`: one probe under memray on each build, with its files in the folder `out`."""
    from k2scale.profile import profile_probe

    count, experiment = parse_size(size), make_experiment(workload, **settings)
    create_folder(Path(out), "--out")
    sources = sources_for(sources, [experiment])
    done: list[Profile] = []
    for profile in _on_each_build(sources, profile_probe, experiment, count, Path(out), done):
        done.append(profile)
        yield profile


@own_errors()
def write_report(
    out: Place, *, results: Place | None = None, png: bool = False, atlas: bool = False
) -> Path:
    """`report`: write a page with its plots and exports into `out`, and return the page's path.

    It shows `results`, the atlas, or both. With neither, it shows `./results`.
    """
    from k2scale import report

    store = None if atlas and results is None else existing_store(results or DEFAULT_RESULTS)
    return report.write_report(store, Path(out), png=png, atlas=atlas)


@own_errors()
def explain_log(log: Place | BinaryIO) -> list[Explanation]:
    """`explain`: what each failure in a log means, and what to do about it."""
    from k2scale import explain

    return explain.explain_log(log)


@own_errors()
def check_graph(
    lang_dir: Place | None = None,
    *,
    lm: Place | None = None,
    lg: Place | None = None,
    tokens: Amount | None = None,
    topo: str = "standard",
    silence: str | None = None,
    memory: Amount | None = None,
    sources: Sources = DEFAULT_SOURCES,
    results: Place = DEFAULT_RESULTS,
    progress: Progress | None = None,
) -> list[Check]:
    """`check`: whether an HLG will build on each build, from `lang_dir` and `lm`, or from `lg`."""
    from k2scale.builds.active import with_active_k2
    from k2scale.check import forecast

    progress = as_progress(progress)
    answers = forecast.check_graph(
        lang_dir,
        lm=lm,
        lg=lg,
        tokens=tokens,
        topo=topo,
        silence=silence,
        memory=memory,
        sources=with_active_k2(on_device(sources, None), progress),
        store=Store(results),
        progress=progress,
    )
    return list(answers)


@own_errors()
def load_results(store: Place = DEFAULT_RESULTS, kind: str = Probe.KIND) -> pd.DataFrame:
    """A store's records of one kind, one a row."""
    from k2scale.frames import load_frame

    return load_frame(store, kind)


@own_errors()
def list_versions(sources: Sources = DEFAULT_SOURCES) -> list[Release]:
    """`versions`: the published builds, oldest first."""
    from k2scale.builds.index.releases import Catalog
    from k2scale.builds.requirements import check_sources

    sources = on_device(sources, None)
    check_sources(sources)
    return Catalog.read(sources, sources.package, max_age=0).checked().releases


@own_errors()
def exec_in_build(
    command: Sequence[str], sources: Sources = DEFAULT_SOURCES, progress: Progress | None = None
) -> NoReturn:
    """`exec`: replace this process with `command`, in which `python` is the build's."""
    from k2scale.builds.env.provision import execute

    with as_progress(progress) as progress:
        build = only_build(on_device(sources, require_device(sources.device)), progress)
    execute(build, list(command))


@own_errors()
def examine_machine(
    sources: Sources = DEFAULT_SOURCES,
    *,
    device: str | None = None,
    progress: Progress | None = None,
) -> tuple[MachineState, list[SmokeTest]]:
    """`doctor`: what this machine offers, and whether the named or cached builds run on it."""
    from k2scale.builds.doctor import examine

    return examine(sources, device, as_progress(progress))


@own_errors()
def list_cache() -> list[CacheItem]:
    """`cache list`: the cached builds, and what they share."""
    from k2scale.builds import cache

    return cache.list_cache()


@own_errors()
def prune_cache(
    names: Sequence[str] = (), *, older_than: int = DEFAULT_UNUSED_DAYS, dry_run: bool = False
) -> Pruning:
    """`cache prune`: remove the named entries, or else those unused for `older_than` days."""
    from k2scale.builds import cache

    return cache.prune(older_than, names, dry_run)


def _on_each_build(
    sources: Sources, work: Callable[..., T], experiment: Experiment, *arguments: object
) -> Iterator[T]:
    for build in get_builds(sources, experiment.progress):
        with own_errors():
            result = work(build, experiment, *arguments)
        yield result


def _limit_search(
    effort: find.Effort | None, upcoming: Sequence[Experiment] = ()
) -> Callable[..., Limit]:
    """The search, with a trace before it unless that is unwanted or cannot be had."""
    effort = effort or find.Effort()
    # A bare checkout, or a build's own Python, has none of the packages that predict/ needs.
    if not importlib.util.find_spec("rattler"):
        reason = f"The tracer needs k2scale installed, and {Path(sys.executable).name} lacks it."
        return partial(find.find_limit, effort=effort, trace=reason if effort.trace else "")
    from k2scale.predict.probing import find_predicted_limit

    return partial(find_predicted_limit, effort=effort, upcoming=upcoming)


def _experiments_to_trace(workloads: Sequence[Place], settings: RunSettings) -> list[Experiment]:
    """A trace runs on the CPU whatever its device, so that need not be here."""
    on_cpu = parse_device(settings.get("device") or "cpu") == "cpu"
    return make_experiments(workloads, settings, on_this_machine=on_cpu)


def _headroom_sources(sources: Sources, experiment: Experiment) -> Sources:
    """Without the card all runs are on the CPU, so the build needs neither CUDA nor CuPy."""
    from k2scale.builds.active import with_active_k2

    if experiment.device != "cpu" and not bytes_of_card(experiment.device):
        experiment = replace(experiment, device="cpu")
    return with_active_k2(sources_for(sources, [experiment]), experiment.progress)


def _headroom_question(
    workload: Place,
    size: Amount | None,
    batching: Batching | None,
    libraries: str | Sequence[str],
    settings: RunSettings,
) -> tuple[Callable[[Build, Experiment], Headroom], Experiment]:
    """Its memory may be that of another machine, as nothing of that size runs."""
    from k2scale import headroom
    from k2scale.headroom.batching import check_batching
    from k2scale.predict.axes.space import check_axes

    if size is None and batching is None:
        raise BadInputError("Give --size N, or --max-duration and --longest.")
    count = None if size is None else parse_size(size)
    declared = catalog.find_workload(os.fspath(workload))
    if batching is not None:
        expect("batching", batching, headroom.Batching, "a `Batching`")
        batching, settings["options"] = check_batching(
            batching, declared, settings.get("options") or {}
        )
    check_axes(declared, settings.get("options") or {})
    added = as_texts("libraries", libraries)
    judge = partial(headroom.find_headroom, size=count, libraries=added, batching=batching)
    return judge, make_experiment(workload, on_this_machine=False, **settings)
