"""The losses of training."""

from k2scale.asv_plugin.suite import Operation


class intersect_dense(Operation):
    """The lattices of MMI training:

    graphs = ...  # 4,096 states, with 4 arcs each.
    outputs = ...  # `size` utterances of 250 frames and 500 tokens.
    k2.intersect_dense(graphs, outputs, output_beam)
    """

    workload = "intersect-dense"
    sizes = (1, 2, 4)
    largest = 16
    real_size = 256  # A large batch.


class total_scores(Operation):
    """The sum over a lattice's paths, and its gradient:

    lattices = ...  # `size` of them, with 250 frames of 20 states.
    lattices.get_tot_scores(True, log_semiring=True).sum().backward()
    """

    workload = "total-scores"
    sizes = (16, 64, 256)
    largest = 2000
    real_size = 256


class ctc_loss(Operation):
    """The CTC loss, and its gradient:

    outputs = ...  # `size` utterances of 250 frames and 500 tokens, with 50 symbols each.
    k2.ctc_loss(k2.ctc_graph(transcripts), outputs).backward()
    """

    workload = "ctc-loss"
    sizes = (8, 32, 64)
    largest = 500
    real_size = 256


class rnnt_loss(Operation):
    """The pruned RNN-T loss, and its gradient:

    am, lm = ...  # `size` utterances of 250 frames and 50 symbols, over 500 tokens.
    simple, gradients = k2.rnnt_loss_smoothed(lm, am, symbols, return_grad=True, ...)
    ranges = k2.get_rnnt_prune_ranges(*gradients, ...)
    logits = torch.add(*k2.do_rnnt_pruning(am, lm, ranges))
    (simple + k2.rnnt_loss_pruned(logits, symbols, ranges, ...)).backward()
    """

    workload = "rnnt-loss"
    sizes = (2, 4, 8)
    largest = 200
    real_size = 256
