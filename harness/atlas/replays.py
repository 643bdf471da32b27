"""Records the allocations of icefall's main calls, from which the report takes their memory."""

from __future__ import annotations

import re
from dataclasses import replace

from plan import TRACING, PlannedWorkload

from k2scale import api
from k2scale.predict.axes.space import Space, load_declaration
from k2scale.predict.memory import METHOD, model_space
from k2scale.probe.experiment import Build
from k2scale.records import Replay
from k2scale.records.store import Store

# A batch of 600 seconds. The workloads' utterances have 10 seconds, and those of MMI 20.
_BATCH, _GRAPH = 60, 30_000_000

# Each with the size of an ordinary job. A formula holds near that.
JOBS = {
    "compose-hlg": _GRAPH,
    "compose-hlg algorithm=device": _GRAPH,
    "rnnt-loss joiner=512": _BATCH,
    "ctc-loss": _BATCH,
    "intersect-dense": _BATCH,
    "intersect-dense pruned=true": _BATCH,
    "rnnt-decode": _BATCH,
    "load-graph": _GRAPH,
    "compose-lg": _GRAPH // 10,
    "determinize": _GRAPH,
    "remove-epsilon": _GRAPH,
    "connect": _GRAPH,
    "arc-sort": _GRAPH,
    "index-fsa arcs=900000 states=300001": _BATCH,
    "intersect-device": _GRAPH // 100,
    "shortest-path": _BATCH,
    "total-scores": _BATCH,
    "nbest intersect=true": _BATCH,
    "mmi-loss": _BATCH // 2,
    "rescore-lattice": _BATCH,
    "rnnt-loss loss=smoothed": _BATCH,
    "swoosh call=gradient": 365_000 * 600,
}

# These options shape a graph or a search, and are no factors of its memory. The pruned search
# frees old frames only in a long utterance, so its runs keep their length.
_HELD = {
    "compose-lg": ("order",),
    "intersect-dense pruned=true": ("frames", "states", "tokens", "max_active"),
    "rescore-lattice": ("states", "arcs"),
    "rnnt-decode": ("states",),
}


def is_of_a_job(replay: Replay) -> bool:
    """Other steps leave replays too, which are aimed at no real size."""
    workload, size = replay.conditions.workload, replay.aim[replay.size_name]
    return any(PlannedWorkload(label).is_of(workload) and JOBS[label] == size for label in JOBS)


def record_replays(build: Build, store: Store, wanted: str = "") -> None:
    """Of the jobs whose label matches `wanted`. What is already recorded is not run again."""
    stored = filter(is_of_a_job, store.read(Replay, build.info.key))
    done = [replay.conditions.workload for replay in stored if replay.method == METHOD]
    for label in filter(re.compile(wanted).search, JOBS):
        entry = PlannedWorkload(label)
        if any(map(entry.is_of, done)):
            continue
        experiment = api.make_experiment(
            entry.workload, options=entry.options, memory=TRACING.memory_bytes, results=store
        )
        declaration, options = load_declaration(build, experiment)
        space = Space.of(declaration, options, JOBS[label])
        point = {k: v for k, v in space.point.items() if k not in _HELD.get(label, ())}
        space = replace(space, axes=[axis for axis in space.axes if axis in point], point=point)
        model = model_space(build, experiment, declaration, space)
        found = model if isinstance(model, str) else model.at(space.point).formula
        print(f"{label} on {build.info.label}: {found}", flush=True)
