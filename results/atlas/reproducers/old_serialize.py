# Up to version 1.19, saving n graphs of 2^20 arcs crashed from n = 128 on. It needs about 4 GiB.
import k2
import torch

n = 128
graph = k2.Fsa(torch.tensor([[0, 1, -1, 0]], dtype=torch.int32).repeat(2**20, 1))
k2.create_fsa_vec([graph] * n).as_dict()
