"""N-gram models in the ARPA format."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Mapping

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import Array
from k2scale.graphs.files.fields import MISSING, Fields
from k2scale.text import cut_off

_COUNT = re.compile(rb"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})", re.IGNORECASE)
_SECTION = re.compile(rb"\\(\d{1,3})-grams\s*:", re.IGNORECASE)


@dataclass(frozen=True)
class Ngrams:
    """The n-grams of one order. Scores are natural logarithms."""

    words: Array
    """int32 [count, order]."""
    scores: Array
    backoffs: Array


@dataclass(frozen=True)
class Arpa:
    orders: list[Ngrams]
    skipped: int
    """How many n-grams were left out for holding an unknown word."""
    unknown_words: list[bytes]


def parse_arpa(path: Path, blocks: Iterable[Fields], word_ids: Mapping[bytes, int]) -> Arpa:
    """Text above `\\data\\` and below `\\end\\` is ignored."""
    text = _ArpaText(path, word_ids)
    for fields in blocks:
        done = 0
        for marker in np.flatnonzero(fields.initials(fields.firsts) == b"\\").tolist():
            text.add_lines(fields, slice(done, marker))
            if text.add_marker(fields, fields.firsts[marker]):
                return text.model()
            done = marker + 1
        text.add_lines(fields, slice(done, None))
    if text.order is None:
        raise BadInputError(
            f"{path} has no \\data\\ line, and is not a graph. Give an ARPA model or OpenFst text."
        )
    raise cut_off(path, f"it has no \\end\\ line, and stops after {sum(text.found):,} n-grams")


@dataclass
class _ArpaText:
    path: Path
    word_ids: Mapping[bytes, int]
    order: int | None = None
    """The section being read: None above the header, and 0 in it."""
    declared: dict[int, int] = field(default_factory=dict)
    found: list[int] = field(default_factory=list)
    parts: list[list[Ngrams]] = field(default_factory=list)
    unknown_words: list[bytes] = field(default_factory=list)

    def add_marker(self, fields: Fields, first: int) -> bool:
        """Return whether it ends the model."""
        line = fields.line(first).lower()
        if self.order is None:
            self.order = 0 if line == b"\\data\\" else None
            return False
        if line == b"\\end\\":
            return True
        section = _SECTION.fullmatch(line)
        if not section or int(section[1]) != self.order + 1:
            raise fields.error(first, f"expected \\{self.order + 1}-grams: or \\end\\")
        self.order += 1
        self.found.append(0)
        no_scores = np.empty(0, np.float32)
        self.parts.append([Ngrams(np.empty((0, self.order), np.int32), no_scores, no_scores)])
        return False

    def add_lines(self, fields: Fields, lines: slice) -> None:
        firsts, widths = fields.firsts[lines], fields.widths[lines]
        if self.order == 0:
            for first in firsts:
                if not (count := _COUNT.fullmatch(fields.line(first))):
                    raise fields.error(first, "expected a count such as 'ngram 1=200000'")
                self.declared[int(count[1])] = int(count[2])
        elif self.order and len(firsts):
            self._add_ngrams(fields, firsts, widths, self.order)

    def _add_ngrams(self, fields: Fields, firsts: Array, widths: Array, order: int) -> None:
        has_backoff = widths == order + 2
        problem = f"a {order}-gram needs a log-probability, {order} word(s), and maybe a back-off"
        fields.require(has_backoff | (widths == order + 1), firsts, problem)
        scores, backoffs = fields.floats(firsts), np.zeros(len(firsts), np.float32)
        backoffs[has_backoff] = fields.floats(firsts[has_backoff] + order + 1)
        at = firsts[:, None] + np.arange(1, order + 1)
        words = fields.look_up(at.ravel(), self.word_ids).reshape(at.shape)
        known = (words != MISSING).all(axis=1)
        if order == 1:
            self.unknown_words += map(fields.text, at[~known, 0])
        self.found[-1] += len(firsts)
        self.parts[-1].append(Ngrams(words[known], _ln(scores[known]), _ln(backoffs[known])))

    def model(self) -> Arpa:
        found = dict(enumerate(self.found, 1))
        for order, declared in self.declared.items():
            if found.get(order, 0) < declared:
                sign = f"it declares {declared:,} {order}-grams and holds {found.get(order, 0):,}"
                raise cut_off(self.path, sign)
        if not sum(self.found):
            raise BadInputError(f"{self.path} holds no n-grams. Check the step that wrote it.")
        orders = []
        while self.parts:
            parts = self.parts.pop(0)
            columns = zip(*((part.words, part.scores, part.backoffs) for part in parts))
            orders.append(Ngrams(*map(np.concatenate, columns)))
        skipped = sum(self.found) - sum(len(order.words) for order in orders)
        return Arpa(orders, skipped, self.unknown_words)


def _ln(log10: Array) -> Array:
    # ARPA writes -99 for "never". Clipping there keeps sums of scores finite.
    return np.clip(log10, -99, 99) * np.float32(math.log(10))
