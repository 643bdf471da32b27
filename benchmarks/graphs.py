"""Building a decoding graph."""

from k2scale.asv_plugin.suite import Operation


class compose_hlg(Operation):
    """The last and largest step of icefall's HLG build.

    `H` is the CTC topology of 500 tokens. `LG` has `size` arcs, and is shaped like a lexicon with
    an n-gram model.

    >>> k2.compose(H, LG, inner_labels="tokens")
    """

    workload = "compose-hlg"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**7  # The LG of a pruned 3-gram model.


class compose_lg(Operation):
    """The first step of that build.

    `L` is a lexicon of 500 tokens, and `G` is a 3-gram model of `size` arcs.

    >>> k2.compose(L, G)
    """

    workload = "compose-lg"
    sizes = (10**3, 10**4, 10**5)
    largest = 3 * 10**5
    real_size = 10**7


class determinize(Operation):
    """The step after that.

    `inputs` is a graph of `size` arcs, whose words share their first tokens.

    >>> k2.determinize(inputs)
    """

    workload = "determinize"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**8


class remove_epsilon(Operation):
    """Removing the back-off arcs.

    `machine` is a graph of `size` arcs.

    >>> k2.remove_epsilon(machine)
    """

    workload = "remove-epsilon"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**7


class connect(Operation):
    """The trimming that follows each step.

    `inputs` is a graph of `size` arcs, some of them dead ends or unreachable.

    >>> k2.connect(inputs)
    """

    workload = "connect"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 10**8


class arc_sort(Operation):
    """The sorting that precedes each compose.

    `inputs` is a graph of `size` arcs, with scrambled labels and ragged aux_labels.

    >>> k2.arc_sort(inputs)
    """

    workload = "arc-sort"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 10**8


class ctc_topo(Operation):
    """Making H, whose arcs grow as the square of the tokens.

    >>> k2.ctc_topo(size, device=torch.device(device))
    """

    workload = "ctc-topo"
    sizes = (100, 300, 1000)
    largest = 3000
    real_size = 10**4  # A vocabulary of Chinese characters.


class serialize(Operation):
    """Saving and loading a graph.

    `inputs` is a graph of `size` arcs.

    >>> k2.Fsa.from_dict(inputs.as_dict())
    """

    workload = "serialize"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 10**8


class load_graph(Operation):
    """Reading an n-gram model from OpenFst's text.

    `text` is the file of a 3-gram model with `size` arcs.

    >>> k2.Fsa.from_openfst(text.read(), acceptor=False)
    """

    workload = "load-graph"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**7


class pipeline(Operation):
    """The whole build.

    `L` is a lexicon of 500 tokens, and `G` is the file of a model of `size` n-grams.

    >>> H = to_fsa(make_topology(500, "standard"))
    >>> G = k2.Fsa.from_openfst(G.read(), acceptor=False)
    >>> LG = k2.connect(k2.compose(k2.arc_sort(L), k2.arc_sort(G)))
    >>> LG = k2.connect(k2.determinize(LG))
    >>> erase_disambiguation(LG, backoff_token, backoff_word)
    >>> LG = k2.connect(k2.remove_epsilon(LG))
    >>> drop_epsilon_words(LG)
    >>> k2.arc_sort(k2.connect(k2.compose(H, k2.arc_sort(LG), inner_labels="tokens")))
    """

    workload = "pipeline"
    sizes = (10**2, 10**3, 10**4)
    largest = 10**5


class cupy_spgemm(Operation):
    """A sparse product in scipy or CuPy, as a yardstick for compose.

    Both are CSR matrices, and `left` has `size` stored entries.

    >>> left @ right
    """

    workload = "cupy-spgemm"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
