"""`bisect` and `watch`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from k2scale import api
from k2scale.builds.sources import Sources
from k2scale.cli.flags import (
    EnvironmentFlags,
    Json,
    ProbeFlags,
    RangeFlags,
    WorkloadArgument,
    expand_groups,
)
from k2scale.cli.output import ConsoleProgress, out, print_json, print_table
from k2scale.history import DEFAULT_WORKLOADS
from k2scale.history.bisect import BisectRequest, Metric
from k2scale.history.summary import headline, tables
from k2scale.records import Bisection, Revision
from k2scale.store.codec import to_json

if TYPE_CHECKING:
    from k2scale.history.watch import Round


@dataclass(frozen=True)
class HistoryFlags(EnvironmentFlags):
    package: Annotated[
        str, typer.Option(metavar="NAME", help="Whose releases to walk.", rich_help_panel="Build")
    ] = "k2"

    def sources(self, device: str = "cpu", **choice: Any) -> Sources:
        return super().sources(device, package=self.package, **choice)


def register(app: typer.Typer) -> None:
    for command in (bisect, watch):
        app.command()(expand_groups(command))


def bisect(
    workload: WorkloadArgument,
    good: Annotated[
        str, typer.Option(metavar="A", help="A version or commit that passes. Newer finds a fix.")
    ],
    bad: Annotated[str, typer.Option(metavar="B", help="A version or commit that fails.")],
    sizes: RangeFlags,
    builds: HistoryFlags,
    flags: ProbeFlags,
    size: Annotated[
        str | None, typer.Option(metavar="N", help="The size to test. Default: one is found.")
    ] = None,
    metric: Annotated[Metric, typer.Option(help="What got worse.")] = Metric.LIMIT,
    min_effect: Annotated[
        float, typer.Option(metavar="FRACTION", help="The least rise in time or memory to count.")
    ] = BisectRequest.min_effect,
    as_json: Json = False,
) -> None:
    """Find the release or commit that changed a limit, the time or the memory."""
    with ConsoleProgress() as progress:
        result = api.bisect(
            workload,
            good,
            bad,
            builds.sources(),
            metric=metric,
            size=size,
            min_effect=min_effect,
            smallest=sizes.smallest,
            largest=sizes.largest,
            **flags.settings(progress),
        )
    print_json(to_json(result)) if as_json else _show_bisection(result)
    raise typer.Exit(0 if result.change else 1)


def watch(
    sizes: RangeFlags,
    builds: HistoryFlags,
    flags: ProbeFlags,
    workloads: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORKLOAD]...", help=f"Default: {', '.join(DEFAULT_WORKLOADS)}."),
    ] = None,
    every: Annotated[
        str | None,
        typer.Option(metavar="6h", help="Look again after this long, until there is a regression."),
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="With --every, go on after a regression too.")
    ] = False,
    summary: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For the Markdown. Default: local/watch/summary.md."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure the builds that are new since the last run, and exit with 1 if a limit shrank."""
    progress = ConsoleProgress()

    def show(found: "Round") -> None:
        progress.__exit__()  # clears the spinner
        print_json(_round_json(found)) if as_json else _show_round(found)

    with progress:
        found = api.watch(
            workloads or (),
            builds.sources(),
            every=every,
            keep_going=keep_going,
            summary=summary,
            on_round=show,
            smallest=sizes.smallest,
            largest=sizes.largest,
            **flags.settings(progress),
        )
    raise typer.Exit(int(bool(found.regressions)))


def _show_bisection(result: Bisection) -> None:
    def row(role: str, revision: Revision) -> list[str]:
        commit, date = (revision.commit or "")[:12], (revision.date or "")[:10]
        return [role, revision.version, commit, date, revision.note.partition("\n")[0]]

    out.print(result.summary)
    if not (result.good and result.bad):
        return
    ends = [("good", result.good), ("bad", result.bad)]
    older, newer = ends[::-1] if result.change == "fix" else ends
    rows = [row(*older), *(row("skipped", each) for each in result.skipped), row(*newer)]
    out.print()
    print_table(["", "version", "commit", "date", ""], rows)
    out.print(f"\n{result.builds} builds and {result.probes} new probes.")
    if result.next_command:
        span = "..".join((revision.commit or "")[:12] for _, revision in (older, newer))
        out.print(f"The commits between them are {span}. To go on, with a command that builds one:")
        out.print(f"  {result.next_command}")


def _round_json(found: "Round") -> dict[str, Any]:
    return {
        "measured": [
            {
                "version": each.revision.version,
                "commit": each.revision.commit,
                "baseline": each.is_baseline,
                **to_json(each.limit),
            }
            for each in found.measured
        ],
        "regressions": [asdict(each) for each in found.regressions],
        "skipped": [asdict(each) for each in found.skipped],
        "summary_file": str(found.summary_file),
    }


def _show_round(found: "Round") -> None:
    for table in tables(found):
        out.print(table.title, style="bold")
        print_table(table.columns, table.rows)
        out.print()
    out.print(f"{headline(found)} Summary: {found.summary_file}")
