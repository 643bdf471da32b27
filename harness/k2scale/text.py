"""Users' text: read whatever its compression and encoding, and kept as text in Markdown."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import html
import io
import lzma
import re
import zlib
from pathlib import Path
from typing import Any, BinaryIO, Callable, Iterator

from k2scale.errors import BadInputError

_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[Any], Any]] = {
    (b"\x1f\x8b\x08",): gzip.open,
    tuple(b"BZh%d" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\0", b"\x5d\0\0"): lzma.open,
}
# zip, zstd, lz4, 7z and compress.
_OTHER_ARCHIVES = (b"PK\3\4", b"\x28\xb5\x2f\xfd", b"\4\x22\x4d\x18", b"7z\xbc\xaf", b"\x1f\x9d")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|~$#!@]|:(?=//)|(?<=www)\.")


@contextlib.contextmanager
def open_bytes(source: Path | BinaryIO) -> Iterator[Any]:
    """Decompress by content, whatever the name. A stream is left open."""
    name = _name(source)
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(source, Path):
                file = stack.enter_context(source.open("rb"))
            else:
                file = io.BufferedReader(source)  # type: ignore[arg-type]
                stack.callback(file.detach)
            head = file.peek()
            opener = next(
                (op for mark, op in _DECOMPRESSORS.items() if head.startswith(mark)), None
            )
            yield stack.enter_context(opener(file)) if opener else file
    except EOFError as error:
        raise cut_off(name, "its compressed data ends early") from error
    except FileNotFoundError as error:
        raise BadInputError(f"{name} does not exist. Check the path.") from error
    except IsADirectoryError as error:
        raise BadInputError(f"{name} is a folder. Give a file.") from error
    except (OSError, zlib.error, lzma.LZMAError) as error:
        if reason := getattr(error, "strerror", None):
            raise BadInputError(f"Cannot read {name}: {reason}. Check the path.") from error
        raise BadInputError(
            f"{name} is damaged: it does not decompress ({error}). Copy or make it again."
        ) from error


@contextlib.contextmanager
def open_text(source: Path | BinaryIO, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """UTF-8, or UTF-16 with its mark. `to_bytes` gives back any bytes that were not UTF-8."""
    with open_bytes(source) as file:
        head = file.peek(8)
        if head.startswith(_OTHER_ARCHIVES):
            raise BadInputError(
                f"{_name(source)} is an archive, not text. Unpack it: only gzip, bzip2 and xz "
                "are read as they are."
            )
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = io.TextIOWrapper(file, "utf-16", "replace", newline)
        else:
            text = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape", newline)
        try:
            yield text
        finally:
            text.detach()


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def escape_markdown(text: str) -> str:
    """On one line, and with no markup, mention or automatic link."""
    line = " ".join(text.splitlines())
    return html.escape(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", line), quote=False)


def cut_off(name: Path | str, sign: str) -> BadInputError:
    return BadInputError(f"{name} is cut off (truncated): {sign}. Copy or make it again.")


def _name(source: Path | BinaryIO) -> str:
    return str(source) if isinstance(source, Path) else "The input"
