# k2 refuses a batch once its states times its frames reach 2^31: here from n = 33,553 frames on.
import k2
import torch

n = 33_553
graphs = k2.linear_fsa([[1] * 998] * 64)
frames = k2.DenseFsaVec(torch.zeros(1, n, 2), torch.tensor([[0, 0, n]] * 64, dtype=torch.int32))
k2.intersect_dense(graphs, frames, 8.0)
