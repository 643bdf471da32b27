"""Questions to Slurm's own commands, asked sparingly: a whole cluster shares one controller.

submitit asks `sacct`, which not every cluster keeps.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from k2scale.errors import BadInputError, UnavailableError, unknown
from k2scale.units import MIB

_PROGRAMS = ("sbatch", "scancel", "sinfo", "squeue", "srun")
_DISPLAY_DEFAULTS = ("SCANCEL_", "SINFO_", "SQUEUE_")
# sbatch lets these variables overrule a script's #SBATCH lines. Most bear their option's name.
_MEMORY = ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")
_GPUS = ("GRES", "GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK")
_RIVALS = {
    **dict.fromkeys(("MEM", *_MEMORY), _MEMORY),
    **dict.fromkeys(_GPUS, _GPUS),
    "TIME": ("TIMELIMIT",),
    "SWITCHES": ("REQ_SWITCH",),
}
_ALWAYS_OURS = (
    "ARRAY_INX", "CLUSTERS", "ERROR", "JOB_NAME", "OPEN_MODE", "OUTPUT", "REQUEUE", "SIGNAL", "WAIT"
)  # fmt: skip
_ANSWER_SECONDS = 120
_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d{1,7}){0,2})")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Partition:
    name: str
    most_minutes: int | None
    node_bytes: int
    """The memory of its smallest node."""


@dataclass(frozen=True)
class JobState:
    name: str
    reason: str = "None"


def require_slurm() -> None:
    for program in _PROGRAMS:
        if not shutil.which(program):
            raise UnavailableError(
                f"--slurm needs Slurm's {program}, which is not on the PATH. "
                "Run this on a cluster's login node, or use --jobs for this machine."
            )


def parse_minutes(text: str) -> int | None:
    """Read a time as sbatch does, rounded up: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = _TIME.fullmatch(text)
    if not match:
        return None
    days, parts = match[1], [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86400 + sum(p * u for p, u in zip(parts, units, strict=False))
    return -(-seconds // 60)


def find_partition(name: str) -> Partition:
    listing = _ask("sinfo", "--all", "--exact", "--noheader", "--format=%R|%l|%m")
    rows = [line.split("|") for line in listing.splitlines()]
    own = [row for row in rows if row[0] == name]
    if not own:
        raise unknown("Slurm partition", name, dict.fromkeys(row[0] for row in rows))
    node_mib = min(int(memory.rstrip("+") or 0) for _, _, memory in own)
    return Partition(name, parse_minutes(own[0][1]), node_mib * MIB)


@contextlib.contextmanager
def without_rival_variables(options: Iterable[str]) -> Iterator[None]:
    """Hide the SBATCH_* variables that would replace these options. The others still hold."""
    names = [option.upper().replace("-", "_") for option in options]
    rivals = {*_ALWAYS_OURS, *(rival for name in names for rival in _RIVALS.get(name, [name]))}
    variables = {f"SBATCH_{rival}" for rival in rivals} & os.environ.keys()
    hidden = {name: os.environ.pop(name) for name in variables}
    try:
        yield
    finally:
        os.environ.update(hidden)


def try_submission(flags: Sequence[str]) -> None:
    """Have Slurm judge a job's request, without running anything."""
    try:
        _ask("sbatch", "--test-only", *flags, "--wrap=true")
    except UnavailableError as error:
        # Slurm calls a card that it doesn't have an invalid resource.
        lacking = "allocation failure" in str(error) or "(gres)" in str(error)
        kind = UnavailableError if lacking else BadInputError
        raise kind(
            f"Slurm refuses a job with {shlex.join(flags)}. {error} "
            "Change the partition, --memory, --device or --slurm-option."
        ) from error


def job_states() -> dict[str, JobState]:
    """This user's jobs by id. Slurm forgets one some minutes after its end."""
    user = f"--user={os.getuid()}"
    listing = _ask("squeue", "--all", "--noheader", "--states=all", user, "--format=%i|%T|%r")
    rows = (line.split("|", 2) for line in listing.splitlines())
    return {row[0]: JobState(*row[1:]) for row in rows if len(row) == 3}


def cancel(job_ids: Sequence[str]) -> None:
    _ask("scancel", "--quiet", *job_ids)


def _ask(*command: str) -> str:
    # A user's defaults for these would hide some of the answer, or make scancel ask back.
    env = {k: v for k, v in os.environ.items() if not k.startswith(_DISPLAY_DEFAULTS)}
    try:
        done = subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{command[0]} gave no answer. Is Slurm up?") from None
    if done.returncode:
        raise UnavailableError(f"{command[0]} says: {' '.join(done.stderr.split()).rstrip('.')}.")
    return done.stdout


class JobEnding(Enum):
    OUT_OF_MEMORY = "was killed by Slurm for its memory"
    TIME_LIMIT = "reached its time limit"
    PREEMPTED = "was pre-empted"
    NODE_FAILURE = "lost its node"
    CANCELLED = "was cancelled"
    FAILED = "failed"

    @property
    def is_worth_another_try(self) -> bool:
        return self in (JobEnding.PREEMPTED, JobEnding.NODE_FAILURE, JobEnding.CANCELLED)


_BY_STATE = {
    "OUT_OF_MEMORY": JobEnding.OUT_OF_MEMORY,
    "TIMEOUT": JobEnding.TIME_LIMIT,
    "DEADLINE": JobEnding.TIME_LIMIT,
    "PREEMPTED": JobEnding.PREEMPTED,
    "NODE_FAIL": JobEnding.NODE_FAILURE,
    "BOOT_FAIL": JobEnding.NODE_FAILURE,
}
# The first match counts: Slurm words each of these as a cancellation too.
_BY_LOG = (
    (r"DUE TO TIME LIMIT", JobEnding.TIME_LIMIT),
    (r"DUE TO PREEMPTION", JobEnding.PREEMPTED),
    (r"DUE TO NODE FAILURE", JobEnding.NODE_FAILURE),
    (r"[Ee]xceeded (job |step )?memory limit|oom[-_]kill event", JobEnding.OUT_OF_MEMORY),
    (r"\*\*\* JOB \S+ ON \S+ CANCELLED", JobEnding.CANCELLED),
)
FINAL_STATES = frozenset({*_BY_STATE, "CANCELLED", "COMPLETED", "FAILED"})


def tell_ending(state: str | None, log: str) -> JobEnding:
    """`state` is None for a job that Slurm has forgotten."""
    if state in _BY_STATE:
        return _BY_STATE[state]
    # A cluster that polls memory, having no cgroups, tells of its kill in the log alone.
    logged = (ending for pattern, ending in _BY_LOG if re.search(pattern, log))
    return next(logged, JobEnding.CANCELLED if state == "CANCELLED" else JobEnding.FAILED)


def is_over(state: JobState | None) -> bool:
    return state is None or state.name in FINAL_STATES


class Queue:
    """What squeue last said, asked less often the longer ago a job was submitted."""

    def __init__(self) -> None:
        self._states: dict[str, JobState] = {}
        self._last_submission = self._next_question = -math.inf
        self._answering = True

    def add(self, job_id: str) -> None:
        self._states[job_id] = JobState("PENDING")
        self._last_submission = time.monotonic()
        self._next_question = self._last_submission + _SHORTEST_PAUSE

    def state(self, job_id: str) -> JobState | None:
        """The last that is known. None when Slurm has forgotten the job."""
        if time.monotonic() >= self._next_question:
            self._ask()
        return self._states.get(job_id)

    def wait_for_exits(self, job_ids: Sequence[str]) -> None:
        """For jobs that are on their way out."""
        self._ask()
        while self._answering and any(
            state.name == "RUNNING" for job_id, state in self._states.items() if job_id in job_ids
        ):
            time.sleep(_SHORTEST_PAUSE)
            self._ask()

    def _ask(self) -> None:
        try:
            self._states, self._answering = job_states(), True
        except UnavailableError as error:
            # Jobs outlive a restart of the controller.
            if self._answering:
                _log.warning("%s Waiting for Slurm to answer again.", error)
            self._answering = False
        now = time.monotonic()
        pause = (now - self._last_submission) / 10
        self._next_question = now + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
