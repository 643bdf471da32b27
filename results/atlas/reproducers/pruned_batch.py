# k2 asks for 4 * max_active hash buckets an utterance, which overflows from n = 53,688 on.
import k2
import torch

n = 53_688
graph = k2.arc_sort(k2.linear_fsa([[1]]))
frames = k2.DenseFsaVec(torch.zeros(1, 1, 2), torch.tensor([[0, 0, 1]] * n, dtype=torch.int32))
k2.intersect_dense_pruned(graph, frames, 20.0, 8.0, 30, 10_000)
