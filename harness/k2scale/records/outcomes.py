"""The words for how a run ended, and for how a figure is known."""

from __future__ import annotations

from enum import Enum


class Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Outcome(Word):
    OK = "ok"
    OVERFLOW = "overflow"
    OOM = "oom"
    TIMEOUT = "timeout"
    WRONG = "wrong"
    CRASH = "crash"
    ERROR = "error"
    UNSUPPORTED = "unsupported"

    @property
    def is_wall(self) -> bool:
        """It depends on the budget."""
        return self in (Outcome.OOM, Outcome.TIMEOUT)

    @property
    def is_fault(self) -> bool:
        """It failed, and no larger budget would have helped."""
        return self is not Outcome.OK and not self.is_wall


class Basis(Word):
    MEASURED = "measured"
    DERIVED = "derived"
    PREDICTED = "predicted"


class Phase(Word):
    IMPORT = "import"
    SETUP = "setup"
    RUN = "run"
    CHECK = "check"
    DONE = "done"


class KillReason(Word):
    MEMORY = "memory"
    DEADLINE = "deadline"
    KERNEL_OOM = "kernel-oom"
