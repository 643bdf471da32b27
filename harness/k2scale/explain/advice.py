"""What to do about a failure, given its kind and where it happened."""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import Enum

from k2scale.atlas.known import Summary
from k2scale.explain.card import advise_on_card
from k2scale.explain.known import (
    advise_on_axes,
    advise_on_limit,
    advise_on_memory,
    advise_on_operation,
)
from k2scale.explain.log import LogFinding
from k2scale.probe.diagnose import rules
from k2scale.probe.diagnose.rules import Cause, Diagnosis
from k2scale.probe.diagnose.stack import Stack, StackHint


class _Work(Enum):
    """What the program was doing, with the way to make that smaller."""

    GRAPH = "Prune G"
    TOPOLOGY = "Use fewer tokens"
    BATCH = "Put fewer or shorter utterances in a batch (--max-duration in icefall)"
    SEARCH = "Use a smaller batch, shorter recordings or a smaller graph"
    SPARSE = "Use smaller matrices"
    OTHER = "Use a smaller input"


_BEFORE_H = ("determinize", "remove_epsilon")
_ON_BATCHES = (
    "index_fsa",
    "intersect_dense",
    "get_tot_scores",
    "get_incoming_arcs",
    "ctc_loss",
    "rnnt_loss",
)
_SEARCHES = ("intersect_dense_pruned", "intersect_device", "shortest_path", "rnnt_decode")
_HALVE_THE_INPUT = "Run it on half the input: a failure that goes away points to size."
_FIND_THE_KERNEL = "Run it with CUDA_LAUNCH_BLOCKING=1 and K2_SYNC_KERNELS=1, or on the CPU."
_TRY_THE_MACHINE = "Look for `Xid` lines in `dmesg`, run `k2scale doctor`, and try another card."
_MATCH_THE_BUILD = "Install a build that matches your torch and CUDA; see `k2scale doctor`."
_ENDLESS = (
    "determinize never ends on a graph that cannot be determinized, as when L lacks the "
    "disambiguation symbols or G backs off by epsilon in place of #0. If a small G fails too, "
    "look there."
)
_WHILE_IMPORTING = (
    "It failed while importing a module, so the input is unlikely to be the cause. Run that import "
    "alone. If it fails again, look for a low `ulimit -v`, or for a library that was built for "
    "another torch or C++ runtime; if not, try the imports in another order."
)
_BY_RULE = {
    rules.UNFINISHED: ["See whether the process still runs and grows. A kill shows in `dmesg`."],
    rules.UNNAMED_MEMORY: ["The log does not say which memory: watch `free` and `nvidia-smi`."],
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
    rules.UNNAMED_RANGE: [_HALVE_THE_INPUT],
    rules.UNKNOWN_FAILURE: [_HALVE_THE_INPUT],
    rules.UNREAD_CHECK: ["k2 prints the check to stdout: capture both streams, with `2>&1`."],
    rules.ILLEGAL_ACCESS: [_FIND_THE_KERNEL, _HALVE_THE_INPUT],
    rules.ILLEGAL_INSTRUCTION: [_FIND_THE_KERNEL, _HALVE_THE_INPUT],
    rules.DEVICE_ASSERT: [_FIND_THE_KERNEL],
    rules.LAUNCH_REFUSED: [
        "Look for a batch or another axis above 65,535, for a tensor of about 2^31 elements, and "
        "for an empty one: a grid of no blocks is refused too.",
        _FIND_THE_KERNEL,
        _HALVE_THE_INPUT,
    ],
    rules.EMPTY_PIPE: [
        "Look for a kill with `dmesg -T | grep -i oom`. If there is none, run the pipe's commands "
        "one at a time, through files, to see which fails first."
    ],
    rules.GPU_FAILURE: [_FIND_THE_KERNEL],
    rules.UNCLEAR_GPU_FAILURE: [_TRY_THE_MACHINE],
    rules.CARD_FAULT: [_TRY_THE_MACHINE],
    rules.MEMORY_FAULT: [_HALVE_THE_INPUT],
    rules.DIED: ["Capture both stdout and stderr of the process that failed first."],
    rules.NO_FAILURE: [
        "If the run failed, capture both streams, with `2>&1`. A kill may show only in `dmesg`."
    ],
}


def advise(finding: LogFinding, summary: Summary) -> Iterator[str]:
    diagnosis, operation = finding.diagnosis, finding.stack.operation
    if (
        StackHint.IMPORTING in finding.stack.hints
        and not operation
        and diagnosis.cause != Cause.NOT_SIZE
    ):
        yield _WHILE_IMPORTING
        return
    yield from advise_on_card(finding)
    limits = list(advise_on_operation(finding, summary))
    yield from limits
    yield from _BY_RULE.get(diagnosis.rule, ())
    work = _work(finding.stack)
    if diagnosis.cause is Cause.OVERFLOW:
        caveat = " That alone may leave it past a limit above." if limits else ""
        yield work.value + _how_much(diagnosis) + caveat
    elif diagnosis.cause is Cause.OOM:
        yield from _about_memory(diagnosis, work)
        yield from advise_on_memory(operation, summary)
    elif diagnosis.cause is Cause.UNKNOWN and diagnosis.rule in (
        rules.EXCEPTION,
        rules.FAILED_CHECK,
    ):
        yield f"No rule knows this message. {_HALVE_THE_INPUT}"
    yield from advise_on_limit(finding, summary)
    yield from advise_on_axes(finding, summary)
    is_size = diagnosis.cause in (Cause.OVERFLOW, Cause.OOM)
    never_ended = diagnosis.cause is Cause.OOM or diagnosis.rule in (
        rules.UNFINISHED,
        rules.TIME_LIMIT,
    )
    if operation == "determinize" and never_ended:
        yield _ENDLESS
    if (
        work is _Work.GRAPH
        and (is_size or never_ended)
        and StackHint.DECODING not in finding.stack.hints
    ):
        yield "`k2scale check LANG_DIR --lm FILE` says how many n-grams would fit."


def _about_memory(diagnosis: Diagnosis, work: _Work) -> Iterator[str]:
    if diagnosis.held_by_others:
        yield "Something else holds most of the card: see who with `nvidia-smi`, and free it."
        return
    if diagnosis.fragmented:
        yield (
            "The request would have fitted in what torch had reserved, but that is fragmented. Set "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or max_split_size_mb:512 before "
            "torch 2.1."
        )
        return
    if diagnosis.free_of_cap_bytes is not None:
        yield (
            "A cap on the process refused the request, so the card may have had room. Look for "
            "torch.cuda.set_per_process_memory_fraction, or for a limit on CuPy's pool."
        )
    if diagnosis.had_room:
        yield (
            "The request is smaller than what was free, so the card was not full. Look for a cap "
            "on the process (torch.cuda.set_per_process_memory_fraction), or for another process "
            "that held the card at that moment."
        )
    if diagnosis.rule is rules.GPU_MEMORY and work in (_Work.BATCH, _Work.SEARCH, _Work.OTHER):
        yield (
            "Look at the longest utterance of the failing batch first. A batch is padded to it, "
            "so one overlong utterance can fill the card, and a smaller batch may not help."
        )
    # The request that failed is only the first that did not fit.
    yield f"{work.value}; the log does not say how much memory the whole step needs."


def _work(stack: Stack) -> _Work:
    operation = stack.operation
    if operation == "ctc_topo":
        return _Work.TOPOLOGY
    if operation in _BEFORE_H or StackHint.GRAPH_SCRIPT in stack.hints:
        return _Work.GRAPH
    if operation in _SEARCHES:
        return _Work.SEARCH
    if operation in _ON_BATCHES or StackHint.TRAINING in stack.hints:
        return _Work.BATCH
    if operation in ("compose", "connect", "arc_sort"):
        return _Work.GRAPH
    if StackHint.SPARSE in stack.hints:
        return _Work.SPARSE
    return _Work.SEARCH if StackHint.DECODING in stack.hints else _Work.OTHER


def _how_much(diagnosis: Diagnosis) -> str:
    if diagnosis.overshoot is None:
        return "; the log does not say by how much."
    percent = min(99, max(1, math.ceil(100 * (1 - 1 / diagnosis.overshoot))))
    return f": the count that overflowed must fall by at least {percent}% (derived)."
