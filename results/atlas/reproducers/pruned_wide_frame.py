# One frame has 100,000 arcs. This is k2's issue 1317: version 1.23.4 fails from 21,473 frames on,
# and its fix moved that to 42,948.
import k2
import torch

n = 42_948
graph = k2.Fsa.from_str("0 1 1 0\n" * 100_000 + "1 1 1 0\n1 2 -1 0\n2")
frames = k2.DenseFsaVec(torch.zeros(1, n, 2), torch.tensor([[0, 0, n]], dtype=torch.int32))
k2.intersect_dense_pruned(k2.create_fsa_vec([graph]), frames, 20.0, 8.0, 30, 10_000)
