"""Cheap tests that rule out ordinary text, so that the patterns run on little of a log."""

from __future__ import annotations

import bisect
import itertools
import re
import string

# In lower case and without white space, which a wrap may have moved.
_FAILURE_CUES = (
    "error fail kill [f] traceback exception ofmemory of_me allocate bad_alloc limit "
    "nfault segfault signal abort terminat exit cancelled dumped fatal 已杀死"
)
# These come with one of the above nearby, so no block needs a search for them.
_DETAIL_CUES = (
    "file .so( .so. # stack-trace :in .pyin assertion [e] memory corrupt invalid code oom_"
)

_IN_BLOCK = tuple(_FAILURE_CUES.encode().split())
_IN_LINE = re.compile("|".join(map(re.escape, f"{_FAILURE_CUES} {_DETAIL_CUES}".split())))
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


def cues_in(block: bytes) -> list[bytes]:
    squeezed = block.translate(_LOWER, b" \t\r\n")
    return [cue for cue in _IN_BLOCK if cue in squeezed]


def lines_near(cues: list[bytes], block: bytes) -> bytes:
    """The lines of a block that hold a cue, with those beside them."""
    squeezed = block.translate(_LOWER, b" \t\r").split(b"\n")
    pattern = re.compile(b"|".join(map(re.escape, cues)))
    ends = list(itertools.accumulate(map(len, squeezed)))
    hits = {bisect.bisect(ends, hit.start()) for hit in pattern.finditer(b"".join(squeezed))}
    near = {index + step for index in hits for step in (-1, 0, 1)}
    return b"\n".join(line for index, line in enumerate(block.split(b"\n")) if index in near)


def line_has_cue(text: str) -> bool:
    return _IN_LINE.search(text.lower().replace(" ", "")) is not None
