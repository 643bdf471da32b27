# Each of n streams lists 2^20 arcs in its first frame. Their sum overflows from n = 2,048 on.
import k2
import torch

n = 2_048
graph = k2.Fsa.from_str("0 1 1 0\n" * (2**20 - 1) + "1 2 -1 0\n2")
graph.arcs.row_ids(1)  # Without this, each stream makes its own.
config = k2.RnntDecodingConfig(2, 2, 20.0, 64, 8)
streams = k2.RnntDecodingStreams([k2.RnntDecodingStream(graph) for _ in range(n)], config)
streams.advance(torch.zeros(n, 2))
