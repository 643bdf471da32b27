"""Submits each search as a job, follows it, and submits it again where that may help."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NoReturn

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from k2scale.errors import BadInputError, UnavailableError
from k2scale.probe.experiment import Experiment, default_memory
from k2scale.records import Conditions, Probe, Record, now
from k2scale.records.store import R as Stored
from k2scale.records.store import Store
from k2scale.sweep.slurm import commands
from k2scale.sweep.slurm.commands import JobEnding, Queue, is_over, tell_ending
from k2scale.sweep.tasks import Failed, Finished, Follower, R, Run, Task, portable, run_journaled
from k2scale.units import GIB, MIB
from k2scale.worker.processes import read_text

MOST_RESUBMISSIONS = 3
# How long a shared file system may take to show what a completed job wrote.
_LAG_SECONDS = 60
_ADVICE = {
    JobEnding.OUT_OF_MEMORY: "Ask for more beside the budget with --slurm-option mem=SIZE.",
    JobEnding.TIME_LIMIT: "Raise --slurm-time, or run the command again to resume.",
    JobEnding.FAILED: "The node must see this Python, the cache and the store at the same paths.",
}

# Beside the probe run the search, and the worker that holds torch's imports.
HARNESS_BYTES = GIB
DEFAULT_MINUTES = 240

_OPTION = re.compile(r"(?:--)?([a-z][a-z_-]+)(?:=([^\n\r]+))?")
_FLAG_FOR = {"partition": "--slurm", "time": "--slurm-time"}
_OURS = ("array", "chdir", "clusters", "error", "output", "requeue", "test-only", "wait", "wrap")
_ASKS_FOR_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_ASKS_FOR_GPU = {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"}

Parameters = dict[str, str | bool]
"""sbatch's long options, without their dashes. True stands for one that takes no value."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What each job asks of Slurm."""

    partition: commands.Partition
    minutes: int
    options: Parameters

    @classmethod
    def checked(cls, partition_name: str, time: str | None, options: Sequence[str]) -> Request:
        parameters = dict(map(_parse_option, options))
        minutes = DEFAULT_MINUTES if time is None else commands.parse_minutes(time)
        if not minutes:
            raise BadInputError(
                f"--slurm-time {time!r} is not a time limit. "
                "Give minutes, H:M:S or D-H, such as 90, 1:30:00 or 2-0."
            )
        commands.require_slurm()
        partition = commands.find_partition(partition_name)
        most = partition.most_minutes or minutes
        # Slurm itself would take such a job, and leave it pending for ever.
        if time is not None and minutes > most and "qos" not in parameters:
            raise BadInputError(
                f"--slurm-time {time} is above the limit of the partition {partition.name}. "
                f"Give --slurm-time {most} or less."
            )
        return cls(partition, min(minutes, most) if time is None else minutes, parameters)

    def default_memory(self) -> int:
        """A budget that every node of the partition can hold."""
        return default_memory(max(0, self.partition.node_bytes - HARNESS_BYTES))

    def parameters(self, experiment: Experiment) -> Parameters:
        if experiment.device not in ("cpu", "cuda:0"):
            raise BadInputError(
                f"Slurm chooses each job's card, so {experiment.device} cannot be asked for. "
                "Give --device cuda, and a model with --slurm-option gres=gpu:MODEL:1."
            )
        own: Parameters = {"partition": self.partition.name, "time": str(self.minutes)}
        if not _ASKS_FOR_MEMORY & self.options.keys():
            own["mem"] = f"{-(-(experiment.limits.memory_bytes + HARNESS_BYTES) // MIB)}M"
        if experiment.device != "cpu" and not _ASKS_FOR_GPU & self.options.keys():
            own["gres"] = "gpu:1"
        return {**own, **self.options}


def _parse_option(text: str) -> tuple[str, str | bool]:
    match = _OPTION.fullmatch(text)
    if not match:
        raise BadInputError(
            f"--slurm-option {text!r} needs the form KEY=VALUE or KEY, with a long option "
            "of sbatch as the key, as in account=speech."
        )
    key = match[1].replace("_", "-")
    if key in _FLAG_FOR or key in _OURS:
        fix = f"Use {_FLAG_FOR[key]}." if key in _FLAG_FOR else "Drop it."
        raise BadInputError(f"--slurm-option cannot set {key}, which k2scale relies on. {fix}")
    return key, match[2] or True


class SlurmPool:
    def __init__(self, request: Request, experiment: Experiment, most: int | None) -> None:
        """Refuses a request that Slurm would refuse. `most` bounds the jobs in the queue."""
        assert experiment.store
        self._parent = experiment.store.root / experiment.store.subfolder
        if {"%", "\\", "\n"} & set(str(self._parent)):
            raise BadInputError(
                f"Slurm cannot keep its logs under {self._parent}, as it reads % and \\ in a path "
                "as patterns. Give another --results."
            )
        self._parameters = request.parameters(experiment)
        with commands.without_rival_variables(self._parameters):
            commands.try_submission(
                [f"--{k}" if v is True else f"--{k}={v}" for k, v in self._parameters.items()]
            )
        self._most = most
        self._searches: list[_SlurmSearch[Any]] = []
        self.queue = Queue()

    @functools.cached_property
    def folder(self) -> Path:
        """In the store, which every node must see anyway."""
        return Path(tempfile.mkdtemp(prefix="slurm-", dir=self._parent))

    def start(self, task: Task[R]) -> Run[R]:
        search = _SlurmSearch(self, task)
        self._searches.append(search)
        return search.submit() or search

    def has_room(self) -> bool:
        return (
            self._most is None or sum(search.end is None for search in self._searches) < self._most
        )

    def close(self) -> None:
        job_ids = [search.job.job_id for search in self._searches if search.job and not search.end]
        try:
            if job_ids:
                with _undisturbed():
                    commands.cancel(job_ids)
        except UnavailableError as error:
            _log.warning("%s Cancel the jobs yourself: scancel %s", error, " ".join(job_ids))
            return
        if self._searches and not any(isinstance(search.end, Failed) for search in self._searches):
            # A job that has given its result still writes here, as it exits.
            self.queue.wait_for_exits(
                [search.job.job_id for search in self._searches if search.job]
            )
            shutil.rmtree(self.folder, ignore_errors=True)

    def submit(self, task: Task[R], journal: Path, measured: set[str]) -> submitit.Job[None]:
        # With exec and no srun, Slurm's signals reach the search with nothing in between.
        executor = submitit.SlurmExecutor(self.folder, python=f"exec {shlex.quote(sys.executable)}")
        executor.update_parameters(
            job_name="k2scale",
            wckey=None,
            use_srun=False,
            stderr_to_stdout=True,
            # Inherited from an array job that runs this sweep, they would mislead submitit.
            setup=["unset SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID"],
            additional_parameters={
                key.replace("-", "_"): value
                for key, value in {**self._parameters, "no-requeue": True}.items()
            },
        )
        with commands.without_rival_variables(self._parameters):
            return executor.submit(run_on_node, portable(task), journal, measured)


class _SlurmSearch(Generic[R]):
    """One task, through all of its jobs."""

    def __init__(self, pool: SlurmPool, task: Task[R]) -> None:
        self._pool, self._task = pool, task
        self._progress = task.experiment.progress
        self._measured: set[str] = set()
        self._resubmissions = 0
        self.job: submitit.Job[None] | None = None
        self.end: Finished[R] | Failed | None = None

    def submit(self) -> Failed | None:
        journal = self._pool.folder / f"{uuid.uuid4().hex}.journal"
        self._follower = Follower(self._task, journal)
        self._over_since: float | None = None
        self._state: commands.JobState | None = None
        try:
            # Ctrl-C in between would leave a job whose id nobody knows.
            with _undisturbed():
                self.job = self._pool.submit(self._task, journal, self._measured)
        except (FailedJobError, FailedSubmissionError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            return self._fail(f"Slurm refused the job: {reason}. --jobs N submits fewer at once.")
        self._pool.queue.add(self.job.job_id)
        self._progress.note(f"Submitted Slurm job {self.job.job_id}: {self._task.label}.")
        return None

    def poll(self) -> Finished[R] | Failed | None:
        assert self.job
        self.end = self._follower.catch_up()
        if self.end:
            return self.end
        state = self._pool.queue.state(self.job.job_id)
        if not is_over(state):
            if state and state != self._state:
                why = "" if state.reason == "None" else f" ({state.reason})"
                self._progress.doing(f"Slurm job {self.job.job_id} is {state.name.lower()}{why}")
            self._state = state
            return None
        ending = tell_ending(state.name if state else None, read_text(self.job.paths.stdout))
        # One more round at least: the result may have come since the journal was read.
        first_round, self._over_since = not self._over_since, self._over_since or time.monotonic()
        completed = ending is JobEnding.FAILED and (state is None or state.name == "COMPLETED")
        if first_round or (completed and time.monotonic() - self._over_since < _LAG_SECONDS):
            return None
        return self._after(self.job, ending)

    def _after(self, job: submitit.Job[None], ending: JobEnding) -> Failed | None:
        event = f"Slurm job {job.job_id} {ending.value}"
        if not ending.is_worth_another_try:
            return self._fail(f"{event}. {_ADVICE[ending]} Its log: {job.paths.stdout}")
        if self._resubmissions == MOST_RESUBMISSIONS:
            return self._fail(
                f"{event}, after {MOST_RESUBMISSIONS} resubmissions. "
                "Run the command again to resume."
            )
        self._resubmissions += 1
        self._measured |= self._follower.probe_ids
        self._progress.note(
            f"{event}. Resubmitting ({self._resubmissions} of {MOST_RESUBMISSIONS})."
        )
        return self.submit()

    def _fail(self, message: str) -> Failed:
        self.end = Failed(self._task.label, UnavailableError(message))
        return self.end


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the block is over. Its commands inherit the mask."""
    held, caught = (signal.SIGINT, signal.SIGTERM), []
    # Another thread, such as the spinner's, still takes a signal that this one blocks.
    handlers = {number: signal.signal(number, lambda n, _: caught.append(n)) for number in held}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, held)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in caught[:1]:
            signal.raise_signal(received)


class _Continued(BaseException):
    """SIGCONT: Slurm sends it after a suspension, and to every process ahead of SIGTERM."""


class _OwnProbes(Store):
    """For --fresh: a search that begins again may reuse what it has measured itself."""

    def __init__(self, store: Store, ids: set[str]) -> None:
        super().__init__(store.root, store.subfolder)
        self._ids, self._began = ids, now()

    def about(self, kind: type[Stored], conditions: Conditions) -> list[Stored]:
        return [record for record in super().about(kind, conditions) if record.id in self._ids]

    def append(self, record: Record) -> None:
        if isinstance(record, Probe):
            record = replace(record, replaces_before=self._began)
        super().append(record)
        self._ids.add(record.id)


def run_on_node(task: Task[R], journal: Path, measured: set[str]) -> None:
    """`measured` holds the ids of the probes that earlier jobs ran for this search."""
    # Like nodes count as one machine, or a search could resume only where it began.
    place = [os.environ.get(name, "") for name in ("SLURM_CLUSTER_NAME", "SLURM_JOB_PARTITION")]
    os.environ.setdefault("K2SCALE_MACHINE", " ".join(["slurm", *place]))
    if task.experiment.fresh and task.experiment.store:
        store = _OwnProbes(task.experiment.store, measured)
        task = replace(task, experiment=replace(task.experiment, store=store, fresh=False))
    # submitit would ignore SIGTERM. The worker cleans up after any death of this process.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while True:
        # The probe under way is dropped: its time, or its death, would be Slurm's doing.
        with contextlib.suppress(_Continued):
            signal.signal(signal.SIGCONT, _drop_probe)
            run_journaled(task, journal)
            signal.signal(signal.SIGCONT, signal.SIG_DFL)
            return


def _drop_probe(*_: object) -> NoReturn:
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    raise _Continued
