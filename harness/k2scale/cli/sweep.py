"""The flags that spread `limit` and `scale` over builds, workloads and machines."""

import contextlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from k2scale.cli.flags import BuildFlags, ProbeFlags
from k2scale.cli.output import ConsoleProgress, print_error
from k2scale.errors import BadInputError, UnavailableError
from k2scale.limits.find import check_largest
from k2scale.runner.catalog import find_workload, share_options
from k2scale.runner.experiment import Build, Experiment, parse_settings
from k2scale.sweep import Finished, Pool, R

if TYPE_CHECKING:
    from k2scale.sweep.slurm.request import Request

Workloads = Annotated[
    list[str],
    typer.Argument(metavar="WORKLOAD...", help="Workloads' names, or workload files' paths."),
]


def _flag(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Sweep")


@dataclass(frozen=True)
class SweepFlags:
    jobs: Annotated[
        int | None,
        _flag("--jobs", "N", "Searches at once, as memory allows. Default: 1; on Slurm, all."),
    ] = None
    slurm: Annotated[
        str | None, _flag("--slurm", "PARTITION", "Run each search as a Slurm job.")
    ] = None
    slurm_time: Annotated[
        str | None,
        _flag("--slurm-time", "TIME", "Each job's time limit, as for sbatch. Default: 4 hours."),
    ] = None
    slurm_options: Annotated[
        list[str] | None,
        _flag("--slurm-option", "KEY=VALUE", "An sbatch option, such as account=x. Repeatable."),
    ] = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise BadInputError(f"--jobs {self.jobs} is out of range. Give 1 or more.")
        if self.slurm is None and (self.slurm_time is not None or self.slurm_options):
            raise BadInputError(
                "--slurm-time and --slurm-option apply to Slurm jobs. Add --slurm PARTITION."
            )

    def slurm_request(self) -> "Request | None":
        if self.slurm is None:
            return None
        from k2scale.sweep.slurm.request import Request

        if not importlib.util.find_spec("submitit"):
            raise UnavailableError(
                "--slurm needs submitit. Install k2scale's extra `slurm`: in its checkout, "
                "run `pip install '.[slurm]'`."
            )
        return Request.checked(self.slurm, self.slurm_time, self.slurm_options or ())


class Sweep:
    """A search for each build and workload. Making it checks the flags and provisions nothing."""

    def __init__(
        self,
        workloads: Sequence[str],
        largest: int | None,
        builds: BuildFlags,
        flags: ProbeFlags,
        spread: SweepFlags,
    ) -> None:
        from k2scale.builds.select import select_candidates

        self.progress = ConsoleProgress()
        shares = share_options(workloads, parse_settings(flags.settings or ()))
        for workload in map(find_workload, shares):
            check_largest(largest, workload.smallest, workload.name)
        request = spread.slurm_request()
        if request and flags.memory is None:
            flags = replace(flags, memory=str(request.default_memory()))
        flags = replace(flags, settings=None)
        common = flags.experiment(workloads[0], self.progress, here=request is None)
        self._experiments = [replace(common, workload=w, options=o) for w, o in shares.items()]
        with self.progress:
            self._candidates = select_candidates(builds.sources(common.device), self.progress)
        self.searches = len(self._candidates) * len(self._experiments)
        self._pool = self._choose_pool(common, spread.jobs, request)
        # Here, a lone workload is loaded at once anyway. Elsewhere, loading may take the card.
        self._check_first = common.device == "cpu" if request else len(shares) > 1
        assert common.store
        common.store.prepare()

    def run(self, search: Callable[[Build, Experiment], R], show: Callable[[R], None]) -> None:
        """Show each result in its turn. Exits with 3 at the end if one could not be had."""
        from k2scale.sweep import run_sweep

        complete = True
        ends = run_sweep(self._candidates, self._experiments, search, self._pool, self._check_first)
        with contextlib.closing(ends):
            while True:
                with self.progress:
                    end = next(ends, None)
                if end is None:
                    break
                if isinstance(end, Finished):
                    show(end.result)
                else:
                    complete = False
                    subject = f"{end.subject}: " if self.searches > 1 else ""
                    print_error(f"{subject}{end.error}")
        if not complete:
            raise typer.Exit(UnavailableError.exit_status)

    def _choose_pool(self, common: Experiment, jobs: int | None, request: "Request | None") -> Pool:
        if request is None:
            from k2scale.sweep.local import local_pool

            return local_pool(common, min(jobs or 1, self.searches))
        from k2scale.sweep.slurm.pool import SlurmPool

        return SlurmPool(request, common, jobs)
