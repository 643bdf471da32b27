# Saving a batch of n arcs, as Fsa.as_dict does, fails from n = 536,870,911 on. It needs 7 GiB.
import k2  # isort: skip (it loads _k2)
import _k2
import numpy as np
import torch

n = 536_870_911
# Zeros that are never written take no memory. As arcs, they are loops on the first state.
arcs = torch.from_numpy(np.zeros((n, 4), "int32"))
arcs[-1] = torch.tensor([0, 1, -1, 0])
_k2.fsa_to_tensor(_k2.fsa_to_fsa_vec(k2.Fsa(arcs).arcs))
