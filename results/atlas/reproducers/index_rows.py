# Picking n rows of a ragged tensor with 3 axes fails from n = 268,435,455 on. It needs 7 GiB.
import k2
import numpy as np
import torch

n = 268_435_455
words = k2.RaggedTensor("[ [ ] [ [ 7 ] ] ]")
# Zeros that are never written take no memory.
indexes = torch.from_numpy(np.zeros(n, "int32"))
indexes[-1] = 1
picked, _ = words.index(indexes, axis=0, need_value_indexes=False)
assert picked.values.tolist() == [7], f"The result holds {picked.values.tolist()}."
