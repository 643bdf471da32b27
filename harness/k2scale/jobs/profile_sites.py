"""From a capture's stacks to the functions that a reader would hold responsible."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

# Frames that allocate on behalf of their caller.
_PLUMBING = re.compile(
    r"(std|__gnu_cxx|__cxxabiv1|pybind11|c10|at|torch|caffe2|memray)::"
    r"|k2::(NewRegion|Region|\w*Context|Array[12]|Tensor)(::|$)"
)
_ARRAY_LIBRARIES = {"numpy", "torch", "cupy"}
_METER = "k2scale/worker/meter.py"
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]")

PythonFrame = tuple[str, str, int]
"""Function, file and line."""


@dataclass(frozen=True)
class Stack:
    """Memory that one call stack holds at the peak. Frames are innermost first."""

    bytes: int
    allocations: int
    native: Sequence[str]
    python: Sequence[PythonFrame]


@dataclass(frozen=True)
class Site:
    function: str
    caller: str
    """The Python line that led to it."""
    bytes: int
    allocations: int


@dataclass(frozen=True)
class SiteChange:
    function: str
    before_bytes: int
    after_bytes: int

    @property
    def growth(self) -> int:
        return self.after_bytes - self.before_bytes


def find_sites(stacks: Iterable[Stack]) -> list[Site]:
    """The largest first, without what the meter allocates for its own readings."""
    sizes: Counter[tuple[str, str]] = Counter()
    allocations: Counter[tuple[str, str]] = Counter()
    for stack in stacks:
        if any(file.endswith(_METER) for _, file, _ in stack.python):
            continue
        place = _blame(stack)
        sizes[place] += stack.bytes
        allocations[place] += stack.allocations
    return [Site(*place, size, allocations[place]) for place, size in sizes.most_common()]


def compare_sites(before: Iterable[Site], after: Iterable[Site]) -> list[SiteChange]:
    """By function alone, as lines move between builds. The largest change first."""
    old, new = _by_function(before), _by_function(after)
    changes = [SiteChange(name, old[name], new[name]) for name in old | new]
    return sorted((each for each in changes if each.growth), key=lambda each: -abs(each.growth))


def short_name(symbol: str) -> str:
    """`k2::Index` for `k2::Ragged<int> k2::Index<int>(k2::Ragged<int>&, int)`."""
    name, removed = symbol.replace("(anonymous namespace)::", ""), 1
    while removed:
        name, removed = _BRACKETS.subn("", name)
    words = name.partition("::{lambda")[0].split()
    return next((word for word in reversed(words) if "::" in word), " ".join(words))


def _by_function(sites: Iterable[Site]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for site in sites:
        sizes[site.function] += site.bytes
    return sizes


def _blame(stack: Stack) -> tuple[str, str]:
    """The nearest C++ function that is no allocator, or else the Python function."""
    names = map(short_name, stack.native)
    native = next((name for name in names if "::" in name and not _PLUMBING.match(name)), None)
    if not stack.python:
        return native or "(no Python frame)", ""
    own = (each for each in stack.python if _ARRAY_LIBRARIES.isdisjoint(PurePath(each[1]).parts))
    function, file, line = next(own, stack.python[0])
    path = PurePath(file)
    module = path.name.removesuffix(".py").removeprefix("<frozen ").removesuffix(">")
    return native or f"{module}.{function}", f"{path.name}:{line} {function}"
