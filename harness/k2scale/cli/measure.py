"""`workloads`, `probe`, `limit` and `scale`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from k2scale import api
from k2scale.cli import show
from k2scale.cli.flags import (
    BuildFlags,
    Json,
    Libraries,
    ProbeFlags,
    RangeFlags,
    Size,
    SweepFlags,
    WorkloadArgument,
    Workloads,
)
from k2scale.cli.output import ConsoleProgress, print_error, print_json
from k2scale.errors import UnavailableError
from k2scale.records import Outcome, Probe
from k2scale.records.codec import to_json
from k2scale.search.find import Effort
from k2scale.search.scale import Scaling
from k2scale.sweep.tasks import Failed, R

_GIT_BISECT_SKIP = 125


def workloads(as_json: Json = False) -> None:
    """List the built-in workloads, what their size counts, and their options."""
    found = api.list_workloads()
    if not as_json:
        show.workloads(found)
        return
    for workload in found:
        fields = ("name", "unit", "summary", "options", "choices", "devices")
        print_json({name: getattr(workload, name) for name in fields})


def probe(
    workload: WorkloadArgument,
    size: Size,
    builds: BuildFlags,
    flags: ProbeFlags,
    exit_status: Annotated[
        bool, typer.Option("--exit-status", help="Exit with 0, 1 or 125, for `git bisect run`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a workload once, at one size."""
    progress, statuses = ConsoleProgress(), [0]
    probes = api.sweep_probes(workload, size, builds.sources(), **flags.settings(progress))
    try:
        for result in progress.each(probes):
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
        float,
        typer.Option(
            metavar="FRACTION", help="Width of an oom bracket; a timeout's is ten times it."
        ),
    ] = Effort.tolerance,
    patience: Annotated[
        float, typer.Option(metavar="SECONDS", help="Time for slow probes above the first failure.")
    ] = Effort.patience,
    reproducer: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a standalone script for the onset.")
    ] = None,
    no_trace: Annotated[
        bool,
        typer.Option("--no-trace", help="Search by probes alone, with no predicted overflows."),
    ] = False,
    libraries: Libraries = None,
    as_json: Json = False,
) -> None:
    """Find every size at which a workload begins to fail."""
    progress = ConsoleProgress()
    limits = api.sweep_limits(
        workloads,
        builds.sources(),
        smallest=sizes.smallest,
        largest=sizes.largest,
        effort=Effort(tolerance, patience, trace=not no_trace, libraries=libraries or ()),
        reproducer=reproducer,
        placement=spread.placement(),
        **flags.settings(progress),
    )
    _print_all(progress.each(limits), show.limit, to_json if as_json else None)


def scale(
    workloads: Workloads,
    sizes: RangeFlags,
    builds: BuildFlags,
    flags: ProbeFlags,
    spread: SweepFlags,
    as_json: Json = False,
) -> None:
    """Measure time and memory over a ladder of sizes, up to the first failure."""
    progress = ConsoleProgress()
    scalings = api.sweep_scaling(
        workloads,
        builds.sources(),
        smallest=sizes.smallest,
        largest=sizes.largest,
        placement=spread.placement(),
        **flags.settings(progress),
    )
    _print_all(progress.each(scalings), show.scaling, Scaling.to_json if as_json else None)


def _print_all(
    results: Iterator[R | Failed],
    print_text: Callable[[R], None],
    as_json: Callable[[R], dict[str, Any]] | None,
) -> None:
    """A search that could not run does not stop the others, but decides the exit status."""
    status = 0
    for result in results:
        if isinstance(result, Failed):
            print_error(f"{result.subject}: {result.error}")
            status = result.error.exit_status
        else:
            print_json(as_json(result)) if as_json else print_text(result)
    raise typer.Exit(status)


def _git_bisect_status(result: Probe) -> int:
    if result.outcome is Outcome.OK:
        return 0
    return 1 if result.operation_ran and result.outcome is not Outcome.ERROR else _GIT_BISECT_SKIP
