# Picking n rows of a ragged tensor fails from n = 536,870,911 on. It needs about 11 GiB.
import k2
import torch

n = 536_870_911
words = k2.RaggedTensor([[7], []])
indexes = torch.ones(n, dtype=torch.int32)
indexes[-1] = 0
picked, _ = words.index(indexes, axis=0, need_value_indexes=False)
assert picked.values.tolist() == [7], f"The result holds {picked.values.tolist()}."
