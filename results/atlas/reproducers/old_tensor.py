# Until April 2021, a result of n = 2^29 floats could not be allocated.
import k2
import numpy as np
import torch

n = 536_870_912
k2.index_select(torch.zeros(1), torch.from_numpy(np.zeros(n, "int32")))
