"""Where the searches of a sweep run: on this machine, or as Slurm jobs."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from k2scale.arguments import RunSettings, make_experiments, on_device
from k2scale.builds.sources import Sources
from k2scale.errors import BadInputError, UnavailableError, own_errors
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Build, Experiment
from k2scale.search.find import check_largest
from k2scale.sweep import Failed, Finished, Pool, R, run_sweep
from k2scale.sweep.local import local_pool
from k2scale.sweep.slurm.request import Request

if TYPE_CHECKING:
    from k2scale.arguments import Place


@dataclass(frozen=True)
class Placement:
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
        self._candidates = select_candidates(on_device(sources, first.device), first.progress)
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
