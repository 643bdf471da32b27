# The scores of n arcs have a stride of 4. From n = 536,870,913 on, the last is read from elsewhere.
import k2
import numpy as np
import torch

n = 536_870_913
# Zeros that are never written take no memory.
scores = torch.from_numpy(np.zeros((n, 4), "float32"))[:, 3]
scores[-1] = 7
last = k2.index_select(scores, torch.tensor([n - 1], dtype=torch.int32)).item()
assert last == 7, f"The last score is {last}."
