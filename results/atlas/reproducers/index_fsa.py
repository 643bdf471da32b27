# All row splits and row ids share one array, whose size overflows from n = 2,048 copies on.
import k2
import torch

n = 2_048
graph = k2.Fsa(torch.tensor([[0, 1, -1, 0]], dtype=torch.int32).repeat(2**20, 1))
k2.index_fsa(k2.create_fsa_vec([graph]), torch.zeros(n, dtype=torch.int32))
