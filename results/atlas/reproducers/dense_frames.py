# The only path loops for n frames and scores 0. From n = 65,535 on, the lattice lacks it.
import k2
import torch

n = 65_535
graph = k2.create_fsa_vec([k2.Fsa.from_str("0 0 1 0\n0 1 -1 0\n1")])
frames = k2.DenseFsaVec(torch.zeros(1, n, 2), torch.tensor([[0, 0, n]], dtype=torch.int32))
score = k2.intersect_dense(graph, frames, 8.0).get_tot_scores(True, False).item()
assert score == 0, f"The best path scores {score}."
