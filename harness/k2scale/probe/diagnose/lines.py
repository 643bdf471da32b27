"""From a log as people paste it to plain lines, and cheap tests that rule out ordinary ones."""

from __future__ import annotations

import bisect
import itertools
import re
import string
from typing import Iterator, NamedTuple

_ESCAPE = r"(?:\x1b|\^\[|\\u001b|\\x1b|\\033|#033)"
_NOISE = re.compile(
    rf"{_ESCAPE}\[[0-9;?]{{0,40}}[A-Za-z]|\x1b\][^\x07\x1b\n]{{0,300}}(?:\x07|\x1b\\)|\x1b\(B"
    r"|\[[0-9;]{1,20}m(?![a-z]{3})|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufeff\ufffd]+"
)
# Docker's and Jupyter's files hold the log inside JSON strings.
_JSON_BREAK = re.compile(r"\\n(?:\",\s*\"stream\".*|\"?,?\}?\s*$)?|\\r")
_JSON_ESCAPES = (('\\"', '"'), ("\\u003e", ">"), ("\\u003c", "<"), ("\\u0026", "&"))
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIX = re.compile(
    rf"""(?:
        \[?(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{{2}}[ ]+\d\d?[ ])?{_TIME}\]?:?
      | \[[^\]\s]{{0,30}}\d[^\]\s]{{0,10}}\](?:<std(?:out|err)>)?:?   # [rank0]:  [1,0]<stderr>:
      | \[(?:[ ]*\d+\.\d+|(?i:rank|gpu|worker)[ ]\d+(?:/\d+)?)\]:?    # dmesg  [Rank 3]
      | [ ]{{0,3}}\d{{1,5}}:(?=[ ]|$)                                 # srun --label
      | [a-z][\w.-]{{0,30}}\d:(?=[ ]|$)                               # node07:
      | \(\w*[ ]?pid=\d+[^)]{{0,40}}\)                                # Ray
      | [\w.-]{{1,40}}[ ]+\|(?=[ ]|$)                                 # docker compose
      | \{{"(?:log|message|msg)":[ ]?"
      | std(?:out|err)[ ][FP](?=[ ]|$) | [>E│](?=[ ]|$)
    )[ ]?""",
    re.VERBOSE,
)
# Where a message may begin inside a line that has lost its line breaks.
_MESSAGE_START = re.compile(
    r"(?=\[F\] |Check failed|Traceback \(most|File \"|terminate called|CUDA (?:out|error)|Killed\b"
    r"|Segmentation fault|slurmstepd|Out of memory|(?<![A-Z][a-z]{2})[A-Z][A-Za-z]{2,30}Error\b)"
)
_FLATTENED = re.compile(r'Traceback \(most recent call last\):.{0,40}File "')
_LONGEST = 2000


class Line(NamedTuple):
    number: int
    text: str
    """Without its prefixes, but with its indentation."""


def plain_lines(text: str, first_number: int = 1) -> Iterator[Line]:
    if text.endswith("\n"):
        text = text[:-1]
    for number, physical in enumerate(_NOISE.sub("", text).split("\n"), first_number):
        if '\\n"' in physical or "\\n  " in physical:
            physical = _JSON_BREAK.sub("\r", physical)
            for escaped, character in _JSON_ESCAPES:
                physical = physical.replace(escaped, character)
        for line in physical.rstrip("\r").replace("\xa0", " ").split("\r"):
            whole = len(line) <= _LONGEST and not _FLATTENED.search(line)
            for piece in [line] if whole else _MESSAGE_START.split(line):
                yield Line(number, _without_prefixes(piece[:_LONGEST]))


def _without_prefixes(line: str) -> str:
    start = 0
    while prefix := _PREFIX.match(line, start):
        start = prefix.end()
    return line[start:]


# In lower case and without white space, which a wrap may have moved.
_FAILURE_KEYWORDS = (
    "error fail kill [f] trace exception ofmemory of_me allocate bad_alloc limit errno rc= "
    "nfault segfault signal abort terminat exit cancelled dumped fatal panic status 已杀死 err_ "
    "crash died sigsegv sigabrt sigbus assert overflow illegal invalid corrupt timedout exhausted "
    "outofrange outofbounds out_of cannot can't couldn unableto toolarge toobig toomany exceed "
    "smashing accessfault unexpected largerthan )returned nvrm sh: sh： script: "
    "段错误 段錯誤 zugriffsfehler desegment disegment сегментирования"
)
# These come with one of the above nearby, so no block needs a search for them.
_DETAIL_KEYWORDS = "file .so( .so. # :in .pyin [e] memory code oom_ nan"

_IN_BLOCK = tuple(_FAILURE_KEYWORDS.encode().split())
_IN_LINE = re.compile("|".join(map(re.escape, f"{_FAILURE_KEYWORDS} {_DETAIL_KEYWORDS}".split())))
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())


def keywords_in(block: bytes) -> list[bytes]:
    squeezed = block.translate(_LOWER, b" \t\r\n")
    return [keyword for keyword in _IN_BLOCK if keyword in squeezed]


def lines_near(keywords: list[bytes], block: bytes) -> bytes:
    """The lines of a block that hold a keyword, with those beside them."""
    squeezed = block.translate(_LOWER, b" \t\r").split(b"\n")
    pattern = re.compile(b"|".join(map(re.escape, keywords)))
    ends = list(itertools.accumulate(map(len, squeezed)))
    hits = {bisect.bisect(ends, hit.start()) for hit in pattern.finditer(b"".join(squeezed))}
    near = {index + step for index in hits for step in (-1, 0, 1)}
    return b"\n".join(line for index, line in enumerate(block.split(b"\n")) if index in near)


def has_keyword(text: str) -> bool:
    return _IN_LINE.search(text.lower().replace(" ", "")) is not None
