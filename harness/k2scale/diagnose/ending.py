"""From the way a probe ended to its outcome."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from k2scale.diagnose.rules import read_message
from k2scale.records import Evidence, KillReason, Outcome, Phase


@dataclass(frozen=True)
class Ending:
    """The facts about a probe that did not simply succeed."""

    exit_status: int | None = None
    signal: str | None = None
    kill_reason: KillReason | None = None
    phase: Phase = Phase.RUN
    exception: str | None = None
    exception_types: tuple[str, ...] = ()
    stdout: str = ""
    stderr: str = ""
    over_budget: bool = False
    gpu: dict[str, Any] = field(default_factory=dict)


def diagnose(ending: Ending) -> tuple[Outcome, Evidence]:
    found: dict[Outcome, Evidence] = {}
    lines = [line for line in f"{ending.stdout}\n{ending.stderr}".splitlines() if "[F]" in line]
    lines += [line for line in (ending.exception or "").splitlines() if not line.startswith(" ")]
    for line in lines:
        reading = read_message(line)
        if reading:
            evidence = Evidence(
                reading.summary, reading.rule, line, reading.size, reading.overshoot
            )
            found.setdefault(reading.outcome, evidence)
    if Outcome.OVERFLOW in found:
        return Outcome.OVERFLOW, found[Outcome.OVERFLOW]
    if ending.kill_reason is KillReason.DEADLINE:
        return Outcome.TIMEOUT, Evidence("It passed its deadline.", "deadline")
    if ending.kill_reason or ending.over_budget:
        return Outcome.OOM, Evidence("It passed its memory budget.", "over-budget")
    for outcome in (Outcome.OOM, Outcome.UNSUPPORTED, Outcome.ERROR):
        if outcome in found:
            return outcome, found[outcome]
    last = (ending.exception or "").strip().rpartition("\n")[2]
    if "AssertionError" in ending.exception_types and ending.phase is Phase.CHECK:
        return Outcome.WRONG, Evidence(last, "wrong-result")
    if {"NotImplementedError", "ImportError"} & set(ending.exception_types):
        return Outcome.UNSUPPORTED, Evidence(last, "not-implemented")
    if ending.exception:
        return Outcome.ERROR, Evidence(last, "exception")
    return Outcome.CRASH, Evidence(f"It ended with {ending.signal or ending.exit_status}.", "died")
