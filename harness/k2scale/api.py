"""A function for each command (docs/python.md). It returns records, and prints nothing.

Whatever needs more than the standard library is imported late, so that probes and searches also
run from a bare checkout and inside a build.
"""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    TypedDict,
    TypeVar,
)

from k2scale import first_run, predict
from k2scale.builds.sources import Sources, as_texts
from k2scale.errors import BadInputError, create_folder, own_errors
from k2scale.findings.standing import Standing
from k2scale.history import DEFAULT_MIN_EFFECT, Metric
from k2scale.probe import catalog
from k2scale.probe.experiment import (
    Build,
    Experiment,
    make_budget,
    warn_if_unavailable,
    with_familiar_budget,
)
from k2scale.probe.machine import parse_device, require_device
from k2scale.probe.prober import Prober
from k2scale.progress import Progress
from k2scale.records import Bisection, Budget, Limit, Onset, Probe, Trace
from k2scale.records.store import Store, existing_store
from k2scale.search import find, overview, scale
from k2scale.units import parse_range, parse_size

if TYPE_CHECKING:
    from typing import BinaryIO, NoReturn, TypeAlias

    import pandas as pd
    from typing_extensions import Unpack

    from k2scale.builds.cache import Item, Pruning
    from k2scale.builds.doctor import MachineState, SmokeTest
    from k2scale.builds.index.releases import Release
    from k2scale.check.result import Check
    from k2scale.explain import Explanation
    from k2scale.findings.change import BuildComparison, Round
    from k2scale.headroom import Headroom
    from k2scale.probe.declaration import Declaration
    from k2scale.profile import Profile
    from k2scale.reproducer.files import ScriptFiles
    from k2scale.sweep import Failed
    from k2scale.sweep.placement import Placement, Sweep

    Amount: TypeAlias = "int | str"
    """A number, or text as on the command line: `2^31`, `35M`, `6GiB`."""
    Place: TypeAlias = "str | os.PathLike[str]"

T = TypeVar("T")

DEFAULT_RESULTS = Path("results")
DEFAULT_UNUSED_DAYS = 30
DEFAULT_MINUTES = 20.0

_DEFAULT_SOURCES = Sources()

logging.getLogger("k2scale").addHandler(logging.NullHandler())


class RunSettings(TypedDict, total=False):
    """The keywords of every function that runs a workload. `make_experiment` has the defaults."""

    options: Mapping[str, Any] | None
    device: str | None
    memory: Amount | None
    gpu_memory: Amount | None
    timeout: float | None
    results: Place | Store | None
    fresh: bool
    progress: Progress | None


@own_errors()
def make_experiment(
    workload: Place,
    *,
    options: Mapping[str, Any] | None = None,
    device: str | None = "cpu",
    memory: Amount | None = None,
    gpu_memory: Amount | None = None,
    timeout: float | None = Budget.timeout_seconds,
    results: Place | Store | None = DEFAULT_RESULTS,
    fresh: bool = False,
    progress: Progress | None = None,
    on_this_machine: bool = True,
) -> Experiment:
    """Check the settings of a run and fill in their defaults, before anything slow starts."""
    workload = os.fspath(_expect("workload", workload, (str, os.PathLike), "a name or a path"))
    options = dict(_expect("options", options or {}, Mapping, "a dict"))
    timeout = _expect("timeout", timeout, (int, float, type(None)), "a number of seconds")
    timeout, device = Budget.timeout_seconds if timeout is None else timeout, str(device or "cpu")
    results = _expect("results", results, (str, os.PathLike, Store, type(None)), "a folder")
    catalog.check_workload(workload, options)
    device = require_device(device) if on_this_machine else parse_device(device)
    budget = make_budget(_text(memory), _text(gpu_memory), timeout, device)
    store = results if results is None or isinstance(results, Store) else Store(results)
    if store:
        store.check_format()
    if on_this_machine:
        if store and memory is None:
            budget = with_familiar_budget(budget, store, device)
        warn_if_unavailable(budget)
    return Experiment(workload, budget, options, device, store, fresh, _progress(progress))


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
        repo=_text(repo),
        commits=as_texts("commit", commit),
        needs=as_texts("needs", needs),
        find_links=as_texts("find_links", find_links),
        **sources,
    )
    return _only_build(chosen, _progress(progress))


def get_builds(sources: Sources, progress: Progress | None = None) -> Iterator[Build]:
    """Each build that `sources` names, installed when its turn comes."""
    from k2scale.builds.select import select_builds

    with own_errors():
        yield from select_builds(sources, _progress(progress))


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
    count, experiment = parse_size(str(size)), make_experiment(workload, **settings)
    with Prober(_build(build, experiment), experiment) as prober:
        return prober.probe(count)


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
    bounds, experiment = _bounds(smallest, largest), make_experiment(workload, **settings)
    build = _build(build, experiment)
    return find.find_limit(
        build, experiment, *bounds, hints, stop_at_first=stop_at_first, effort=effort
    )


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
    bounds, experiment = _bounds(smallest, largest), make_experiment(workload, **settings)
    return scale.measure_scaling(_build(build, experiment), experiment, *bounds)


def trace_workload(
    workload: Place,
    *,
    build: Build | str | None = None,
    libraries: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Trace:
    """`trace`: the overflows that small runs predict. `libraries` are traced as well."""
    with own_errors():
        experiments = _experiments_to_trace([workload], settings)
        build = _build(build, replace(experiments[0], device="cpu"))
        (trace,) = trace_experiments(build, experiments, libraries)
    return trace


def trace_experiments(
    build: Build, experiments: Sequence[Experiment], libraries: str | Sequence[str] = ()
) -> Iterator[Trace]:
    """`trace` in one process for any mix of workloads and options, from `make_experiment`."""
    with own_errors():
        _expect("build", build, Build, "what `get_build` returns")
        for own, trace in predict.each_trace(build, experiments, as_texts("libraries", libraries)):
            yield _judged(trace, build, own)


def sweep_traces(
    workloads: Sequence[Place] = (),
    sources: Sources = _DEFAULT_SOURCES,
    *,
    libraries: str | Sequence[str] = (),
    reproducer: Place | None = None,
    **settings: Unpack[RunSettings],
) -> Iterator[Trace]:
    """`trace` for each build and workload, in that order; by default for every built-in one."""
    with own_errors():
        scripts = None if reproducer is None else _script_files(reproducer)
        experiments = _experiments_to_trace(
            workloads or [w.name for w in list_workloads()], settings
        )
        for build in get_builds(_on(sources, "cpu"), experiments[0].progress):
            for own, found in predict.each_trace(
                build, experiments, as_texts("libraries", libraries)
            ):
                trace = _judged(found, build, own)
                if scripts:
                    from k2scale.reproducer import reproduce_trace

                    script = reproduce_trace(trace, build, own)
                    own.progress.note(scripts.save(script, len(experiments) > 1))
                yield trace


def find_headroom(
    workload: Place,
    size: Amount,
    *,
    build: Build | str | None = None,
    libraries: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Headroom:
    """`headroom`: whether a configuration fits, and how far each of its axes can grow."""
    from k2scale import headroom

    with own_errors():
        count, experiment = parse_size(str(size)), _experiment_to_judge(workload, settings)
        own = _build(build, experiment)
        return headroom.find_headroom(own, experiment, count, as_texts("libraries", libraries))


def sweep_headroom(
    workload: Place,
    size: Amount,
    sources: Sources = _DEFAULT_SOURCES,
    *,
    libraries: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Iterator[Headroom]:
    """`headroom` on each build."""
    parse_size(str(size))
    for build in get_builds(sources, _experiment_to_judge(workload, settings).progress):
        yield find_headroom(workload, size, build=build, libraries=libraries, **settings)


def sweep_probes(
    workload: Place, size: Amount, sources: Sources, **settings: Unpack[RunSettings]
) -> Iterator[Probe]:
    """`probe` on each build."""
    count, experiment = parse_size(str(size)), make_experiment(workload, **settings)
    for build in get_builds(_on(sources, experiment.device), experiment.progress):
        with own_errors(), Prober(build, experiment) as prober:
            probe = prober.probe(count)
        yield probe


def sweep_limits(
    workloads: Sequence[Place],
    sources: Sources = _DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    effort: find.Effort | None = None,
    reproducer: Place | None = None,
    placement: Placement | None = None,
    **settings: Unpack[RunSettings],
) -> Iterator[Limit | Failed]:
    """`limit` for each build and workload, in that order. `reproducer` is a file for a script."""
    from k2scale.reproducer import search_and_reproduce

    low, high = _bounds(smallest, largest)
    scripts = None if reproducer is None else _script_files(reproducer)
    sweep = _make_sweep(workloads, sources, high, placement, settings)
    upcoming = sweep.experiments if sweep.in_turn else ()
    search = partial(find.find_limit, smallest=low, largest=high, effort=effort, upcoming=upcoming)
    if scripts is None:
        yield from sweep.run(search)
        return
    reproduce = partial(search_and_reproduce, search)
    for end in sweep.run(reproduce):
        if isinstance(end, tuple):
            with own_errors():
                sweep.experiments[0].progress.note(scripts.save(end[1], sweep.searches > 1))
        yield end[0] if isinstance(end, tuple) else end


def sweep_scaling(
    workloads: Sequence[Place],
    sources: Sources = _DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    placement: Placement | None = None,
    **settings: Unpack[RunSettings],
) -> Iterator[scale.Scaling | Failed]:
    """`scale` for each build and workload, in that order."""
    low, high = _bounds(smallest, largest)
    search = partial(scale.measure_scaling, smallest=low, largest=high)
    return _make_sweep(workloads, sources, high, placement, settings).run(search)


@own_errors()
def run_overview(
    *, build: Build | str | None = None, **settings: Unpack[RunSettings]
) -> overview.Overview:
    """`overview`: how compose and index scale on one build, and where they stop."""
    settings["memory"] = settings.get("memory") or overview.overview_budget()
    template = make_experiment(overview.WORKLOADS[0], **settings)
    return overview.measure_overview(_build(build, template), template)


@own_errors()
def compare(
    base: Build | Place,
    head: Build | Place,
    workloads: Sequence[Place] = (),
    sources: Sources = _DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    min_effect: float = DEFAULT_MIN_EFFECT,
    trace: bool = True,
    summary: Place | None = None,
    libraries: str | Sequence[str] = (),
    accept: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> BuildComparison:
    """`compare`: what got worse or better. `summary` is a file for it, in Markdown.

    With no regression, but only one side traced, it raises UnavailableError.
    """
    from k2scale.history import gate
    from k2scale.history.pair import Rules, refuse_if_untraced
    from k2scale.history.summary import digest_comparison, summary_file

    rules = Rules(
        *_bounds(smallest, largest),
        min_effect,
        trace,
        as_texts("libraries", libraries),
        as_texts("accept", accept),
    )
    variants = gate.choose_variants(
        as_texts("workloads", workloads), settings.pop("options", None) or {}
    )
    template = make_experiment(variants[0].workload, **settings)
    file = None if summary is None else summary_file(Path(summary))
    builds = gate.find_builds(_on(sources, template.device), base, head, template.progress)
    found = gate.compare_builds(builds, variants, template, rules)
    if file:
        file.write_text(digest_comparison(found).markdown("k2scale compare"), encoding="utf-8")
    refuse_if_untraced(found)
    return found


@own_errors()
def bisect(
    workload: Place,
    good: str,
    bad: str,
    sources: Sources = _DEFAULT_SOURCES,
    *,
    metric: str = "limit",
    size: Amount | None = None,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    min_effect: float = DEFAULT_MIN_EFFECT,
    libraries: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Bisection:
    """`bisect`: the release or commit that changed a limit, the time or the memory."""
    from k2scale.builds.select import open_history
    from k2scale.history.bisect import BisectRequest, bisect_history

    good, bad = (_expect("an end", each, str, "a version or a commit") for each in (good, bad))
    count = None if size is None else parse_size(str(size))
    bounds = _bounds(smallest, largest)
    request = BisectRequest(
        good, bad, Metric(metric), count, *bounds, min_effect, as_texts("libraries", libraries)
    )
    experiment = make_experiment(workload, **settings)
    history = open_history(_on(sources, experiment.device), experiment.progress)
    return bisect_history(history, experiment, request)


@own_errors()
def watch(
    workloads: Sequence[Place] = (),
    sources: Sources = _DEFAULT_SOURCES,
    *,
    smallest: Amount | None = None,
    largest: Amount | None = None,
    every: float | str | None = None,
    keep_going: bool = False,
    summary: Place | None = None,
    on_round: Callable[[Round], None] = lambda _round: None,
    min_effect: float = DEFAULT_MIN_EFFECT,
    trace: bool = True,
    libraries: str | Sequence[str] = (),
    accept: str | Sequence[str] = (),
    **settings: Unpack[RunSettings],
) -> Round:
    """`watch`: compare each build that is new since the last call. Returns the last round."""
    from k2scale.history.gate import choose_variants
    from k2scale.history.pair import Rules, refuse_if_untraced
    from k2scale.history.watch import Schedule, watch_rounds

    rules = Rules(
        *_bounds(smallest, largest),
        min_effect,
        trace,
        as_texts("libraries", libraries),
        as_texts("accept", accept),
    )
    schedule = Schedule.parse(_text(every), keep_going)
    variants = choose_variants(
        as_texts("workloads", workloads), settings.pop("options", None) or {}
    )
    template = make_experiment(variants[0].workload, **settings)
    experiments = [each.applied_to(template) for each in variants]
    sources = _on(sources, template.device)
    file = None if summary is None else Path(summary)
    found = watch_rounds(sources, experiments, rules, schedule, file, on_round)
    refuse_if_untraced(found)
    return found


@own_errors()
def measure_machine(
    workloads: Sequence[Place] = (),
    *,
    build: Build | str | None = None,
    minutes: float = DEFAULT_MINUTES,
    largest: Amount | None = None,
    **settings: Unpack[RunSettings],
) -> first_run.FirstRun:
    """`bare.py first-run`: checks, then `scale` and `limit` of all that this Python can run."""
    from k2scale.builds.env.own_python import this_build

    chosen = first_run.choose_workloads(list(as_texts("workloads", workloads)))
    high, template = _bounds(None, largest)[1], make_experiment(next(iter(chosen)), **settings)
    own = _build(build or this_build(), template)
    return first_run.measure_all(own, template, chosen, minutes, high)


def profile_memory(
    workload: Place,
    size: Amount,
    out: Place,
    sources: Sources = _DEFAULT_SOURCES,
    **settings: Unpack[RunSettings],
) -> Iterator[Profile]:
    """`profile`: one probe under memray on each build, with its files in the folder `out`."""
    from k2scale.profile import profile_probe

    count, experiment = parse_size(str(size)), make_experiment(workload, **settings)
    create_folder(Path(out), "--out")
    done: list[Profile] = []
    for build in get_builds(_on(sources, experiment.device), experiment.progress):
        with own_errors():
            done.append(profile_probe(build, experiment, count, Path(out), done))
        yield done[-1]


@own_errors()
def write_report(out: Place, *, results: Place = DEFAULT_RESULTS, png: bool = False) -> Path:
    """`report`: write a page with its plots and exports into `out`, and return the page's path."""
    from k2scale import report

    return report.write_report(existing_store(results), Path(out), png=png)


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
    sources: Sources = _DEFAULT_SOURCES,
    results: Place = DEFAULT_RESULTS,
    progress: Progress | None = None,
) -> list[Check]:
    """`check`: whether an HLG will build on each build, from `lang_dir` and `lm`, or from `lg`."""
    from k2scale.check import forecast

    answers = forecast.check_graph(
        lang_dir,
        lm=lm,
        lg=lg,
        tokens=tokens,
        topo=topo,
        silence=silence,
        memory=memory,
        sources=sources,
        store=Store(results),
        progress=_progress(progress),
    )
    return list(answers)


@own_errors()
def load_results(store: Place = DEFAULT_RESULTS, kind: str = Probe.KIND) -> pd.DataFrame:
    """A store's records of one kind, one a row."""
    from k2scale.frames import load_frame

    return load_frame(store, kind)


@own_errors()
def list_versions(sources: Sources = _DEFAULT_SOURCES) -> list[Release]:
    """`versions`: the published builds, oldest first."""
    from k2scale.builds.index.releases import Catalog
    from k2scale.builds.requirements import check_sources

    sources = _on(sources, None)
    check_sources(sources)
    return Catalog.read(sources, sources.package, max_age=0).checked().releases


@own_errors()
def exec_in_build(
    command: Sequence[str], sources: Sources = _DEFAULT_SOURCES, progress: Progress | None = None
) -> NoReturn:
    """`exec`: replace this process with `command`, in which `python` is the build's."""
    from k2scale.builds.env.provision import execute

    with _progress(progress) as progress:
        build = _only_build(_on(sources, require_device(sources.device)), progress)
    execute(build, list(command))


@own_errors()
def examine_machine(
    sources: Sources = _DEFAULT_SOURCES,
    *,
    device: str | None = None,
    progress: Progress | None = None,
) -> tuple[MachineState, list[SmokeTest]]:
    """`doctor`: what this machine offers, and whether the named or cached builds run on it."""
    from k2scale.builds.doctor import examine

    return examine(sources, device, _progress(progress))


@own_errors()
def list_cache() -> list[Item]:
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


@own_errors()
def _make_sweep(
    workloads: Sequence[Place],
    sources: Sources,
    largest: int | None,
    placement: Placement | None,
    settings: RunSettings,
) -> Sweep:
    """Check all that can be checked before any build is made."""
    from k2scale.sweep.placement import Placement, Sweep

    placement = placement or Placement()
    request = placement.slurm_request()
    if request and settings.get("memory") is None:
        settings = {**settings, "memory": request.default_memory()}
    experiments = _experiments(workloads, settings, on_this_machine=request is None)
    for workload in (catalog.find_workload(each.workload) for each in experiments):
        find.check_largest(largest, workload.smallest, workload.name)
    return Sweep(experiments, sources, placement.jobs, request)


def _experiments(
    workloads: Sequence[Place], settings: RunSettings, on_this_machine: bool = True
) -> list[Experiment]:
    """One for each workload, with those of the options that it has."""
    if not workloads:
        raise BadInputError("Name at least one workload.")
    shares = catalog.share_options(as_texts("workloads", workloads), settings.get("options") or {})
    common: RunSettings = {**settings, "options": None}
    first = make_experiment(next(iter(shares)), on_this_machine=on_this_machine, **common)
    return [replace(first, workload=name, options=own) for name, own in shares.items()]


def _experiments_to_trace(workloads: Sequence[Place], settings: RunSettings) -> list[Experiment]:
    """A trace runs on the CPU whatever its device, so that need not be here."""
    on_cpu = parse_device(settings.get("device") or "cpu") == "cpu"
    return _experiments(workloads, settings, on_this_machine=on_cpu)


def _experiment_to_judge(workload: Place, settings: RunSettings) -> Experiment:
    """Its memory may be that of another machine, as nothing of that size runs."""
    from k2scale.predict.axes.space import check_axes

    if parse_device(settings.get("device") or "cpu") != "cpu":
        raise BadInputError("headroom measures on the CPU alone. Drop --device.")
    check_axes(catalog.find_workload(os.fspath(workload)), settings.get("options") or {})
    return make_experiment(workload, on_this_machine=False, **settings)


def _judged(trace: Trace, build: Build, experiment: Experiment) -> Trace:
    return replace(trace, sites=Standing.of_trace(trace, build, experiment).sites)


def _script_files(path: Place) -> ScriptFiles:
    from k2scale.reproducer.files import ScriptFiles

    return ScriptFiles(Path(path))


def _build(build: Build | str | None, experiment: Experiment) -> Build:
    """Text is a version of k2."""
    if build is None or isinstance(build, str):
        return _only_build(
            Sources(k2=as_texts("build", build), device=experiment.device), experiment.progress
        )
    return _expect("build", build, Build, "a version of k2, or what `get_build` returns")


def _on(sources: Sources, device: str | None) -> Sources:
    _expect("sources", sources, Sources, "a `Sources`")
    return replace(sources, device=device or parse_device(sources.device))


def _progress(progress: Progress | None) -> Progress:
    return _expect("progress", progress or Progress(), Progress, "a `Progress`")


def _expect(name: str, value: T, kinds: type | tuple[type, ...], wanted: str) -> T:
    if not isinstance(value, kinds):
        raise BadInputError(f"`{name}` is {value!r}. Give {wanted}.")
    return value


def _only_build(sources: Sources, progress: Progress) -> Build:
    from k2scale.builds.select import select_candidates

    first, *others = select_candidates(sources, progress)
    if others:
        raise BadInputError(
            f"This takes one build, but {len(others) + 1} are named. Keep one of them."
        )
    return first.provision(progress)


def _bounds(smallest: Amount | None, largest: Amount | None) -> tuple[int | None, int | None]:
    return parse_range(_text(smallest), _text(largest))


def _text(value: object) -> str | None:
    return None if value is None else str(value)
