"""`workloads`, `probe`, `limit` and `scale`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from k2scale.cli import show
from k2scale.cli.flags import (
    BuildFlags,
    Json,
    ProbeFlags,
    RangeFlags,
    WorkloadArgument,
    expand_groups,
)
from k2scale.cli.output import ConsoleProgress, print_error, print_json
from k2scale.cli.sweep import Sweep, SweepFlags, Workloads
from k2scale.errors import UnavailableError
from k2scale.limits.find import Effort, find_limit
from k2scale.limits.scale import Scaling, measure_scaling
from k2scale.records import Limit, Outcome, Probe
from k2scale.reproducer.files import Reproduced, ScriptFiles, search_and_reproduce
from k2scale.runner.catalog import builtin_workloads
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober
from k2scale.store.codec import to_json
from k2scale.units import parse_size

_GIT_BISECT_SKIP = 125


def register(app: typer.Typer) -> None:
    for command in (workloads, probe, limit, scale):
        app.command()(expand_groups(command))


def workloads(as_json: Json = False) -> None:
    """List the built-in workloads, what their size counts, and their options."""
    found = builtin_workloads()
    if not as_json:
        show.workloads(found)
        return
    for each in found:
        fields = ("name", "unit", "summary", "options", "choices", "devices")
        print_json({name: getattr(each, name) for name in fields})


def probe(
    workload: WorkloadArgument,
    size: Annotated[str, typer.Option(metavar="N", help="Such as 2048, 2^31, 2e9 or 35M.")],
    builds: BuildFlags,
    flags: ProbeFlags,
    exit_status: Annotated[
        bool, typer.Option("--exit-status", help="Exit with 0, 1 or 125, for `git bisect run`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a workload once, at one size."""
    count, progress = parse_size(size), ConsoleProgress()
    experiment = flags.experiment(workload, progress)
    statuses = [0]
    try:
        for build in _each_build(builds, experiment, progress):
            with progress, Prober(build, experiment) as prober:
                result = prober.probe(count)
            print_json(to_json(result)) if as_json else show.probe(result)
            statuses.append(_git_bisect_status(result))
    except UnavailableError as error:
        if not exit_status:
            raise
        print_error(str(error))
        statuses.append(_GIT_BISECT_SKIP)
    raise typer.Exit(max(statuses) if exit_status else 0)


def limit(
    workloads: Workloads,
    sizes: RangeFlags,
    builds: BuildFlags,
    flags: ProbeFlags,
    spread: SweepFlags,
    tolerance: Annotated[
        float, typer.Option(metavar="FRACTION", help="Width of an oom or timeout bracket.")
    ] = Effort.tolerance,
    patience: Annotated[
        float, typer.Option(metavar="SECONDS", help="Time for slow probes above the first failure.")
    ] = Effort.patience,
    reproducer: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a standalone script for the onset.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find every size at which a workload begins to fail."""
    smallest, largest = sizes.bounds()
    effort = Effort(tolerance, patience)
    search = partial(find_limit, smallest=smallest, largest=largest, effort=effort)
    scripts = ScriptFiles(reproducer, workloads) if reproducer else None
    sweep = Sweep(workloads, largest, builds, flags, spread)

    def present(result: Limit) -> None:
        print_json(to_json(result)) if as_json else show.limit(result)

    if scripts is None:
        sweep.run(search, present)
        return
    from k2scale.reproducer import write_reproducer

    def present_and_save(found: Reproduced) -> None:
        present(found.limit)
        sweep.progress.note(scripts.save(found, one_of_several=sweep.searches > 1))

    sweep.run(partial(search_and_reproduce, search, write_reproducer), present_and_save)


def scale(
    workloads: Workloads,
    sizes: RangeFlags,
    builds: BuildFlags,
    flags: ProbeFlags,
    spread: SweepFlags,
    as_json: Json = False,
) -> None:
    """Measure time and memory over a ladder of sizes, up to the first failure."""
    smallest, largest = sizes.bounds()

    def present(result: Scaling) -> None:
        print_json(result.to_json()) if as_json else show.scaling(result)

    sweep = Sweep(workloads, largest, builds, flags, spread)
    sweep.run(partial(measure_scaling, smallest=smallest, largest=largest), present)


def _each_build(
    flags: BuildFlags, experiment: Experiment, progress: ConsoleProgress
) -> Iterator[Build]:
    from k2scale.builds.select import select_candidates

    with progress:
        candidates = select_candidates(flags.sources(experiment.device), progress)
    for candidate in candidates:
        with progress:
            build = candidate.provision(progress)
        yield build


def _git_bisect_status(result: Probe) -> int:
    if result.outcome is Outcome.OK:
        return 0
    return 1 if result.operation_ran and result.outcome is not Outcome.ERROR else _GIT_BISECT_SKIP
