# A graph of n states cannot be made from n = 1,073,741,823 on. It needs about 9 GiB.
import k2
import torch

n = 1_073_741_823
k2.Fsa(torch.tensor([[0, n - 1, -1, 0]], dtype=torch.int32))
