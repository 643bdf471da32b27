"""All that the runner saw of one child, before anything is concluded from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from k2scale.records import Counts, KillReason, Phase, Step
from k2scale.runner.output import HeadAndTail
from k2scale.runner.resident import Sample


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
    _sampled: dict[Phase, int] = field(default_factory=dict)
    _sampled_with_forks: dict[Phase, int] = field(default_factory=dict)

    def add_event(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        self.last[kind] = event
        if kind == "phase":
            self.phase, self.checked = Phase(event["name"]), event.get("checked", False)
        elif kind == "baseline":
            self.baselines[Phase(event["phase"])] = event["bytes"]
        elif kind == "reading":
            self.readings[Phase(event["phase"])] = event["reading"]
        elif kind == "step":
            self._add_step(Step(**event["step"]))

    def add_sample(self, sample: Sample) -> None:
        # Until its baseline, a phase still shows the high-water mark of the one before.
        if self.phase is Phase.RUN and Phase.RUN not in self.baselines:
            return
        peaks = self._sampled_with_forks if sample.processes > 1 else self._sampled
        peaks[self.phase] = max(peaks.get(self.phase, 0), sample.bytes)

    def resident_peak(self, phase: Phase) -> int:
        """The child's own exact reading where it lived to give one, and else the samples'."""
        reading = self.readings.get(phase)
        own = reading["resident_bytes"] if reading else self._sampled.get(phase, 0)
        return max(own, self._sampled_with_forks.get(phase, 0), self.baselines.get(phase, 0))

    def counts(self, kind: str) -> Counts:
        return dict(self.last.get(kind, {}).get("counts", {}))

    def _add_step(self, step: Step) -> None:
        """A step is announced as it begins, and replaced as it ends."""
        begun = Step(step.name)
        if step.seconds is not None and begun in self.steps:
            self.steps[self.steps.index(begun)] = step
        else:
            self.steps.append(step)
