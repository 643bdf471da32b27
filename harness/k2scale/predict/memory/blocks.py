"""Matches the blocks of different runs, and puts those of the largest on one line of moments.

A block is known by its stack and its place among that stack's blocks. A loop's stack has more
blocks in a larger run, so there the most that the stack holds at once takes their place.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from k2scale.predict.axes.fits import Integers, Reals
from k2scale.records import Span
from k2scale.worker.allocations import BLOCK_FIELDS

_STACK, _BYTES, _START, _END = map(BLOCK_FIELDS.index, ("stack", "bytes", "start", "end"))
_MOST_COUNTS = 3
"""A branch gives a stack a few different numbers of blocks, and a loop gives it many."""
_CHUNK_HEADER, _CHUNK_GRAIN, _LEAST_CHUNK = 8, 16, 32  # of glibc's malloc


@dataclass(frozen=True)
class Source:
    """One block of a stack, or all the blocks of a loop."""

    stack: int
    place: int | None


class Blocks:
    """One run's, ordered by stack and then by time."""

    def __init__(self, table: Integers, same_stack: Integers) -> None:
        self.operation_start = int(table[0, _START])
        table[1:, _STACK] = same_stack[table[1:, _STACK]]
        rows = table[1:][np.argsort(table[1:, _STACK], kind="stable")]
        self.stack, self.bytes, self.touched, self.start, self.end = rows.T
        stacks, firsts, counts = np.unique(self.stack, return_index=True, return_counts=True)
        ranges = map(slice, firsts.tolist(), (firsts + counts).tolist())
        self.of_stack: dict[int, slice] = dict(zip(stacks.tolist(), ranges, strict=True))

    def count(self, stack: int) -> int:
        own = self.of_stack.get(stack, slice(0, 0))
        return int(own.stop - own.start)

    @cached_property
    def chunks(self) -> Integers:
        """With malloc's overhead, which is much of what a loop of small blocks holds."""
        padded = -(-(self.bytes + _CHUNK_HEADER) // _CHUNK_GRAIN) * _CHUNK_GRAIN
        return np.asarray(np.maximum(padded, _LEAST_CHUNK))

    def held(self, rows: slice, amounts: Reals | Integers, times: Integers) -> Reals:
        """What these rows hold just after each of `times`, if they have these `amounts`."""

        def total(events: Integers) -> Reals:
            order = np.argsort(events, kind="stable")
            sums = np.concatenate([[0.0], np.cumsum(amounts[order])])
            return sums[np.searchsorted(events[order], times, "right")]

        return total(self.start[rows]) - total(self.end[rows])

    @cached_property
    def most_held(self) -> dict[int, int]:
        return self._most(self.chunks)

    @cached_property
    def most_blocks(self) -> dict[int, int]:
        return self._most(np.ones_like(self.bytes))

    def _most(self, amounts: Integers) -> dict[int, int]:
        """By stack. Every block ends, so one running sum starts again from 0 at each stack."""
        stacks = np.concatenate([self.stack, self.stack])
        order = np.lexsort((np.concatenate([self.start, self.end]), stacks))
        totals = np.cumsum(np.concatenate([amounts, -amounts])[order])
        highest = np.maximum.reduceat(totals, [2 * rows.start for rows in self.of_stack.values()])
        return dict(zip(self.of_stack, highest.tolist(), strict=True))

    def largest(self, stack: int) -> float:
        return float(self.bytes[self.of_stack[stack]].max()) if stack in self.of_stack else np.nan

    @property
    def peak(self) -> int:
        return int(self.held(slice(None), self.bytes, self.start).max(initial=0))


def read_blocks(files: Sequence[Integers]) -> list[Blocks]:
    """Several lines may append to one vector. Which makes it grow is chance, so they are one."""
    tables = [numbers.reshape(-1, len(BLOCK_FIELDS)) for numbers in files]
    old, new = np.hstack([_doublings(table[1:]) for table in tables])
    count = max(int(table[:, _STACK].max()) for table in tables) + 1
    labels = connected_components(coo_array((np.ones(len(old)), (old, new)), (count, count)))[1]
    first_of_label = np.unique(labels, return_index=True)[1]
    return [Blocks(table, first_of_label[labels]) for table in tables]


def _doublings(table: Integers) -> Integers:
    """The two stacks wherever a block replaced one half as large, which had done so too."""
    _, old, new = np.intersect1d(table[:, _END] - 1, table[:, _START], return_indices=True)
    doubles = table[new, _BYTES] == 2 * table[old, _BYTES]
    old, new = old[doubles], new[doubles]
    again = np.isin(old, new)
    return np.array([table[old[again], _STACK], table[new[again], _STACK]])


def match_blocks(
    runs: Sequence[Blocks], ladder: int, most_blocks: int
) -> Iterator[tuple[Source, Reals]]:
    """Each source of the largest run, with its bytes in every run. NaN is where it had no match.

    The first `ladder` runs are the rungs. A stack with more than `most_blocks` counts as a loop.
    """
    largest, below = runs[ladder - 1], runs[max(0, ladder - 2)]
    for stack in largest.of_stack:
        counts, own = [run.count(stack) for run in runs], largest.count(stack)
        is_loop = len(set(counts) - {0}) > _MOST_COUNTS or below.count(stack) not in (0, own)
        if is_loop or own > most_blocks:
            yield (
                Source(stack, None),
                np.array([r.most_held.get(stack, np.nan) for r in runs], float),
            )
            continue
        table = np.full((own, len(runs)), np.nan)
        for number, run in enumerate(runs):
            if counts[number] == own:
                table[:, number] = run.bytes[run.of_stack[stack]]
        yield from ((Source(stack, place), column) for place, column in enumerate(table))


class Timeline:
    """The moments of the largest run at which its total could be highest at another size."""

    def __init__(self, run: Blocks, pages: Blocks | None, sizes: Mapping[Source, float]) -> None:
        """`sizes` are the sources' bytes at the aim. The run `pages` shows what is touched."""
        self._run = run
        self._touched = np.ones(len(run.bytes))
        if pages:
            for stack in {source.stack for source in sizes}:
                self._note_touched(stack, pages)
        amounts = np.zeros(len(run.bytes))
        for source, size in sizes.items():
            rows = self._rows(source)
            amounts[rows] = size * self._shares(source)
        totals = run.held(slice(None), amounts * self._touched, run.start)
        times = {run.operation_start}
        for source in sizes:
            rows = self._rows(source)
            own = run.held(rows, amounts[rows], run.start[rows])
            times |= set(run.start[rows][[totals[rows].argmax(), own.argmax(), -1]].tolist())
        self._times = np.array(sorted(times))
        self.operation_start = int(np.searchsorted(self._times, run.operation_start))

    def spans(self, source: Source) -> list[Span]:
        run, rows = self._run, self._rows(source)
        shares, touched = self._shares(source), self._touched[rows]
        if source.place is not None:
            start, end = np.searchsorted(self._times, [run.start[rows][0], run.end[rows][0]])
            return [Span(int(start), int(end), 1, round(float(touched[0]), 3))]
        held = run.held(rows, shares, self._times).round(3)
        resident = run.held(rows, shares * touched, self._times)
        if touched[-1] < 1:
            # A growing vector's new block holds only the copy, until the old one is freed.
            copies = np.flatnonzero(run.end[rows][:-1] > run.start[rows][1:])
            for old in copies[np.isin(run.start[rows][copies + 1], self._times)]:
                spare = max(0, shares[old + 1] * touched[old + 1] - shares[old])
                resident[self._times == run.start[rows][old + 1]] -= spare
        touched = (resident / np.maximum(held, 1e-9)).clip(0, 1).round(2)
        spans, start = [], 0
        for (share, own), alike in itertools.groupby(
            zip(held.tolist(), touched.tolist(), strict=True)
        ):
            end = start + len(list(alike))
            spans += [Span(start, end, share, own)] if share > 0 else []
            start = end
        return spans

    def _rows(self, source: Source) -> slice:
        rows = self._run.of_stack[source.stack]
        if source.place is None:
            return rows
        return slice(rows.start + source.place, rows.start + source.place + 1)

    def _shares(self, source: Source) -> Reals:
        if source.place is not None:
            return np.ones(1)
        return self._run.chunks[self._rows(source)] / self._run.most_held[source.stack]

    def _note_touched(self, stack: int, pages: Blocks) -> None:
        """A vector's last block is the one with spare room, so blocks are matched backward."""
        if count := min(self._run.count(stack), pages.count(stack)):
            own, other = (run.of_stack[stack].stop for run in (self._run, pages))
            rows = slice(other - count, other)
            shares = pages.touched[rows] / np.maximum(pages.bytes[rows], 1)
            self._touched[own - count : own] = shares
