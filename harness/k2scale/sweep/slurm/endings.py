"""Why a job ended without its search's result."""

from __future__ import annotations

import re
from enum import Enum


class Ending(Enum):
    OUT_OF_MEMORY = "was killed by Slurm for its memory"
    TIME_LIMIT = "reached its time limit"
    PREEMPTED = "was pre-empted"
    NODE_FAILURE = "lost its node"
    CANCELLED = "was cancelled"
    FAILED = "failed"

    @property
    def is_worth_another_try(self) -> bool:
        return self in (Ending.PREEMPTED, Ending.NODE_FAILURE, Ending.CANCELLED)


_BY_STATE = {
    "OUT_OF_MEMORY": Ending.OUT_OF_MEMORY,
    "TIMEOUT": Ending.TIME_LIMIT,
    "DEADLINE": Ending.TIME_LIMIT,
    "PREEMPTED": Ending.PREEMPTED,
    "NODE_FAIL": Ending.NODE_FAILURE,
    "BOOT_FAIL": Ending.NODE_FAILURE,
}
# The first match counts: Slurm words each of these as a cancellation too.
_BY_LOG = (
    (r"DUE TO TIME LIMIT", Ending.TIME_LIMIT),
    (r"DUE TO PREEMPTION", Ending.PREEMPTED),
    (r"DUE TO NODE FAILURE", Ending.NODE_FAILURE),
    (r"[Ee]xceeded (job |step )?memory limit|oom[-_]kill event", Ending.OUT_OF_MEMORY),
    (r"\*\*\* JOB \S+ ON \S+ CANCELLED", Ending.CANCELLED),
)
FINAL_STATES = frozenset({*_BY_STATE, "CANCELLED", "COMPLETED", "FAILED"})


def tell_ending(state: str | None, log: str) -> Ending:
    """`state` is None for a job that Slurm has forgotten."""
    if state in _BY_STATE:
        return _BY_STATE[state]
    # A cluster that polls memory, having no cgroups, tells of its kill in the log alone.
    logged = (ending for pattern, ending in _BY_LOG if re.search(pattern, log))
    return next(logged, Ending.CANCELLED if state == "CANCELLED" else Ending.FAILED)
