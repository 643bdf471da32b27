"""Graphs as text, in OpenFst's format or k2's.

Both write an arc as `source destination label [aux_label] [weight]`. In OpenFst's, weights are
costs, the first state named is the start, and `state [cost]` makes a state final. In k2's, they
are scores, and arcs labelled -1 enter the one final state. An aux_label may be `[ 1 2 ]` in both.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Mapping

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import INT32_MAX, Array
from k2scale.graphs.count import expand_ranges
from k2scale.graphs.files.fields import MISSING, Fields, empty
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph, require_valid
from k2scale.text import cut_off

_log = logging.getLogger(__name__)


def parse_fst_text(
    path: Path, blocks: Iterable[Fields], symbols: Mapping[bytes, int] | None = None
) -> Graph:
    """With `symbols`, labels may be written as symbols too, if those of the first block are."""
    text = _FstText(path, symbols)
    for fields in blocks:
        text.add(fields)
    return text.graph()


@dataclass
class _FstText:
    """The lines read so far, as one array per block."""

    path: Path
    symbols: Mapping[bytes, int] | None
    start: int | None = None
    arcs: list[Array] = field(default_factory=list)
    aux_labels: list[Array] = field(default_factory=list)
    aux_sizes: list[Array] = field(default_factory=list)
    final_states: list[Array] = field(default_factory=list)
    final_costs: list[Array] = field(default_factory=list)
    # Four whole numbers fit both kinds of graph, so any one line that doesn't decides.
    acceptor: bool = False
    transducer: bool = False
    ends_in_newline: bool = True

    def add(self, fields: Fields) -> None:
        states = _states(fields, fields.firsts)
        is_arc = fields.widths > 2
        firsts, widths = fields.firsts[is_arc], fields.widths[is_arc]
        if self.start is None:
            self.start = int(states[0])
            if (fields.integers(firsts + 2) != MISSING).all():
                self.symbols = None
        self.ends_in_newline = fields.ends_in_newline

        self.final_states.append(states[~is_arc])
        self.final_costs.append(
            _weights(fields, fields.firsts[~is_arc] + 1, fields.widths[~is_arc] == 2)
        )
        if not len(firsts):
            return
        arcs = np.empty((len(firsts), 4), np.int32)
        arcs[:, 0] = states[is_arc]
        arcs[:, 1] = _states(fields, firsts + 1)
        arcs[:, 2] = self._labels(fields, firsts + 2)
        # k2 writes other attributes, such as an HLG's `tokens`, before the brackets.
        extras = [fields.text(firsts[0] + column) for column in range(3, widths[0] - 1)]
        is_ragged = b"[" in extras
        if self.arcs and is_ragged != bool(self.aux_sizes):
            raise fields.error(firsts[0], "only some arcs have their aux_labels in brackets")
        if is_ragged:
            skipped = np.minimum(extras.index(b"["), widths - 1)
            has_weight = self._add_ragged_aux(fields, firsts + skipped, widths - skipped)
        else:
            has_weight = self._add_plain_aux(fields, firsts, widths)
        arcs[:, 3] = _weights(fields, firsts + widths - 1, has_weight).view(np.int32)
        self.arcs.append(arcs)

    def _numbers(self, fields: Fields, at: Array) -> Array:
        return fields.look_up(at, self.symbols) if self.symbols else fields.integers(at)

    def _labels(self, fields: Fields, at: Array) -> Array:
        labels = self._numbers(fields, at)
        if self.symbols:
            problem = "the word {} is not in the lang folder"
        else:
            problem = (
                "the label {} is not a whole number from -1 up. Print the graph without symbols"
            )
        fields.require(labels >= FINAL_LABEL, at, problem)
        return labels

    def _add_plain_aux(self, fields: Fields, firsts: Array, widths: Array) -> Array:
        aux_labels = self._numbers(fields, firsts + np.minimum(widths - 1, 3))
        has_aux = (widths > 3) & (aux_labels >= FINAL_LABEL)
        fields.require(has_aux | (widths < 5), firsts + 3, "{} is not an output label")
        self.transducer |= bool((widths > 4).any())
        if self.transducer:
            if self.acceptor:
                raise fields.error(firsts[np.argmax(widths)], "earlier arcs have no output label")
            fields.require(has_aux, firsts, "this arc has no output label, but others have one")
        self.acceptor |= not has_aux.all()
        self.aux_labels.append(np.where(has_aux, aux_labels, np.int32(EPSILON)))
        return widths > 3 + has_aux

    def _add_ragged_aux(self, fields: Fields, firsts: Array, widths: Array) -> Array:
        problem = "this arc lacks its aux_labels in brackets, such as [ 1 2 ]"
        fields.require(widths > 4, firsts, problem)
        lasts = firsts + widths - 1
        has_weight = fields.initials(lasts) != b"]"
        opened = fields.initials(firsts + 3) == b"["
        closed = fields.initials(lasts - has_weight) == b"]"
        fields.require(opened & closed, firsts, problem)
        sizes = widths - 5 - has_weight
        at, _ = expand_ranges(firsts + 4, firsts + 4 + sizes)
        self.aux_labels.append(self._labels(fields, at))
        self.aux_sizes.append(sizes.astype(np.int32))
        return has_weight

    def graph(self) -> Graph:
        if self.start is None:
            raise empty(self.path)
        finals, costs = np.concatenate(self.final_states), np.concatenate(self.final_costs)
        if not len(finals):
            raise cut_off(self.path, "it names no final state")
        if self.acceptor:
            for arcs, whole_weights in zip(self.arcs, self.aux_labels):
                arcs.view(np.float32)[:, 3] += whole_weights
        last = int(max([finals.max(), *(arcs[:, :2].max() for arcs in self.arcs)]))
        if any((arcs[:, 2] == FINAL_LABEL).any() for arcs in self.arcs):
            if finals.tolist() != [last]:
                raise BadInputError(
                    f"{self.path} has arcs labelled -1, as in k2's format, so it must name "
                    f"one final state: the highest, {last}. It may be cut off."
                )
        else:
            self._check_ending(last, int(max([finals.max(), *(a[:, 0].max() for a in self.arcs)])))
            self._convert_openfst(finals[costs < np.inf], costs[costs < np.inf], last + 1)

        aux_labels = None if self.acceptor else _join(self.aux_labels)
        aux_sizes = _join(self.aux_sizes) if self.aux_sizes else None
        graph = _ordered_by_source(_join(self.arcs), aux_labels, aux_sizes)
        require_valid(graph, self.path)
        return graph

    def _check_ending(self, last: int, last_with_line: int) -> None:
        if last > last_with_line:
            sign = f"arcs lead to state {last}, but the lines stop at state {last_with_line}"
            if not self.ends_in_newline:
                raise cut_off(self.path, f"{sign}, with no last newline")
            _log.warning("%s may be cut off: %s", self.path, sign)

    def _convert_openfst(self, finals: Array, costs: Array, final_state: int) -> None:
        """Add k2's final state, turn costs into scores, and renumber the start as 0."""
        if not len(finals):
            raise BadInputError(f"{self.path} accepts nothing: every final cost is infinite.")
        final_arcs = np.empty((len(finals), 4), np.int32)
        final_arcs[:, 0], final_arcs[:, 3] = finals, costs.view(np.int32)
        final_arcs[:, 1:3] = final_state, FINAL_LABEL
        self.arcs.append(final_arcs)
        if self.aux_sizes:
            self.aux_sizes.append(np.zeros(len(finals), np.int32))
        else:
            self.aux_labels.append(np.full(len(finals), FINAL_LABEL, np.int32))
        for arcs in self.arcs:
            scores = arcs.view(np.float32)[:, 3]
            np.subtract(0, scores, out=scores)
            if self.start:
                states = arcs[:, :2]
                was_zero, was_start = states == 0, states == self.start
                states[was_zero], states[was_start] = self.start, 0


def _states(fields: Fields, at: Array) -> Array:
    states = fields.integers(at)
    problem = "{} is not a state number. Expected a graph as OpenFst or k2 text"
    # The final state that k2 adds, and the count of states, must fit in int32 too.
    fields.require((states >= 0) & (states < INT32_MAX - 1), at, problem)
    return states


def _weights(fields: Fields, at: Array, present: Array) -> Array:
    weights = np.zeros(len(at), np.float32)
    weights[present] = fields.floats(at[present])
    return weights


def _join(parts: list[Array]) -> Array:
    """Concatenate, emptying `parts` on the way so that their memory can go back."""
    end = sum(map(len, parts))
    whole = np.empty((end, *parts[0].shape[1:]), np.int32)
    while parts:
        part = parts.pop()
        whole[end - len(part) : end] = part
        end -= len(part)
    return whole


def _ordered_by_source(arcs: Array, aux_labels: Array | None, aux_sizes: Array | None) -> Graph:
    splits = None if aux_sizes is None else _row_splits(aux_sizes)
    sources = arcs[:, 0]
    if (sources[1:] >= sources[:-1]).all():
        return Graph(arcs, aux_labels, splits)
    order = np.argsort(sources, kind="stable")
    arcs = arcs.take(order, axis=0)
    if aux_labels is None or aux_sizes is None or splits is None:
        return Graph(arcs, None if aux_labels is None else aux_labels[order])
    moved, _ = expand_ranges(splits[order], splits[order + 1])
    return Graph(arcs, aux_labels[moved], _row_splits(aux_sizes[order]))


def _row_splits(sizes: Array) -> Array:
    splits = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=splits[1:])
    return splits
