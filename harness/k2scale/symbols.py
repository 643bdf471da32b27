"""Readable names for demangled C++ symbols, and for the code that made an allocation."""

from __future__ import annotations

import itertools
import re
from pathlib import PurePath
from typing import NamedTuple, Sequence, Tuple

Frame = Tuple[str, str, int]
"""Function, file and line. A native one has the line 0 unless its library has line numbers."""

_OPERATOR = re.compile(r"(?<=\boperator)(\(\)|\[\]|<<?=?|>>?=?|->)")
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)|\[[^\[\]]*\]")
# nvcc names a lambda's parent as `__nv_dl_tag<TYPE, &PARENT, NUMBER>`.
_NVCC_PARENT = re.compile(r"__nv_dl_tag<.*?, &\(?(.*)")
# `[F] FILE:LINE:SIGNATURE [with TYPES] Check failed`. Older builds put the line last.
_CHECKED_IN = re.compile(
    r"\[F\] \S+?\.(?:h|cuh?|cc):(?:\d+:)?(.*?\))(?: ?const)?(?: ?\[with|:\d| ?Check)"
)
# In a signature, gcc writes that parent without its namespace, and a function without the `&`.
_NVCC_TAG = re.compile(r"__nv_dl_\w*tag<(.*)")
_LONGEST_TEMPLATE = 24
# Frames that allocate on behalf of their caller.
_PLUMBING = re.compile(
    r"(std|__gnu_cxx|__cxxabiv1|pybind11|c10|at|caffe2|memray)::"
    r"|torch::(?!autograd::(generated::(?!details::)|CopySlices|InputBuffer))"
    r"|k2::(NewRegion|Region|\w*Context|Array[12]|Tensor)(::|$)|operator new|<"
)
_ARRAY_MAKER = re.compile(r"at::_ops::\w+|k2::Array[12]::\w+")
_ARRAY_LIBRARIES = {"numpy", "torch", "cupy"}
# What belongs to the name is written in look-alikes while the brackets around it are removed.
_SYNTAX, _LOOK_ALIKES = "<>()[], ", "‹›⦅⦆⟦⟧‚·"
_HIDE, _SHOW = str.maketrans(_SYNTAX, _LOOK_ALIKES), str.maketrans(_LOOK_ALIKES, _SYNTAX)


def short_name(symbol: str, *, templates: bool = False) -> str:
    """`k2::Index` for `k2::Ragged<int> k2::Index<int>(k2::Ragged<int>&, int)`.

    A lambda, and a wrapper that it was compiled into, get the name of the function that holds it.
    With `templates`, short template arguments stay: `k2::Index<int>`.
    """
    symbol = _hide_operators(symbol.replace("(anonymous namespace)::", ""))
    if "::{lambda" in symbol:
        before = _without_brackets(symbol.partition("::{lambda")[0], templates)
        declaration = re.split("[<(,]", before)[-1]
    elif parent := _NVCC_PARENT.search(symbol):
        declaration = re.split("[>),]", _without_brackets(parent[1], templates))[0]
    else:
        declaration = _without_brackets(symbol, templates)
    words = declaration.replace("operator ", "operator·").split()
    name = next((word for word in reversed(words) if word not in ("const", "&", "&&")), "")
    # A compiler's copies of a function end in `.part.0`, `.cold` and the like.
    return name.partition(".")[0].translate(_SHOW)


def function_of_check(line: str) -> str:
    """Where a check of k2 stands, or for a kernel's launch, the function that holds its lambda.

    Empty where that is a container's method, which says nothing of who failed.
    """
    checked, tag = _CHECKED_IN.search(line), _NVCC_TAG.search(line)
    if not checked:
        return ""
    name = short_name(checked[1])
    if tag:
        arguments = _without_brackets(_hide_operators(tag[1]), templates=False).split(",")
        name = short_name("".join(arguments[1:2]).strip(" &()"))
    if name and (tag or "k2::" in name):
        # A wrapped log may have lost the space after the return type.
        name = f"k2::{name.rpartition('k2::')[2]}"
    return name if "::" in name and not _PLUMBING.match(name) else ""


def _hide_operators(text: str) -> str:
    return _OPERATOR.sub(lambda match: match[0].translate(_HIDE), text)


def _without_brackets(text: str, templates: bool) -> str:
    def shorten(match: re.Match[str]) -> str:
        keep = templates and match[0][0] == "<" and len(match[0]) <= _LONGEST_TEMPLATE
        return match[0].translate(_HIDE) if keep else ""

    found = 1
    while found:
        text, found = _INNERMOST_BRACKETS.subn(shorten, text)
    return text


class Caller(NamedTuple):
    function: str
    """The nearest compiled function that is no allocator, or else the Python function."""
    native_line: str = ""
    python: Frame | None = None
    """The innermost one outside the array libraries."""


def find_caller(native: Sequence[Frame], python: Sequence[Frame]) -> Caller:
    """Who made an allocation. Both stacks have their innermost frame first."""
    frames = [(short_name(name), file, line) for name, file, line in native]
    # A plain C function is the interpreter's or numpy's, unless ctypes called it.
    called = list(itertools.takewhile(lambda frame: not frame[0].startswith("ffi_"), frames))
    own = called if len(called) < len(frames) else [frame for frame in frames if "::" in frame[0]]
    name, file, line = next((f for f in own if f[0] and not _PLUMBING.match(f[0])), ("", "", 0))
    name = re.sub(r"torch::autograd::(?:generated::)?(\w+).*", r"\1", name)
    native_line = f"{PurePath(file).name}:{line}" if line else ""
    if not python:
        return Caller(name or "(no Python frame)", native_line)
    outside = (frame for frame in python if _ARRAY_LIBRARIES.isdisjoint(PurePath(frame[1]).parts))
    function, file, _ = frame = next(outside, python[0])
    module = re.sub(r"^<frozen |>$|\.py$", "", PurePath(file).name)
    return Caller(name or f"{module}.{function}", native_line, frame)


def find_array_maker(native: Sequence[Frame]) -> str:
    """`numpy`, or the operator of torch or method of k2's arrays that was called. Else empty."""
    names = [short_name(name) for name, _, _ in native]
    if any(name.startswith(("PyDataMem_", "PyArray_")) for name in names):
        return "numpy"
    makers = (found[0] for found in map(_ARRAY_MAKER.match, reversed(names)) if found)
    return next(makers, "")
