"""The state of a sweep's jobs, asked for sparingly: a whole cluster shares one controller."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence

from k2scale.errors import UnavailableError
from k2scale.sweep.slurm.commands import JobState, job_states
from k2scale.sweep.slurm.endings import FINAL_STATES

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_EXIT_SECONDS = 5.0

_log = logging.getLogger(__name__)


def is_over(state: JobState | None) -> bool:
    return state is None or state.name in FINAL_STATES


class Queue:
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

    def wait_until_over(self, job_ids: Sequence[str]) -> None:
        """Give jobs that are on their way out a few seconds."""
        deadline = time.monotonic() + _EXIT_SECONDS
        self._ask()
        while time.monotonic() < deadline and not all(
            is_over(self._states.get(i)) for i in job_ids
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
