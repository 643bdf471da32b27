"""Building a decoding graph."""

from k2scale.asv_plugin.suite import Operation


class compose_hlg(Operation):
    """The last and largest step of icefall's HLG build:

    H = k2.ctc_topo(500)
    LG = ...  # `size` arcs, shaped like a lexicon with an n-gram model.
    k2.compose(H, LG, inner_labels="tokens")
    """

    workload = "compose-hlg"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**7  # The LG of a pruned 3-gram model.


class compose_lg(Operation):
    """Its first step:

    L, G = ...  # A lexicon of 500 tokens, and a 3-gram model of `size` arcs.
    k2.compose(L, G)
    """

    workload = "compose-lg"
    sizes = (10**3, 10**4, 10**5)
    largest = 3 * 10**5
    real_size = 10**7


class determinize(Operation):
    """The step after that:

    LG = ...  # `size` arcs, whose words share their first tokens.
    k2.determinize(LG)
    """

    workload = "determinize"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**8


class remove_epsilon(Operation):
    """Removing the back-off arcs:

    LG = ...  # `size` arcs.
    k2.remove_epsilon(LG)
    """

    workload = "remove-epsilon"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**7


class connect(Operation):
    """The trimming that follows each step:

    graph = ...  # `size` arcs, some of them dead ends or unreachable.
    k2.connect(graph)
    """

    workload = "connect"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 10**8


class arc_sort(Operation):
    """The sorting that precedes each compose:

    graph = ...  # `size` arcs with scrambled labels and ragged aux_labels.
    k2.arc_sort(graph)
    """

    workload = "arc-sort"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 10**8


class ctc_topo(Operation):
    """H, whose arcs grow as the square of the tokens:

    k2.ctc_topo(size)
    """

    workload = "ctc-topo"
    sizes = (100, 300, 1000)
    largest = 3000
    real_size = 10**4  # A vocabulary of Chinese characters.


class serialize(Operation):
    """Saving and loading a graph:

    graph = ...  # `size` arcs.
    k2.Fsa.from_dict(graph.as_dict())
    """

    workload = "serialize"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 10**8


class pipeline(Operation):
    """The whole build, from a lexicon and a model of `size` n-grams:

    LG = k2.connect(k2.compose(L, G))
    LG = k2.connect(k2.determinize(LG))
    LG = k2.connect(k2.remove_epsilon(LG))
    k2.arc_sort(k2.connect(k2.compose(H, LG)))
    """

    workload = "pipeline"
    sizes = (10**2, 10**3, 10**4)
    largest = 10**5


class cupy_spgemm(Operation):
    """A sparse product in scipy or CuPy, as a yardstick for compose:

    left, right = ...  # CSR matrices, the left with `size` stored entries.
    left @ right
    """

    workload = "cupy-spgemm"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
