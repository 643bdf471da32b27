"""One training step of a small transducer: a transformer encoder, and k2's pruned RNN-T loss."""

import argparse

import k2
import torch
from torch import nn

FEATURES, WIDTH, HEADS, LAYERS, TOKENS, PRUNE_RANGE = 80, 128, 4, 2, 500, 5


class Transducer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(FEATURES, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, LAYERS)
        self.decoder = nn.Embedding(TOKENS, WIDTH)
        self.simple_am, self.simple_lm, self.joiner = (nn.Linear(WIDTH, TOKENS) for _ in range(3))

    def forward(self, features, symbols):
        am = self.encoder(self.embed(features))
        lm = self.decoder(nn.functional.pad(symbols, (1, 0)))
        boundary = torch.tensor([[0, 0, symbols.shape[1], features.shape[1]]] * len(symbols))
        simple, gradients = k2.rnnt_loss_simple(
            self.simple_lm(lm), self.simple_am(am), symbols, 0, boundary, return_grad=True
        )
        ranges = k2.get_rnnt_prune_ranges(*gradients, boundary, PRUNE_RANGE)
        am, lm = k2.do_rnnt_pruning(am, lm, ranges)
        logits = self.joiner(torch.tanh(am + lm))
        return simple / 2 + k2.rnnt_loss_pruned(logits, symbols, ranges, 0, boundary)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--symbols", type=int, default=40)
    args = parser.parse_args()
    if not PRUNE_RANGE <= args.symbols <= args.frames:
        parser.error(f"--symbols must lie between {PRUNE_RANGE} and --frames")
    model = Transducer()
    optimizer = torch.optim.Adam(model.parameters())
    features = torch.randn(args.batch, args.frames, FEATURES)
    loss = model(features, torch.randint(1, TOKENS, (args.batch, args.symbols)))
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
