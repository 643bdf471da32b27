"""Checks the arguments of the public functions, and fills in their defaults."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, Sequence, TypedDict, TypeVar

from k2scale.builds.sources import Sources, as_texts
from k2scale.errors import BadInputError, own_errors
from k2scale.probe import catalog
from k2scale.probe.experiment import (
    Build,
    Experiment,
    make_budget,
    warn_if_unavailable,
    with_last_budget,
)
from k2scale.probe.machine import parse_device, require_device
from k2scale.progress import Progress
from k2scale.records import Budget
from k2scale.records.store import Store
from k2scale.worker.script import is_interpreter

if TYPE_CHECKING:
    from typing import TypeAlias

    Amount: TypeAlias = "int | str"
    """A number, or text as on the command line: `2^31`, `35M`, `6GiB`."""
    Place: TypeAlias = "str | os.PathLike[str]"

T = TypeVar("T")

DEFAULT_RESULTS = Path("results")
DEFAULT_SOURCES = Sources()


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
    workload = os.fspath(expect("workload", workload, (str, os.PathLike), "a name or a path"))
    options = dict(expect("options", options or {}, Mapping, "a dict"))
    timeout = expect("timeout", timeout, (int, float, type(None)), "a number of seconds")
    timeout, device = Budget.timeout_seconds if timeout is None else timeout, str(device or "cpu")
    results = expect("results", results, (str, os.PathLike, Store, type(None)), "a folder")
    catalog.check_workload(workload, options)
    device = require_device(device) if on_this_machine else parse_device(device)
    budget = make_budget(memory, gpu_memory, timeout, device)
    store = results if results is None or isinstance(results, Store) else Store(results)
    if store:
        store.check_format()
    if on_this_machine:
        if store and memory is None:
            budget = with_last_budget(budget, store, device)
        warn_if_unavailable(budget)
    return Experiment(workload, budget, options, device, store, fresh, as_progress(progress))


def make_experiments(
    workloads: Sequence[Place], settings: RunSettings, on_this_machine: bool = True
) -> list[Experiment]:
    """One for each workload, with those of the options that it has."""
    if not workloads:
        raise BadInputError("Name at least one workload.")
    shares = catalog.share_options(as_texts("workloads", workloads), settings.get("options") or {})
    common: RunSettings = {**settings, "options": next(iter(shares.values()))}
    first = make_experiment(next(iter(shares)), on_this_machine=on_this_machine, **common)
    return [replace(first, workload=name, options=own) for name, own in shares.items()]


def as_build(build: Build | str | None, experiment: Experiment) -> Build:
    """Text is a version of k2."""
    if build is None or isinstance(build, str):
        sources = Sources(k2=as_texts("build", build))
        return only_build(sources_for(sources, [experiment]), experiment.progress)
    return expect("build", build, Build, "a version of k2, or what `get_build` returns")


def only_build(sources: Sources, progress: Progress) -> Build:
    from k2scale.builds.select import select_candidates

    first, *others = select_candidates(sources, progress)
    if others:
        raise BadInputError(
            f"This takes one build, but {len(others) + 1} are named. Keep one of them."
        )
    return first.provision(progress)


def sources_for(sources: Sources, experiments: Sequence[Experiment]) -> Sources:
    """With no build named, a command runs on the Python that it names, or on the user's own k2."""
    sources = on_device(sources, experiments[0].device)
    commands = (catalog.find_workload(experiment.workload).command for experiment in experiments)
    command = next(filter(None, commands), None)
    if not command or sources.names_build:
        return sources
    program = command.words[0] if is_interpreter(command.words[0]) else None
    if program and "/" in program:
        return replace(sources, pythons=(program,))
    from k2scale.builds.active import with_active_k2

    own = None if program == "python" else program  # That word stands for any active Python.
    return with_active_k2(sources, experiments[0].progress, own)


def on_device(sources: Sources, device: str | None) -> Sources:
    expect("sources", sources, Sources, "a `Sources`")
    return replace(sources, device=device or parse_device(sources.device))


def as_progress(progress: Progress | None) -> Progress:
    return expect("progress", progress or Progress(), Progress, "a `Progress`")


def expect(name: str, value: T, kinds: type | tuple[type, ...], wanted: str) -> T:
    if not isinstance(value, kinds):
        raise BadInputError(f"`{name}` is {value!r}. Give {wanted}.")
    return value


def results_flags(store: Store | None) -> list[str]:
    """For a command to print, so that its results go where this one's did."""
    if not store or store.root.resolve() == DEFAULT_RESULTS.resolve():
        return []
    return ["--results", str(store.root)]
