# The only path reads token n and scores 0. From n = 65,535 on, the lattice lacks it.
import k2
import torch

n = 65_535
graph = k2.linear_fsa([[n]])
frames = k2.DenseFsaVec(torch.zeros(1, 1, n + 1), torch.tensor([[0, 0, 1]], dtype=torch.int32))
score = k2.intersect_dense(graph, frames, 8.0).get_tot_scores(True, False).item()
assert score == 0, f"The best path scores {score}."
