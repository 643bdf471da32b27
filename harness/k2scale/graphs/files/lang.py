"""A lang folder as icefall makes it: lexicon.txt, tokens.txt, words.txt and L_disambig.pt."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import Array
from k2scale.graphs.files.fields import empty, excerpt, read_lines
from k2scale.text import cut_off

BACKOFF = b"#0"
SENTENCE_START, SENTENCE_END = b"<s>", b"</s>"
LONGEST_SPELLING = 255

_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma")
_DISAMBIGUATION = re.compile(rb"#\d+")
_NUMBER = re.compile(rb"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_PROBABILITY = re.compile(rb"0\.\d+|1\.0+")
_MOST_PROBABILITIES = 4
# Arrays are indexed by id, so ids may not be far sparser than any real table's.
_HIGHEST_ID = 2**26

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lang:
    spellings: Array
    """int32, a row of token ids for each pronunciation, padded with 0. No disambiguation."""
    words: Array
    """The word id of each row."""
    word_ids: dict[bytes, int]
    token_ids: dict[bytes, int]
    """Both tables hold `#0`, and `word_ids` also `<s>` and `</s>`."""
    silence: int | None = None
    """The token that L allows between words."""

    @property
    def tokens(self) -> int:
        """The highest token of H."""
        return max(_without_disambiguation(self.token_ids).values())


def find_file(folder: Path, name: str) -> Path | None:
    """The file of that name, or else a compressed one."""
    paths = (folder / f"{name}{ending}" for ending in ("", *_COMPRESSED))
    return next((path for path in paths if path.exists()), None)


def read_lang(folder: Path) -> Lang:
    """Read the text files. A missing table is made from the lexicon, as icefall would make it."""
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise BadInputError(f"{folder} {problem}. Give the lang folder that holds lexicon.txt.")
    path = find_file(folder, "lexicon_disambig.txt") or find_file(folder, "lexicon.txt")
    if path is None:
        raise BadInputError(
            f"{folder} has no lexicon.txt. Give a lang folder, such as data/lang_phone."
        )
    entries = read_lexicon(path)
    token_ids = _table(
        folder, "tokens.txt", (token for _, spelling in entries for token in spelling)
    )
    word_ids = _table(folder, "words.txt", (word for word, _ in entries))
    known = [entry for entry in entries if entry[0] in word_ids]
    if len(known) < len(entries) and BACKOFF not in word_ids:
        raise cut_off(folder / "words.txt", f"it lacks #0, and words of {path.name}")
    token_ids.setdefault(BACKOFF, max(token_ids.values()) + 1)
    for symbol in (BACKOFF, SENTENCE_START, SENTENCE_END):
        word_ids.setdefault(symbol, max(word_ids.values()) + 1)
    if not known:
        raise BadInputError(f"No word of {path} is in words.txt. Are they from the same folder?")
    if len(known) < len(entries):
        _log.warning(
            "left out %d words of %s that words.txt lacks", len(entries) - len(known), path
        )
    words = np.array([word_ids[word] for word, _ in known], np.int32)
    return Lang(_spell(known, token_ids, path), words, word_ids, token_ids)


def read_highest_token(folder: Path) -> int:
    """That of H. A folder with tokens.txt needs no lexicon for it."""
    if path := find_file(folder, "tokens.txt"):
        return max([1, *_without_disambiguation(read_symbols(path)).values()])
    return read_lang(folder).tokens


def read_lexicon(path: Path) -> list[tuple[bytes, list[bytes]]]:
    """Read `word token token ...` lines, without probabilities or disambiguation symbols."""
    lines = list(read_lines(path))
    skipped = _probability_columns([fields for _, fields in lines])
    entries = []
    for number, (word, *tokens) in lines:
        del tokens[:skipped]
        while tokens and _DISAMBIGUATION.fullmatch(tokens[-1]):
            tokens.pop()
        if not 0 < len(tokens) <= LONGEST_SPELLING:
            raise BadInputError(
                f"{path}, line {number}: the word {excerpt(word)} has {len(tokens)} tokens. Each "
                f"line needs a word and 1 to {LONGEST_SPELLING} tokens. Is the file cut off?"
            )
        entries.append((word, tokens))
    if not entries:
        raise empty(path)
    if stray := next((entry for entry in entries if _PROBABILITY.fullmatch(entry[1][0])), None):
        raise BadInputError(
            f"{path} gives a probability for the word {excerpt(stray[0])}, but not for every "
            "word. Give one on each line, or on none."
        )
    return entries


def _probability_columns(lines: list[list[bytes]]) -> int:
    """Kaldi's lexiconp.txt has one after the word, and its lexiconp_silprob.txt four."""
    for count in range(_MOST_PROBABILITIES):
        column = {fields[count + 1] if len(fields) > count + 2 else b"" for fields in lines}
        # Tokens may be numbered, but not all of the words begin with the token 1.
        is_numbers = all(map(_NUMBER.fullmatch, column))
        if not is_numbers or (column != {b"1"} and all(map(bytes.isdigit, column))):
            return count
    return _MOST_PROBABILITIES


def read_symbols(path: Path) -> dict[bytes, int]:
    """Read `symbol id` lines."""
    table: dict[bytes, int] = {}
    for number, fields in read_lines(path):
        # In a table of characters one symbol is the space, which leaves its id alone on the line.
        symbol, digits = fields[0] if len(fields) > 1 else b" ", fields[-1]
        if len(fields) > 2 or not digits.isdigit() or len(digits) > 9 or int(digits) > _HIGHEST_ID:
            raise BadInputError(
                f"{path}, line {number}: expected a symbol and an id up to {_HIGHEST_ID:,}, "
                f"not {excerpt(b' '.join(fields))}. Is the file cut off?"
            )
        if table.setdefault(symbol, int(digits)) != int(digits):
            raise BadInputError(
                f"{path}, line {number}: {excerpt(symbol)} already has the id {table[symbol]}. "
                "Keep one of the two lines."
            )
    if not table:
        raise empty(path)
    return table


def _table(folder: Path, name: str, symbols: Iterable[bytes]) -> dict[bytes, int]:
    if path := find_file(folder, name):
        return read_symbols(path)
    own = sorted(set(symbols) - {b"<eps>", BACKOFF})
    return {symbol: number for number, symbol in enumerate([b"<eps>", *own, BACKOFF])}


def _without_disambiguation(table: dict[bytes, int]) -> dict[bytes, int]:
    return {key: value for key, value in table.items() if not _DISAMBIGUATION.fullmatch(key)}


def _spell(
    entries: list[tuple[bytes, list[bytes]]], token_ids: dict[bytes, int], path: Path
) -> Array:
    usable = {key: value for key, value in token_ids.items() if 0 < value < token_ids[BACKOFF]}
    try:
        flat = [usable[token] for _, tokens in entries for token in tokens]
    except KeyError as error:
        raise BadInputError(
            f"{path} uses the token {excerpt(error.args[0])}, which tokens.txt does not list "
            "between the blank and #0. Is tokens.txt cut off, or from another folder?"
        ) from error
    lengths = np.array([len(tokens) for _, tokens in entries])
    spellings = np.zeros((len(entries), lengths.max()), np.int32)
    spellings[np.arange(spellings.shape[1]) < lengths[:, None]] = flat
    return spellings
