# The graph is a chain of n states. At n = 65,536, k2 divides by zero.
import k2
import torch

n = 65_536
graph = k2.linear_fsa([[1] * (n - 2)])
frames = k2.DenseFsaVec(torch.zeros(1, 1, 2), torch.tensor([[0, 0, 1]], dtype=torch.int32))
k2.intersect_dense(graph, frames, 8.0)
