# Each of n utterances has 2^17 scores. From n = 16,385 on, the last ones lie past an int32.
import k2  # isort: skip (it loads _k2)
import _k2
import numpy as np
import torch

n = 16_385
# Zeros that are never written take no memory. DenseFsaVec's own constructor would copy them.
scores = torch.from_numpy(np.zeros((2 * n, 2**16), "float32"))
dense = _k2.DenseFsaVec(scores, torch.arange(0, 2 * n + 1, 2, dtype=torch.int32))
graphs = k2.linear_fsa([[1]] * n)
_k2.intersect_dense(graphs.arcs, dense, None, 8.0, 10**7, 10**9)
