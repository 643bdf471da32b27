# k2 asks for 4 hash buckets for each pair of arcs that could match, although only n of them do.
import k2
import torch

n = 5_369
model = k2.Fsa.from_str("".join(f"0 1 {word} 0\n" for word in range(1, 100_001)) + "1 2 -1 0\n2")
sentences = k2.linear_fsa([[1]] * n)
k2.intersect_device(k2.create_fsa_vec([model]), sentences, torch.zeros(n, dtype=torch.int32))
