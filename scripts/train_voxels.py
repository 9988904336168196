"""Classify what write_voxels.py packed, from dense batches or, with --layout octrees, from the leaves themselves."""

import argparse
from typing import Any

import torch
from torch import nn

import shardline as sl


class DenseNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers = nn.Conv3d(1, 8, 3, stride=2), nn.ReLU(), nn.Conv3d(8, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool3d(2)
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 8, classes))

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        return self.layers(batch["voxels"])


class BlockNet(nn.Module):
    """Describes each block by the bits of its tree and the mean of its leaves, and never makes a dense volume."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(128 + 1, 32), nn.ReLU())
        self.head = nn.Sequential(nn.AdaptiveAvgPool3d(2), nn.Flatten(), nn.Linear(32 * 8, classes))

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        bits = (batch["trees"][..., None] >> torch.arange(32) & 1).flatten(1)
        leaves = torch.arange(len(batch["data"]), dtype=torch.int32)
        means = nn.functional.embedding_bag(leaves, batch["data"], batch["prefix_leafs"], mode="mean")
        blocks = self.blocks(torch.cat([bits, means], 1))
        return self.head(blocks.view(*batch["grid"].tolist(), -1).movedim(-1, 1))


LAYOUTS = {"voxels": (sl.collators.Voxels(), DenseNet), "octrees": (sl.collators.Octrees(), BlockNet)}


def main(data: str, layout: str, epochs: int) -> None:
    shapes, (collator, network) = sl.open(data), LAYOUTS[layout]
    train = shapes.where(lambda c: c["split"] == "train").shuffle(seed=0).batch(16).collate(collator).prefetch()
    test = shapes.where(lambda c: c["split"] == "test").batch(64).collate(collator).prefetch()
    torch.manual_seed(0)
    model = network(len(shapes.metadata["classes"]))
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for epoch in range(1, epochs + 1):
        losses = []
        for batch in train:
            optimiser.zero_grad()
            (loss := nn.functional.cross_entropy(model(batch), batch["labels"])).backward()
            optimiser.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}")
    hits = torch.cat([model(batch).argmax(1) == batch["labels"] for batch in test])
    print(f"test shapes right: {hits.float().mean():.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the folder of the shards")
    parser.add_argument("--layout", choices=LAYOUTS, default="voxels")
    parser.add_argument("--epochs", type=int, default=6)
    main(**vars(parser.parse_args()))
