"""Readable names for demangled C++ symbols."""

from __future__ import annotations

import re

_OPERATOR = re.compile(r"(?<=\boperator)(\(\)|\[\]|<<?=?|>>?=?|->)")
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)|\[[^\[\]]*\]")
# nvcc names a lambda's parent as `__nv_dl_tag<TYPE, &PARENT, NUMBER>`.
_NVCC_PARENT = re.compile(r"__nv_dl_tag<.*?, &\(?(.*)")
_LONGEST_TEMPLATE = 24
# What belongs to the name is written in look-alikes while the brackets around it are removed.
_SYNTAX, _LOOK_ALIKES = "<>()[], ", "‹›⦅⦆⟦⟧‚·"
_HIDE, _SHOW = str.maketrans(_SYNTAX, _LOOK_ALIKES), str.maketrans(_LOOK_ALIKES, _SYNTAX)


def short_name(symbol: str, *, templates: bool = False) -> str:
    """`k2::Index` for `k2::Ragged<int> k2::Index<int>(k2::Ragged<int>&, int)`.

    A lambda, and a wrapper that it was compiled into, get the name of the function that holds it.
    With `templates`, short template arguments stay: `k2::Index<int>`.
    """
    symbol = symbol.replace("(anonymous namespace)::", "")
    symbol = _OPERATOR.sub(lambda match: match[0].translate(_HIDE), symbol)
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


def _without_brackets(text: str, templates: bool) -> str:
    def shorten(match: re.Match[str]) -> str:
        keep = templates and match[0][0] == "<" and len(match[0]) <= _LONGEST_TEMPLATE
        return match[0].translate(_HIDE) if keep else ""

    found = 1
    while found:
        text, found = _INNERMOST_BRACKETS.subn(shorten, text)
    return text
