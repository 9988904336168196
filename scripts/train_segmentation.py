"""Train a small temporal convolution network on what write_segmentation.py packed."""

import argparse

import torch
from torch import nn

import shardline as sl


class TemporalConvolutions(nn.Module):
    """Residual convolutions whose dilation doubles. The mask keeps padding from reaching real frames."""

    def __init__(self, channels: int, classes: int, width: int = 32, depth: int = 4) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(channels, width, 1), nn.Conv1d(width, classes, 1)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, padding=2**k, dilation=2**k) for k in range(depth))

    def forward(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden = self.first(features) * mask[:, :1]
        for layer in self.layers:
            hidden = (hidden + layer(hidden).relu()) * mask[:, :1]
        return self.last(hidden) * mask


def main(data: str, fold: str, sample_rate: int, epochs: int) -> None:
    videos, layout = sl.open(data), sl.collators.Segmentation(sample_rate)
    train, test = (
        chosen.bucket("length", size=4).collate(layout).to_tuple("features", "targets", "mask").prefetch()
        for chosen in (videos.where(lambda c: c[fold] == "train").shuffle(), videos.where(lambda c: c[fold] == "test"))
    )
    torch.manual_seed(0)
    model = TemporalConvolutions(int(videos.columns["features.npy.length"][0]), len(videos.metadata["classes"]))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for features, targets, mask in train:
            # The padding of `targets`, -100, is what cross_entropy ignores by default.
            loss = nn.functional.cross_entropy(model(features, mask), targets)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(train):.3f}")
    with torch.no_grad():
        hits = [(model(features, mask).argmax(1) == targets)[targets >= 0] for features, targets, mask in test]
    print(f"test frames right: {torch.cat(hits).float().mean():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of the shards")
    parser.add_argument("--fold", default="split1")
    parser.add_argument("--sample-rate", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=6)
    main(**vars(parser.parse_args()))
