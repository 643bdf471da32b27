"""Cheap tests that rule out ordinary text, so that the patterns run on little of a log."""

from __future__ import annotations

import re
import string

# In lower case and without white space, which a wrap may have moved.
_FAILURE_CUES = (
    "error fail kill [f] traceback exception ofmemory of_me allocate bad_alloc limit "
    "nfault segfault signal abort terminat exit cancelled dumped fatal"
)
# These come with one of the above nearby, so no block needs a search for them.
_DETAIL_CUES = (
    "file .so( .so. # stack-trace :in .pyin assertion [e] memory corrupt invalid code oom_"
)

_IN_BLOCK = tuple(_FAILURE_CUES.encode().split())
_IN_LINE = re.compile("|".join(map(re.escape, f"{_FAILURE_CUES} {_DETAIL_CUES}".split())))
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


def block_has_cue(data: bytes) -> bool:
    squeezed = data.translate(_LOWER, b" \t\r\n")
    return any(cue in squeezed for cue in _IN_BLOCK)


def line_has_cue(text: str) -> bool:
    return _IN_LINE.search(text.lower().replace(" ", "")) is not None
