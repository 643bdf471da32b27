"""What a traceback or a native stack says about where a failure happened."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Sequence

from k2scale.probe.diagnose.rules import phrases
from k2scale.symbols import function_of_check

# Callers come before the operations that they use, so the first match is what the user asked for.
_OPERATIONS = (
    "nbest",
    "rnnt_decode",
    "rnnt_loss",
    "ctc_loss",
    "shortest_path",
    "remove_epsilon",
    "determinize",
    "compose",
    "intersect_dense_pruned",
    "intersect_dense",
    "intersect_device",
    "intersect",
    "ctc_topo",
    "connect",
    "arc_sort",
    "top_sort",
    "get_tot_scores",
    "get_incoming_arcs",
    "index_fsa",
    "index",
    "serialize",
)
# k2's functions whose work is measured under another name.
_OTHER_NAMES = {
    **dict.fromkeys(["as_dict", "from_dict", "fsa_to_tensor", "fsa_vec_to_tensor"], "serialize"),
    **dict.fromkeys(["from_lattice", "random_paths"], "nbest"),
    "ctc_graph": "ctc_loss",
    "multi_graph_dense_intersect_pruned": "intersect_dense_pruned",
    "multi_graph_dense_intersect": "intersect_dense",
    "mutual_information": "rnnt_loss",
    "rnnt_decoding": "rnnt_decode",
}
_CALLS = {**{name: name for name in _OPERATIONS}, **_OTHER_NAMES}
_NAMES = {call.replace("_", ""): name for call, name in _CALLS.items()}
_IN_FUNCTION = r"\.py\"?[,:\s]*(?:line\s*)?\d+,?\s*in\s*"
_CALL = re.compile(
    rf"(?:\b_?k2(?:host)?(?:\.Fsa|\.ragged)?(?:\.|::)|\bk2[/\\][\w/\\]+{_IN_FUNCTION}_?)"
    f"({'|'.join(name.replace('_', '_?') for name in _CALLS)})",
    re.IGNORECASE,
)
# A module that has an operation's name holds its methods and helpers, but for one in nbest.py.
_MODULE = re.compile(rf"\bk2[/\\]({'|'.join(_CALLS)}){_IN_FUNCTION}(?!whole_lattice)\w")
# A kernel has no stack, and these files hold one operation each.
_KERNEL_FILE = re.compile(r"csrc/(intersect_dense(?:_pruned)?|rnnt_decode)\.cu")
_FUNCTION = re.compile(r"\bk2(?:host)?::(?:\w+(?:<[^<>]*>)?::)*(\w+)(?:<[^()]*>)?\(")
# These report or allocate for every operation, and so do not tell one failure from another.
_COMMON_HELPERS = ("Init", "Array1", "Ragged", "GetStackTrace", "NewRegion", "Allocate")
_MOST_FUNCTIONS = 32
_ANNOUNCEMENTS = (
    ("remove_epsilon", phrases(r"remov\w+[_\s]epsilon")),
    ("determinize", phrases(r"\b(?:fst)?determiniz")),
    ("compose", phrases(r"\bcompos(?:e|ing)\b|Intersecting L and G")),
    ("connect", phrases(r"Connecting H?LG")),
    ("arc_sort", phrases(r"Arc sorting")),
    # A name of one word is too common, and one before a decimal is a metric of a training log.
    *(
        (name, phrases(rf"\b{name.replace('_', '[-_]? ')}\b(?!\W*(?:\d+\.\d|nan|inf|tensor))"))
        for name in _OPERATIONS
        if "_" in name
    ),
)
_FINISHED = phrases(r"\b(?:after|sav(?:ed|ing)|done|finished|completed?|took)\b")
PROGRESS_LINES = 3
"""A script may print a line or two after it announces a step."""


class StackHint(Enum):
    """What the program was doing, with the pattern that shows it in a stack."""

    SCORING = r"state_batches|StateBatches|entering_arc|incoming_arcs|forward_scores|Transposable"
    SPARSE = r"scipy[/\\.]sparse|cusparse"
    GRAPH_SCRIPT = r"compile_h?lg"
    TRAINING = r"train\w*\.py|mmi\w*\.py|_loss\b"
    DECODING = r"decod\w*\.py|rescor\w*\.py"
    IMPORTING = r"importlib\._bootstrap|line \d+, in \S+\s+(?:from \S+ )?import \S"


@dataclass(frozen=True)
class Stack:
    operations: frozenset[str] = frozenset()
    hints: frozenset[StackHint] = frozenset()
    functions: tuple[str, ...] = ()
    """k2's C++ functions, without class or arguments, innermost first."""
    source: str = ""
    """The line of code in the innermost frame."""
    checked_in: str = ""
    """The function that holds the failed check, or that launched its kernel."""

    def __or__(self, other: Stack) -> Stack:
        functions = tuple(dict.fromkeys(self.functions + other.functions))[:_MOST_FUNCTIONS]
        operations, hints = self.operations | other.operations, self.hints | other.hints
        source, checked_in = other.source or self.source, self.checked_in or other.checked_in
        return Stack(operations, hints, functions, source, checked_in)

    @property
    def operation(self) -> str | None:
        """The outermost k2 operation."""
        return next((name for name in _OPERATIONS if name in self.operations), None)

    @property
    def in_shortest_path(self) -> bool:
        """In its own code, and not in the scoring that it calls first."""
        return "shortest_path" in self.operations and StackHint.SCORING not in self.hints


@lru_cache(maxsize=512)
def read_frame(text: str) -> Stack:
    checked_in = function_of_check(text)
    calls = _CALL.findall(f"{text} {checked_in}") + _MODULE.findall(text)
    calls += _KERNEL_FILE.findall(text)
    names = frozenset(_NAMES[call.replace("_", "").lower()] for call in calls)
    functions = tuple(name for name in _FUNCTION.findall(text) if name not in _COMMON_HELPERS)
    return Stack(names, _hints(text), functions, checked_in=checked_in)


def read_progress(lines: Sequence[str]) -> Stack:
    """Guess from the last lines that a script logged, for a failure that left no stack."""
    for line in reversed(lines):
        if _FINISHED.search(line):
            break
        announced = {name for name, pattern in _ANNOUNCEMENTS if pattern.search(line)}
        if operations := read_frame(line).operations | announced:
            return Stack(operations, _hints(line))
        if "shape" in line:  # of a step's result
            break
    return Stack(hints=_hints("".join(lines[-1:])))


def _hints(text: str) -> frozenset[StackHint]:
    return frozenset(hint for hint in StackHint if re.search(hint.value, text))
