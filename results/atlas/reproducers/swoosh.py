# Swoosh leaves its output unwritten from n = 2^31 on a card, and from n = 2^32 on the CPU.
import k2
import numpy as np
import torch

n = 2**32
# Zeros that are never written take no memory. For a card, add .cuda().
x = torch.from_numpy(np.zeros(n, "float32"))
last = k2.swoosh_l_forward(x)[-1].item()
assert abs(last + 0.01685) < 1e-4, f"SwooshL(0) is {last}, not -0.01685."
