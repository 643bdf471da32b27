"""Searching, and what is done with the lattices."""

from k2scale.asv_plugin.suite import Operation


class intersect_dense_pruned(Operation):
    """The beam search of CTC and HLG decoding.

    `graphs` is one graph of 4,096 states. `outputs` is `size` utterances of 250 frames and 500
    tokens.

    >>> k2.intersect_dense_pruned(graphs, outputs, 20.0, 8.0, 30, 10_000)
    """

    workload = "intersect-dense"
    options = {"pruned": True}
    sizes = (1, 2, 4)
    largest = 16
    real_size = 256  # A large batch.


class rnnt_decode(Operation):
    """The search behind icefall's fast_beam_search.

    `size` streams decode 250 frames over 500 tokens. `scores` and `_decoder` stand in for a model.

    >>> config = k2.RnntDecodingConfig(501, 2, 20.0, 64, 8)
    >>> each = [k2.RnntDecodingStream(graph) for _ in range(size)]
    >>> streams = k2.RnntDecodingStreams(each, config)
    >>> for row in rows:
    ...     shape, contexts = streams.get_contexts()
    ...     log_probs = scores[row][shape.row_ids(1).long() % 3]
    ...     log_probs[:, 1:] += _decoder(contexts)[:, None]
    ...     streams.advance(log_probs)
    >>> streams.terminate_and_flush_to_streams()
    >>> streams.format_output([250] * size)
    """

    workload = "rnnt-decode"
    sizes = (1, 2, 8)
    largest = 64
    real_size = 256


class shortest_path(Operation):
    """One-best decoding.

    `fsas` is `size` lattices, with 250 frames of 20 states.

    >>> k2.shortest_path(fsas, use_double_scores=True)
    """

    workload = "shortest-path"
    sizes = (16, 64, 256)
    largest = 2000
    real_size = 256


class nbest(Operation):
    """Drawing the paths for n-best rescoring.

    `fsas` is `size` lattices, with 250 frames of 20 states.

    >>> k2.Nbest.from_lattice(fsas, num_paths=100)
    """

    workload = "nbest"
    sizes = (8, 32, 64)
    largest = 500
    real_size = 256


class intersect_device(Operation):
    """Rescoring those paths.

    `model` has 1,000 words, and `sentences` have `size` arcs in all.

    >>> k2.intersect_device(model, sentences, first_of_second, sorted_match_a=True)
    """

    workload = "intersect-device"
    sizes = (10**3, 10**4, 10**5)
    largest = 10**6
    real_size = 10**6  # A batch's 100-best lists.


class rescore_lattice(Operation):
    """Rescoring whole lattices with a 4-gram model.

    `lattices` is `size` lattices, with 250 frames of 5 states. `G` has 100,000 n-grams.

    >>> lattices.scores = lattices.scores - lattices.lm_scores
    >>> del lattices.lm_scores
    >>> by_words = k2.invert(lattices)
    >>> models = torch.zeros(lattices.shape[0], dtype=torch.int32, device=lattices.device)
    >>> matched = k2.intersect_device(G, by_words, models, sorted_match_a=True)
    >>> rescored = k2.invert(k2.top_sort(k2.connect(matched)))
    >>> acoustic_scores = rescored.scores - rescored.lm_scores
    >>> rescored.scores = acoustic_scores / 0.5 + rescored.lm_scores
    >>> Rescored(rescored, k2.shortest_path(rescored, use_double_scores=True))
    """

    workload = "rescore-lattice"
    sizes = (1, 2, 8)
    largest = 64
    real_size = 256


class levenshtein(Operation):
    """The search for the oracle path, which has the fewest errors.

    There are `size` transcripts of 25 symbols, with 100 paths each.

    >>> hyps = k2.levenshtein_graph(_as_ragged(paths))
    >>> refs = k2.levenshtein_graph(_as_ragged(transcripts))
    >>> alignments = k2.levenshtein_alignment(refs, hyps, owners, sorted_match_ref=True)
    >>> Aligned(alignments, alignments.get_tot_scores(use_double_scores=False, log_semiring=False))
    """

    workload = "levenshtein"
    sizes = (1, 2, 8)
    largest = 32
    real_size = 256
