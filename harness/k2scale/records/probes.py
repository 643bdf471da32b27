"""One run of a workload at one size."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, ClassVar, Dict, List, Optional

from k2scale.records.conditions import Conditions, Counts, new_id, now
from k2scale.records.outcomes import KillReason, Outcome, Phase

# Less than the context of one more process. An idle H100 shows about 9 MB.
_IDLE_CARD_BYTES = 128 * 2**20


@dataclass(frozen=True)
class PythonLine:
    """The innermost line of the user's own code. Other records have these two fields as well."""

    python_line: Optional[str] = None
    """`FILE:LINE`, with no folder but that of a package."""
    python_call: Optional[str] = None
    """The source that stands there."""


@dataclass(frozen=True)
class Evidence:
    """Why a probe got its outcome."""

    summary: str = ""
    rule: Optional[str] = None
    line: Optional[str] = None
    """The line of output that the rule matched."""
    decoded_size: Optional[int] = None
    """The true count that overflowed, where the message determines it."""
    overshoot: Optional[float] = None
    """The failing quantity over its limit, if it wrapped once. Only ever a guess."""
    exception: Optional[str] = None
    stdout: str = ""
    stderr: str = ""
    python_line: Optional[str] = None
    python_call: Optional[str] = None
    launched_by: Optional[str] = None
    """In a synchronized probe, the function of k2 in which its CUDA error showed."""

    @property
    def output(self) -> str:
        """All that the failure printed or raised."""
        return "\n".join(filter(None, (self.line, self.stdout, self.stderr, self.exception)))

    @property
    def wording(self) -> str:
        """The failure's message, less its numbers."""
        return re.sub(r"-?[0-9][0-9,]*", "", self.line or "")


@dataclass(frozen=True)
class Step:
    """One named part of an operation, such as `determinize` in the pipeline."""

    name: str
    seconds: Optional[float] = None
    """None when the probe ended inside this step."""
    peak_bytes: Optional[int] = None
    resident_bytes: Optional[int] = None
    counts: Counts = field(default_factory=dict)


@dataclass(frozen=True)
class Probe:
    KIND: ClassVar[str] = "probe"

    conditions: Conditions
    size: int
    outcome: Outcome
    phase: Phase = Phase.DONE
    """Where the child was when it ended."""
    exit_status: Optional[int] = None
    signal: Optional[str] = None
    kill_reason: Optional[KillReason] = None
    checked: bool = False
    seconds: Optional[float] = None
    """The operation alone; None unless it finished."""
    waited_seconds: float = 0.0
    """How much of that the operation spent waiting for a busy CPU."""
    setup_seconds: Optional[float] = None
    wall_seconds: float = 0.0
    """What the whole probe cost."""
    peak_bytes: Optional[int] = None
    """Resident memory that the operation added to its inputs, at its peak."""
    resident_bytes: Optional[int] = None
    """The whole process's peak over set-up and operation: what the budget is held against."""
    setup_bytes: Optional[int] = None
    """The whole process's peak over set-up."""
    counts: Counts = field(default_factory=dict)
    """Read from the result."""
    expected_counts: Counts = field(default_factory=dict)
    """From the workload's `counts`, so known for a failed probe too."""
    steps: List[Step] = field(default_factory=list)
    gpu: Dict[str, Any] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    import_bytes: Optional[int] = None
    """What a fresh process holds once it has imported the libraries. A probe is a fork of one,
    and its own figures leave out the libraries' code that it never runs. None on a GPU."""
    peak_sampled: bool = False
    """The memory figures come from samples, which can miss a brief peak."""
    dependencies: List[str] = field(default_factory=list)
    """Digests of the files and variables that it read. Without any, it is never reused."""
    replaces_before: Optional[str] = None
    """Under --fresh, the time at which the command began."""
    id: str = field(default_factory=new_id)
    time: str = field(default_factory=now)
    synchronized: bool = False
    """It repeats a probe that ended in a CUDA error, and waits for each kernel."""

    @property
    def contended(self) -> bool:
        """Other work held the operation up, so its time is no measure of the operation."""
        return self.waited_seconds > max(0.005, 0.1 * (self.seconds or 0))

    @property
    def shared_card(self) -> bool:
        """Other processes used its card, so its time means nothing and is never shown."""
        others = self.gpu.get("foreign_bytes") or 0
        return bool(self.gpu.get("shared")) or others > _IDLE_CARD_BYTES

    @property
    def busy_seconds(self) -> float:
        """The set-up and the operation, less any wait for a busy CPU."""
        return (self.setup_seconds or 0) + (self.seconds or 0) - self.waited_seconds

    @property
    def unchecked(self) -> bool:
        """The operation finished, but its check ran out of memory or time: it may be wrong."""
        return self.outcome is Outcome.OK and self.phase is Phase.CHECK

    @property
    def workload_loaded(self) -> bool:
        """False where the build cannot run the workload at any size."""
        return self.outcome is not Outcome.UNSUPPORTED and not self._failed_in(Phase.IMPORT)

    @property
    def operation_ran(self) -> bool:
        """False where the probe ended before the operation, and so says nothing about it."""
        return self.workload_loaded and not self._failed_in(Phase.SETUP)

    @property
    def is_refused_in_setup(self) -> bool:
        """The inputs cannot be made at this size, with any budget."""
        return self.phase is Phase.SETUP and self.outcome in (Outcome.ERROR, Outcome.OVERFLOW)

    @property
    def device_peak_bytes(self) -> int | None:
        """The operation's peak memory on the device that it ran on: the card's, on a GPU."""
        peak = self.peak_bytes if self.conditions.device == "cpu" else self.gpu.get("peak_bytes")
        return peak if isinstance(peak, int) else None

    @property
    def device_held_bytes(self) -> int | None:
        """The most that the process held on its device: what `device_budget_bytes` limits."""
        held = (
            self.resident_bytes if self.conditions.device == "cpu" else self.gpu.get("held_bytes")
        )
        return held if isinstance(held, int) else None

    @property
    def device_budget_bytes(self) -> int | None:
        """--memory on the CPU. On a GPU, the card's memory, or --gpu-memory if that is less."""
        budget = self.conditions.limits
        if self.conditions.device == "cpu":
            return budget.memory_bytes
        bounds = budget.gpu_memory_bytes, self.gpu.get("total_bytes")
        return min((bound for bound in bounds if bound), default=None)

    def _failed_in(self, phase: Phase) -> bool:
        return self.outcome is not Outcome.OK and self.phase is phase
