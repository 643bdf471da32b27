# One index picks a long row. Until April 2021, k2 failed from n = 65,535 indexes on.
import k2
import torch

n = 65_535
splits = torch.tensor([0, 10**6, 10**6], dtype=torch.int32)
shape = k2.ragged.create_ragged_shape2(splits, None, 10**6)
source = k2.RaggedInt(shape, torch.ones(10**6, dtype=torch.int32))
k2.ragged.index(source, torch.tensor([0] + [1] * (n - 1), dtype=torch.int32))
