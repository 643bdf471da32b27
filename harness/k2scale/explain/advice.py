"""What to do about a failure, given its kind and where it happened."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto

from k2scale.chronology import build_order
from k2scale.diagnose import rules
from k2scale.diagnose.rules import Cause
from k2scale.diagnose.stack import Mark, Stack
from k2scale.explain.log import Finding
from k2scale.forecast.summary import KnownLimit
from k2scale.records import Basis


class _Work(Enum):
    GRAPH = auto()
    TOPOLOGY = auto()
    BATCH = auto()
    SEARCH = auto()
    SPARSE = auto()
    OTHER = auto()


_BEFORE_H = ("determinize", "remove_epsilon")
_ON_BATCHES = ("index_fsa", "intersect_dense", "get_tot_scores", "get_incoming_arcs")
_SEARCHES = ("intersect_dense_pruned", "intersect_device", "shortest_path")
_SHRINK = {
    _Work.GRAPH: "Prune G",
    _Work.TOPOLOGY: "Use fewer tokens",
    _Work.BATCH: "Shrink the batch (--max-duration in icefall)",
    _Work.SEARCH: "Narrow the beams, or shrink the batch",
    _Work.SPARSE: "Work on blocks of rows, or give the matrices int64 indices",
    _Work.OTHER: "Shrink the graph or the batch",
}
_HALVE_THE_INPUT = "Run it on half the input: a failure that goes away points to size."
_FIND_THE_KERNEL = "Run it with CUDA_LAUNCH_BLOCKING=1 and K2_SYNC_KERNELS=1, or on the CPU."
_MATCH_THE_BUILD = "Install a build that matches your torch and CUDA; see `k2scale doctor`."
_BY_RULE = {
    rules.ALLOCATION_CAP: ["If the machine has that much memory, raise K2_MAX_CPU_MEM_ALLOCATE."],
    rules.KILLED: ["Confirm it with `dmesg -T | grep -i oom`, or `sacct -j JOB -o State,MaxRSS`."],
    rules.JOB_OOM: ["Ask for more memory: --mem in Slurm, --memory in Docker."],
    rules.UNINITIALISED_SIZE: [
        "Look for NaN or infinite scores in the lattice. Pruning the graph will not help."
    ],
    rules.COMPILER: ["If the compiler was killed, build with fewer jobs, such as `make -j1`."],
    rules.TIME_LIMIT: ["Ask for more time; `k2scale scale` shows how it grows with size."],
    rules.BEAM_REDUCED: ["To keep the full beam, shrink the batch."],
    rules.NO_CUDA: [_MATCH_THE_BUILD],
    rules.NO_KERNELS: [_MATCH_THE_BUILD],
    rules.IMPORT_FAILED: ["Check that it is installed, and built for this Python and torch."],
    rules.CARD_TAKEN: ["See who holds the card with `nvidia-smi`."],
    rules.SUSPECT_SIZE: [_HALVE_THE_INPUT],
    rules.UNREAD_CHECK: ["k2 prints the check to stdout: capture both streams, with `2>&1`."],
    rules.ILLEGAL_ACCESS: [_FIND_THE_KERNEL, _HALVE_THE_INPUT],
    rules.DEVICE_ASSERT: [_FIND_THE_KERNEL],
    rules.GPU_FAILURE: [_FIND_THE_KERNEL],
    rules.MEMORY_FAULT: ["A count past 2^32 can end like this, with no message.", _HALVE_THE_INPUT],
    rules.DIED: ["Capture both stdout and stderr of the process that failed first."],
    rules.NO_FAILURE: ["Capture both streams, with `2>&1`. A kill may show only in `dmesg`."],
}


def advise(finding: Finding) -> list[str]:
    rule = finding.reading.rule
    advice = list(_BY_RULE.get(rule, ()))
    if rule.cause not in (Cause.OVERFLOW, Cause.OOM):
        return advice
    if finding.reading.crowded:
        return ["Something else holds most of the card: see who with `nvidia-smi`, and free it."]
    work = _work(finding.stack)
    advice.append(_SHRINK[work] + _how_much(finding))
    advice += _about_topology(finding.stack, work)
    if finding.stack.operation == "determinize" and rule.cause is Cause.OOM:
        advice.append(
            "determinize grows without end when L lacks disambiguation symbols: "
            "if a small G fails too, check the lexicon."
        )
    if work is _Work.GRAPH:
        advice.append("`k2scale check LANG_DIR --lm FILE` says how many n-grams would fit.")
    return advice


def _work(stack: Stack) -> _Work:
    operation = stack.operation
    if operation == "ctc_topo":
        return _Work.TOPOLOGY
    if operation in _BEFORE_H or Mark.GRAPH_SCRIPT in stack.marks:
        return _Work.GRAPH
    if operation in _SEARCHES:
        return _Work.SEARCH
    if operation in _ON_BATCHES or Mark.TRAINING in stack.marks:
        return _Work.BATCH
    if operation in ("compose", "connect", "arc_sort"):
        return _Work.GRAPH
    if Mark.SPARSE in stack.marks:
        return _Work.SPARSE
    return _Work.SEARCH if Mark.DECODING in stack.marks else _Work.OTHER


def _how_much(finding: Finding) -> str:
    reading = finding.reading
    if reading.overshoot is None:
        return "; the log does not say by how much."
    percent = min(99, max(1, math.ceil(100 * (1 - 1 / reading.overshoot))))
    what = "memory in use" if reading.rule.cause is Cause.OOM else "count that overflowed"
    return f": the {what} must fall by at least {percent}% (derived)."


def _about_topology(stack: Stack, work: _Work) -> list[str]:
    modified = "k2.ctc_topo(..., modified=True), whose arcs grow with the tokens, not their square"
    if work is _Work.TOPOLOGY:
        return [f"Or use {modified}."]
    if stack.operation in _BEFORE_H:
        return ["The modified topology will not help, as this step comes before H is used."]
    if stack.operation in ("compose", "index_fsa", "intersect_dense", "intersect_dense_pruned"):
        return [f"If the graph is built on the standard CTC topology, try {modified}."]
    return []


def advise_on_builds(rule: str, operation: str | None, limits: Sequence[KnownLimit]) -> str | None:
    """Say what the records show for the workload that is most like the failure."""
    limits = [limit for limit in limits if limit.package == "k2"]
    failing = [limit for limit in limits if limit.rule == rule and limit.size is not None]
    if not failing:
        return None
    stem = (operation or "").replace("_", "-")
    related = [limit for limit in failing if stem and limit.workload.startswith(stem)] or failing
    like = min(related, key=lambda limit: (limit.basis is not Basis.MEASURED, _subject(limit)))
    history = [limit for limit in limits if _subject(limit) == _subject(like)]
    history.sort(key=lambda limit: build_order(limit.package, limit.version, limit.date))
    failed = [limit for limit in history if limit in failing][-1]
    size = failed.size or 0
    passing = [limit for limit in history if (limit.largest_ok or 0) >= size]
    later = [limit for limit in passing if history.index(limit) > history.index(failed)]

    record = f"{_subject(like)} fails this way at {size:,} on {failed.version} ({failed.basis})"
    if later:
        return f"Move to {later[0].version} or later: {record}, and passes there."
    if passing:
        return f"Only older builds are known to pass, up to {passing[-1].version}: {record}."
    return f"No recorded build, up to {history[-1].version}, is known to pass: {record}."


def _subject(limit: KnownLimit) -> str:
    settings = [f"{key}={value}" for key, value in sorted(limit.options.items())]
    return " ".join([limit.workload, *settings]) + ("" if limit.device == "cpu" else " on a GPU")
