"""Counts of the instructions that an operation executes. A busy machine does not change them."""

from __future__ import annotations

import contextlib
from collections import defaultdict

from k2scale.errors import BadInputError, UnavailableError
from k2scale.predict.process import TracedHost, TracedProcess
from k2scale.predict.runs import failure_words, open_traced, reusable
from k2scale.probe.catalog import find_workload
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.probe.reuse import was_disturbed
from k2scale.records import InstructionCount

_METHOD = 1


class InstructionCounter:
    """Of one workload on one build. It starts the process only for a count that it lacks."""

    def __init__(self, process: TracedProcess, experiment: Experiment) -> None:
        self.process, self._experiment = process, experiment
        self._known: dict[int, list[InstructionCount]] = defaultdict(list)
        for stored in reusable(InstructionCount, process.build, experiment):
            if stored.method == _METHOD:
                self._known[stored.size].append(stored)
        self._fork: tuple[TracedHost, Prober] | None = None
        self._held = contextlib.ExitStack()

    def __enter__(self) -> InstructionCounter:
        return self

    def __exit__(self, *_: object) -> None:
        """Leave the process free for another workload."""
        self._fork = None
        self._held.close()

    def count(self, size: int, repeat: int = 0) -> InstructionCount:
        """Each `repeat` is a run of its own. Raises UnavailableError where there is no tracer."""
        while len(self._known[size]) <= repeat:
            self._known[size].append(self._run(size))
        return self._known[size][repeat]

    def _run(self, size: int) -> InstructionCount:
        experiment, (host, prober) = self._experiment, self._fork or self._open()
        experiment.progress.doing(f"Counting {prober.workload.name} at size {size:,}")
        probe, report = host.trace(prober, size)
        read = prober.dependencies.record(host.opening, *host.transcripts)
        is_lasting = report or (probe.operation_ran and not was_disturbed(probe))
        found = InstructionCount(
            prober.conditions,
            size,
            probe.outcome,
            report.instructions if report else 0,
            "" if report else failure_words(probe),
            report.blocks if report else 0,
            probe.wall_seconds,
            _METHOD,
            read if is_lasting else [],
        )
        if experiment.store:
            experiment.store.append(found)
        if not report:  # The fork has ended, and the next must be warmed up too.
            self.__exit__()
        return found

    def _open(self) -> tuple[TracedHost, Prober]:
        asked = self._experiment
        asked.progress.doing(f"Starting {self.process.build.info.label} under the tracer")
        host = TracedHost(self.process, find_workload(asked.workload), asked.limits, counting=True)
        self._held.enter_context(self.process.turn)
        try:
            prober = open_traced(
                self.process, Experiment(asked.workload, asked.limits, asked.options), host
            )
        except BadInputError as error:
            raise UnavailableError(str(error)) from error
        self._fork = host, self._held.enter_context(prober)
        # A first run also binds symbols and fills caches.
        host.trace(prober, prober.smallest)
        return self._fork
