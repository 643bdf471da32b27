"""Searching, and what is done with the lattices."""

from k2scale.asv_plugin.suite import Operation


class intersect_dense_pruned(Operation):
    """The beam search of CTC and HLG decoding:

    graph = ...  # 4,096 states, with 4 arcs each.
    outputs = ...  # `size` utterances of 250 frames and 500 tokens.
    k2.intersect_dense_pruned(graph, outputs, search_beam, output_beam, ...)
    """

    workload = "intersect-dense"
    options = {"pruned": True}
    sizes = (1, 2, 4)
    largest = 16
    real_size = 256  # A large batch.


class rnnt_decode(Operation):
    """The search behind icefall's fast_beam_search:

    streams = k2.RnntDecodingStreams([k2.RnntDecodingStream(graph)] * size, config)
    for log_probs in frames:  # 250 of them, over 500 tokens.
        streams.advance(log_probs)
    streams.format_output(...)
    """

    workload = "rnnt-decode"
    sizes = (1, 2, 8)
    largest = 64
    real_size = 256


class shortest_path(Operation):
    """One-best decoding:

    lattices = ...  # `size` of them, with 250 frames of 20 states.
    k2.shortest_path(lattices, use_double_scores=True)
    """

    workload = "shortest-path"
    sizes = (16, 64, 256)
    largest = 2000
    real_size = 256


class nbest(Operation):
    """Drawing the paths for n-best rescoring:

    lattices = ...  # `size` of them, with 250 frames of 20 states.
    k2.Nbest.from_lattice(lattices, num_paths=100)
    """

    workload = "nbest"
    sizes = (8, 32, 64)
    largest = 500
    real_size = 256


class intersect_device(Operation):
    """Rescoring them:

    G, sentences = ...  # A model of 1,000 words, and sentences with `size` arcs in all.
    k2.intersect_device(G, sentences, b_to_a_map, sorted_match_a=True)
    """

    workload = "intersect-device"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**6  # A batch's 100-best lists.
