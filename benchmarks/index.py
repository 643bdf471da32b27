"""Picking and sorting rows of ragged tensors, and picking graphs of an FsaVec."""

from k2scale.asv_plugin.suite import Operation


class index_ragged(Operation):
    """The last step of compose, which picks LG's aux_labels for each arc of HLG.

    `source` is the ragged tensor [[1, 2], []], and `indexes` is [0] + [1] * (size - 1).

    >>> source.index(indexes, axis=0, need_value_indexes=False)[0]
    """

    workload = "index-ragged"
    sizes = (10**5, 10**6, 10**7)
    largest = 2**27
    real_size = 10**8  # The arcs of a large HLG.


class index_ragged_axes_3(Operation):
    """The same with 3 axes, as in an FsaVec.

    `source` is the ragged tensor [[[1, 2]], []], and `indexes` is [0] + [1] * (size - 1).

    >>> source.index(indexes, axis=0, need_value_indexes=False)[0]
    """

    workload = "index-ragged"
    options = {"axes": 3}
    sizes = (10**5, 10**6, 10**7)
    largest = 2**27
    real_size = 10**8


class index_skewed(Operation):
    """One index picks a long row, and all others an empty one.

    `source` is the ragged tensor [[1, ..., 10**6], []], and `indexes` is [0] + [1] * (size - 1).

    >>> source.index(indexes, axis=0, need_value_indexes=False)[0]
    """

    workload = "index-skewed"
    sizes = (10**3, 10**4, 5 * 10**4)
    largest = 2**22
    real_size = 10**6  # The arcs of a small HLG.


class index_fsa(Operation):
    """MMI training copies its denominator graph for each utterance of a batch.

    `graphs` holds one graph of 2 states and 2**20 arcs, and `indexes` is `size` zeros.

    >>> k2.index_fsa(graphs, indexes)
    """

    workload = "index-fsa"
    sizes = (1, 4, 8)
    largest = 2**12
    real_size = 256  # A large batch.


class sort_ragged(Operation):
    """Sorting each row in place, as arc_sort does with the arcs of each state.

    `ragged` has `size` integers, in descending rows of 1,000.

    >>> ragged.sort_()
    >>> ragged.values
    """

    workload = "sort-ragged"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 10**8


class torch_index(Operation):
    """torch's own indexing, as a yardstick that k2's commits do not move.

    `values` is `size` bytes, and `mask` keeps half of them.

    >>> values[mask]
    """

    workload = "torch-index"
    sizes = (10**5, 10**6, 10**7)
    largest = 2**27
