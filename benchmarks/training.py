"""The losses of training."""

from k2scale.asv_plugin.suite import Operation


class intersect_dense(Operation):
    """The lattices of MMI training.

    `outputs` is `size` utterances of 250 frames and 500 tokens. `graphs` has a graph of 4,096
    states for each.

    >>> k2.intersect_dense(graphs, outputs, output_beam=8.0)
    """

    workload = "intersect-dense"
    sizes = (1, 2, 4)
    largest = 16
    real_size = 256  # A large batch.


class total_scores(Operation):
    """The sum over a lattice's paths, and its gradient.

    `fsas` is `size` lattices, with 250 frames of 20 states.

    >>> totals = fsas.get_tot_scores(use_double_scores=True, log_semiring=True)
    >>> totals.sum().backward()
    >>> totals.detach()
    """

    workload = "total-scores"
    sizes = (16, 64, 256)
    largest = 2000
    real_size = 256


class ctc_loss(Operation):
    """The CTC loss, and its gradient.

    There are `size` utterances of 250 frames and 500 tokens, with 50 symbols each.

    >>> graphs = k2.ctc_graph(transcripts, device=log_probs.device)
    >>> outputs = k2.DenseFsaVec(log_probs, segments)
    >>> losses = k2.ctc_loss(graphs, outputs, output_beam=10.0, reduction="none")
    >>> losses.sum().backward()
    >>> losses.detach()
    """

    workload = "ctc-loss"
    sizes = (8, 32, 64)
    largest = 500
    real_size = 256


class rnnt_loss(Operation):
    """The pruned RNN-T loss, and its gradient.

    There are `size` utterances of 250 frames and 50 symbols, over 500 tokens.

    >>> common = dict(symbols=symbols, termination_symbol=0, boundary=boundary, reduction="none")
    >>> scales = dict(lm_only_scale=0.25, am_only_scale=0.0)
    >>> simple, gradients = k2.rnnt_loss_smoothed(lm, am, return_grad=True, **scales, **common)
    >>> ranges = k2.get_rnnt_prune_ranges(*gradients, boundary, s_range=5)
    >>> logits = torch.add(*k2.do_rnnt_pruning(am, lm, ranges))
    >>> losses = 0.5 * simple + k2.rnnt_loss_pruned(logits, ranges=ranges, **common)
    >>> losses.sum().backward()
    >>> losses.detach()
    """

    workload = "rnnt-loss"
    sizes = (2, 4, 8)
    largest = 200
    real_size = 256


class mmi_loss(Operation):
    """The MMI loss, and its gradient.

    There are `size` utterances of 500 frames and 40 phones, with 100 symbols each. `_compile`
    makes the numerator graphs, and copies the denominator graph.

    >>> outputs = k2.DenseFsaVec(log_probs, segments)
    >>> numerators, denominators = _compile(denominator, transcripts)
    >>> right = k2.intersect_dense(numerators, outputs, output_beam=6.0, max_arcs=2_147_483_600)
    >>> every = k2.intersect_dense(denominators, outputs, output_beam=6.0, max_arcs=2_147_483_600)
    >>> losses = -right.get_tot_scores(log_semiring=True, use_double_scores=True)
    >>> losses = losses + every.get_tot_scores(log_semiring=True, use_double_scores=True)
    >>> losses.sum().backward()
    >>> losses.detach()
    """

    workload = "mmi-loss"
    sizes = (1, 2, 8)
    largest = 64
    real_size = 256


class swoosh(Operation):
    """Zipformer's activation.

    `values` is `size` floats.

    >>> {"outputs": k2.swoosh_l_forward(values)}
    """

    workload = "swoosh"
    sizes = (10**4, 10**5, 10**6)
    largest = 10**7
    real_size = 365 * 10**6  # Zipformer's widest tensor, for 1,000 seconds of audio.
