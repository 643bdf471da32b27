"""Undoes a log's compression and encoding, piece by piece."""

from __future__ import annotations

import codecs
import gzip
import io
import logging
import zlib
from typing import BinaryIO, Iterator

_CHUNK_BYTES = 2**15
_GZIP_MAGIC = b"\x1f\x8b\x08"

logger = logging.getLogger(__name__)


def read_text(stream: BinaryIO) -> Iterator[bytes]:
    """Yield the log as UTF-8, with whatever binary bytes it holds but NUL."""
    decoder = None
    for index, chunk in enumerate(_decompressed(stream)):
        if index == 0 and _is_marked_utf16(chunk):
            decoder = codecs.getincrementaldecoder("utf-16")("replace")
        text = decoder.decode(chunk).encode() if decoder else chunk
        # Without its NULs, the ASCII in unmarked UTF-16 and in UTF-32 reads as it should.
        yield text.replace(b"\0", b"")


def _is_marked_utf16(head: bytes) -> bool:
    # Binary bytes can begin like a mark, but UTF-16 also has a NUL beside each ASCII character.
    marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return marked and 4 * head.count(b"\0") > len(head)


class _Rejoined(io.RawIOBase):
    """A stream with its head put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def read(self, size: int = -1) -> bytes:
        return self._head.read(size) or self._rest.read(size)


def _decompressed(stream: BinaryIO) -> Iterator[bytes]:
    head = stream.read(_CHUNK_BYTES)
    whole = _Rejoined(head, stream)
    read = gzip.GzipFile(fileobj=whole).read1 if head.startswith(_GZIP_MAGIC) else whole.read
    try:
        while chunk := read(_CHUNK_BYTES):
            yield chunk
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        logger.warning("The gzip data is cut off or damaged, so only its start was read: %s", error)
