"""What was expected of a configuration before it ran, and whether its probes bore that out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

from k2scale.findings.answer import Answer
from k2scale.findings.deciding import decide
from k2scale.records import Options, Outcome, Probe
from k2scale.units import format_bytes


@dataclass(frozen=True)
class Expectation:
    workload: str
    options: Options
    device: str
    """`cpu` or `cuda`."""
    size: int
    source: str
    """How it is known, and for which k2."""
    needs_bytes: int
    """About what its probes hold on the device."""

    @property
    def label(self) -> str:
        settings = (f"{key}={value}".lower() for key, value in self.options.items())
        return " ".join([self.workload, *settings])

    @property
    def sizes(self) -> list[int]:
        return [self.size]

    @property
    def statement(self) -> str:
        raise NotImplementedError

    def judge(self, probes: Mapping[int, Probe]) -> tuple[Answer, str]:
        """It fails if a probe contradicts it. The text says which, or else what is missing."""
        answers = {size: self._judge(probes[size]) for size in self.sizes if size in probes}
        against = [size for size in answers if answers[size] is Answer.FAIL]
        missing = [size for size in self.sizes if answers.get(size) is not Answer.PASS]
        shown = (probes[size] for size in against or missing or self.sizes if size in probes)
        return decide(against, missing), " ".join(map(self._describe, shown))

    def _judge(self, probe: Probe) -> Answer:
        raise NotImplementedError

    def _describe(self, probe: Probe) -> str:
        return describe_probe(probe)


@dataclass(frozen=True)
class ExpectedLimit(Expectation):
    """`size` fails, and the size below it passes."""

    cause: str
    """The name of a card's limit, or else a function of k2."""
    until: int | None = None
    """The last size of a window. The size above it passes again."""

    @property
    def sizes(self) -> list[int]:
        end = [self.until, self.until + 1] if self.until else []
        return sorted({self.size - 1, self.size, *end})

    @property
    def statement(self) -> str:
        end = f" until {self.until:,}" if self.until else ""
        return f"fails from {self.size:,}{end} ({self.cause})"

    def _judge(self, probe: Probe) -> Answer:
        has_failed = probe.outcome.is_fault and probe.operation_ran
        has_passed = probe.outcome is Outcome.OK and probe.checked
        if self.size <= probe.size <= (self.until or self.size):
            return decide(failed=has_passed, missing=not has_failed)
        return decide(failed=has_failed, missing=not has_passed)


@dataclass(frozen=True)
class ExpectedMemory(Expectation):
    """What the operation adds to its inputs lies in an interval."""

    low_bytes: int
    high_bytes: int

    @property
    def statement(self) -> str:
        interval = f"{format_bytes(self.low_bytes)} to {format_bytes(self.high_bytes)}"
        return f"takes {interval} at {self.size:,}"

    def _judge(self, probe: Probe) -> Answer:
        peak = probe.device_peak_bytes
        if probe.outcome is not Outcome.OK or peak is None:
            return decide(failed=probe.outcome.is_fault and probe.operation_ran, missing=True)
        # A sample may miss a brief peak.
        may_be_low = probe.peak_sampled and self.device == "cpu"
        is_low = peak < self.low_bytes
        return decide(peak > self.high_bytes or (is_low and not may_be_low), missing=is_low)

    def _describe(self, probe: Probe) -> str:
        if probe.outcome is not Outcome.OK or probe.device_peak_bytes is None:
            return describe_probe(probe)
        return f"It took {format_bytes(probe.device_peak_bytes)}."


def describe_probe(probe: Probe) -> str:
    return f"{probe.outcome} at {probe.size:,}. {probe.evidence.summary}".strip()
