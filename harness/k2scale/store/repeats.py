"""A quick way to read the probes of a large store, most of whose bytes are repeats."""

from __future__ import annotations

import functools
import json
import re
import typing
from typing import Any

from k2scale.records import Conditions, Probe
from k2scale.store.codec import FORMAT, decode

_START = b'{"format":%d,"kind":"%s"' % (FORMAT, Probe.KIND.encode())
_FIRST_OWN_FIELD = b'"size":'
_PARTS = typing.get_type_hints(Conditions)
_CONDITIONS = re.compile(
    re.escape(_START) + b"".join(b',"%s":(.+?)' % name.encode() for name in _PARTS) + b","
)


class ProbeReader:
    """Decodes each build, workload and machine once, and shares it among the probes."""

    def __init__(self) -> None:
        self._conditions = functools.lru_cache(maxsize=None)(self._decode_conditions)
        self._part = functools.lru_cache(maxsize=None)(_decode_part)

    def read(self, line: bytes) -> Probe | None:
        """None unless the line is a sound probe, laid out as this release writes one.

        A cut in the wrong place does no harm, as the pieces are then not valid JSON.
        """
        cut = line.find(_FIRST_OWN_FIELD)
        if cut < 0 or not line.startswith(_START):
            return None
        try:
            fields = json.loads("{" + line[cut:].decode())
            fields["conditions"] = self._conditions(line[:cut])
            return decode(Probe, fields)
        except (KeyError, RecursionError, TypeError, ValueError):
            return None

    def _decode_conditions(self, head: bytes) -> Conditions:
        found = _CONDITIONS.fullmatch(head)
        if not found:
            raise ValueError("not the usual layout")
        return Conditions(*map(self._part, _PARTS.values(), found.groups()))


def _decode_part(kind: Any, text: bytes) -> Any:
    return decode(kind, json.loads(text))
