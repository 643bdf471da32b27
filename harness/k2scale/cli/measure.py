"""`workloads`, `probe`, `limit` and `scale`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from k2scale.cli import show
from k2scale.cli.flags import BuildFlags, Json, ProbeFlags, RangeFlags, WorkloadArgument
from k2scale.cli.groups import expand_groups
from k2scale.cli.output import ConsoleProgress, print_error, print_json
from k2scale.errors import UnavailableError
from k2scale.jobs.limit import Effort, find_limit
from k2scale.jobs.scale import measure_scaling
from k2scale.records import Outcome, Phase, Probe
from k2scale.runner.build import Build
from k2scale.runner.catalog import builtin_workloads
from k2scale.runner.experiment import Experiment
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
    workload: WorkloadArgument,
    sizes: RangeFlags,
    builds: BuildFlags,
    flags: ProbeFlags,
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
    effort, progress = Effort(tolerance, patience), ConsoleProgress()
    experiment = flags.experiment(workload, progress)
    for build in _each_build(builds, experiment, progress):
        with progress:
            result = find_limit(build, experiment, smallest, largest, effort=effort)
        print_json(to_json(result)) if as_json else show.limit(result)


def scale(
    workload: WorkloadArgument,
    sizes: RangeFlags,
    builds: BuildFlags,
    flags: ProbeFlags,
    as_json: Json = False,
) -> None:
    """Measure time and memory over a ladder of sizes, up to the first failure."""
    smallest, largest = sizes.bounds()
    progress = ConsoleProgress()
    experiment = flags.experiment(workload, progress)
    for build in _each_build(builds, experiment, progress):
        with progress:
            result = measure_scaling(build, experiment, smallest, largest)
        print_json(result.to_json()) if as_json else show.scaling(result)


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
    untestable = result.outcome in (Outcome.UNSUPPORTED, Outcome.ERROR)
    return _GIT_BISECT_SKIP if untestable or result.phase in (Phase.IMPORT, Phase.SETUP) else 1
