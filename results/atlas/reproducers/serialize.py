# Saving n graphs of 2^20 arcs fails from n = 512 on. It needs about 13 GiB.
import k2
import torch

n = 512
graph = k2.Fsa(torch.tensor([[0, 1, -1, 0]], dtype=torch.int32).repeat(2**20, 1))
k2.create_fsa_vec([graph] * n).as_dict()
