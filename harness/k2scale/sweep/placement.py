"""Where the searches of a sweep run: on this machine, or as Slurm jobs."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from k2scale.errors import BadInputError, UnavailableError
from k2scale.runner.experiment import Experiment
from k2scale.sweep import Pool
from k2scale.sweep.local import local_pool
from k2scale.sweep.slurm.request import Request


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

    def pool(self, common: Experiment, searches: int, request: Request | None) -> Pool:
        if request is None:
            return local_pool(common, min(self.jobs or 1, searches))
        from k2scale.sweep.slurm.pool import SlurmPool

        return SlurmPool(request, common, self.jobs)
