# A context of four tokens and a state share 64 bits. From n = 46,340 on, contexts come back wrong.
import k2
import torch

n = 46_340
config = k2.RnntDecodingConfig(n + 1, 4, 20.0, 64, 8)
streams = k2.RnntDecodingStreams([k2.RnntDecodingStream(k2.trivial_graph(n))], config)
scores = torch.full((1, n + 1), -100.0).index_fill(1, torch.tensor([n]), 0)
for _ in range(5):
    _, contexts = streams.get_contexts()
    streams.advance(scores.repeat(len(contexts), 1))
assert contexts.tolist() == [[n] * 4], f"The context is {contexts.tolist()}."
