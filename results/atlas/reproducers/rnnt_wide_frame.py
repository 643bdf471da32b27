# The first frame has a million arcs. From n = 2,147 frames on, the lattice cannot be put out.
import k2
import torch

n = 2_147
graph = k2.Fsa.from_str("0 1 1 0\n" * 1_000_000 + "1 1 1 0\n1 2 -1 0\n2")
config = k2.RnntDecodingConfig(2, 2, 20.0, 64, 8)
streams = k2.RnntDecodingStreams([k2.RnntDecodingStream(graph)], config)
for _ in range(n):
    _, contexts = streams.get_contexts()
    streams.advance(torch.tensor([[-100.0, 0.0]]).repeat(len(contexts), 1))
streams.terminate_and_flush_to_streams()
streams.format_output([n])
