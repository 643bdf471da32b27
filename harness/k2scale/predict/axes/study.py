"""Finds the laws of the overflows of one workload on one build, and stores them."""

from __future__ import annotations

import time
from dataclasses import replace

from k2scale.errors import UnavailableError
from k2scale.predict.axes.overflows import find_bounds
from k2scale.predict.axes.samples import TooFewSamplesError
from k2scale.predict.axes.space import Space
from k2scale.predict.process import TracedHost, TracedProcess
from k2scale.predict.runs import METHOD, open_traced
from k2scale.probe.catalog import describe_workload
from k2scale.probe.experiment import Experiment, default_memory
from k2scale.probe.prober import Prober
from k2scale.records import Budget, Laws, Outcome
from k2scale.units import MIB

# Its runs are small whatever the question is, and so the laws serve every budget.
_BUDGET = Budget(1536 * MIB, 120)


def study_overflows(
    process: TracedProcess, experiment: Experiment, space: Space, libraries: tuple[str, ...]
) -> Laws:
    began, build = time.monotonic(), process.build
    options = space.options
    own = Experiment(experiment.workload, _BUDGET, options)
    with Prober(build, own) as prober:
        smallest = space.find_smallest(prober)
        first = space.prober_at(prober, smallest).probe(smallest[space.size_name])
        if not first.workload_loaded:
            raise UnavailableError(f"{build.info.label}: {first.evidence.summary}")
        held = describe_workload(prober.workload, space.held)
    conditions = replace(prober.conditions, workload=held)
    laws = Laws(conditions, space.axes, smallest, method=METHOD, added_libraries=sorted(libraries))
    # An input that no axis shrinks, such as a user's graph, comes on top.
    fixed_bytes = default_memory() if first.outcome is Outcome.OOM else first.resident_bytes or 0
    memory_bytes = min(_BUDGET.memory_bytes + fixed_bytes, default_memory())
    budget = replace(_BUDGET, memory_bytes=max(_BUDGET.memory_bytes, memory_bytes))
    try:
        experiment.progress.doing(f"Starting {build.info.label} under the tracer")
        host = TracedHost(process, prober.workload, budget)
        with open_traced(process, replace(own, limits=budget), host) as traced:
            bounds, card_bounds = find_bounds(space, traced, host, smallest, experiment)
            read = traced.dependencies.record(host.opening, *host.transcripts)
    except (TooFewSamplesError, UnavailableError) as error:
        laws = replace(laws, doubts=[f"Its overflows could not be traced. {error}"])
    else:
        rehearsals = filter(None, (bound.rehearsal for bound in bounds))
        has_failed = any(rehearsal.outcome is not Outcome.OK for rehearsal in rehearsals)
        laws = replace(
            laws,
            bounds=bounds,
            card_bounds=card_bounds,
            dependencies=read,
            libraries=host.coverage.library_names(traced=True),
            untraced=host.coverage.library_names(traced=False),
            compared_output=host.coverage.compared_output,
            doubts=host.coverage.doubts(has_failed),
        )
    laws = replace(laws, wall_seconds=time.monotonic() - began)
    if experiment.store:
        experiment.store.append(laws)
    return laws
