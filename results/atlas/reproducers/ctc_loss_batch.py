# k2scale's workload: ctc-loss frames=4 symbols=2 tokens=5
# Each of n utterances has a finite loss. With these scores, one gets inf from n = 65,537 on.
import k2
import torch

n = 65_537
labels = 1 + torch.arange(n) % 5
scores = torch.full((n, 2, 6), -20.0).scatter(2, labels.view(n, 1, 1).expand(n, 2, 1), 0)
segments = torch.tensor([[i, 0, 2] for i in range(n)], dtype=torch.int32)
graphs, frames = k2.ctc_graph(labels.view(n, 1).tolist()), k2.DenseFsaVec(scores, segments)
losses = k2.ctc_loss(graphs, frames, reduction="none")
assert losses.isfinite().all(), f"Utterance {int(losses.argmax())} has the loss {losses.max()}."
