"""One interface to k2 from April 2021 on. It detects features and never compares versions.

What has not changed (compose, arc_sort, determinize, index_fsa and so on) is called on k2 itself.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch  # isort: skip (k2's libraries resolve their symbols against torch's)
import _k2
import k2

from k2scale.graphs.arrays import Array, to_torch
from k2scale.graphs.graph import EPSILON, Graph

Fsa = Any
Ragged = Any
Tensor = Any

# RaggedTensor replaced RaggedInt, and turned functions into methods and methods into properties.
_HAS_RAGGED_TENSOR = hasattr(k2, "RaggedTensor")


def make_ragged(values: Tensor, *splits: Tensor) -> Ragged:
    """Wrap int32 tensors without a copy. `splits` are each axis's row splits, outermost first."""
    layers = [k2.ragged.create_ragged_shape2(layer, None, -1) for layer in splits]
    if _HAS_RAGGED_TENSOR:
        return k2.RaggedTensor(functools.reduce(k2.RaggedShape.compose, layers), values)
    return k2.RaggedInt(functools.reduce(k2.ragged.compose_ragged_shapes, layers), values)


def ragged_values(ragged: Ragged) -> Tensor:
    if not _HAS_RAGGED_TENSOR:
        return ragged.values()
    # The first RaggedTensor called them `data`.
    return ragged.values if hasattr(ragged, "values") else ragged.data


def row_splits(ragged: Ragged, axis: int = 1) -> Tensor:
    return (ragged.shape if _HAS_RAGGED_TENSOR else ragged).row_splits(axis)


def num_rows(ragged: Ragged) -> int:
    return int(ragged.dim0 if _HAS_RAGGED_TENSOR else ragged.dim0())


def index_ragged(ragged: Ragged, indexes: Tensor) -> Ragged:
    """Pick rows along axis 0."""
    if _HAS_RAGGED_TENSOR:
        return ragged.index(indexes, axis=0, need_value_indexes=False)[0]
    return k2.ragged.index(ragged, indexes, need_value_indexes=False)[0]


def to_fsa(graph: Graph, device: str = "cpu") -> Fsa:
    """The Fsa shares the graph's memory when that lies on `device`."""
    return _wrap(to_torch(graph.arcs, device), graph, device)


def to_fsa_vec(graph: Graph, device: str = "cpu") -> Fsa:
    """Like `to_fsa`, but an FsaVec of that one graph."""
    # k2.create_fsa_vec would copy the arcs.
    arcs = _k2.fsa_to_fsa_vec(_k2.fsa_from_tensor(to_torch(graph.arcs, device)))
    return _wrap(arcs, graph, device)


def _wrap(arcs: Any, graph: Graph, device: str) -> Fsa:
    fsa = k2.Fsa(arcs, _aux_labels(graph, device))
    if graph.num_arcs == 1:
        # A lone score counts as contiguous for torch but keeps a stride of 4, which k2 refuses.
        fsa.scores = fsa.scores.clone(memory_format=torch.contiguous_format)
    return fsa


def _aux_labels(graph: Graph, device: str) -> Tensor | Ragged | None:
    if graph.aux_labels is None:
        return None
    values = to_torch(graph.aux_labels, device)
    if graph.aux_row_splits is None:
        return values
    return make_ragged(values, to_torch(graph.aux_row_splits, device))


def to_graph(fsa: Fsa) -> Graph:
    """View an Fsa, or an FsaVec of one, as numpy arrays. Only what lies on a GPU is copied."""
    arcs = _to_numpy(arc_table(fsa))
    aux_labels = getattr(fsa, "aux_labels", None)
    if aux_labels is None:
        return Graph(arcs)
    if isinstance(aux_labels, torch.Tensor):
        return Graph(arcs, _to_numpy(aux_labels))
    return Graph(arcs, _to_numpy(ragged_values(aux_labels)), _to_numpy(row_splits(aux_labels)))


def _to_numpy(tensor: Tensor) -> Array:
    return tensor.cpu().numpy()


def arc_table(fsa: Fsa) -> Tensor:
    """View the arcs as an int32 [n, 4] tensor, in the layout of `Graph.arcs`."""
    return fsa.arcs.values()


def num_arcs(fsa: Fsa) -> int:
    return int(fsa.arcs.num_elements())


def num_states(fsa: Fsa) -> int:
    """For an FsaVec, the sum over its graphs."""
    return int(fsa.arcs.tot_size(fsa.arcs.num_axes() - 2))


def has_property(fsa: Fsa, name: str) -> bool:
    """`name` is one of k2.fsa_properties, such as "ARC_SORTED" or "EPSILON_FREE"."""
    return bool(fsa.properties & getattr(k2.fsa_properties, name))


def pick(fsas: Fsa, number: int) -> Fsa:
    """An FsaVec of one graph of `fsas`."""
    return k2.index_fsa(fsas, torch.tensor([number], dtype=torch.int32, device=fsas.device))


def require(*names: str) -> None:
    """Call the probe unsupported unless k2 has all of these, such as "Nbest.from_lattice"."""
    for name in names:
        try:
            operator.attrgetter(name)(k2)
        except AttributeError:
            raise NotImplementedError(f"This build of k2 has no {name}.") from None


def connect(fsa: Fsa) -> Fsa:
    try:
        return k2.connect(fsa)
    except AssertionError as error:
        if fsa.is_cpu():
            raise
        raise NotImplementedError("This build of k2 connects on the CPU only.") from error


def erase_disambiguation(fsa: Fsa, first_token: int, first_word: int) -> None:
    """Turn labels from `first_token` up, and aux_labels from `first_word` up, into epsilon."""
    labels = arc_table(fsa)[:, 2]
    labels.masked_fill_(labels >= first_token, EPSILON)
    forget_properties(fsa)
    words = fsa.aux_labels
    if not isinstance(words, torch.Tensor):
        words = ragged_values(words)
    words.masked_fill_(words >= first_word, EPSILON)


def drop_epsilon_words(fsa: Fsa) -> None:
    """Remove the zeros from ragged aux_labels."""
    words = fsa.aux_labels
    if isinstance(words, torch.Tensor):
        return
    if _HAS_RAGGED_TENSOR:
        fsa.aux_labels = words.remove_values_eq(EPSILON)
    else:
        fsa.aux_labels = k2.ragged.remove_values_eq(words, EPSILON)


def forget_properties(fsa: Fsa) -> None:
    # k2 caches whether the graph is sorted or epsilon-free, and old builds miss a change of labels.
    fsa.__dict__["_properties"] = None


def compose_on_device(left: Fsa, right: Fsa, inner_labels: str) -> Fsa:
    """Compose two FsaVecs of one graph as k2.compose does on a GPU, wherever they lie.

    Epsilon is an ordinary label here. k2.compose cannot serve: for graphs on the CPU it takes the
    host algorithm, even with treat_epsilons_specially=False.
    """
    inverted = k2.arc_sort(left.invert())
    inverted.left_labels = inverted.aux_labels
    del inverted.aux_labels
    first = torch.zeros(1, dtype=torch.int32, device=right.device)
    result = k2.intersect_device(inverted, right, first, sorted_match_a=True)
    labels = arc_table(result)[:, 2]
    setattr(result, inner_labels, labels.clone())
    labels.copy_(result.left_labels)
    del result.left_labels
    forget_properties(result)
    return result
