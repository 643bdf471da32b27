# A graph of n states cannot be made from n = 1,073,741,823 on. It needs 5 GiB.
import k2  # isort: skip (it loads _k2)
import _k2
import numpy as np
import torch

n = 1_073_741_823
# Zeros that are never written take no memory.
shape = k2.ragged.create_ragged_shape2(torch.from_numpy(np.zeros(n + 1, "int32")), None, 0)
k2.Fsa(_k2.RaggedArc(shape, torch.zeros(0, 4, dtype=torch.int32)))
