"""Train a small sentence autoencoder on what write_sentences.py packed."""

import argparse

import torch
from torch import nn

import shardline as sl


class Autoencoder(nn.Module):
    """One GRU reads the sentence into its state, from which another writes it again."""

    def __init__(self, words: int, width: int = 48) -> None:
        super().__init__()
        self.embed, self.choose = nn.Embedding(words, width), nn.Linear(width, words)
        self.encoder, self.decoder = nn.GRU(width, width), nn.GRU(width, width)

    def forward(self, go_x: torch.Tensor) -> torch.Tensor:
        embedded = self.embed(go_x)
        _, code = self.encoder(embedded)
        return self.choose(self.decoder(embedded, code)[0])


def main(data: str, epochs: int) -> None:
    text, layout = sl.open(data), sl.collators.Sentences()
    # With equal lengths there is no padding, so the encoder's last state is that of each sentence's last word.
    loader = text.shuffle().bucket("length", size=64, exact=True).collate(layout).to_tuple("go_x", "x_eos").prefetch()
    torch.manual_seed(0)
    model = Autoencoder(len(text.metadata["vocabulary"]))
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for epoch in range(1, epochs + 1):
        losses = []
        for go_x, x_eos in loader:
            scores = model(go_x)
            losses.append(nn.functional.cross_entropy(scores.flatten(0, 1), x_eos.flatten()))
            losses[-1].backward()
            optimiser.step()
            model.zero_grad()
        print(f"epoch {epoch}: loss {torch.stack(losses).mean().item():.3f}")
    for name, ids in (("read", x_eos), ("wrote", scores.argmax(2))):
        print(f"{name}:", *layout.words(ids, text.metadata)[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of the shards")
    parser.add_argument("--epochs", type=int, default=4)
    main(**vars(parser.parse_args()))
