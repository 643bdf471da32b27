"""Runs a search for each build and workload: in turn, side by side, or on Slurm."""

from __future__ import annotations

import contextlib
import importlib.util
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from k2scale.arguments import RunSettings, make_experiments, sources_for
from k2scale.builds.candidate import Candidate
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError, own_errors
from k2scale.probe.catalog import find_workload, is_shipped
from k2scale.probe.experiment import Build, Experiment
from k2scale.probe.prober import Prober
from k2scale.search.find import check_largest
from k2scale.sweep.local import local_pool
from k2scale.sweep.tasks import Failed, Finished, Pool, R, Run, Task

if TYPE_CHECKING:
    from k2scale.arguments import Place
    from k2scale.sweep.slurm.pool import Request

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Placement:
    """Where the searches run: on this machine, or as Slurm jobs."""

    jobs: int | None = None
    """Searches at once. By default one here, and all on Slurm."""
    slurm: str | None = None
    """A partition."""
    slurm_time: str | None = None
    slurm_options: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise BadInputError(f"--jobs {self.jobs} is out of range. Give 1 or more.")
        if self.slurm is None and (self.slurm_time is not None or self.slurm_options):
            raise BadInputError(
                "--slurm-time and --slurm-option apply to Slurm jobs. Add --slurm PARTITION."
            )

    def slurm_request(self) -> Request | None:
        if self.slurm is None:
            return None
        if not importlib.util.find_spec("submitit"):
            raise UnavailableError(
                "--slurm needs submitit. Install k2scale's extra `slurm`: in its checkout, "
                "run `pip install '.[slurm]'`."
            )
        from k2scale.sweep.slurm.pool import Request

        return Request.checked(self.slurm, self.slurm_time, self.slurm_options)


class Sweep:
    """A search for each build and workload. Making it checks the input, and provisions nothing."""

    @own_errors()
    def __init__(
        self,
        workloads: Sequence[Place],
        sources: Sources,
        largest: int | None,
        placement: Placement | None,
        settings: RunSettings,
    ) -> None:
        from k2scale.builds.select import select_candidates

        placement = placement or Placement()
        jobs, slurm = placement.jobs, placement.slurm_request()
        if slurm and settings.get("memory") is None:
            settings = {**settings, "memory": slurm.default_memory()}
        experiments = make_experiments(workloads, settings, on_this_machine=slurm is None)
        for workload in (find_workload(experiment.workload) for experiment in experiments):
            check_largest(largest, workload.smallest, workload.name)
        first = experiments[0]
        self.experiments, self._jobs, self._slurm = experiments, jobs, slurm
        self._candidates = select_candidates(sources_for(sources, experiments), first.progress)
        self.searches = len(self._candidates) * len(experiments)
        self.in_turn = slurm is None and min(jobs or 1, self.searches) == 1

    def run(self, search: Callable[[Build, Experiment], R]) -> Iterator[R | Failed]:
        first = self.experiments[0]
        # Here, a lone workload is loaded at once anyway. Elsewhere, loading may take the card.
        check_first = first.device == "cpu" if self._slurm else len(self.experiments) > 1
        with own_errors():
            pool = self._pool(first)
            if first.store:
                first.store.prepare()
            ends = run_sweep(self._candidates, self.experiments, search, pool, check_first)
            with contextlib.closing(ends):
                yield from (end.result if isinstance(end, Finished) else end for end in ends)

    def _pool(self, common: Experiment) -> Pool:
        if self._slurm is None:
            return local_pool(common, min(self._jobs or 1, self.searches))
        from k2scale.sweep.slurm.pool import SlurmPool

        return SlurmPool(self._slurm, common, self._jobs)


def run_sweep(
    candidates: Sequence[Candidate],
    experiments: Sequence[Experiment],
    search: Callable[[Build, Experiment], R],
    pool: Pool,
    check_first: bool = False,
) -> Generator[Finished[R] | Failed]:
    """Build by build, and in each the workloads as given. Closing it ends what still runs.

    With `check_first`, the workloads are loaded here before any search starts.
    """
    runs: list[Run[R]] = []
    with contextlib.closing(pool):
        for candidate in candidates:
            try:
                build = candidate.provision(experiments[0].progress)
                if check_first:
                    _check_by_loading(build, experiments)
                    check_first = False
            except UnavailableError as error:
                runs.append(Failed(candidate.label, error))
                yield from _follow(runs)
                continue
            for experiment in experiments:
                yield from _follow(runs, until=pool.has_room)
                runs.append(pool.start(Task(build, experiment, search)))
                yield from _follow(runs)
        yield from _follow(runs, until=lambda: not runs)


def _follow(
    runs: list[Run[R]], until: Callable[[], bool] = lambda: True
) -> Iterator[Finished[R] | Failed]:
    """Yield and remove the runs that have ended, in the order in which they began."""
    while True:
        runs[:] = [run.poll() or run for run in runs]
        while runs and isinstance(first := runs[0], Finished | Failed):
            del runs[0]
            yield first
        if not runs or until():
            return
        time.sleep(_POLL_SECONDS)


def _check_by_loading(build: Build, experiments: Sequence[Experiment]) -> None:
    """Meet a broken file or a refused option now, and not hours into the sweep."""
    for experiment in experiments:
        if experiment.options or not is_shipped(find_workload(experiment.workload)):
            Prober(build, replace(experiment, device="cpu", store=None)).close()
