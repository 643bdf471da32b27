# On a card, a batch of exactly 2^21 + 1 states should get wrong scores: here n = 5,419 chains.
# The workload total-scores showed that at this count. This script has not run on a card.
import k2
import torch

n = 5_419
device = "cuda"
chains = k2.linear_fsa([[1] * 385] * n, device)
scores = torch.rand(n, 386, device=device)
chains.scores = scores.view(-1)
totals = chains.get_tot_scores(use_double_scores=True, log_semiring=False)
assert torch.allclose(totals, scores.double().sum(1)), "The total scores are wrong."
