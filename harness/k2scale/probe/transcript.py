"""The output, events and memory samples of one probe's process, and the record made of them."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import signal
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Iterable

from k2scale.probe.diagnose.ending import Ending, diagnose
from k2scale.probe.python_lines import (
    FileLine,
    frames_of_ending,
    innermost_own,
    name_line,
    read_call,
)
from k2scale.probe.sampling import ResidentSample, is_in_memory
from k2scale.records import (
    Conditions,
    Counts,
    Evidence,
    KillReason,
    Outcome,
    Phase,
    Probe,
    PythonLine,
    Step,
)
from k2scale.worker.reads import FILE, WRITTEN

_MEASURED_PHASES = (Phase.IMPORT, Phase.SETUP, Phase.RUN)
_KEPT_BYTES = 32 * 1024
_STORED_CHARACTERS = 1200
_LIBRARY_FOLDER = re.compile(
    r"(?<![\w.])/[^\s\"'():]*(?:/site-packages/|/lib/python3\.\d+/|/(?=k2/(?:csrc|python)/))"
)
# The folder in a frame of glibc's backtrace, and in one of Python's. Either may have spaces.
_NATIVE_FRAME_FOLDER = re.compile(r"(?m)^/[^(\n]*/(?=.*\[0x[0-9a-f]+\]$)")
_PYTHON_FRAME_FOLDER = re.compile(r'(?<=File ")/[^"\n]*/')
# That of a program, a shared library or a line of source, wherever it is named.
_CODE_FOLDER = re.compile(
    r"(?<![\w.:/])/(?:[^\s\"'():/]+/)+(?:(?<=/bin/)|(?=[\w+.-]+(?:\.so\b|\.\w+:\d)))"
)


class HeadAndTail:
    """The two ends of a stream of any length."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._length = 0
        self._hash = hashlib.sha256()

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-_KEPT_BYTES:]
        self._length += len(data)
        self._hash.update(data)

    @property
    def digest_of_middle(self) -> str:
        """It stands for what `text` leaves out, and is empty if that is nothing."""
        return self._hash.hexdigest()[:12] if self._length > 2 * _KEPT_BYTES else ""

    def text(self) -> str:
        dropped = self._length - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out]\n".encode() if dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace")


@dataclass
class Transcript:
    stdout: HeadAndTail = field(default_factory=HeadAndTail)
    stderr: HeadAndTail = field(default_factory=HeadAndTail)
    phase: Phase = Phase.IMPORT
    checked: bool = False
    kill_reason: KillReason | None = None
    wall_seconds: float = 0.0
    last: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The latest event of each kind."""
    baselines: dict[Phase, int] = field(default_factory=dict)
    readings: dict[Phase, dict[str, Any]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    began_ns: int = field(default_factory=time.time_ns)
    reads: set[tuple[str, str]] = field(default_factory=set)
    """The kind and name of each thing that was read or written: see worker/reads.py."""
    files_of_run: set[str] = field(default_factory=set)
    """The files that the operation was the first in its process to read or to look for."""
    memory_files: list[str] = field(default_factory=list)
    has_high_water: bool = True
    _exact: dict[Phase, int] = field(default_factory=dict)
    _sampled: dict[Phase, int] = field(default_factory=dict)
    _sampled_in_step: dict[str, int] = field(default_factory=dict)
    _file_bytes: int = 0

    def add_event(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        self.last[kind] = event
        if kind == "phase":
            self.phase, self.checked = Phase(event["name"]), event.get("checked", False)
            self.has_high_water &= not event.get("sampled")
        elif kind == "read":
            self.reads.add((event["kind"], event["name"]))
            if event["kind"] == FILE and self.phase is Phase.RUN:
                self.files_of_run.add(event["name"])
            if event["kind"] == WRITTEN and is_in_memory(event["name"]):
                self.memory_files.append(event["name"])
        elif kind == "baseline":
            self.baselines[Phase(event["phase"])] = event["bytes"] + self._file_bytes
        elif kind == "reading":
            phase, reading = Phase(event["phase"]), event["reading"]
            self.readings[phase] = reading
            if reading["paused_bytes"]:  # A script's imports are no part of the operation.
                own = reading["start_bytes"] + reading["peak_bytes"]
                self.baselines[phase] += reading["resident_bytes"] - own
        elif kind == "step":
            self._add_step(Step(**event["step"]))

    @property
    def position(self) -> tuple[Phase, int, bool, bool]:
        """It changes whenever memory begins to count toward something else."""
        return self.phase, len(self.baselines), "finished" in self.last, "parent" in self.last

    def add_sample(self, sample: ResidentSample) -> None:
        self._file_bytes = sample.file_bytes
        # Until its baseline, a phase still shows the high-water mark of the one before.
        if self.phase is Phase.RUN and Phase.RUN not in self.baselines:
            return
        peaks = self._exact if sample.exact else self._sampled
        peaks[self.phase] = max(peaks.get(self.phase, 0), sample.bytes)
        for name in (step.name for step in self.steps if step.seconds is None and not sample.exact):
            self._sampled_in_step[name] = max(self._sampled_in_step.get(name, 0), sample.bytes)

    def resident_peak(self, phase: Phase) -> int:
        return max(self._own_peak(phase), self._sampled.get(phase, 0))

    def is_sampled(self, phase: Phase) -> bool:
        return not self.has_high_water or self._sampled.get(phase, 0) > self._own_peak(phase)

    def _own_peak(self, phase: Phase) -> int:
        """The child's own reading where it lived to give one, and else its last known mark."""
        reading = self.readings.get(phase)
        own = reading["resident_bytes"] if reading else self._exact.get(phase, 0)
        return max(own, self.baselines.get(phase, 0))

    def counts(self, kind: str) -> Counts:
        return dict(self.last.get(kind, {}).get("counts", {}))

    def python_line(self, frames: Iterable[FileLine], folders: list[Path]) -> PythonLine:
        """Any edit of its file may move the line, so that file now counts as read."""
        found = innermost_own(frames)
        if not found:
            return PythonLine()
        self.reads.add((FILE, found[0]))
        return PythonLine(name_line(*found), anonymize(read_call(*found), folders) or None)

    def _add_step(self, step: Step) -> None:
        """A step is announced as it begins, and replaced as it ends."""
        begun = Step(step.name)
        if step.seconds is not None and begun in self.steps:
            own = step.resident_bytes or 0
            unseen = max(0, self._sampled_in_step.pop(step.name, 0) - own)
            self.steps[self.steps.index(begun)] = replace(
                step, peak_bytes=(step.peak_bytes or 0) + unseen, resident_bytes=own + unseen
            )
        else:
            self.steps.append(step)


def make_probe(
    seen: Transcript, conditions: Conditions, size: int, kernel_killed: bool, folders: list[Path]
) -> Probe:
    """`kernel_killed`: the kernel killed some process for memory meanwhile."""
    budget = conditions.limits.memory_bytes
    peaks = {phase: seen.resident_peak(phase) for phase in _MEASURED_PHASES}
    ending = _ending(seen, kernel_killed, max(peaks.values()) > budget)
    ending = replace(ending, gpu_budget_bytes=conditions.limits.gpu_memory_bytes)
    outcome, evidence = _outcome(ending, "finished" in seen.last)
    evidence = replace(evidence, **vars(seen.python_line(frames_of_ending(ending), folders)))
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
        peak_sampled=any(map(seen.is_sampled, _MEASURED_PHASES)),
        synchronized=ending.synchronized,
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
        synchronized="synchronized" in seen.last,
    )


def _outcome(ending: Ending, operation_finished: bool) -> tuple[Outcome, Evidence]:
    if ending.phase is Phase.DONE and not ending.over_budget:
        return Outcome.OK, Evidence()
    outcome, evidence = diagnose(ending)
    if operation_finished and not ending.over_budget and outcome.is_wall:
        lacked = "memory" if outcome is Outcome.OOM else "time"
        return Outcome.OK, Evidence(f"The result is unchecked: the check ran out of {lacked}.")
    return outcome, evidence


def _with_output(evidence: Evidence, ending: Ending, folders: list[Path]) -> Evidence:
    return replace(
        evidence,
        summary=anonymize(evidence.summary, folders),
        line=evidence.line and anonymize(evidence.line, folders),
        exception=ending.exception and anonymize(ending.exception, folders),
        stdout=anonymize(ending.stdout, folders),
        stderr=anonymize(ending.stderr, folders),
    )


def anonymize(text: str, folders: list[Path]) -> str:
    """Shorten `text`, and drop what names this machine or its user, as records get shared."""
    text = _CODE_FOLDER.sub("", _NATIVE_FRAME_FOLDER.sub("", _LIBRARY_FOLDER.sub("", text)))
    for folder in sorted(
        {*folders, Path.cwd(), Path.home()}, key=lambda folder: -len(folder.parts)
    ):
        if len(folder.parts) > 1:
            name = rf"(?<![\w.]){re.escape(str(folder))}"
            text = re.sub(rf"{name}(?![\w-])", ".", re.sub(f"{name}/", "", text))
    text = _PYTHON_FRAME_FOLDER.sub("", text)
    # A short name such as "gpu" is more often an ordinary word.
    if len(platform.node()) > 4:
        text = re.sub(rf"\b{re.escape(platform.node())}\b", "HOST", text)
    if len(text) <= 2 * _STORED_CHARACTERS:
        return text
    return f"{text[:_STORED_CHARACTERS]}\n[...]\n{text[-_STORED_CHARACTERS:]}"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
