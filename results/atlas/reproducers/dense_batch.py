# Each of n utterances has one path, which scores -20. From n = 65,537 on, the last one loses it.
import k2
import torch

n = 65_537
segments = torch.tensor([[0, 0, 1]] * n, dtype=torch.int32)
frames = k2.DenseFsaVec(torch.full((1, 1, 2), -20.0), segments)
score = k2.intersect_dense(k2.linear_fsa([[1]] * n), frames, 8.0).get_tot_scores(True, False)[-1]
assert score == -20, f"The last best path scores {score}."
