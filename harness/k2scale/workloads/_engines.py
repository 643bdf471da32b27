"""What the workloads with an `engine` option share: graphs in k2, or in OpenFst through kaldifst.

Graphs reach OpenFst in the file format of its ConstFst, which is two flat tables, since a Python
call for each arc would take minutes. k2's final arcs are OpenFst's final weights, and scores are
costs with the sign changed.
"""

from __future__ import annotations

import contextlib
import struct
import tempfile
from typing import IO, Any, Iterator

import k2
import numpy as np

from k2scale.graphs.arrays import Array
from k2scale.graphs.graph import EPSILON, FINAL_LABEL, Graph
from k2scale.workloads import _adapter

Fst = Any
Machine = Any
"""k2's Fsa or OpenFst's Fst."""

# Magic number, FST type, arc type, version, flags, properties, start, states, arcs.
_HEADER = struct.Struct("<ii5si8siiQqqq")
_KIND = (2125659606, 5, b"const", 8, b"standard", 2, 0)
_EXPANDED = 1
_STATE = np.dtype(
    [
        ("final_cost", "<f4"),
        ("first_arc", "<u4"),
        ("arcs", "<u4"),
        ("input_epsilons", "<u4"),
        ("output_epsilons", "<u4"),
    ]
)
_ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("destination", "<i4")])


def load(graph: Graph, engine: str, device: str) -> Machine:
    if engine == "k2":
        return _adapter.to_fsa(graph, device)
    import_kaldifst(device)
    return to_openfst(graph)


def is_k2(machine: Machine) -> bool:
    return isinstance(machine, k2.Fsa)


def to_graph(machine: Machine) -> Graph:
    return _adapter.to_graph(machine) if is_k2(machine) else from_openfst(machine)


def num_arcs(machine: Machine) -> int:
    return _adapter.num_arcs(machine) if is_k2(machine) else _count_openfst_arcs(machine)


def import_kaldifst(device: str = "cpu") -> Any:
    """Return the module, or raise the NotImplementedError that makes a probe `unsupported`."""
    if device != "cpu":
        raise NotImplementedError("OpenFst runs on the CPU only.")
    try:
        import kaldifst
    except ImportError as error:
        raise NotImplementedError(
            "engine=openfst needs kaldifst in the build: pip install kaldifst."
        ) from error
    return kaldifst


def to_openfst(graph: Graph) -> Fst:
    """Make a StdVectorFst. An arc has one output there, so a ragged row keeps its first label."""
    kaldifst = import_kaldifst()
    is_final = graph.labels == FINAL_LABEL
    kept = ~is_final
    arcs = np.empty(np.count_nonzero(kept), _ARC)
    arcs["input"] = graph.labels[kept]
    arcs["output"] = _outputs(graph)[kept]
    arcs["cost"] = -graph.scores[kept]
    arcs["destination"] = graph.destinations[kept]

    sources = graph.sources[kept]
    states = np.empty(max(graph.num_states - 1, 0), _STATE)
    states["final_cost"] = np.inf
    np.minimum.at(states["final_cost"], graph.sources[is_final], -graph.scores[is_final])
    states["arcs"] = np.bincount(sources, minlength=len(states))
    states["first_arc"] = np.cumsum(states["arcs"]) - states["arcs"]
    for side in ("input", "output"):
        silent = sources[arcs[side] == EPSILON]
        states[f"{side}_epsilons"] = np.bincount(silent, minlength=len(states))

    with _scratch_file() as (file, path):
        start = 0 if len(states) else -1
        file.write(_HEADER.pack(*_KIND, _EXPANDED, start, len(states), len(arcs)))
        file.write(states.data)
        file.write(arcs.data)
        file.flush()
        del arcs, sources, states
        return kaldifst.StdVectorFst(kaldifst.StdConstFst.read(path))


def sorted_pair(left: Fst, right: Fst) -> tuple[Fst, Fst]:
    """Sort both in place, as `compose_pair` needs them."""
    import_kaldifst().arcsort(left, sort_type="olabel")
    import_kaldifst().arcsort(right, sort_type="ilabel")
    return left, right


def compose_pair(left: Fst, right: Fst) -> Fst:
    # k2.compose does not connect either.
    return import_kaldifst().compose(left, right, connect=False)


def _outputs(graph: Graph) -> Array:
    if graph.aux_labels is None:
        return graph.labels
    if graph.aux_row_splits is None:
        return graph.aux_labels
    starts = graph.aux_row_splits[:-1]
    filled = graph.aux_row_splits[1:] > starts
    outputs = np.zeros(graph.num_arcs, "int32")
    outputs[filled] = graph.aux_labels[starts[filled]]
    return outputs


def from_openfst(fst: Fst) -> Graph:
    """Make a graph with one aux label an arc. The start state trades numbers with state 0."""
    with _open_tables(fst) as (file, start, states):
        arcs = np.fromfile(file, _ARC)
    finals = np.flatnonzero(np.isfinite(states["final_cost"]))
    total = len(arcs) + len(finals)
    graph = Graph(np.empty((total, 4), "int32"))
    numbers = np.arange(len(states), dtype="int32")
    if start > 0:
        numbers[[0, start]] = start, 0
    graph.sources[:] = np.concatenate([np.repeat(numbers, states["arcs"]), numbers[finals]])
    plain, final = Graph(graph.arcs[: len(arcs)]), Graph(graph.arcs[len(arcs) :])
    plain.destinations[:] = numbers[arcs["destination"]]
    plain.labels[:] = arcs["input"]
    plain.scores[:] = -arcs["cost"]
    final.destinations[:] = len(states)
    final.labels[:] = FINAL_LABEL
    final.scores[:] = -states["final_cost"][finals]
    outputs = np.concatenate([arcs["output"], final.labels])
    del arcs
    order = np.argsort(graph.sources, kind="stable")
    return Graph(graph.arcs[order], outputs[order])


def _count_openfst_arcs(fst: Fst) -> int:
    """Count as k2 does: a final state counts as one arc."""
    with _open_tables(fst) as (_, _start, states):
        finals = np.count_nonzero(np.isfinite(states["final_cost"]))
        return int(states["arcs"].sum(dtype="int64")) + int(finals)


@contextlib.contextmanager
def _open_tables(fst: Fst) -> Iterator[tuple[IO[bytes], int, Array]]:
    """Yield the file, placed at its arcs, then the start state and the table of states."""
    with _scratch_file() as (file, path):
        if not import_kaldifst().StdConstFst(fst).write(path):
            raise OSError(f"Cannot write an FST under {tempfile.gettempdir()}. Is the disk full?")
        file.seek(0)
        *kind, _, start, states, _ = _HEADER.unpack(file.read(_HEADER.size))
        if tuple(kind) != _KIND:
            raise ValueError(f"OpenFst wrote an unexpected header: {kind}.")
        yield file, start, np.fromfile(file, _STATE, states)


@contextlib.contextmanager
def _scratch_file() -> Iterator[tuple[IO[bytes], str]]:
    # The file has no name, so a probe that is killed leaves nothing behind.
    with tempfile.TemporaryFile() as file:
        yield file, f"/dev/fd/{file.fileno()}"
