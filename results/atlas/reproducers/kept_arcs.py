# Rounding the arcs of the kept states up to whole parts overflows at n = 2,046, after 10 seconds.
import k2
import torch

n = 2_046
graph = k2.Fsa.from_str("0 0 1 0\n" * 2**20 + "0 1 -1 0\n1")
scores = k2.DenseFsaVec(torch.zeros(1, n, 2), torch.tensor([[0, 0, n]], dtype=torch.int32))
k2.intersect_dense(k2.create_fsa_vec([graph]), scores, output_beam=1, max_arcs=2_147_483_600)
