"""Calls each function of k2 that has a limit on a card, with a count of its own."""

import torch  # isort: skip
import _k2
import k2

PRELOAD = ("torch", "k2")


def chains(count, labels):
    """Each has two states more than labels, and one arc more."""
    splits = torch.arange(count + 1, dtype=torch.int32) * labels
    shape = k2.ragged.create_ragged_shape2(splits, None, -1)
    return k2.linear_fsa(k2.RaggedTensor(shape, torch.ones(count * labels, dtype=torch.int32)))


def setup(size, device):
    fork = k2.create_fsa_vec([k2.Fsa.from_str("0 1 1 0\n0 1 2 0\n1 2 -1 0\n2")])
    forks = k2.index_fsa(fork, torch.zeros(size, dtype=torch.int32))
    return size, chains(size, 1), chains(size, 3), fork, forks


def run(inputs):
    size, short, long, fork, forks = inputs
    for fsas in (short, long):
        _k2.get_incoming_arcs(fsas.arcs, _k2.get_dest_states(fsas.arcs, True))
    _k2.get_state_batches(long.arcs, False)
    long.as_dict()
    k2.intersect_device(fork, forks, torch.zeros(size, dtype=torch.int32), sorted_match_a=True)
    k2.RaggedTensor(torch.zeros((size, 7), dtype=torch.int32)).sort_()
    k2.swoosh_l_forward(x=torch.zeros(size, 64))
    k2.mutual_information_recursion(torch.zeros(size, 2, 4), torch.zeros(size, 3, 3))
