"""Any user's file as blocks of whole UTF-8 lines, or an error that says what it is instead."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import io
import itertools
import lzma
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator

from k2scale.errors import BadInputError

# Small enough for a block's temporaries to stay in the CPU's cache.
BLOCK_BYTES = 2**19
_LONGEST_LINE = 2**24
_HEAD_BYTES = 64

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# torch.save writes a zip archive since torch 1.6, and bare pickles before.
_PICKLE_MARKS = (b"PK\3\4", b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")
_IMPOSTORS = {
    b"version https://git-lfs": "a git-lfs pointer, not the file itself. Fetch it: git lfs pull",
    b"\xd6\xfd\xb2\x7e": "a binary OpenFst file. Write it as text with fstprint",
    b"mmap lm ": "a binary KenLM model. Give the ARPA file that it was built from",
    b"<!doctype html": "a web page, probably from a failed download. Download it again",
    b"<html": "a web page, probably from a failed download. Download it again",
}


def cut_off(path: Path, sign: str) -> BadInputError:
    return BadInputError(f"{path} is cut off (truncated): {sign}. Copy or make it again.")


def empty(path: Path) -> BadInputError:
    return BadInputError(f"{path} is empty. Check the step that wrote it.")


def excerpt(text: bytes) -> str:
    """Quote a user's bytes, short and free of control characters."""
    return repr(text[:60].decode(errors="replace")) + ("..." if len(text) > 60 else "")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file, decompressed if its first bytes say so, whatever its name."""
    try:
        with path.open("rb") as file:
            head = file.peek(_HEAD_BYTES)
            opener = next(
                (op for mark, op in _DECOMPRESSORS.items() if head.startswith(mark)), None
            )
            with opener(file) if opener else file as content:
                yield content
    except EOFError as error:
        raise cut_off(path, "its compressed data ends early") from error
    except FileNotFoundError as error:
        raise BadInputError(f"{path} does not exist. Check the path.") from error
    except IsADirectoryError as error:
        raise BadInputError(f"{path} is a folder. Give a file.") from error
    except (OSError, zlib.error, lzma.LZMAError) as error:
        if reason := getattr(error, "strerror", None):
            raise BadInputError(f"Cannot read {path}: {reason}. Check the path.") from error
        raise BadInputError(
            f"{path} is damaged: it does not decompress ({error}). Copy or make it again."
        ) from error


def is_pickle(path: Path) -> bool:
    """Tell by content. A pipe is left unread, and taken to be text."""
    if not path.is_file():
        return False
    with open_bytes(path) as file:
        return bool(file.read(_HEAD_BYTES).startswith(_PICKLE_MARKS))


def read_blocks(path: Path) -> Iterator[bytes]:
    """Yield whole lines, some hundred kilobytes at a time. Only the last may lack its newline."""
    with open_bytes(path) as file:
        rest = b""
        for piece in _utf8_pieces(path, file):
            lines, newline, rest = (rest + piece).rpartition(b"\n")
            if newline:
                yield lines + newline
            elif len(rest) > _LONGEST_LINE:
                raise BadInputError(f"{path} has no line breaks. Is it the right file?")
        if rest:
            yield rest


def read_lines(path: Path) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the number and the fields of each line that is not blank."""
    lines = itertools.chain.from_iterable(map(io.BytesIO, read_blocks(path)))
    for number, line in enumerate(lines, 1):
        if fields := line.split():
            yield number, fields


def _utf8_pieces(path: Path, file: Any) -> Iterator[bytes]:
    pieces: Iterator[bytes] = iter(lambda: file.read(BLOCK_BYTES), b"")
    if file.peek(2).startswith(_UTF16_MARKS):
        pieces = map(str.encode, codecs.iterdecode(pieces, "utf-16", errors="replace"))
    first = next(pieces, b"")
    if first.startswith(codecs.BOM_UTF8):
        first = first[len(codecs.BOM_UTF8) :]
    _require_text(path, first)
    ends_lines_with_cr = b"\n" not in first
    for piece in itertools.chain([first], pieces):
        if b"\0" in piece:
            raise BadInputError(f"{path} holds NUL bytes: it is binary or damaged. Give text.")
        yield piece.replace(b"\r", b"\n") if ends_lines_with_cr else piece


def _require_text(path: Path, head: bytes) -> None:
    if not head:
        raise empty(path)
    if head.startswith(_PICKLE_MARKS):
        raise BadInputError(f"{path} is a pickle or a zip archive. Give a text file here.")
    opening = head.lstrip()[:_HEAD_BYTES].lower()
    for mark, verdict in _IMPOSTORS.items():
        if opening.startswith(mark):
            raise BadInputError(f"{path} is {verdict}.")
