"""Finds the laws of one workload on one build, and stores them."""

from __future__ import annotations

import time
from dataclasses import replace

from k2scale.errors import UnavailableError
from k2scale.predict.axes.memory import AS_IF_LARGE, measure_memory
from k2scale.predict.axes.overflows import find_bounds
from k2scale.predict.axes.samples import TooFewSamplesError
from k2scale.predict.axes.space import Space
from k2scale.predict.process import TracedHost, TracedProcess
from k2scale.predict.runs import METHOD, open_traced
from k2scale.probe.catalog import describe_workload
from k2scale.probe.experiment import Experiment
from k2scale.probe.prober import Prober
from k2scale.records import Budget, Laws, Outcome
from k2scale.units import MIB

# Its runs are small whatever the question is, and so the laws serve every budget.
_BUDGET = Budget(1536 * MIB, 120)
# A probe that was aimed too high should end soon.
_PROBE_BUDGET = Budget(1024 * MIB, 10)
# Threads that spin would take most of a small probe's time on a busy machine.
_NO_SPINNING = {"OMP_WAIT_POLICY": "passive"}


class Studies:
    """They share one traced process."""

    def __init__(
        self, process: TracedProcess, experiment: Experiment, libraries: tuple[str, ...]
    ) -> None:
        self._process, self._build = process, process.build
        self._experiment, self._libraries = experiment, libraries

    def run(self, space: Space) -> Laws:
        began, progress = time.monotonic(), self._experiment.progress
        options = space.options_at(space.point)
        own = Experiment(self._experiment.workload, _BUDGET, {**space.fixed, **options})
        with self._open(own, {}) as prober:
            smallest = space.find_smallest(prober)
            first = space.prober_at(prober, smallest).probe(smallest[space.size_name])
            if not first.workload_loaded:
                raise UnavailableError(f"{self._build.info.label}: {first.evidence.summary}")
            held = describe_workload(prober.workload, space.held)
            laws = Laws(
                replace(prober.conditions, workload=held), space.axes, smallest, method=METHOD
            )
            laws = self._with_bounds(laws, space, own, prober)
            with self._open(own, AS_IF_LARGE) as large:
                probers = large, prober
                memory, surprise = measure_memory(space, probers, smallest, laws.bounds, progress)
        doubts = [*laws.doubts, *filter(None, [surprise])]
        laws = replace(laws, memory=memory, doubts=doubts, wall_seconds=time.monotonic() - began)
        if self._experiment.store:
            self._experiment.store.append(laws)
        return laws

    def _open(self, own: Experiment, variables: dict[str, str]) -> Prober:
        build = replace(self._build, env={**self._build.env, **_NO_SPINNING, **variables})
        return Prober(build, replace(own, limits=_PROBE_BUDGET))

    def _with_bounds(self, laws: Laws, space: Space, own: Experiment, plain: Prober) -> Laws:
        build, workload, progress = self._build, plain.workload, self._experiment.progress
        laws = replace(laws, added_libraries=sorted(self._libraries))
        try:
            progress.doing(f"Starting {build.info.label} under the tracer")
            host = TracedHost(self._process, workload, _BUDGET)
            with open_traced(self._process, own, host) as prober:
                bounds = find_bounds(space, prober, host, laws.smallest, progress)
                read = prober.dependencies.record(host.opening, *host.transcripts)
        except (TooFewSamplesError, UnavailableError) as error:
            return replace(laws, doubts=[f"Its overflows could not be traced. {error}"])
        has_failed = any(
            bound.rehearsal and bound.rehearsal.outcome is not Outcome.OK for bound in bounds
        )
        return replace(
            laws,
            bounds=bounds,
            dependencies=read,
            libraries=host.coverage.library_names(traced=True),
            untraced=host.coverage.library_names(traced=False),
            doubts=host.coverage.doubts(has_failed),
        )
