"""A workload on a build, as a search sees it: probes as observations, and a trace beside them."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import wait as wait_for
from dataclasses import replace
from typing import Sequence

from k2scale import tracing
from k2scale.errors import K2ScaleError, own_errors
from k2scale.limits.observations import Observation
from k2scale.progress import Progress
from k2scale.records import Outcome, Probe, Site, Trace
from k2scale.runner.catalog import find_workload
from k2scale.runner.experiment import Build, Experiment
from k2scale.runner.prober import Prober
from k2scale.runner.transcript import anonymize
from k2scale.tracing.libraries import library_patterns, may_run_compiled_code


class BackgroundTrace:
    """The stored trace, or one that runs beside the search. Closing it ends the tracer."""

    def __init__(self, build: Build, experiment: Experiment, libraries: Sequence[str]) -> None:
        self._build, self._experiment, self._libraries = build, experiment, libraries
        self._cancel = threading.Event()
        self._pool = ThreadPoolExecutor(max_workers=1)
        self._running: Future[list[Trace]] | None = None
        self._trace: Trace | None = None
        self.note = ""
        """Why there are no sites, in a sentence."""

    def load(self) -> None:
        self.take(tracing.stored_trace(self._build, self._experiment, self._libraries))

    def start(self, others: Sequence[Experiment] = ()) -> None:
        """Unless it is stored. `others` are traced in the same process, for later searches."""
        self.load()
        build, libraries = self._build, self._libraries
        workload = find_workload(self._experiment.workload)
        if self._trace or not may_run_compiled_code(build, workload, libraries):
            return
        library_patterns(build, workload, libraries)  # Refuses a wrong path now.
        own = self._experiment
        kept = [
            each for each in others if each.workload != own.workload and own.store and not own.fresh
        ]
        quiet = [replace(each, progress=Progress()) for each in (own, *kept)]
        self._running = self._pool.submit(
            tracing.trace_workloads, build, quiet, libraries=libraries, cancel=self._cancel
        )
        self.note = (
            "Not traced, as the search ended first. After `k2scale trace`, it also names functions "
            "and tests the sizes that only a trace would point to."
        )

    def sites(self, seconds: float | None) -> list[Site] | None:
        """None unless there is a trace within `seconds`, where None waits for it."""
        if self._running and seconds != 0 and not self._running.done():
            self._experiment.progress.doing("Waiting for the trace")
        if self._running and wait_for([self._running], seconds).done:
            running, self._running = self._running, None
            try:
                with own_errors():
                    self.take(running.result()[0])
            except K2ScaleError as error:
                self.load()  # The error may be that of another workload, traced after this one.
                if not self._trace:
                    self.note = " ".join(anonymize(f"Not traced: {error}", []).split())
        return self._trace.sites if self._trace and self._trace.outcome is Outcome.OK else None

    @property
    def finished(self) -> list[Trace]:
        return [self._trace] if self._trace else []

    def close(self) -> None:
        self._cancel.set()
        self._pool.shutdown()

    def take(self, trace: Trace | None) -> None:
        self._trace = trace
        self.note = (
            f"Not traced: {trace.summary}" if trace and trace.outcome is not Outcome.OK else ""
        )


class ProbedWorkload:
    """It keeps the probes that its observations came from."""

    def __init__(self, prober: Prober, trace: BackgroundTrace) -> None:
        self._prober, self._trace = prober, trace
        self.probes: dict[str, Probe] = {}

    def probe(self, size: int) -> Observation:
        return self._observe(self._prober.probe(size))

    def probe_again(self, size: int) -> Observation:
        return self._observe(self._prober.probe_again(size))

    def probe_briefly(self, size: int, seconds: float) -> Observation | None:
        probe = self._prober.probe_within(size, seconds)
        return self._observe(probe) if probe else None

    def traced_sites(self, wait: bool) -> list[Site] | None:
        return self._trace.sites(None if wait else 0)

    def _observe(self, probe: Probe) -> Observation:
        self.probes[probe.id] = probe
        return Observation(
            probe.size,
            probe.outcome,
            in_setup=not probe.operation_ran,
            seconds=probe.wall_seconds,
            resident_bytes=probe.device_held_bytes or 0,
            overshoot=probe.evidence.overshoot,
            probe_id=probe.id,
            wording=probe.evidence.wording,
            unchecked=probe.unchecked,
            budget_bytes=probe.device_budget_bytes,
        )
