# On a card, a batch of over 264,600,000 arcs should fail a check: here n = 253 graphs of 2^20.
# The workload shortest-path showed that at this count. This script has not run on a card.
import k2
import torch

n = 253
device = "cuda"
graph = k2.Fsa(torch.tensor([[0, 1, -1, 0]], dtype=torch.int32, device=device).repeat(2**20, 1))
k2.shortest_path(k2.create_fsa_vec([graph] * n), use_double_scores=True)
