"""From what was seen of a child to the record of a probe."""

from __future__ import annotations

import os
import signal
from dataclasses import replace
from pathlib import Path

from k2scale.diagnose.ending import Ending, diagnose
from k2scale.records import Conditions, Evidence, KillReason, Outcome, Phase, Probe
from k2scale.runner.output import for_the_record
from k2scale.runner.transcript import Transcript

_MEASURED_PHASES = (Phase.IMPORT, Phase.SETUP, Phase.RUN)
_OUT_OF_RESOURCES = (Outcome.OOM, Outcome.TIMEOUT)


def judge(
    seen: Transcript, conditions: Conditions, size: int, kernel_killed: bool, folders: list[Path]
) -> Probe:
    """`kernel_killed`: the kernel killed some process for memory meanwhile."""
    budget = conditions.limits.memory_bytes
    peaks = {phase: seen.resident_peak(phase) for phase in _MEASURED_PHASES}
    ending = _ending(seen, kernel_killed, max(peaks.values()) > budget)
    outcome, evidence = _outcome(ending, "finished" in seen.last)
    baseline = seen.baselines.get(Phase.RUN)
    return Probe(
        conditions=conditions,
        size=size,
        outcome=outcome,
        phase=Phase.RUN if ending.over_budget and "finished" in seen.last else seen.phase,
        exit_status=ending.exit_status,
        signal=ending.signal,
        kill_reason=ending.kill_reason,
        checked=seen.checked or outcome is Outcome.WRONG,
        seconds=seen.last.get("finished", {}).get("seconds"),
        waited_seconds=seen.readings.get(Phase.RUN, {}).get("waited_seconds", 0.0),
        setup_seconds=seen.readings.get(Phase.SETUP, {}).get("seconds"),
        wall_seconds=seen.wall_seconds,
        peak_bytes=None if baseline is None else max(0, peaks[Phase.RUN] - baseline),
        resident_bytes=max(peaks.values()) or None,
        setup_bytes=peaks[Phase.SETUP] or None,
        counts=seen.counts("observed"),
        expected_counts=seen.counts("expected"),
        steps=seen.steps,
        gpu=dict(ending.gpu),
        evidence=_with_output(evidence, ending, folders),
    )


def _ending(seen: Transcript, kernel_killed: bool, over_budget: bool) -> Ending:
    # With no word from the server, it died itself, and took the child along.
    status = seen.last.get("exited", {}).get("status", int(signal.SIGKILL))
    killer = _signal_name(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else None
    reason = seen.kill_reason if killer == "SIGKILL" else None
    if killer == "SIGKILL" and not reason and kernel_killed:
        reason = KillReason.KERNEL_OOM
    failure = seen.last.get("failed", {})
    gpu = seen.last.get("gpu", {}).get("facts", {})
    return Ending(
        exit_status=None if killer else os.WEXITSTATUS(status),
        signal=killer,
        kill_reason=reason,
        phase=seen.phase,
        exception=failure.get("exception"),
        exception_types=tuple(failure.get("types", ())),
        stdout=seen.stdout.text(),
        stderr=seen.stderr.text(),
        over_budget=over_budget or bool(gpu.get("over_budget")),
        gpu=gpu,
    )


def _outcome(ending: Ending, operation_finished: bool) -> tuple[Outcome, Evidence]:
    if ending.phase is Phase.DONE and not ending.over_budget:
        return Outcome.OK, Evidence()
    outcome, evidence = diagnose(ending)
    if operation_finished and not ending.over_budget and outcome in _OUT_OF_RESOURCES:
        lacked = "memory" if outcome is Outcome.OOM else "time"
        return Outcome.OK, Evidence(f"The result is unchecked: the check ran out of {lacked}.")
    return outcome, evidence


def _with_output(evidence: Evidence, ending: Ending, folders: list[Path]) -> Evidence:
    return replace(
        evidence,
        summary=for_the_record(evidence.summary, folders),
        line=evidence.line and for_the_record(evidence.line, folders),
        exception=ending.exception and for_the_record(ending.exception, folders),
        stdout=for_the_record(ending.stdout, folders),
        stderr=for_the_record(ending.stderr, folders),
    )


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
