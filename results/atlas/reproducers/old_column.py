# This is k2's issue 730: picking n rows failed from n = 536,870,912 on. It needs about 11 GiB,
# and is written for the builds of April 2021.
import k2
import torch

n = 536_870_912
k2.ragged.index(k2.RaggedInt("[ [ 7 ] [ ] ]"), torch.ones(n, dtype=torch.int32))
