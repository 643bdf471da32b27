"""Questions to Slurm's own commands. submitit asks `sacct`, which not every cluster keeps."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from k2scale.errors import BadInputError, UnavailableError, unknown
from k2scale.units import MIB

_PROGRAMS = ("sbatch", "scancel", "sinfo", "squeue", "srun")
_DISPLAY_DEFAULTS = ("SCANCEL_", "SINFO_", "SQUEUE_")
_ANSWER_SECONDS = 120
_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,7}(?::\d{1,7}){0,2})")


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
